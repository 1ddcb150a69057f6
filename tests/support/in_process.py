"""A user whose `rocmlock` runs inside the test's process, for tests of very many commands."""

import contextlib
import functools
import io
import os
import subprocess
import threading
import time
from unittest import mock

from boto3 import Session

from rocmlock import cli
from rocmlock.errors import Error
from tests.support.user import User


@functools.cache
def _session(endpoint):
    """One session for each store, since a new one takes longer than most commands."""
    return Session()


class InProcessUser(User):
    """Runs the real command line without starting Python for each command. Obeys TEST_NOW."""

    def __call__(self, *arguments, status=0):
        stdout, stderr = io.StringIO(), io.StringIO()
        now = float(self.env.get("TEST_NOW", time.time()))
        earlier_threads = set(threading.enumerate())
        with (
            mock.patch.dict(os.environ, self.env, clear=True),
            mock.patch("time.time", lambda: now),
            mock.patch("boto3.Session", lambda: _session(self.env["AWS_ENDPOINT_URL"])),
            contextlib.chdir(self.root),
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
        ):
            try:
                code = cli.group.main(list(map(str, arguments)), standalone_mode=False) or 0
            except Error as error:
                print("error:", error.cause, *error.facts, f"\nhint: {error.hint}", file=stderr)
                code = error.exit_code
            # A process would take its workers with it. Here they would run into the next command.
            for thread in set(threading.enumerate()) - earlier_threads:
                if not thread.daemon:
                    thread.join()
        done = subprocess.CompletedProcess(arguments, code, stdout.getvalue(), stderr.getvalue())
        assert status is None or code == status, done.stdout + done.stderr
        return done
