"""`bundle create`."""

import tarfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from rocmlock.bundle.create import Contents, write_bundle
from rocmlock.bundle.format import MANIFEST
from rocmlock.bundle.portable_settings import pack
from rocmlock.errors import UsageError
from rocmlock.lockfile.history import locks_at
from rocmlock.lockfile.staleness import current_lock
from rocmlock.mirror.records import FileId
from rocmlock.operations.factories import OpenFiles
from rocmlock.progress import Reporter
from rocmlock.project.project import Project
from rocmlock.project.target import Target


def require_replaceable(path: Path) -> None:
    """Raise UsageError if writing a bundle there would destroy anything but another bundle."""
    if not path.is_file() or not path.stat().st_size:
        return
    with suppress(tarfile.TarError, EOFError), tarfile.open(path) as tar:
        if (first := tar.next()) and first.name == MANIFEST:
            return
    raise UsageError(f"{path} exists and is not a bundle", hint="name another file, or delete it")


def create(
    project: Project,
    targets: list[Target],
    stream: IO[bytes],
    open_files: OpenFiles,
    reporter: Reporter,
    *,
    since: str | None = None,
) -> None:
    """Write a bundle of the targets' current locks, less the files of the locks at a git ref."""
    locks = [current_lock(project, target) for target in targets]
    sent = set() if since is None else _files_at(project, targets, since, reporter)
    settings = pack(project, reporter)
    for thing in settings.not_carried:
        reporter.warn(f"the bundle does not carry {thing}")
    paths, records = {}, []
    for target, lock in zip(targets, locks, strict=True):
        files = open_files(target, lock)
        for file in lock.files:
            if FileId.of(file) not in sent and FileId.of(file) not in paths:
                paths[FileId.of(file)] = files.local_copy(file)
            records.append(files.record(file))
    contents = Contents(
        project=project.name,
        settings=settings,
        locks=locks,
        records=records,
        paths=paths,
        since=since,
    )
    write_bundle(stream, contents, reporter)


def _files_at(project: Project, targets: list[Target], ref: str, reporter: Reporter) -> set[FileId]:
    """Return the files that a site has if it was sent these targets at a git ref."""
    locks = list(locks_at(project, ref).values())
    if len(targets) < len(project.targets):  # the site may never have had the others
        locks = [lock for lock in locks if lock.target in {target.name for target in targets}]
    if not locks:
        reporter.warn(f"`{ref}` has no lock of these targets, so nothing is left out")
    return {FileId.of(file) for lock in locks for file in lock.files}
