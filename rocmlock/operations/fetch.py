"""`fetch`: fill a wheel folder with checked files."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rocmlock import disk
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.lockfile.lock import FolderPackage, Lock
from rocmlock.operations.factories import OpenFiles
from rocmlock.progress import Reporter
from rocmlock.project.target import Target
from rocmlock.threads import gather
from rocmlock.wheel.artifact import Artifact

if TYPE_CHECKING:
    from rocmlock.artifacts.locked_files import LockedFiles


def fetch(
    target: Target,
    lock: Lock,
    work: Path,
    open_files: OpenFiles,
    reporter: Reporter,
    only: Sequence[Artifact] | None = None,
) -> WheelFolder:
    """Make the wheel folder in `work` hold the locked wheels, or `only` some, and no others."""
    folder = WheelFolder(work)
    with disk.taking_turns(work / "fetching", reporter):
        needed = lock.wheels if only is None else only
        _fill(folder, needed, lambda: open_files(target, lock))
        folder.keep_only(lock.wheels, checked=needed)
    return folder


def fetch_tools(
    target: Target, lock: Lock, package: FolderPackage, work: Path, open_files: OpenFiles
) -> WheelFolder:
    """Return a wheel folder that holds exactly the build tools of a folder."""
    folder = WheelFolder(work / "tools" / package.name)
    _fill(folder, package.tools, lambda: open_files(target, lock))
    folder.keep_only(package.tools, checked=package.tools)
    return folder


def _fill(
    folder: WheelFolder, wheels: Sequence[Artifact], open_files: Callable[[], "LockedFiles"]
) -> None:
    if lacking := folder.lacks(wheels):
        files = open_files()
        gather(lambda wheel: folder.put(wheel, files.local_copy(wheel)), lacking)
