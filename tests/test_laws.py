"""Properties that hold for all inputs, and the table of stamps."""

import itertools
import tomllib
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.pylock import Pylock
from packaging.requirements import Requirement
from packaging.version import Version

from rocmlock.lockfile import pylock
from rocmlock.lockfile.lock import Asked, Build, Lock, Package
from rocmlock.resolve.explain import Unsatisfiable
from rocmlock.rocm.stamps import age_order, on_night, stamp_of
from rocmlock.wheel.files import Artifact
from tests.support.builds import days
from tests.support.memory import MemoryCatalogue


@pytest.mark.parametrize(
    ("name", "version", "rocm", "night"),
    [
        ("torch", "2.6.0.dev20241113+rocm6.2", (6, 2), "2024-11-13"),
        ("torch", "2.7.0.dev20250301+rocm6.2.4", (6, 2, 4), "2025-03-01"),
        ("torch", "2.10.0a0+rocm7.10.0a20251015", (7, 10, 0), "2025-10-15"),
        ("torch", "2.11.0.3+rocm10.1.0a20260831", (10, 1, 0), "2026-08-31"),
        ("torch", "2.13.0+rocm10.0.0", (10, 0, 0), None),
        ("torch", "2.7.0a0+rocmsdk20250709", (), "2025-07-09"),
        ("torch", "2.6.0+rocm6.4.1.git1ded221d", (6, 4, 1), None),
        ("torch", "2.9.1+rocm7.2.1.lw.gitff65f5bc", (7, 2, 1), None),
        ("triton", "3.5.0+gitc79db9c3.rocm7.10.0a20251015", (7, 10, 0), "2025-10-15"),
        ("triton", "3.7.1+git0263a6a6", (), None),
        ("triton-rocm", "3.1.0+ca20240101", (), None),
        ("rocm", "7.0.0rc20250728", (7, 0, 0), "2025-07-28"),
        ("rocm-sdk-core", "7.10.0rc0", (7, 10, 0), None),
        ("xformers", "0.0.32.post2", (), None),
    ],
)
def test_stamps(name, version, rocm, night):
    stamp = stamp_of(name, Version(version))
    assert (stamp.rocm, stamp.night) == (rocm, night and date.fromisoformat(night))


nights = st.dates(date(2023, 1, 1), date(2035, 1, 1))
forms = st.sampled_from(
    ["2.9.0.dev20240101+rocm7.14", "2.6.0.dev20240101+rocm10.0", "2.13.0a0+rocm7.1.0a20240101"]
)


@given(forms, nights, forms, nights)
def test_a_later_night_is_newer_whatever_its_version(form, night, other_form, other_night):
    ours, theirs = on_night(Version(form), night), on_night(Version(other_form), other_night)
    assert stamp_of("torch", ours).night == night
    assert night == other_night or (age_order("torch", ours) < age_order("torch", theirs)) == (
        night < other_night
    )


@st.composite
def locks(draw):
    def package(name):
        version = draw(st.sampled_from(["1.0", "1!2.6.0.dev20241113+rocm6.2"]))
        file = Artifact(
            name=name,
            version=version,
            filename=f"{name}-{version}-py3-none-any.whl",
            sha256=draw(st.binary(min_size=32, max_size=32)).hex(),
            size=draw(st.integers(0, 2**40)),
            source=draw(st.text()),
        )
        build = Build(
            key="0" * 64,
            source=file,
            tools=(file,),
            env=draw(st.dictionaries(st.text(), st.text(), max_size=2)),
        )
        return Package(
            file=file, rocm=draw(st.booleans()), build=draw(st.sampled_from([None, build]))
        )

    asked = Asked(
        rocm="6.2",
        archs=("gfx942",),
        python="3.12",
        platform="manylinux_2_28_x86_64",
        requirements=tuple(draw(st.lists(st.text()))),
    )
    return Lock(
        target="t",
        asked=asked,
        packages=tuple(map(package, sorted(draw(st.sets(st.sampled_from("abc")))))),
    )


@given(locks())
def test_a_lock_is_valid_pep_751_and_survives_a_round_trip(lock):
    text = pylock.render(lock)
    Pylock.from_dict(tomllib.loads(text))
    assert pylock.parse(text, "lock") == lock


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

    catalogue = MemoryCatalogue()
    for (name, version), requires in universe.items():
        catalogue.add(name, version, requires)
    try:
        assert is_solution(catalogue.solve(roots))
    except Unsatisfiable:
        choices = [[None, *(pin for pin in universe if pin[0] == name)] for name in "abcd"]
        assert not any(
            is_solution(dict(filter(None, pins))) for pins in itertools.product(*choices)
        )


def trio(present):
    catalogue = MemoryCatalogue()
    for name, its_nights in present.items():
        for night in its_nights:
            catalogue.add(
                name, f"2.6.0.dev{night}+rocm6.2", [f"torch==2.6.0.dev{night}"] * (name != "torch")
            )
    return catalogue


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
        catalogue = trio({"torch": every, "torchvision": every, "torchaudio": every[:-20]})
        catalogue.solve(["torch", "torchvision", "torchaudio"])
        counts.append(len(catalogue.read))
    assert counts[0] == counts[1] <= 25
