"""`fetch`: fill a wheel folder with checked files."""

from pathlib import Path

from rocmlock.install.wheel_folder import WheelFolder
from rocmlock.lockfile.lock import Lock
from rocmlock.operations.session import Session
from rocmlock.target import Target


def fetch(session: Session, target: Target, lock: Lock, work: Path) -> Path:
    """Returns the wheel folder, which lies in `work`."""
    folder = WheelFolder(work)
    with session.exclusive(work / "fetching"):
        if lacking := folder.lacks(lock.wheels):
            from rocmlock.operations.steps.workshop import Workshop
            from rocmlock.threads import gather

            workshop = Workshop(session, target, lock)
            gather(lambda wheel: folder.put(wheel, workshop.local(wheel)), lacking)
        folder.keep_only(lock.wheels)
    return folder.path
