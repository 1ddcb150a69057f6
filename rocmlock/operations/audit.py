"""`sbom` and `inspect`: what a lock, or any one wheel, holds."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rocmlock.accelerators.gpu_code.evidence import Library
from rocmlock.accelerators.gpu_code.scan import scan
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.lockfile.lock import Lock
from rocmlock.lockfile.staleness import current_lock
from rocmlock.mirror.mirror import Damaged
from rocmlock.mirror.records import FileId
from rocmlock.project.project import Project
from rocmlock.project.target import Target
from rocmlock.sbom import Json, document
from rocmlock.store.locks import LockStore
from rocmlock.threads import gather
from rocmlock.wheel import archive
from rocmlock.wheel.artifact import Artifact


def sbom(project: Project, target: Target, groups: Sequence[str], store: LockStore) -> Json:
    """Return the SBOM of a target's current lock. Raise Error if any METADATA is missing."""
    lock = current_lock(project, target)
    fetched = WheelFolder(project.work_folder(target))
    wheels = lock.select(groups).wheels
    headers = gather(lambda wheel: (wheel.name, _headers_of(lock, wheel, store, fetched)), wheels)
    return document(lock, groups, dict(headers))


def _headers_of(lock: Lock, wheel: Artifact, store: LockStore, fetched: WheelFolder) -> str:
    """Return a wheel's METADATA headers from its record, or else from a checked copy of it."""
    with suppress(Damaged):
        if record := store.mirror.record(wheel.source, wheel.name, FileId.of(wheel)):
            return record.metadata
    path = fetched.find(wheel) or store.verified_copy(lock, wheel)
    with archive.open_zip(path, wheel.filename) as opened:
        return archive.wheel_headers(opened, wheel.filename)


def inspect(path: Path) -> list[Library]:
    """Return the GPU libraries in a wheel."""
    with archive.open_zip(path, path.name) as wheel:
        return scan(wheel).libraries
