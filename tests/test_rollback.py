"""`history` and `rollback`."""

import shutil

from tests.support import builds, first_release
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
    assert (
        "could not restore torch 2.6.0.dev20241113" in user("rollback", "--to", first["id"]).stderr
    )
    assert user.pins() == newest | {"filelock": "3.16.1"}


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


def test_the_first_releases_locks_are_history_too(user, nightly):
    with first_release.used_by(user):
        user.settings()("lock", "--night", "20241113")
        oldest = user.lock_bytes()
        user("lock", "--night", "20241115")
        older = user.lock_bytes()
    user("lock", "--night", "latest")
    assert "run `rocmlock dockerfile --update`" in user("rollback").stderr
    assert user.lock_bytes() == older
    user("rollback")
    assert user.lock_bytes() == oldest


def test_the_first_releases_last_lock_comes_after_the_one_that_it_replaced(user, nightly):
    with first_release.used_by(user):
        for night in ("20241115", "20241118", "20241113"):
            user.settings()("lock", "--night", night)
    nights = [lock["night"] for lock in user.json("history")["locks"]]
    assert nights == ["2024-11-13", "2024-11-18", "2024-11-15"]
    for night in ("20241118", "20241115"):
        user("rollback")
        assert night in user.pins()["torch"]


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


def test_a_lock_from_outside_the_history_is_named(user, new_user, nightly):
    for night in ("20241113", "20241115"):
        user.settings()("lock", "--night", night)
    assert "not in this project's history" not in user("rollback").stderr
    other = new_user().settings()
    other("lock", "--night", "20241118")
    assert "not in this project's history" in user.checks_out(other)("rollback").stderr
    assert "20241115" in user.pins()["torch"]
