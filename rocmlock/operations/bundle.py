"""`bundle create` and `bundle import`: locks and all that they need, across an air gap."""

import hashlib
from contextlib import suppress
from typing import IO

import msgspec

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.lockfile import folder, pylock
from rocmlock.lockfile.diff import Diff
from rocmlock.lockfile.lock import Lock
from rocmlock.mirror import bundle, layout
from rocmlock.mirror.layout import Built, Claim, FileId, Record
from rocmlock.operations.check import current_lock
from rocmlock.operations.session import Session
from rocmlock.operations.steps.intake import examine
from rocmlock.operations.steps.workshop import Workshop
from rocmlock.settings.project import LOCKS, WORK
from rocmlock.target import Target


def create(session: Session, targets: list[Target], stream: IO[bytes]) -> list[Lock]:
    locks = [current_lock(session.project, target) for target in targets]
    documents, paths, hashes = {}, {}, {}
    for target, lock in zip(targets, locks, strict=True):
        for name, text in folder.contents(lock).items():
            documents[f"{LOCKS}/{lock.target}/{name}"] = text.encode()
        workshop = Workshop(session, target, lock)
        for file in lock.files:
            key, record_key = FileId.of(file).key, layout.record_key_of(file)
            if key not in paths:
                paths[key], hashes[key] = workshop.local(file), file.sha256
            record = session.mirror.record(record_key) or examine(paths[key], file)
            documents[record_key] = msgspec.json.encode(record)
    manifest = bundle.Manifest(
        project=session.project_name,
        targets=tuple(lock.target for lock in locks),
        members={name: hashlib.sha256(data).hexdigest() for name, data in documents.items()}
        | hashes,
    )
    with bundle.writing(stream, manifest) as writer:
        for name, data in documents.items():
            writer.add_bytes(name, data)
        for key, path in paths.items():
            with session.reporter.transfer("packing", path.name, path.stat().st_size) as advance:
                writer.add_file(key, path)
                advance(path.stat().st_size)
        for lock in locks:
            for wheel in lock.wheels:
                writer.add_link(
                    f"{WORK}/{lock.target}/wheels/{wheel.filename}", FileId.of(wheel).key
                )
    return locks


def import_(session: Session, stream: IO[bytes]) -> list[Diff]:
    """Files are mirrored as they pass. Records and locks follow once the whole has been checked."""
    mirror, project = session.mirror, session.project_if_any
    mirror.begin_writing()
    documents, files = {}, set()
    with bundle.reading(stream) as (manifest, members):
        for member in members:
            if match := layout.FILE.fullmatch(member.name):
                if manifest.members[member.name] != match["sha256"]:
                    raise bundle.damaged(f"{member.name} does not have its hash")
                _import_file(session, member, FileId.in_key(match))
                files.add(FileId.in_key(match))
            else:
                documents[member.name] = member.read()
        locks = [_checked_lock(target, documents, files) for target in manifest.targets]
        keys = {layout.record_key_of(file) for lock in locks for file in lock.files}
        records = [msgspec.json.decode(documents[key], type=Record) for key in sorted(keys)]
    for record in records:
        if mirror.lacks([record.file]):
            mirror.add_record(record)
    for lock in locks:
        for package in lock.packages:
            if build := package.build:
                built = Built(wheel=package.file, compiler=build.compiler, glibc=build.glibc)
                mirror.add_build(build.key, built)
        name = session.project_name if project else manifest.project
        text = pylock.render(lock)
        claim = Claim.now(name, lock.target)
        mirror.add_lock(pylock.lock_id(text), text, lock.wheels, claim)
    old = {}
    if project:
        with session.exclusive(project.locks_guard):
            for lock in locks:
                with suppress(Error):
                    old[lock.target] = folder.read_lock(project.locks / lock.target)
            folder.write_locks(project.locks, locks)
    return [Diff(lock.target, old.get(lock.target), lock) for lock in locks]


def _import_file(session: Session, member: bundle.Member, file: FileId) -> None:
    with disk.draft_in(session.mirror.incoming) as draft:
        progress = session.reporter.transfer("importing", file.filename, member.size)
        with draft.open("wb") as copy, progress as advance:
            member.copy_to(copy, advance)
        session.mirror.add_file(draft, file)


def _checked_lock(target: str, documents: dict[str, bytes], files: set[FileId]) -> Lock:
    name = f"{LOCKS}/{target}/{folder.PYLOCK}"
    if name not in documents:
        raise bundle.damaged(f"it lacks {name!r}")
    lock = pylock.parse(documents[name].decode(), name)
    for file in lock.files:
        if FileId.of(file) not in files or layout.record_key_of(file) not in documents:
            raise bundle.damaged(f"it lacks {file.filename}")
    return lock
