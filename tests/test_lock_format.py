"""Writing and reading pylock.toml."""

import tomllib

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from packaging.pylock import Pylock

from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import Asset, BuildInputs, FolderPackage, Lock, LockInputs, Package
from rocmlock.wheel.artifact import Artifact
from tests.support import releases
from tests.support.user import TRIO

GROUPS = ("dev", "docs", "type-checks")


@st.composite
def locks(draw, format):
    def since_format_2(strategy, before):
        return draw(strategy) if format >= 2 else before

    def some_groups():
        return tuple(group for group in groups if draw(st.booleans()))

    def artifact(name):
        version = draw(st.sampled_from(["1.0", "1!2.6.0.dev20241113+rocm6.2"]))
        return Artifact(
            name=name,
            version=version,
            filename=f"{name}-{version}-py3-none-any.whl",
            sha256=draw(st.binary(min_size=32, max_size=32)).hex(),
            size=draw(st.integers(0, 2**40)),
            source=draw(st.text()),
        )

    def package(name):
        file = artifact(name)
        build = BuildInputs(
            key="0" * 64,
            source=file,
            tools=(file,),
            env=draw(st.dictionaries(st.text(), st.text(), max_size=2)),
            origin=since_format_2(st.none() | st.text(min_size=1), None),
        )
        return Package(
            file=file,
            rocm=draw(st.booleans()),
            build=draw(st.sampled_from([None, build])),
            groups=some_groups(),
        )

    def folder(name):
        odd_path = st.text(min_size=1).filter(lambda path: not path.startswith("/"))
        return FolderPackage(
            name=name,
            path=draw(st.sampled_from([".", "libs/a b", "..", "../../up"]) | odd_path),
            editable=draw(st.booleans()),
            dependencies=tuple(name for name in names if draw(st.booleans())),
            groups=some_groups(),
            tools=tuple(map(artifact, sorted(draw(st.sets(st.sampled_from("tu")))))),
        )

    def asset(name):
        files = [replace(artifact(name), is_asset=True) for _ in range(draw(st.integers(1, 2)))]
        facts = draw(st.dictionaries(st.text(), st.text(), max_size=2))
        return Asset(name=name, asked=asked[name], label="1", files=tuple(files), facts=facts)

    asked = draw(st.dictionaries(st.sampled_from("ij"), st.text(min_size=1))) if format >= 3 else {}
    names = sorted(draw(st.sets(st.sampled_from("abc"))))
    groups = sorted(since_format_2(st.sets(st.sampled_from(GROUPS)), ()))
    folders = sorted(since_format_2(st.sets(st.sampled_from("xy")), ()))
    inputs = LockInputs(
        rocm="6.2",
        archs=("gfx942",),
        python="3.12",
        platform="manylinux_2_28_x86_64",
        requirements=tuple(draw(st.lists(st.text()))),
        groups={group: tuple(draw(st.lists(st.text(), max_size=2))) for group in groups},
        folders={name: draw(st.text()) for name in folders},
        options=tuple(draw(st.lists(st.text(), max_size=2))) if format >= 3 else (),
        assets=asked,
    )
    platforms = st.sampled_from(["manylinux_2_28_x86_64", "manylinux_2_31_x86_64"])
    return Lock(
        target="t",
        format=format,
        inputs=inputs,
        packages=tuple(map(package, names)),
        folders=tuple(map(folder, folders)),
        assets=tuple(map(asset, sorted(asked))),
        platform=since_format_2(platforms, None),
    )


@pytest.mark.slow
@given(locks(format=1) | locks(format=2) | locks(format=3))
def test_a_lock_is_valid_pep_751_and_survives_a_round_trip(lock):
    text = formats.render(lock)
    Pylock.from_dict(tomllib.loads(text))
    assert formats.parse(text, "lock") == lock


@pytest.mark.slow
@given(locks(format=2) | locks(format=3), st.sets(st.sampled_from(GROUPS)))
def test_another_installer_selects_the_same_packages(lock, groups):
    entries = Pylock.from_dict(tomllib.loads(formats.render(lock))).packages
    environment = {"dependency_groups": groups}
    theirs = [
        entry.name
        for entry in entries
        if not entry.marker or entry.marker.evaluate(environment, context="lock_file")
    ]
    ours = lock.select(groups)
    assert theirs == [package.name for package in (*ours.packages, *ours.folders)]


def reformatted(pylock):
    """The same TOML with its keys sorted and other quotes, spacing and table styles."""
    return "# tidied\n" + tomlkit.dumps(tomllib.loads(pylock), sort_keys=True)


@pytest.mark.parametrize("old", [None, *releases.BOTH])
def test_a_reformatted_lock_is_the_same_lock(user, nightly, old):
    if old:
        releases.inherit(user, old, "trio").env["TEST_NOW"] = str(releases.WRITTEN_AT + 120)
    else:
        user.settings(TRIO, arch="gfx950+gfx942", sources={"numpy": "pypi", "filelock": "pypi"})
        user("lock")
    pylock = user.lock_folder() / "pylock.toml"
    pylock.write_text(reformatted(pylock.read_text()))
    before, mirrored = user.lock_bytes(), user.json("mirror", "list")
    user("lock", "--check"), user("fetch"), user("lock")
    assert (user.lock_bytes(), user.json("mirror", "list")) == (before, mirrored)
    pylock.write_text(pylock.read_text().replace('lock-version = "1.0"', 'lock-version = "1.1"'))
    assert "edited files: pylock.toml" in user.fails("lock", "--check")
