"""Bundles: locks and all that they need, from one mirror to another across an air gap."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec

from rocmlock import disk
from rocmlock.lockfile import folder, formats
from rocmlock.lockfile.lock import Lock
from rocmlock.mirror import bundle_format, layout
from rocmlock.mirror.bundle_format import Manifest, Member, damaged
from rocmlock.mirror.mirror import Mirror
from rocmlock.mirror.records import BuildCacheEntry, FileId, Record
from rocmlock.progress import Reporter
from rocmlock.project.project import LAYERS, LOCKS, WORK


@dataclass(frozen=True)
class Imported:
    """The locks of a bundle, and the name of the project that made it."""

    project: str
    locks: list[Lock]


def write_bundle(
    stream: IO[bytes],
    project: str,
    locks: Sequence[Lock],
    records: Sequence[Record],
    paths: Mapping[FileId, Path],
    reporter: Reporter,
) -> None:
    """Write a bundle. `paths` holds a checked copy of every file of the locks."""
    documents = {}
    for lock in locks:
        for name, text in folder.contents(lock).items():
            documents[f"{LOCKS}/{lock.target}/{name}"] = text.encode()
    for record in records:
        documents[layout.record_key_of(record.file)] = msgspec.json.encode(record)
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in documents.items()}
    hashes |= {layout.file_key(file): file.sha256 for file in paths}
    manifest = Manifest(project=project, targets=tuple(k.target for k in locks), members=hashes)
    with bundle_format.writing(stream, manifest) as writer:
        for name, data in documents.items():
            writer.add_bytes(name, data)
        for file, path in paths.items():
            with reporter.transfer("packing", file.filename, path.stat().st_size) as advance:
                writer.add_file(layout.file_key(file), path)
                advance(path.stat().st_size)
        for lock in locks:
            _add_wheel_folder(writer, lock)


def _add_wheel_folder(writer: bundle_format.Writer, lock: Lock) -> None:
    """Add links that make up a lock's wheel folder, for those who unpack the bundle with tar."""
    flat = f"{WORK}/{lock.target}/wheels"
    for wheel in lock.wheels:
        writer.add_link(f"{flat}/{wheel.filename}", layout.file_key(FileId.of(wheel)))
    for name, wheels in formats.layers(lock).items():
        layer = f"{flat}/{LAYERS}/{name}"
        writer.add_folder(layer)
        for wheel in wheels:
            writer.add_link(f"{layer}/{wheel.filename}", layout.file_key(FileId.of(wheel)))


def import_files(mirror: Mirror, stream: IO[bytes]) -> Imported:
    """Mirror all that a bundle's locks need, and return the locks, ready to be published.

    Files are mirrored as they pass. Records follow once the whole bundle has been checked.
    """
    mirror.transaction()
    documents, files = {}, set()
    with bundle_format.reading(stream) as (manifest, members):
        for member in members:
            if match := layout.FILE.fullmatch(member.name):
                if manifest.members[member.name] != match["sha256"]:
                    raise damaged(f"{member.name} does not have its hash")
                _import_file(mirror, member, layout.file_in(match))
                files.add(layout.file_in(match))
            else:
                documents[member.name] = member.read()
        locks = [_checked_lock(target, documents, files) for target in manifest.targets]
        keys = {layout.record_key_of(file) for lock in locks for file in lock.files}
        records = [msgspec.json.decode(documents[key], type=Record) for key in sorted(keys)]
    for record in records:
        if mirror.lacks([record.file]):
            mirror.transaction().add_record(record)
    for package in (package for lock in locks for package in lock.packages):
        if build := package.build:
            entry = BuildCacheEntry(wheel=package.file, compiler=build.compiler, glibc=build.glibc)
            mirror.transaction().add_build(build.key, entry)
    return Imported(manifest.project, locks)


def _import_file(mirror: Mirror, member: Member, file: FileId) -> None:
    with disk.draft_in(mirror.transaction().incoming) as draft:
        progress = mirror.reporter.transfer("importing", file.filename, member.size)
        with draft.open("wb") as copy, progress as advance:
            member.copy_to(copy, advance)
        mirror.transaction().add_file(draft, file)


def _checked_lock(target: str, documents: dict[str, bytes], files: set[FileId]) -> Lock:
    name = f"{LOCKS}/{target}/{folder.PYLOCK}"
    if name not in documents:
        raise damaged(f"it lacks {name!r}")
    lock = formats.parse(documents[name].decode(), name)
    for file in lock.files:
        if FileId.of(file) not in files or layout.record_key_of(file) not in documents:
            raise damaged(f"it lacks {file.filename}")
    return lock
