"""Child processes that do not outlive a test that fails or runs out of time."""

import os
import signal
import subprocess
from contextlib import suppress

import psutil


class ProcessTree(subprocess.Popen):
    """A Popen that is killed, with its descendants, when an exception leaves its `with` block.

    A plain Popen waits there, for ever if the child is a server or is stuck.
    """

    def __init__(self, command, **options):
        super().__init__(command, start_new_session=True, **options)

    def __exit__(self, kind, error, traceback):
        if error:
            self.kill_all()
        super().__exit__(kind, error, traceback)

    def kill_all(self):
        kill_tree(self.pid, has_been_reaped=self.returncode is not None)


def kill_tree(pid, has_been_reaped=False):
    """Kill the leader of a session, and its descendants."""
    # Walking the tree finds those that left the process group, as buildah's children do.
    # Signalling the group reaches those whose parent has already ended.
    descendants = []
    if not has_been_reaped:
        with suppress(psutil.NoSuchProcess):
            descendants = psutil.Process(pid).children(recursive=True)
    with suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    for process in descendants:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def has_ended(pid):
    """Whether a process is gone, or goes within ten seconds."""
    try:
        process = psutil.Process(pid)
        return process.status() == psutil.STATUS_ZOMBIE or not psutil.wait_procs([process], 10)[1]
    except psutil.NoSuchProcess:
        return True
