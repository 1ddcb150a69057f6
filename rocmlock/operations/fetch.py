"""`fetch`: fill a wheel folder with checked files."""

from pathlib import Path

from rocmlock import disk
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.lockfile.lock import Lock
from rocmlock.operations.factories import OpenFiles
from rocmlock.progress import Reporter
from rocmlock.project.target import Target
from rocmlock.threads import gather


def fetch(
    target: Target, lock: Lock, work: Path, open_files: OpenFiles, reporter: Reporter
) -> WheelFolder:
    """Make the wheel folder in `work` hold exactly the locked wheels."""
    folder = WheelFolder(work)
    with disk.taking_turns(work / "fetching", reporter):
        if lacking := folder.lacks(lock.wheels):
            files = open_files(target, lock)
            gather(lambda wheel: folder.put(wheel, files.local_copy(wheel)), lacking)
        folder.keep_only(lock.wheels)
    return folder
