"""Properties of the resolver, on packages that exist only in memory."""

import itertools
from contextlib import suppress
from dataclasses import replace
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement

from rocmlock.resolver.explain.conflict import Unsatisfiable
from rocmlock.resolver.finder import CandidateFinder
from rocmlock.resolver.graph import Conflict
from rocmlock.resolver.night_sets import NightSets
from rocmlock.resolver.request import Request
from rocmlock.resolver.resolve import resolve_once
from tests.support.builds import days
from tests.support.memory import MemoryProvider

needs = st.lists(
    st.tuples(st.sampled_from("abcd"), st.sampled_from(["", "==1", "==2", ">=2", "<3", "!=2"])).map(
        "".join
    ),
    max_size=3,
)


@settings(max_examples=300)
@given(
    st.dictionaries(st.tuples(st.sampled_from("abcd"), st.sampled_from("123")), needs, min_size=5),
    needs,
)
def test_the_solver_agrees_with_brute_force(universe, roots):
    def is_solution(pins):
        asked = [*roots, *(need for pin in pins.items() for need in universe[pin])]
        return all(r.name in pins and pins[r.name] in r.specifier for r in map(Requirement, asked))

    provider = MemoryProvider()
    for (name, version), requires in universe.items():
        provider.add(name, version, requires)
    try:
        assert is_solution(provider.solve(roots))
    except Unsatisfiable:
        choices = [[None, *(pin for pin in universe if pin[0] == name)] for name in "abcd"]
        assert not any(
            is_solution(dict(filter(None, pins))) for pins in itertools.product(*choices)
        )


def trio(present):
    provider = MemoryProvider()
    for name, its_nights in present.items():
        for night in its_nights:
            provider.add(
                name, f"2.6.0.dev{night}+rocm6.2", [f"torch==2.6.0.dev{night}"] * (name != "torch")
            )
    return provider


@pytest.mark.slow
@given(
    st.fixed_dictionaries(
        dict.fromkeys(
            ["torch", "torchvision", "torchaudio"],
            st.sets(st.sampled_from(days("2024-11-01", 9)), min_size=5),
        )
    ),
    st.randoms(),
)
def test_the_newest_complete_night_wins_in_any_order(present, random):
    names, complete = random.sample(sorted(present), 3), set.intersection(*present.values())
    if complete:
        assert set(trio(present).solve(names).values()) == {f"2.6.0.dev{max(complete)}+rocm6.2"}
    else:
        with pytest.raises(Unsatisfiable):
            trio(present).solve(names)


def test_metadata_reads_follow_the_lag_not_the_nights():
    counts = []
    for count in (60, 600):
        every = days("2024-01-01", count)
        provider = trio({"torch": every, "torchvision": every, "torchaudio": every[:-20]})
        provider.solve(["torch", "torchvision", "torchaudio"])
        counts.append(len(provider.read))
    assert counts[0] == counts[1] <= 25


@pytest.mark.slow
@settings(max_examples=25)
@given(st.data())
def test_looking_only_at_nearby_nights_changes_no_answer(data):
    """With gaps, a companion that pins the day before's torch, and torches on much older SDKs."""
    nights, provider = days("2026-09-01", 20), MemoryProvider()
    missing = st.sets(st.sampled_from(range(len(nights))), max_size=15)
    no_sdk, no_torch, no_vision = (data.draw(missing) for _ in range(3))
    for n, night in enumerate(nights):
        sdk = nights[data.draw(st.integers(0, n))]
        torch = nights[data.draw(st.integers(max(n - 1, 0), n))]
        if n not in no_sdk:
            provider.add("rocm-sdk-core", f"6.2.0a{night}")
        if n not in no_torch:
            provider.add("torch", f"2.6.0.dev{night}+rocm6.2", [f"rocm-sdk-core==6.2.0a{sdk}"])
        if n not in no_vision:
            provider.add("torchvision", f"0.20.0.dev{night}+rocm6.2", [f"torch==2.6.0.dev{torch}"])
    request = Request(target=provider.target(["torch", "torchvision"]), stack_only=True)
    sets = NightSets(CandidateFinder(request, provider), ["torch", "torchvision"])
    for night in map(date.fromisoformat, nights):
        expected = []
        with suppress(Conflict):
            whole = resolve_once(replace(request, night=night), provider)
            expected = whole.files if whole.night == night else []
        assert sets.files_of(night) == expected
