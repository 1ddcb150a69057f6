"""`bundle create` and `bundle import`."""

from typing import IO

from rocmlock import disk
from rocmlock.lockfile import folder
from rocmlock.lockfile.diff import Diff
from rocmlock.lockfile.staleness import current_lock
from rocmlock.mirror.bundle import import_files, write_bundle
from rocmlock.mirror.mirror import Mirror
from rocmlock.mirror.records import FileId
from rocmlock.operations.factories import OpenFiles
from rocmlock.progress import Reporter
from rocmlock.project.project import Project
from rocmlock.project.target import Target


def create(
    project: Project,
    targets: list[Target],
    stream: IO[bytes],
    open_files: OpenFiles,
    reporter: Reporter,
) -> None:
    """Write a bundle of the targets' current locks."""
    locks = [current_lock(project, target) for target in targets]
    paths, records = {}, []
    for target, lock in zip(targets, locks, strict=True):
        files = open_files(target, lock)
        for file in lock.files:
            if FileId.of(file) not in paths:
                paths[FileId.of(file)] = files.local_copy(file)
            records.append(files.record(file))
    write_bundle(stream, project.name, locks, records, paths, reporter)


def import_(
    project: Project | None, stream: IO[bytes], mirror: Mirror, reporter: Reporter
) -> list[Diff]:
    """Mirror a bundle and publish its locks. In a project, also write them to `locks/`."""
    imported = import_files(mirror, stream)
    if project is None:
        for lock in imported.locks:
            mirror.transaction().publish(lock, imported.project)
        return [Diff(lock.target, None, lock) for lock in imported.locks]
    diffs = []
    with disk.taking_turns(project.locks_guard, reporter):
        for lock in imported.locks:
            old = folder.readable_lock(project.locks / lock.target)
            mirror.transaction().publish(lock, project.name, replaces=old)
            diffs.append(Diff(lock.target, old, lock))
        folder.write_locks(project.locks, imported.locks)
    return diffs
