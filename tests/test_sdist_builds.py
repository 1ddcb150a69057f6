"""Wheels built from sdists: `rocm` itself, and [[build]] entries."""

import pytest

from tests.support import builds
from tests.support.builds import slim, tag
from tests.support.wheels import sdist, wheel

SLIM = {"rocm": "7.14"}


@pytest.mark.slow
def test_umask_and_time_zone_do_not_reach_the_lock(new_user, upstream):
    slim(upstream, ["20260901"])
    first, second = new_user().settings(**SLIM), new_user().settings(**SLIM)
    first("lock", umask=0o022)
    second("lock", umask=0o077, env={"TZ": "Asia/Tokyo"})
    assert first.lock_bytes() == second.lock_bytes()
    assert first.mirrored("rocm-*.whl").read_bytes() == second.mirrored("rocm-*.whl").read_bytes()


@pytest.mark.slow
def test_rocm_is_built_once_and_can_be_built_again(user, new_user, upstream):
    slim(upstream, ["20260901"], pythons=("3.11", "3.12"))
    assert user.settings(**SLIM, python=["3.11", "3.12"])("lock").stderr.count("building rocm") == 1
    other = new_user().checks_out(user)
    assert "building rocm" in other("fetch").stderr
    assert other.fetched("rocm-*.whl") == user.mirrored("rocm-*.whl").read_bytes()


@pytest.mark.slow
def test_build_tools_move_only_on_upgrade(user, upstream):
    slim(upstream, ["20260901"])
    user.settings(**SLIM)("lock")
    slim(upstream, ["20260902"])
    upstream.pypi.add(builds.backend("2.0"))
    for flags, version in ((["--night", "latest"], "1.0"), (["--upgrade"], "2.0")):
        assert user.lock(*flags)["rocm"] == "7.14.0a20260902"
        assert [tool["version"] for tool in user.facts("rocm")["build"]["tools"]] == [version]


@pytest.mark.slow
def test_under_no_build_an_sdist_needs_an_entry(user, upstream):
    upstream.pypi.add(builds.backend(), builds.pure_sdist("legacy", "1.0", ["numpy"]))
    builds.ordinary(upstream.pypi)
    assert '[[build]]\n  name = "legacy"' in user.settings(["legacy"], no_build=True).fails("lock")
    user.settings(["legacy"], no_build=True, build=[{"name": "legacy"}])
    assert user.lock() == {"legacy": "1.0", "numpy": "2.1.3"}
    assert user.python("import legacy; print(legacy.BUILT)") == "True"


def test_under_no_build_an_old_wheel_is_not_taken_in_silence(user, upstream):
    upstream.pypi.add(
        *(sdist(name, "2", {}) for name in ("ancient", "lapsed", "grammar")),
        wheel("ancient", "0.3.dev8"),
        wheel("lapsed", "1"),
        wheel("config", "1"),
        wheel("config", "2", ["grammar"]),
        wheel("modern", "1"),
        wheel("modern", "2", tag=tag(platform="manylinux_2_35_x86_64")),
    )
    assert "ancient 2 has no wheel, only an sdist" in user.settings(
        ["ancient"], no_build=True
    ).fails("lock")
    stderr = user.settings(["lapsed", "config", "modern"], no_build=True)("lock").stderr
    assert "took lapsed 1, since 2 has no wheel, only an sdist" in stderr
    assert "took config 1, since config 2 requires grammar" in stderr
    assert "took modern 1, since 2 has no wheel for this Python and platform" in stderr


def test_a_failed_build_shows_its_log_and_cannot_escape(user, upstream):
    files = {"pyproject.toml": builds.PYPROJECT, "recipe.py": "raise SystemExit('no luck')"}
    upstream.pypi.add(
        builds.backend(), sdist("a", "1", files), sdist("b", "1", files | {"../../../out": ""})
    )
    assert "no luck" in user.settings(["a"], build=[{"name": "a"}]).fails("lock")
    assert "outside the destination" in user.settings(["b"], build=[{"name": "b"}]).fails("lock")
