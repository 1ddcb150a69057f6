"""Two branches that both changed the lock."""

import re
from itertools import product

import pytest
from msgspec.structs import replace

from rocmlock.lockfile.folder import read_lock
from rocmlock.lockfile.merge import Conflict
from rocmlock.project.document import find_settings
from rocmlock.project.project import Project
from tests.support import projects
from tests.support.wheels import wheel


@pytest.mark.slow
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


BAD, GOOD = "2.6.0.dev20241115+rocm6.2", "2.6.0.dev20241113+rocm6.2"
WITH_MORE = ["torch", "torchvision", "torchaudio", "einops"]


@pytest.fixture
def bumped(user, nightly, upstream):
    """A committed bump from the 13th and numpy 2.1.3 to the 15th and numpy 2.2.0.

    It brings in dill, which stands next to einops in the lock, so that git cannot merge the two.
    """
    user.settings()("lock", "--night", "20241113")
    upstream.pypi.add(wheel("numpy", "2.2.0", ["dill"]), wheel("dill", "1"))
    upstream.pypi.add(wheel("einops", "1", ["numpy", "torch"]))
    user("lock", "--night", "20241115", "-P", "numpy")
    user.commit()
    return user


def choices(error):
    return [command.split() for command in re.findall(r"`rocmlock (.*?)`", error)]


@pytest.mark.parametrize(
    ("command", "style"),
    [
        ("merge back", "merge"),
        ("rebase back", "diff3"),
        ("cherry-pick back", "zdiff3"),
        ("stash pop", "merge"),
    ],
)
def test_a_rollback_survives_a_side_that_only_added_packages(bumped, command, style):
    user = bumped
    user.sh("git", "switch", "-qc", "back")
    user("rollback")
    user.sh("git", "stash") if command == "stash pop" else user.commit()
    user.sh("git", "switch", "-q", "main")
    user.settings(WITH_MORE)("lock")
    user.commit()
    user.sh("git", "-c", f"merge.conflictStyle={style}", *command.split(), status=1)
    assert f"kept torch {GOOD}, not {BAD}" in user("lock").stderr
    pins = user.pins()
    assert (pins["torch"], pins["numpy"], pins["einops"]) == (GOOD, "2.1.3", "1")
    assert pins["torchaudio"] == "2.5.0.dev20241113+rocm6.2"
    user("lock", "--check")


def test_a_rollback_survives_where_git_merges_the_lock_by_itself(bumped):
    user = bumped
    user.merge(lambda: user("rollback"), lambda: user("add", "torchaudio"))
    assert "<<<<" not in (user.lock_folder() / "pylock.toml").read_text()
    assert user.lock()["torch"] == GOOD and "20241113" in user.pins()["torchaudio"]


def test_a_downgrade_survives_the_other_sides_bump(bumped):
    user = bumped
    user.merge(
        lambda: user("lock", "-P", "numpy==2.1.3"),
        lambda: user.settings(WITH_MORE)("lock", "--night", "20241118"),
    )
    pins = user.lock()
    assert "20241118" in pins["torch"] and pins["numpy"] == "2.1.3"


@pytest.mark.parametrize(
    ("side", "night", "numpy"), [(0, "20241113", "2.1.3"), (1, "20241118", "2.3.0")]
)
def test_where_one_went_back_and_one_went_on_the_user_chooses(bumped, upstream, side, night, numpy):
    user = bumped
    upstream.pypi.add(wheel("numpy", "2.3.0"))
    user.merge(lambda: user("rollback"), lambda: user("lock", "--night", "20241118", "-P", "numpy"))
    error = user.fails_cleanly("lock")
    assert "ours has numpy 2.1.3, theirs 2.3.0; it was 2.2.0" in error and f"was {BAD}" in error
    user(*choices(error)[side])
    assert night in user.pins()["torch"] and user.pins()["numpy"] == numpy


def test_once_git_has_forgotten_the_ancestor_nothing_is_guessed(bumped):
    user = bumped
    user.merge(lambda: user("rollback"), lambda: user("lock", "--night", "20241118"))
    user.sh("git", "add", "locks")
    error = user.fails_cleanly("lock")
    assert "no common ancestor" in error
    user(*choices(error)[0])
    assert user.pins()["torch"] == GOOD and user.pins()["numpy"] == "2.1.3"


def test_each_pin_follows_the_one_side_that_moved_it_whichever_is_ours(user, nightly):
    user.settings()("lock")
    lock = read_lock(user.lock_folder())
    [target] = Project.of(find_settings(user.root), {}).targets

    def with_version(name, number):
        old = lock.package(name)
        file = replace(old.file, version=str(number), sha256=str(number) * 64)
        return lock.with_pins([replace(old, file=file)], of=lock)

    for name, numbers in product(["numpy", "torch"], product([1, 2, 3], repeat=3)):
        ours, theirs, ancestor = numbers
        base, disputes = Conflict(*(with_version(name, n) for n in numbers)).merged(target)
        moved = {ours, theirs} - {ancestor}
        assert bool(disputes) == (len(moved) == 2 and min(moved) < ancestor)
        assert disputes or base == with_version(name, max(moved, default=ancestor))
