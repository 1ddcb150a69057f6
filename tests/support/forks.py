"""Runs `rocmlock` as a fork of a process that has imported it, since imports cost most commands more than their work."""

import atexit
import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.processes import kill_tree

STARTUP = Path(__file__).with_name("startup")
#: Variables that are read as a process starts, or as its modules are imported.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "MALLOC_", "OPENSSL_", "TEST_CLOCK_FILE")
# No file can be under this home, so a module that keeps it from import time fails its tests.
_SERVER_ENV = {"HOME": os.devnull, "PYTHONPATH": str(STARTUP)}
_SERVER_ENV |= {name: os.environ[name] for name in ["LANG"] if name in os.environ}


def can_run(env, options):
    """Whether a fork would do the same as a new process with these variables and Popen options."""
    differing = {name for name, _ in env.items() ^ _SERVER_ENV.items()}
    return not (
        os.environ.get("ROCMLOCK_TESTS_NO_FORK")
        or options.keys() - {"umask"}
        or any(name.startswith(_READ_AT_START) for name in differing)
    )


class ForkServer:
    """The tests' end of `fork_server.py`, which is started on first use. Thread-safe."""

    def __init__(self):
        self._lock = threading.Lock()
        self._control = self._process = None

    def run(self, command, cwd, env, input=None, umask=None):
        """As `subprocess.run`, with the output captured as text."""
        env = {name: os.fsdecode(value) for name, value in env.items()}
        request = {"command": command, "cwd": str(cwd), "env": env, "umask": umask}
        with ExitStack() as stack:
            connection, stdin, stdout, stderr = map(stack.enter_context, self._fork())
            threads = stack.enter_context(ThreadPoolExecutor(2))
            pid = self._read_number(connection)
            try:
                print(json.dumps(request), file=connection, flush=True)
                threads.submit(_feed, stdin, input or "")
                errors = threads.submit(stderr.read)
                output = stdout.read(), errors.result()
                return subprocess.CompletedProcess(command, self._read_number(connection), *output)
            except BaseException:
                kill_tree(pid)
                raise

    def _fork(self):
        """Ask for a child, and return our ends of its connection, stdin, stdout and stderr."""
        ours, theirs = socket.socketpair()
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
        sent = theirs.detach(), stdin[0], stdout[1], stderr[1]
        with self._lock:
            if not self._process:
                self._start()
            socket.send_fds(self._control, [b"."], sent)
        for descriptor in sent:
            os.close(descriptor)
        with ours:
            return ours.makefile("rw"), open(stdin[1], "w"), open(stdout[0]), open(stderr[0])

    def _read_number(self, connection):
        line = connection.readline()
        assert line, f"the fork server ended:\n{self._process.stderr.read().decode()}"
        return int(line)

    def _start(self):
        self._control, theirs = socket.socketpair()
        script = Path(__file__).with_name("fork_server.py")
        # Its `sys.stdout` and the like serve every child, so they too must be opened on pipes.
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", script, str(theirs.fileno())],
                cwd="/",
                env=_SERVER_ENV,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                **pipes,
            )
        atexit.register(self._stop)

    def _stop(self):
        self._control.close()
        self._process.communicate()


def _feed(stdin, text):
    with suppress(BrokenPipeError), stdin:
        stdin.write(text)


#: Forks share their server's hash seed. With two, output that follows a set's order still varies.
SERVERS = ForkServer(), ForkServer()
