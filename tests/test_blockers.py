"""All that stands in a lock's way comes in one error."""

import pytest

from tests.support.builds import tag
from tests.support.projects import commit, project, publish, source
from tests.support.wheels import wheel


@pytest.mark.slow
def test_three_sdists_under_no_build(user, upstream):
    publish(upstream)
    upstream.pypi.add(*map(source, ("first", "second", "third")), wheel("parent", "1", ["third"]))
    error = user.settings(["first", "second", "parent"], no_build=True).fails_cleanly("lock")
    assert error.startswith("error: 3 things block this lock")
    user.paste_entries(error)
    assert user.lock().keys() == {"first", "second", "third", "parent"}


def test_a_git_source_and_a_glibc_floor_together(user, new_user, upstream):
    publish(upstream)
    upstream.pypi.add(wheel("guidance", "1", tag=tag(platform="manylinux_2_31_x86_64")))
    requirements = [f"fork @ {commit(new_user(), project('fork'))}@main", "guidance"]
    error = user.settings(requirements, no_build=True, platform="rhel8").fails_cleanly("lock")
    assert error.startswith("error: 2 things block this lock")
    assert 'set platform = "manylinux_2_31_x86_64"' in error
    user.settings(requirements, no_build=True, platform="manylinux_2_31_x86_64")
    user.paste_entries(error)
    assert "`rocmlock lock --build`" in error
    assert user.lock("--build") == {"fork": "1.0", "guidance": "1"}


def test_blockers_of_different_kinds(user, new_user, upstream):
    publish(upstream, "numpy 2.1")
    upstream.pypi.add(
        source("broken", build="raise SystemExit('no luck')"),
        wheel("eager", "1", ["nvidia-cublas-cu12"]),
    )
    url = commit(new_user(), project("fork"))
    user.settings([f"fork @ {url}@v9", "broken", "misspelt", "numpy>=3", "eager"])
    error = user.fails_cleanly("lock")
    assert error.startswith("error: 5 things block this lock")
    for said in ("no revision v9", "no luck", "has no misspelt", "numpy>=3", "part of CUDA"):
        assert said in error


def test_a_pinned_wheel_with_invalid_metadata(user, upstream):
    upstream.pypi.add(wheel("lightning", "1.7", ["torch>=1.8.*"]))
    error = user.settings(["lightning==1.7"]).fails("lock")
    assert "lightning 1.7 has invalid metadata" in error and "torch>=1.8.*" in error
    assert "`python`" not in error
