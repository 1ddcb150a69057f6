"""`fetch`: fill a wheel folder with checked files, and keep the lock safe from gc."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rocmlock import disk
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.errors import Error
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import FolderPackage, Lock
from rocmlock.operations.factories import OpenFiles
from rocmlock.progress import Reporter
from rocmlock.project.target import Target
from rocmlock.threads import gather
from rocmlock.wheel.artifact import Artifact

if TYPE_CHECKING:
    from rocmlock.store.locked_files import LockedFiles

_TOOLS = "tools"
#: A claim that is younger is left as it is, so that many jobs at once write nothing.
_CLAIM_STANDS_SECONDS = 3600


def fetch(
    target: Target,
    lock: Lock,
    work: Path,
    open_files: OpenFiles,
    reporter: Reporter,
    *,
    only: Sequence[Artifact] | None = None,
    rehash: bool = False,
) -> WheelFolder:
    """Make the wheel folder in `work` hold the locked wheels, or `only` some, and no others.

    `rehash` also hashes the files that seem untouched.
    """
    folder = WheelFolder(work, rehash=rehash)
    with disk.taking_turns(work / "fetching", reporter):
        for each in (folder, *map(WheelFolder, work.glob(f"{_TOOLS}/*/"))):
            each.unshare()
        needed = lock.wheels if only is None else only
        files = _fill(folder, needed, lambda: open_files(target, lock))
        folder.keep_only(lock.wheels, needed=needed)
        folder.arrange_layers(formats.layers(lock))
        if files and not files.mirror.exists and files.mirror.was_absent:
            reporter.warn(f"there is no mirror at {files.mirror.location}, so nothing was mirrored")
    return folder


def renew_claim(
    target: Target, lock: Lock, work: Path, open_files: OpenFiles, reporter: Reporter, project: str
) -> None:
    """Tell a writable mirror that a project uses a lock, so that gc in any clone keeps it.

    The wheels are at hand by now, so a mirror that cannot be told is no failure.
    """
    try:
        files = open_files(target, lock)
        mirror = files.mirror
        if mirror.exists and not _was_just_claimed(files, lock, project) and mirror.is_writable():
            files.restore(at_hand=WheelFolder(work).find)
            mirror.transaction().publish(lock, project)
    except (Error, OSError) as failure:
        reporter.warn(f"cannot tell the mirror to keep {lock.target} through gc: {failure}")


def _was_just_claimed(files: "LockedFiles", lock: Lock, project: str) -> bool:
    claim = files.mirror.claim(formats.id_of(lock), project)
    return bool(
        claim and not claim.retired and time.time() - claim.mirrored < _CLAIM_STANDS_SECONDS
    )


def fetch_tools(
    target: Target,
    lock: Lock,
    package: FolderPackage,
    work: Path,
    open_files: OpenFiles,
    *,
    rehash: bool,
) -> WheelFolder:
    """Return a wheel folder that holds exactly the build tools of a folder."""
    folder = WheelFolder(work / _TOOLS / package.name, rehash=rehash)
    _fill(folder, package.tools, lambda: open_files(target, lock))
    folder.keep_only(package.tools, needed=package.tools)
    return folder


def _fill(
    folder: WheelFolder, wheels: Sequence[Artifact], open_files: Callable[[], "LockedFiles"]
) -> "LockedFiles | None":
    """Add the wheels that a folder lacks. Return the lock's files if they had to be opened."""
    lacking = folder.lacks(wheels)
    if not lacking:
        return None
    files = open_files()

    def put(wheel: Artifact) -> None:
        folder.put(wheel, files.local_copy(wheel))

    # The largest wheel takes longest to hash, so it starts first.
    gather(put, sorted(lacking, key=lambda wheel: -wheel.size))
    return files
