"""Properties of the resolver, on packages that exist only in memory."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement

from rocmlock.resolver.explain import Unsatisfiable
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
