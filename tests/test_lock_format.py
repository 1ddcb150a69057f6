"""Writing and reading pylock.toml."""

import tomllib

from hypothesis import given
from hypothesis import strategies as st
from packaging.pylock import Pylock

from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import BuildInputs, Lock, LockInputs, Package
from rocmlock.wheel.artifact import Artifact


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
        build = BuildInputs(
            key="0" * 64,
            source=file,
            tools=(file,),
            env=draw(st.dictionaries(st.text(), st.text(), max_size=2)),
        )
        return Package(
            file=file, rocm=draw(st.booleans()), build=draw(st.sampled_from([None, build]))
        )

    inputs = LockInputs(
        rocm="6.2",
        archs=("gfx942",),
        python="3.12",
        platform="manylinux_2_28_x86_64",
        requirements=tuple(draw(st.lists(st.text()))),
    )
    return Lock(
        target="t",
        format=1,
        inputs=inputs,
        packages=tuple(map(package, sorted(draw(st.sets(st.sampled_from("abc")))))),
    )


@given(locks())
def test_a_lock_is_valid_pep_751_and_survives_a_round_trip(lock):
    text = formats.render(lock)
    Pylock.from_dict(tomllib.loads(text))
    assert formats.parse(text, "lock") == lock
