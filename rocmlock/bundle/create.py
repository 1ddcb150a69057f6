"""Writing a bundle: locks and all that they need, for a mirror across an air gap."""

import hashlib
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from rocmlock.bundle.format import SETTINGS, UNSIGNED, Manifest, Writer, writing
from rocmlock.bundle.portable_settings import PortableSettings
from rocmlock.bundle.signing import SigningKey
from rocmlock.lockfile import folder, formats
from rocmlock.lockfile.interpreter import LAYER, LockedPython
from rocmlock.lockfile.lock import Lock
from rocmlock.mirror import layout, records
from rocmlock.mirror.records import FileId, Record
from rocmlock.progress import Reporter
from rocmlock.project.project import LAYERS, LOCKS, TOOLS, WORK
from rocmlock.wheel.artifact import Artifact


@dataclass(frozen=True, kw_only=True)
class Contents:
    """What goes into a bundle."""

    project: str
    settings: PortableSettings
    locks: Sequence[Lock]
    #: The record of every file of the locks, whether it is carried or not.
    records: Sequence[Record]
    #: A checked copy of each file to carry. The locks' other files are left out.
    paths: Mapping[FileId, Path]
    #: The git ref whose locks have the files that are left out.
    since: str | None


def write_bundle(
    stream: IO[bytes], contents: Contents, key: SigningKey | None, reporter: Reporter
) -> None:
    """Write a bundle. The documents come first, so that an import can refuse it early."""
    documents = _documents(contents)
    with writing(stream, _manifest(contents, documents), key) as writer:
        for name, data in documents.items():
            writer.add_bytes(name, data)
        for file, path in contents.paths.items():
            with reporter.transfer("packing", file.filename, path.stat().st_size) as advance:
                writer.add_file(layout.file_key(file), path)
                advance(path.stat().st_size)
        for lock in contents.locks:
            _add_wheel_folder(writer, lock, contents.paths)


def _documents(contents: Contents) -> dict[str, bytes]:
    files = contents.settings.files
    documents = {SETTINGS + name: data for name, data in files.items()}
    for lock in contents.locks:
        for name, text in folder.contents(lock).items():
            documents[f"{LOCKS}/{lock.target}/{name}"] = text.encode()
    for record in contents.records:
        documents[layout.record_key_of(record.file)] = records.encode(record)
    return documents


def _manifest(contents: Contents, documents: Mapping[str, bytes]) -> Manifest:
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in documents.items()}
    hashes |= {layout.file_key(file): file.sha256 for file in contents.paths}
    needed = {FileId.of(file): file for lock in contents.locks for file in lock.files}
    left_out = tuple(file for key, file in needed.items() if key not in contents.paths)
    return Manifest(
        format=UNSIGNED,
        project=contents.project,
        targets=tuple(lock.target for lock in contents.locks),
        created=time.time(),
        settings=contents.settings.name,
        not_carried=contents.settings.not_carried,
        since=contents.since,
        left_out=left_out,
        members=hashes,
    )


def _add_wheel_folder(writer: Writer, lock: Lock, carried: Collection[FileId]) -> None:
    """Add links that make up a lock's wheel folder, for those who unpack the bundle with tar."""

    def link(parent: str, wheels: Sequence[Artifact]) -> None:
        for file in map(FileId.of, wheels):
            if file in carried:
                writer.add_link(f"{parent}/{file.filename}", layout.file_key(file))

    flat = f"{WORK}/{lock.target}/wheels"
    link(flat, lock.wheels)
    tools = {TOOLS: lock.folder_tools} if lock.folders else {}
    python = {LAYER: [locked.file]} if (locked := LockedPython.of(lock)) else {}
    for name, wheels in (formats.layers(lock) | tools | python).items():
        writer.add_folder(f"{flat}/{LAYERS}/{name}")
        link(f"{flat}/{LAYERS}/{name}", wheels)
