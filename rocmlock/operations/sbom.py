"""`sbom`: describe a target's lock for an audit."""

from collections.abc import Sequence
from contextlib import suppress

from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.lockfile.staleness import current_lock
from rocmlock.mirror.mirror import Damaged
from rocmlock.mirror.records import FileId
from rocmlock.operations.factories import OpenFiles
from rocmlock.project.project import Project
from rocmlock.project.target import Target
from rocmlock.sbom import Json, document
from rocmlock.store.locked_files import LockedFiles
from rocmlock.threads import gather
from rocmlock.wheel import archive
from rocmlock.wheel.artifact import Artifact


def sbom(project: Project, target: Target, groups: Sequence[str], open_files: OpenFiles) -> Json:
    """Return the SBOM of a target's current lock. Raise Error if any METADATA is missing."""
    lock = current_lock(project, target)
    files, fetched = open_files(target, lock), WheelFolder(project.work_folder(target))
    wheels = lock.select(groups).wheels
    headers = gather(lambda wheel: (wheel.name, _headers_of(wheel, files, fetched)), wheels)
    return document(lock, groups, dict(headers))


def _headers_of(wheel: Artifact, files: LockedFiles, fetched: WheelFolder) -> str:
    """Return a wheel's METADATA headers from its record, or else from a checked copy of it."""
    with suppress(Damaged):
        if record := files.mirror.record(wheel.source, wheel.name, FileId.of(wheel)):
            return record.metadata
    path = fetched.find(wheel) or files.local_copy(wheel)
    with archive.open_zip(path, wheel.filename) as opened:
        return archive.wheel_headers(opened, wheel.filename)
