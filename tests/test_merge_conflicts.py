"""Two branches that both changed the lock."""

import pytest

from tests.support import projects
from tests.support.wheels import wheel


@pytest.mark.parametrize("how", ["merge", "diff3, committed", "clean pylock.toml"])
def test_lock_keeps_the_newer_pin_of_each_side(user, nightly, upstream, how):
    user.settings()("lock", "--night", "20241113")
    upstream.pypi.add(wheel("filelock", "3.17"), wheel("numpy", "2.2.0"))

    def ours():
        user("lock", "-P", "numpy", *([] if "clean" in how else ["--night", "20241115"]))

    user.merge(
        ours,
        lambda: user("lock", "-P", "filelock", "--night", "20241118"),
        "diff3" if "diff3" in how else "merge",
    )
    if "committed" in how:
        user.commit()
    upstream.pypi.add(wheel("filelock", "3.18"), wheel("numpy", "2.3.0"))
    nightly.delete("")
    assert "run `rocmlock lock`" in user.fails("sync")
    done = user("lock")
    if "clean" not in how:
        assert "kept torch 2.6.0.dev20241118+rocm6.2, not 2.6.0.dev20241115" in done.stderr
    assert (
        user.pins().items()
        >= {
            "torch": "2.6.0.dev20241118+rocm6.2",
            "torchvision": "0.20.0.dev20241118+rocm6.2",
            "filelock": "3.17",
            "numpy": "2.2.0",
        }.items()
    )
    user("lock", "--check")
    assert not any(b"<<<<" in data for data in user.lock_bytes().values())


@pytest.mark.slow
def test_what_one_side_added_is_fitted_to_the_others_night(user, new_user, nightly, upstream):
    projects.publish(upstream)
    owner = new_user()
    address = projects.commit(owner, projects.project("fork", mark="old"))
    requirements = ["torch", f"fork @ {address}"]
    user.settings(requirements)("lock", "--night", "20241113")
    projects.commit(owner, projects.project("fork", mark="new"))
    user.merge(
        lambda: user("lock", "--night", "20241118"),
        lambda: user.settings([*requirements, "torchaudio"])(
            "lock", "-P", "fork", "--night", "20241115"
        ),
    )
    assert user.lock()["torchaudio"] == "2.5.0.dev20241118+rocm6.2"
    assert user.python("import fork; print(fork.MARK)") == "new"


def test_a_night_that_one_side_skips_is_not_taken_from_the_other(user, nightly):
    user.settings()("lock", "--night", "20241113")
    user.merge(
        lambda: user.settings(skip_nights=["2024-11-15"])("lock", "--night", "20241114"),
        lambda: user("lock", "--night", "20241115"),
    )
    assert "20241114" in user.lock()["torch"]
