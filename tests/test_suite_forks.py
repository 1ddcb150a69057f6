"""A command that the suite forks behaves as one that starts in a new process."""

import json
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import forks
from tests.support.processes import has_ended
from tests.support.projects import publish

DESCRIBE = """
import json, os, signal, stat, sys
print(json.dumps({
    "argv": sys.argv,
    "cwd": os.getcwd(),
    "env": {k: v for k, v in os.environ.items() if "HOLD" not in k},
    "umask": os.umask(0),
    "stdin": sys.stdin.read(),
    "descriptors": os.listdir("/proc/self/fd"),
    "leads its session": os.getsid(0) == os.getpid(),
    "signals": [line for line in open("/proc/self/status") if line.startswith(("SigBlk", "SigIgn"))],
}))
sys.exit("the end")
"""


@pytest.fixture
def locked(user, upstream):
    publish(upstream, "a 1")
    user.settings(["a"], index="none")("lock")
    return user


def test_a_fork_is_given_what_a_new_process_is(locked):
    locked("sync")
    command = "run", "--", "python", "-c", DESCRIBE, "é"
    options = {"env": {"ONE": "1"}, "umask": 0o027, "input": "typed", "status": 1}
    forked, new = locked(*command, **options), locked.sh(locked.program, *command, **options)
    assert json.loads(forked.stdout) == json.loads(new.stdout)
    assert forked.stderr == new.stderr == "the end\n"


def test_forks_that_overlap_each_get_their_own_status(locked):
    def status(script):
        return locked("run", "--", "sh", "-c", script, status=None).returncode

    with ThreadPoolExecutor(4) as pool:
        found = pool.map(status, ["exit 3", "kill -9 $$", "exit 0", "exit 4"])
    assert list(found) == [3, -signal.SIGKILL, 0, 4]


def test_a_fork_that_is_cut_short_leaves_no_process(locked):
    script = f"setsid sleep 600 & echo $$ $! > pids; kill -INT {os.getpid()}; wait"
    with pytest.raises(KeyboardInterrupt):
        locked("run", "--", "sh", "-c", script)
    assert [has_ended(int(pid)) for pid in locked.read("pids").split()] == [True] * 2


def test_a_fork_may_look_up_only_loopback_names(user, upstream):
    # Were the guard missing, this name would lead to the stand-in and nowhere else.
    publish(upstream, "a 1")
    env = user.env | {"PIP_INDEX_URL": upstream.pypi.url.replace("127.0.0.1", "127.1")}
    done = forks.SERVERS[0].run(
        [user.program, "lock"], user.settings(["a"], index="none").root, env
    )
    assert (done.returncode, upstream.log) == (99, [])
    assert "a test tried to reach 127.1" in done.stderr


def test_a_variable_that_python_reads_at_start_takes_a_new_process(user):
    assert "rocmlock.cli" in user("--version", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr


@pytest.mark.slow
def test_each_command_starts_with_nothing_preloaded(user):
    commands = re.findall(r"^  ([a-z]+)  ", user("--help").stdout, re.M)
    assert {"lock", "sync"} < set(commands)
    for command in commands:
        assert f"rocmlock {command}" in user.sh(user.program, command, "--help").stdout
