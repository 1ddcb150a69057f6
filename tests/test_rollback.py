"""`history` and `rollback`."""

import shutil

import pytest

from tests.support import builds, releases
from tests.support.user import TARGET
from tests.support.wheels import wheel


def test_each_rollback_goes_one_lock_further_back(user, nightly, upstream):
    states = []
    for night in ("20241113", "20241120", "20241115"):
        user.settings()("lock", "--night", night)
        states.append(user.lock_bytes())
    listed = user.json("history")["locks"]
    assert [(lock["night"], lock["current"], lock["changed"]) for lock in listed] == [
        ("2024-11-15", True, ["torch", "torchvision"]),
        ("2024-11-20", False, ["torch", "torchvision"]),
        ("2024-11-13", False, None),
    ]
    table = user("history").stdout.splitlines()
    assert table[2].startswith(f"*  {listed[0]['id'][:12]}") and max(map(len, table)) <= 80

    nightly.delete("")
    upstream.log.clear()
    assert "night 2024-11-15 -> 2024-11-20" in user("rollback").stdout
    assert user.lock_bytes() == states[1]
    user("rollback")
    assert user.lock_bytes() == states[0]
    assert "has no earlier lock" in user.fails_cleanly("rollback")
    assert "0 of this project's locks" in user.fails("rollback", "--to", "xyz", status=2)
    shutil.rmtree(user.root / "locks")
    user("rollback", "--to", listed[0]["id"][:12])
    assert user.lock_bytes() == states[2]
    assert "20241115" in user.python("import torch; print(torch.__version__)")
    assert upstream.log == []


@pytest.mark.slow
def test_with_other_settings_the_pins_come_back_as_far_as_they_may(user, nightly, upstream):
    user.settings()("lock", "--night", "20241113")
    [first] = user.json("history")["locks"]
    upstream.pypi.add(wheel("numpy", "2.2.0"), wheel("filelock", "3.17"), wheel("einops", "1"))
    upstream.pypi.add(wheel("eager", "1", ["torch>=2.6.0.dev20241120"]))
    requirements = ["torch", "torchvision", "numpy>=2.2", "einops"]
    newest = user.settings(requirements).lock("--upgrade")
    upstream.hook = lambda request: setattr(request, "status", 403)
    done = user("rollback")
    assert "could not restore numpy 2.1.3; the settings need 2.2.0" in done.stderr
    assert done.stderr.count("could not restore") == 1
    assert user.pins() == newest | {
        "torch": "2.6.0.dev20241113+rocm6.2",
        "torchvision": "0.20.0.dev20241113+rocm6.2",
        "filelock": "3.16.1",
    }
    user("lock", "--check")

    upstream.hook = lambda request: None
    newest = user.settings([*requirements, "eager"]).lock("--upgrade")
    error = user.fails_cleanly("rollback", "--to", first["id"])
    assert "could not restore torch 2.6.0.dev20241113" in error and user.pins() == newest
    user.settings(requirements)("rollback", "--to", first["id"])
    assert "20241113" in user.pins()["torch"]


@pytest.mark.slow
def test_it_undoes_the_last_command_for_all_that_this_changed(user, new_user, nightly, upstream):
    builds.cpu(upstream, builds.days("2024-11-11", 12))
    user.settings(arch=["gfx942", "gfx950", "cpu"])("lock", "--night", "20241113")
    first = user.lock_bytes()
    user("lock", "--night", "20241115")
    second = user.lock_bytes()
    other = new_user().settings()
    other("lock", "--mirror", user.mirror)
    user("lock", "gfx942", "--night", "20241117")
    assert len(user.json("rollback")["targets"]) == 2 and user.lock_bytes() == second
    assert len(user.json("rollback")["targets"]) == 3 and user.lock_bytes() == first

    *_, middle, _ = user.json("history", TARGET)["locks"]
    user("rollback", "--to", middle["id"])
    nights = [user.pins(name)["torch"][9:17] for name in ("-gfx942", "-cpu", "-gfx950")]
    assert nights == ["20241115", "20241115", "20241113"]


def test_an_earlier_releases_locks_are_history_too(user, nightly, release):
    older = releases.inherit(user, release, "forwards").lock_bytes()
    noted = releases.noted(release, "forwards")
    oldest = {name: text.encode() for name, text in noted["first lock"].items()}
    user("lock", "--night", "latest")
    has_no_layers = release == releases.FIRST
    assert ("run `rocmlock dockerfile --update`" in user("rollback").stderr) == has_no_layers
    assert user.lock_bytes() == older
    user("rollback")
    assert user.lock_bytes() == oldest


def test_an_earlier_releases_last_lock_comes_after_the_one_that_it_replaced(user, nightly, release):
    releases.inherit(user, release, "backwards")
    nights = [lock["night"] for lock in user.json("history")["locks"]]
    assert nights == ["2024-11-13", "2024-11-18", "2024-11-15"]
    for night in ("20241118", "20241115"):
        user("rollback")
        assert night in user.pins()["torch"]


