"""`fetch` and `sync` tell the mirror that a lock is in use, so that no clone's gc takes it."""

import shutil

import pytest

from tests.support.user import days_ago
from tests.support.wheels import wheel

GC = "mirror", "gc", "--keep-days", "30", "--delete"


@pytest.fixture
def collector(user, new_user, upstream):
    """Another clone. For 40 days, its gc has seen no use of the user's uncommitted lock."""
    upstream.pypi.add(wheel("a", "1"), wheel("b", "1"))
    other = days_ago(new_user(), 40).settings(["b"], index="none", project="ours")
    other.env["ROCMLOCK_MIRROR"] = str(user.mirror)
    days_ago(user, 40).settings(["a"], index="none", project="ours")("lock")
    user("sync")
    other("lock"), other.commit(), other(*GC)
    days_ago(user, 0)
    return days_ago(other, 0)


def state(folder):
    return {path: path.lstat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


@pytest.mark.parametrize("command", ["fetch", "sync"])
def test_a_lock_that_was_used_today_is_kept(user, collector, command):
    assert user(command).stderr == ""
    before = state(user.mirror)
    user(command)
    assert state(user.mirror) == before
    collector(*GC)
    assert user.mirrored("a-*")


def test_an_idle_run_writes_nothing_and_opens_no_mirror(user, collector, upstream):
    before = state(user.home)
    upstream.log.clear()
    for mirror in (user.mirror, f"{upstream.url}/mirror"):
        assert user("run", "--mirror", mirror, "--", "true").stderr == ""
    assert state(user.home) == before and upstream.log == []
    collector(*GC)
    assert not list(user.mirror.glob("files/*/a-*"))


def test_the_wheel_folder_gives_back_what_gc_has_taken(user, collector, upstream):
    collector(*GC)
    upstream.pypi.delete("a-1")
    assert user("fetch").stderr == ""
    collector(*GC)
    shutil.rmtree(user.root / ".rocmlock")
    assert user.installed("--offline") == {"a"}


@pytest.mark.parametrize("command", ["fetch", "sync"])
def test_a_mirror_that_is_out_of_reach_stops_nothing(user, collector, upstream, command):
    said = user(command, "--mirror", f"{upstream.url}/nothing").stderr
    assert "warning: cannot tell the mirror to keep" in said


def test_a_read_only_mirror_is_passed_over(user, collector, root):
    mount = f'mount --bind -o ro {user.mirror} {user.mirror} && exec "$@"'
    user.prefix = ["unshare", "--mount", "sh", "-c", mount, "-"]
    assert user("fetch").stderr == user("sync").stderr == ""
