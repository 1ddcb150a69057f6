"""Reading a mirrored file's metadata from the file itself, and no more of it than that takes."""

from io import RawIOBase
from pathlib import Path
from typing import NamedTuple

from rocmlock.mirror import layout
from rocmlock.mirror.backends.base import Backend, read_range
from rocmlock.mirror.records import FileId, Record
from rocmlock.random_access import RandomAccess
from rocmlock.wheel import archive
from rocmlock.wheel.artifact import Artifact

#: The least that one request reads. A small wheel then takes a single one.
_WINDOW = 64 * 1024


class Facts(NamedTuple):
    """The part of a record that the resolver and the builder go by."""

    metadata: str
    build_requires: tuple[str, ...] = ()

    def are_those_of(self, record: Record) -> bool:
        return self == (record.metadata, record.build_requires)


def read_in_ranges(backend: Backend, wheel: Artifact) -> Facts:
    """Return a wheel's facts from a few ranges. Raises Missing, NoRanges or DamagedArchive."""
    return _wheel_facts(_in_ranges(backend, wheel), wheel.filename)


def read_member(backend: Backend, wheel: Artifact, name: str) -> bytes:
    """Return the start of one of a wheel's files. Raises KeyError too, if it has no such file."""
    with (
        archive.open_zip(_in_ranges(backend, wheel), wheel.filename) as zip,
        zip.open(name) as file,
    ):
        return file.read(_WINDOW)


def read_local(path: Path, filename: str) -> Facts:
    """Return the facts of a file on this machine. Raises DamagedArchive."""
    if filename.endswith(".whl"):
        return _wheel_facts(path, filename)
    headers, tools = archive.source_facts(path, filename)
    return Facts(headers, tuple(tools))


def _wheel_facts(wheel: Path | RawIOBase, filename: str) -> Facts:
    with archive.open_zip(wheel, filename) as opened:
        return Facts(archive.wheel_headers(opened, filename))


def _in_ranges(backend: Backend, file: Artifact) -> RandomAccess:
    """Return a seekable view of a mirrored file, which keeps the last range that it fetched."""
    start, data = 0, b""

    def read_at(position: int, wanted: int) -> bytes:
        nonlocal start, data
        if not start <= position < start + len(data):
            end = min(file.size, position + max(wanted, _WINDOW))
            start = max(0, min(position, end - _WINDOW))
            data = read_range(backend, layout.file_key(FileId.of(file)), start, end)
        return data[position - start : position - start + wanted]

    return RandomAccess(file.size, read_at)
