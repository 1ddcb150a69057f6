"""The suite ends, and leaves no process behind, however it is started and wherever a test sticks."""

import sys

import pytest

from tests.support import tools
from tests.support.processes import has_ended

INTERRUPTS = """
import signal

def test_interrupts(user):
    user.program = "sh"
    with user.start("-c", "echo ready; exec sleep 600") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT
"""
# A shell, its orphan, and its child in another session. Each writes its id to the file in $1.
FAMILY = """
(sleep 600 & echo $! >> "$1")
setsid sleep 600 & echo $! >> "$1"
echo $$ >> "$1"
echo ready
wait
"""
STICKS = """
import os, signal

def test_sticks(user):
    user.program = "sh"
    family = os.path.abspath("family.sh"), os.path.abspath("pids")
    {body}
"""


def run_pytest(user, source, *options, status):
    """Run one test module with this suite's conftest.py, as a background job would."""
    user.write("test_inner.py", source)
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--basetemp=tmp", *options]
    env = {"PYTHONPATH": str(tools.ROOT)}
    return user.sh("sh", "-c", 'trap "" INT; exec "$@"', "sh", *command, env=env, status=status)


@pytest.mark.slow
def test_a_child_can_be_interrupted_when_the_suite_starts_with_sigint_ignored(user):
    assert "1 passed" in run_pytest(user, INTERRUPTS, "--timeout=30", status=0).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ("user(*family)", 1, "Timeout"),
        ("with user.start(*family) as process: process.stdout.read()", 1, "Timeout"),
        ("user.start(*family).stdout.read()", 1, "Timeout"),
        (
            "user.start(*family).stdout.readline(); os.kill(os.getpid(), signal.SIGTERM)",
            2,
            "KeyboardInterrupt",
        ),
    ],
    ids=["run", "with-start", "bare-start", "terminated"],
)
def test_a_test_that_is_cut_short_leaves_no_process(user, body, status, said):
    user.write("family.sh", FAMILY)
    options = "--timeout=2", "-o", "timeout_func_only=true"
    assert said in run_pytest(user, STICKS.format(body=body), *options, status=status).stdout
    assert [has_ended(int(pid)) for pid in user.read("pids").split()] == [True] * 3
