"""A process that imports all of rocmlock once, and forks for each command. See `forks.py`.

A request is four descriptors: a connection, and the command's stdin, stdout and stderr. On the
connection, the child says its process id and reads a line of JSON; the server adds the exit status.
"""

import ast
import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import sitecustomize

import rocmlock

#: What libraries import only when they are first used.
IMPORTED_LATE = ("httpcore", "encodings.cp437", "encodings.idna", "encodings.utf_8_sig")


def imported_by(path):
    """Yield what a file may import, within its functions too. Not every name is a module."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def preload():
    """Import every module of the package, and whatever those import later."""
    package = Path(rocmlock.__file__).parent
    names = set(IMPORTED_LATE)
    for path in package.rglob("*.py"):
        parts = path.relative_to(package.parent).with_suffix("").parts
        if parts[-1] != "__main__":
            names.add(".".join(parts).removesuffix(".__init__"))
            with suppress(SyntaxError):
                names.update(imported_by(path))
    for name in sorted(names):
        with suppress(Exception):  # a command that needs a broken module will show the error
            importlib.import_module(name)


def serve(control):
    """Fork for each request. Returns only in a child, with the descriptors of its request."""
    connections = {}

    def report_exits():
        while connections and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            connection = connections.pop(ended[0])
            with suppress(OSError):
                os.write(connection, b"%d\n" % os.waitstatus_to_exitcode(ended[1]))
            os.close(connection)

    # A byte on this pipe wakes the loop, whenever a child ends.
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake)
    while True:
        ready, _, _ = select.select([control, woken], [], [])
        if woken in ready:
            os.read(woken, 4096)
            report_exits()
        if control not in ready:
            continue
        _, request, _, _ = socket.recv_fds(control, 1, 4)
        if not request:
            os._exit(0)
        if not (pid := os.fork()):
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for descriptor in (control.detach(), woken, wake, *connections.values()):
                os.close(descriptor)
            return request
        connections[pid] = request[0]
        for descriptor in request[1:]:
            os.close(descriptor)


def become_command(connection, *stdio):
    """Take on all that a new process would have been started with."""
    os.setsid()
    for number, descriptor in enumerate(stdio):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.write(connection, b"%d\n" % os.getpid())
    with open(connection, "rb") as file:
        request = json.loads(file.readline())
    os.chdir(request["cwd"])
    if request["umask"] is not None:
        os.umask(request["umask"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv[:] = request["command"]
    tempfile.tempdir = None
    time.tzset()
    sitecustomize.read_environment()


if __name__ == "__main__":
    time.time = sitecustomize.now  # before any module keeps a reference to the real one
    gc.disable()
    preload()
    gc.freeze()
    gc.enable()
    become_command(*serve(socket.socket(fileno=int(sys.argv[1]))))
    sys.exit(importlib.import_module("rocmlock.cli").main())
