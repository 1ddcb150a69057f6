"""Killed writers, full disks and races all leave a clean mirror and installable locks."""

import itertools
import os
import shutil
import threading
import time

import pytest

from tests.support.builds import days, fat, torch
from tests.support.user import finish, wait_for

GC = "mirror", "gc", "--keep-days", "0", "--delete"


def assert_sound(user):
    assert user.json("mirror", "verify", "--offline")["faults"] == []
    shutil.rmtree(user.root / ".rocmlock", ignore_errors=True)
    user("fetch", "--offline")


@pytest.mark.exhaustive
def test_lock_killed_at_each_write(user, upstream):
    upstream.pytorch("6.2").add(
        *(torch(f"2.6.0.dev{night}+rocm6.2") for night in days("2024-11-11", 2))
    )
    user.settings(["torch"])("lock", "--night", "20241111")
    old, saved, outcomes = user.lock_bytes(), user.home.with_name("saved"), []
    shutil.copytree(user.home, saved)
    for step in itertools.count(1):
        shutil.rmtree(user.home)
        shutil.copytree(saved, user.home)
        done = user("lock", "--night", "latest", env={"TEST_KILL_AT_WRITE": str(step)}, status=None)
        if user.lock_bytes() not in outcomes:
            assert_sound(user)
        else:
            assert user.json("mirror", "verify", "--offline")["faults"] == []
            assert user.mirrored(user.packages()["torch"]["wheels"][0]["name"])
        outcomes.append(user.lock_bytes())
        if done.returncode != -9:
            break
    assert done.returncode == 0 and step > 10
    assert old in outcomes and all(outcome in (old, outcomes[-1]) for outcome in outcomes)


def test_a_full_disk(user, upstream, root):
    fat(upstream, days("2024-11-11", 2), padding=700_000)
    user.mirror.mkdir()
    user.sh("mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", user.mirror)
    try:
        user.settings(["torch"])("lock", "--night", "20241111")
        before = user.lock_bytes()
        assert "No space left on device" in user.fails("lock", "--night", "latest")
        assert user.lock_bytes() == before
        assert_sound(user)
        user.sh("mount", "-o", "remount,size=8m", user.mirror)
        assert user.lock("--night", "latest")["torch"] == "2.6.0.dev20241112+rocm6.2"
        assert_sound(user)
    finally:
        user.sh("umount", user.mirror)


def test_a_lock_goes_on_when_another_creates_the_mirror_meanwhile(user, new_user, upstream):
    fat(upstream, days("2024-11-11", 2))
    other, is_first = new_user().settings(), threading.Lock()

    def let_the_other_lock(request):
        if is_first.acquire(blocking=False):
            other("lock", "--night", "20241111", "--mirror", user.mirror)

    upstream.hook = let_the_other_lock
    user.settings()("lock", "--night", "20241111")
    assert user.lock_bytes() == other.lock_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_eight_writers(new_user, upstream, minio, kind):
    fat(upstream, days("2024-11-11", 3), padding=200_000)
    users = [new_user().settings() for _ in range(8)]
    mirror = f"s3://{minio.bucket()}" if kind == "s3" else str(users[0].mirror)
    for user in users:
        user.env |= minio.env | {"ROCMLOCK_MIRROR": mirror}
    processes = [
        user.start("lock", "--night", f"2024111{1 + n % 3}") for n, user in enumerate(users)
    ]
    logs = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0] * 8, "".join(logs)
    for number, user in enumerate(users):
        assert user.lock_bytes() == users[number % 3].lock_bytes()
    for user in users[:3]:
        assert_sound(user)


@pytest.fixture
def racers(user, new_user, nightly):
    """The writer is about to lock again the night that gc is about to collect."""
    user.settings(project="p")("lock", "--night", "20241111")
    user("lock", "--night", "20241112")
    user.commit()
    writer = new_user().checks_out(user)
    writer.env["ROCMLOCK_MIRROR"] = str(user.mirror)
    return user, writer


@pytest.mark.slow
def test_gc_gives_way_to_a_writer(racers):
    collector, writer = racers
    with writer.start(
        "lock", "--night", "20241111", env={"TEST_HOLD_AT": "/mirror/pages/"}
    ) as locking:
        wait_for(locking, "held")
        assert "nothing was deleted" in collector.fails(*GC, "--wait", "1")
        assert finish(locking) == 0
    assert_sound(writer)


@pytest.mark.slow
def test_gc_gets_its_turn_between_writers_that_overlap(racers, new_user):
    collector, first = racers
    second = new_user().checks_out(first)
    second.env["ROCMLOCK_MIRROR"] = str(collector.mirror)
    hold = {"TEST_HOLD_AT": "/mirror/pages/"}
    with first.start("lock", "--night", "20241113", env=hold) as early:
        wait_for(early, "held")
        with collector.start(*GC) as collecting:
            wait_for(collecting, "waiting for the commands that are writing")
            with second.start("lock", "--night", "20241114", env=hold) as late:
                wait_for(late, "waiting for `rocmlock mirror gc`")
                assert (finish(early), finish(collecting)) == (0, 0)
                assert not list(collector.mirror.glob("files/*/torch-*20241111*"))
                wait_for(late, "held")
                assert finish(late) == 0
    assert_sound(second)


@pytest.mark.slow
def test_a_writer_waits_for_gc_and_restores_what_it_took(racers):
    collector, writer = racers
    with collector.start(*GC, env={"TEST_HOLD_AT": "/records/"}) as collecting:
        wait_for(collecting, "held")
        with writer.start("lock", "--night", "20241111") as locking:
            wait_for(locking, "waiting for `rocmlock mirror gc`")
            assert finish(collecting) == 0
            wait_for(locking, "downloaded ")
            assert finish(locking) == 0
    assert_sound(writer)


def test_a_dead_writers_lease_expires(racers):
    collector, _ = racers
    lease = collector.mirror / "leases" / ("0" * 32)
    stranger = collector.mirror / "incoming/not-ours.tar"
    lease.touch(), stranger.touch(), os.utime(stranger, (0, 0))
    collector.fails(*GC, "--wait", "0")
    os.utime(lease, (time.time() - 301,) * 2)
    assert "deleted 1 lock" in collector(*GC).stdout
    assert not lease.exists() and stranger.exists()