@pytest.mark.slow
def test_a_change_that_the_settings_still_ask_for_is_not_called_undone(user, nightly, upstream):
    upstream.pypi.add(wheel("einops", "1"))
    for night in ("20241113", "20241115"):
        user.settings()("lock", "--night", night)
    user("add", "einops")
    assert "would change nothing" in user.fails_cleanly("rollback")
    user("rollback", "--to", user.json("history")["locks"][-1]["id"])
    assert "20241113" in user.pins()["torch"] and "einops" in user.pins()


def test_with_other_settings_too_each_rollback_goes_further_back(user, nightly, upstream):
    upstream.pypi.add(wheel("einops", "1"))
    for night in ("20241113", "20241115", "20241118"):
        user.settings()("lock", "--night", night)
    user.settings(["torch", "torchvision", "einops"])
    for night in ("20241115", "20241113"):
        user("rollback")
        assert night in user.pins()["torch"] and "einops" in user.pins()
    user.fails_cleanly("rollback")


@pytest.mark.slow
def test_a_lock_that_was_copied_in_gives_way_to_the_last_one_here(user, new_user, nightly):
    goes(user, 13, 15)
    assert rolls_back(user) == 13
    other = goes(new_user(), 18)
    assert rolls_back(user.checks_out(other)) == 13


def goes(user, *days, commit=False):
    for day in days:
        user.settings(project="shared")("lock", "--night", f"202411{day}")
        if commit:
            user.commit()
    return user


def rolls_back(user):
    """Roll back to the lock that `history` foretells, and return its day."""
    [foretold] = [lock["night"] for lock in user.json("history")["locks"] if lock["back"] == 1]
    assert user.json("rollback")["targets"][0]["new_night"] == foretold
    return int(user.pins()["torch"][15:17])


@pytest.fixture
def colleague(user, new_user):
    """Each call gives someone else with the same mirror, and a clone if flags for git are given."""

    def create(*clone):
        other = new_user()
        other.env["ROCMLOCK_MIRROR"] = str(user.mirror)
        if clone:
            other.sh("git", "clone", *clone, user.root.as_uri(), ".")
        return other

    return create


@pytest.mark.slow
@pytest.mark.parametrize("mine_first", [True, False])
def test_each_goes_back_the_way_that_they_came(user, colleague, nightly, mine_first):
    other = colleague()
    moves = [(user, 11, 13), (other, 11, 12, 13)]
    for one, *days in moves if mine_first else reversed(moves):
        goes(one, *days)
    assert [rolls_back(one) for one in (user, other, other)] == [11, 12, 11]
    assert "has no earlier lock" in user.fails("rollback")


def test_a_return_by_lock_is_undone_and_the_way_back_ends(user, nightly):
    goes(user, 11, 12, 11)
    assert [rolls_back(user), rolls_back(user)] == [12, 11]
    assert "has no earlier lock" in user.fails("rollback")


@pytest.mark.slow
def test_a_clone_and_a_pull_follow_the_branchs_history(user, colleague, nightly):
    goes(user, 11, commit=True)
    puller = colleague("-q")
    goes(user, 13, 15, commit=True)
    goes(colleague(), 11, 12, 13, 14, 15)
    puller.sh("git", "pull", "-q")
    assert rolls_back(puller) == 13
    fresh = goes(colleague("-q"), 16)
    assert [rolls_back(fresh) for _ in range(3)] == [15, 13, 11]

    shallow = colleague("--depth=1")
    assert "run `git fetch --unshallow`" in shallow.fails("rollback")
    shallow.sh("git", "fetch", "--unshallow")
    assert rolls_back(shallow) == 13


@pytest.mark.slow
@pytest.mark.parametrize("more", [[], ["numpy"]], ids=["same settings", "other settings"])
def test_a_committed_rollback_is_not_undone_by_the_next(user, colleague, nightly, more):
    goes(user, 11, 13, 15, commit=True)
    user.settings(["torch", "torchvision", *more], project="shared")("rollback")
    user.commit()
    assert rolls_back(colleague("-q")) == 11


def test_a_lock_that_the_mirror_has_lost_is_not_passed_over(user, nightly):
    _, middle, first = goes(user, 11, 12, 13).json("history")["locks"]
    shutil.rmtree(user.mirror / "locks" / middle["id"])
    assert f"the mirror has lost {middle['id'][:12]}" in user.fails_cleanly("rollback")
    user("rollback", "--to", first["id"])
    assert "20241111" in user.pins()["torch"]


def test_a_lock_that_only_git_has_is_mirrored_again(user, new_user, nightly):
    goes(user, 11, 13, commit=True)
    other = new_user()
    other.sh("git", "clone", user.root, ".")
    other("lock")
    assert rolls_back(other) == 11 and other.mirrored("torch-*20241111*")
