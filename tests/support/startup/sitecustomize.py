"""Loaded into every Python that a test starts: fences the network, and can stop time or the run."""

import errno
import os
import signal
import sys
import time

_LOOPBACK = ("127.0.0.1", "localhost", "::1", None)
_real_time = time.time


def read_environment():
    """Take the test's settings. A fork of `fork_server.py` calls this again."""
    global _MAY_LEAVE, _KILL_AT, _HOLD_AT, _NOW, _writes
    _MAY_LEAVE = os.environ.get("TEST_MAY_REACH_PYPI")
    _KILL_AT = int(os.environ.get("TEST_KILL_AT_WRITE", 0))
    _HOLD_AT = os.environ.get("TEST_HOLD_AT")
    _NOW = os.environ.get("TEST_NOW")
    _writes = 0


def now():
    return float(_NOW) if _NOW else _real_time()


def _hook(event, arguments):
    global _writes, _HOLD_AT
    if event == "socket.getaddrinfo" and arguments[0] not in _LOOPBACK:
        if not _MAY_LEAVE or any(
            word in arguments[0] for word in ("pytorch", "amd", "radeon", "aws", "github")
        ):
            sys.stderr.write(f"Traceback: a test tried to reach {arguments[0]}\n")
            os._exit(99)
    if event in ("fcntl.flock", "fcntl.lockf") and os.environ.get("TEST_NO_FLOCK"):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if event in ("os.rename", "os.link", "os.remove", "ctypes.dlsym"):
        _writes += 1
        if _writes == _KILL_AT:
            os.kill(os.getpid(), signal.SIGKILL)
        if _HOLD_AT and _HOLD_AT in f"{event} {arguments[:2]}":
            _HOLD_AT = None
            print("held", file=sys.stderr, flush=True)
            sys.stdin.readline()


read_environment()
sys.addaudithook(_hook)

if _NOW:
    time.time = now

# A clock that stands still, until the test makes this file longer: by a byte for each second.
if clock := os.environ.get("TEST_CLOCK_FILE"):
    time.monotonic = lambda: float(os.path.getsize(clock))
