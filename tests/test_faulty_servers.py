"""Indexes that are blocked, servers that refuse a speed-up, stalls, and folders without locks."""

import shutil
import threading

import pytest

from rocmlock.net.failures import MOST_TIMEOUTS, Stalls
from rocmlock.net.settings import NetworkSettings
from tests.support.builds import days, fat
from tests.support.upstream import GENERAL, PYTORCH
from tests.support.wheels import wheel

LOGIN_PAGE = b'<html><form method="post"></form><a href="/reset/">Forgot it?</a></html>'


def block(upstream, host, how):
    upstream.put("/sso.test/login.html", LOGIN_PAGE)

    def hook(request):
        if host in request.path and how == "403":
            request.status = 403
        elif host in request.path:
            upstream.redirects[request.path] = "/sso.test/login.html"

    upstream.hook = hook


@pytest.mark.slow
@pytest.mark.parametrize("how", ["403", "login page"])
def test_a_blocked_rocm_index_fails_all_that_the_mirror_cannot_answer(user, upstream, how):
    fat(upstream, days("2024-11-11", 3))
    upstream.pypi.add(wheel("einops", "1"))
    user.settings()("lock", "--night", "2024-11-11")
    user("lock", "--night", "latest")
    block(upstream, PYTORCH, how)
    for flags in (["--night", "latest"], ["--upgrade"], ["--night", "2024-11-12"]):
        assert "nightly/rocm6.2/ cannot be read" in user.fails_cleanly("lock", *flags)
    assert "cannot be read" in user.fails("nights")

    assert user.lock("--night", "2024-11-11")["torch"] == "2.6.0.dev20241111+rocm6.2"
    done = user.settings(["torch", "torchvision", "einops"])("lock")
    assert "warning: took einops from the general index without knowing" in done.stderr
    assert user.pins()["einops"] == "1"
    assert "cannot be read" in user.settings(["torch", "torchaudio"]).fails("lock")

    shutil.rmtree(user.root / "locks")
    assert "cannot be read" in user.settings().fails("lock")
    pinned = user.settings(["torch==2.6.0.dev20241113", "torchvision"]).lock()
    assert pinned["torchvision"] == "0.20.0.dev20241113+rocm6.2"


@pytest.mark.parametrize("how", ["403", "login page"])
def test_a_blocked_general_index_is_not_taken_for_nothing_new(user, upstream, how):
    upstream.pypi.add(wheel("a", "1"))
    user.settings(["a"], index="none")("lock")
    block(upstream, GENERAL, how)
    assert "the general index cannot be read" in user.fails_cleanly("lock", "--upgrade")


def is_head(request):
    return request.method == "HEAD"


def is_ranged(request):
    return "Range" in request.headers


def is_sidecar_or_root(request):
    return request.path.endswith((".metadata", "rocm6.2/"))


def lacks_versioned_html(request):
    return request.path.endswith("/") and "v1+html" not in request.headers["Accept"]


@pytest.mark.parametrize(
    ("is_refused", "status"),
    [
        (is_head, 400),
        (is_head, 401),
        (is_head, 500),
        (is_ranged, 403),
        (is_sidecar_or_root, 401),
        (is_sidecar_or_root, 500),
        (lacks_versioned_html, 406),
    ],
)
def test_whatever_is_only_a_speed_up_may_fail(user, upstream, is_refused, status):
    file = wheel("torch", "2.6.0.dev20241113+rocm6.2", padding=100_000)
    upstream.pytorch("6.2", sidecars=is_refused is is_sidecar_or_root).add(file)
    upstream.hook = lambda request: is_refused(request) and setattr(request, "status", status)
    assert user.settings(["torch"]).lock() == {"torch": "2.6.0.dev20241113+rocm6.2"}
    assert user.mirrored("torch*").read_bytes() == file.data
    assert any(request.status for request in upstream.log) == (status != 406)


def test_a_web_mirror_that_refuses_head_and_ranges(user, new_user, upstream):
    file = wheel("a", "1", padding=40 * 2**20)
    upstream.pypi.add(file)
    user.settings(["a"], index="none")("lock")
    for path in (path for path in user.mirror.rglob("*") if path.is_file()):
        upstream.put(f"/m.test/{path.relative_to(user.mirror)}", path)
    upstream.hook = lambda r: (is_head(r) or is_ranged(r)) and setattr(r, "status", 403)
    reader = new_user().checks_out(user)
    folder = reader("fetch", "--offline", "--mirror", f"{upstream.url}/m.test").stdout.strip()
    assert (reader.root / folder / file.filename).read_bytes() == file.data


@pytest.mark.slow
def test_a_stalled_download_is_given_up_after_four_timeouts(user, upstream):
    assert MOST_TIMEOUTS * NetworkSettings().timeout == 60
    upstream.ranges, release = False, threading.Event()
    upstream.pytorch("6.2", sidecars=True).add(wheel("torch", "2.6.0+rocm6.2", padding=100_000))
    upstream.pace = lambda connection, size: size > 50_000 and release.wait()
    # With the clock stopped, only the count of timeouts can end it.
    env = {"PIP_TIMEOUT": "1", "TEST_CLOCK_FILE": str(user.write("clock", ""))}
    try:
        error = user.settings(["torch"]).fails_cleanly("lock", env=env)
    finally:
        release.set()
    assert "the connection stalled" in error and "PIP_TIMEOUT" in error
    assert sum(r.method == "GET" and r.path.endswith(".whl") for r in upstream.log) == 4


def test_a_silent_host_is_given_up_for_all_requests(monkeypatch):
    stalls = Stalls()
    for now, is_given_up in ((15, False), (59, False), (60, True)):
        monkeypatch.setattr("rocmlock.net.failures.time.monotonic", lambda now=now: now)
        stalls.heard_from("slow")
        stalls.timed_out("slow", 15)
        stalls.timed_out("silent", 15)
        assert (stalls.is_given_up("slow"), stalls.is_given_up("silent")) == (False, is_given_up)


def test_a_file_system_without_locks_is_named(user):
    error = user.settings().fails("lock", env={"TEST_NO_FLOCK": "1"})
    assert f"file locking does not work in {user.root}" in error
    assert "permissions" not in error
