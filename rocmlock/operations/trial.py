"""`lock --test`: run a command in an environment of a lock that is not written yet."""

import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from rocmlock.environment.installer import Installer
from rocmlock.environment.venv import Environment
from rocmlock.errors import Error
from rocmlock.lockfile.diff import Diff
from rocmlock.operations.factories import OpenFiles
from rocmlock.operations.sync import sync
from rocmlock.progress import Reporter
from rocmlock.project.project import LOCKS
from rocmlock.project.target import Target

_MOST_SHOWN = 10
#: A shell's exit statuses for a command that is not executable, or not found.
_COULD_NOT_START = (126, 127)


def try_lock(
    command: str,
    target: Target,
    change: Diff,
    *,
    root: Path,
    work: Path,
    environ: Mapping[str, str],
    open_files: OpenFiles,
    installer: Installer,
    reporter: Reporter,
) -> None:
    """Raise Error unless a shell command succeeds with the new lock.

    The environment is made in `work` and then removed, so the user's own stays as it was.
    """
    assert change.new is not None
    reporter.say(f"testing {target.name}: {command}")
    environment = Environment(work / "venv")
    try:
        sync(
            target,
            change.new,
            environment,
            root,
            work,
            open_files=open_files,
            installer=installer,
            reporter=reporter,
        )
        env = environment.activated(environ)
        status = subprocess.run(command, shell=True, env=env, stdout=sys.stderr).returncode
    finally:
        shutil.rmtree(work, ignore_errors=True)
    if status in _COULD_NOT_START:
        raise Error(
            f"the test could not start (status {status}), so {LOCKS}/ is left as it was",
            hint="check the command, and that the lock has the program that it runs",
        )
    if status:
        how = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
        night, hint = change.new.night, "the wheels are mirrored; without --test, the lock is kept"
        if night and change.old and night != change.old.night:
            hint = f'to pass over this night from now on, add "{night}" to `skip-nights`'
        tried = [f"with {one.new}" for one in change.changes if one.new and change.old]
        raise Error(
            f"the test {how}, so {LOCKS}/ is left as it was", *tried[:_MOST_SHOWN], hint=hint
        )


def warn_of_untested_nights(tested: Diff, diffs: Sequence[Diff], reporter: Reporter) -> None:
    """Name each night that another target moves to, unless the tested lock has it too."""
    assert tested.new is not None
    moved_to = {
        diff.new.night
        for diff in diffs
        if diff.new and diff.new.night and not (diff.old and diff.old.night == diff.new.night)
    }
    for night in sorted(night for night in moved_to if night != tested.new.night):
        its_night = tested.new.night or "no night"
        reporter.warn(f"night {night} is untested, since {tested.target} has {its_night}")
