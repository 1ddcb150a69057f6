"""Reading a mirrored file's metadata from the file itself, and no more of it than that takes."""

from contextlib import suppress
from io import RawIOBase
from pathlib import Path
from typing import NamedTuple

from rocmlock.mirror.backends.base import Missing, NoRanges, read_range
from rocmlock.mirror.mirror import Damaged, Mirror
from rocmlock.mirror.records import Record
from rocmlock.random_access import RandomAccess
from rocmlock.wheel import archive
from rocmlock.wheel.artifact import Artifact

#: The least that one request reads. A small wheel then takes a single one.
_WINDOW = 64 * 1024


class Facts(NamedTuple):
    """The part of a record that the resolver and the builder go by."""

    metadata: str
    build_requires: tuple[str, ...] = ()

    @classmethod
    def of(cls, record: Record) -> "Facts":
        return cls(record.metadata, record.build_requires)


def read_facts(mirror: Mirror, file: Artifact) -> Facts | None:
    """Return a file's facts, or None if it is missing or damaged. A CRC vouches for them."""
    if not mirror.has_file(file):
        return None
    is_wheel = file.filename.endswith(".whl")
    try:
        if is_wheel:
            with suppress(NoRanges):
                return _wheel_facts(_in_ranges(mirror, file), file.filename)
        if not (path := mirror.local_copy(file)):
            return None
        if is_wheel:
            return _wheel_facts(path, file.filename)
        headers, tools = archive.source_facts(path, file.filename)
        return Facts(headers, tuple(tools))
    except (Missing, Damaged, archive.DamagedArchive):
        return None


def _wheel_facts(wheel: Path | RawIOBase, filename: str) -> Facts:
    with archive.open_zip(wheel, filename) as opened:
        return Facts(archive.wheel_headers(opened, filename))


def _in_ranges(mirror: Mirror, file: Artifact) -> RandomAccess:
    """Return a seekable view of a mirrored file, which keeps the last range that it fetched."""
    start, data = 0, b""

    def read_at(position: int, wanted: int) -> bytes:
        nonlocal start, data
        if not start <= position < start + len(data):
            end = min(file.size, position + max(wanted, _WINDOW))
            start = max(0, min(position, end - _WINDOW))
            data = read_range(mirror.backend, mirror.place_of(file), start, end)
        return data[position - start : position - start + wanted]

    return RandomAccess(file.size, read_at)
