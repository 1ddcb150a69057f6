"""Mirrors in a folder that is not mounted, is shared between users, or rots."""

import os
import stat

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("command", ["fetch", "sync"])
def test_a_named_mirror_that_is_not_there_is_not_created(user, new_user, nightly, command):
    assert f"created a mirror at {user.mirror}" in user.settings()("lock").stderr
    assert "created" not in user("lock", "--night", "20241121").stderr
    served, starved = (new_user().checks_out(user) for _ in range(2))
    assert f"there is no mirror at {served.mirror}" in served(command).stderr

    nightly.delete("20241121")
    error = starved.fails(command)
    assert error.startswith(f"error: there was no mirror at {starved.mirror}")
    assert "mount it" in error and "--upgrade-package" not in error
    assert "no mirror" in starved.fails("mirror", "pin", "--id", "ab")
    assert not served.mirror.exists() and not starved.mirror.exists()

    copied = user("mirror", "copy", user.mirror, starved.mirror)
    assert f"created a mirror at {starved.mirror}" in copied.stderr
    starved(command)


def test_a_damaged_marker_stops_only_gc_and_is_repaired(user, nightly):
    user.settings()("lock"), user.commit()
    (user.mirror / "rocmlock-mirror.json").write_text('{"form')
    assert "rocmlock-mirror.json is damaged" in user("fetch", "--offline").stderr
    assert "mirror verify" in user.fails("mirror", "gc", "--keep-days", "0", "--delete")
    assert "damaged, repaired: rocmlock-mirror.json" in user("mirror", "verify").stdout
    user("mirror", "gc", "--keep-days", "0", "--delete")


@pytest.mark.parametrize("umask", [0o022, 0o077])
def test_two_users_share_a_group_writable_folder(root, new_user, nightly, umask):
    group, people = 4000, {4001: new_user().settings(), 4002: new_user().settings()}
    first, second = people.values()
    shared = first.home.parent / "shared"
    shared.mkdir(), os.chown(shared, 0, group), shared.chmod(0o2775)
    for uid, user in people.items():
        user.env["ROCMLOCK_MIRROR"] = str(shared)
        user.sh("chown", "-R", str(uid), user.home)
        # They may read anything, as they must to reach this test's folders, and write as usual.
        reading = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"
        user.prefix = ["setpriv", f"--reuid={uid}", f"--regid={group}", "--clear-groups", *reading]

    for user, night in ((first, "20241111"), (second, "20241112"), (second, "20241111")):
        user("lock", "--night", night, umask=umask), user("fetch", umask=umask)
    first.sh("chmod", "-R", "go-rwx", ".")
    second("mirror", "pin", umask=umask), second("mirror", "verify", umask=umask)

    for path in shared.rglob("*"):
        mode = stat.S_IMODE(path.stat().st_mode)
        if path.is_dir():
            assert mode == 0o2775, path
        elif path.parent.name != "incoming":
            assert (mode & 0o044, path.stat().st_nlink) == (0o044, 1), path
