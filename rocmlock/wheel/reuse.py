"""Finding the bytes of a remote wheel that a related wheel on this machine, the donor, has too.

Members are matched by CRC and size, and their headers are derived. That makes the result a guess:
the caller must check the finished file against a sha256 that it knew beforehand.
"""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rocmlock import limits
from rocmlock.errors import Error
from rocmlock.limits import MIB
from rocmlock.random_access import RandomAccess
from rocmlock.wheel import zip_layout
from rocmlock.wheel.zip_layout import Member

#: A shorter run of shared bytes is not worth the request that skipping it adds.
SHORTEST_RUN = MIB // 4
#: Beyond this many runs, the shortest are fetched too, up to `_SPARE_SHARE` of the wheel.
_FEW_RUNS = 24
_SPARE_SHARE = 0.05
_END_WINDOW = 16 * 1024

#: Returns bytes `start:end` of the remote wheel.
ReadRange = Callable[[int, int], bytes]


class _Part(NamedTuple):
    """Bytes `start:end` of the remote wheel: the bytes themselves, or their offset in the donor."""

    start: int
    end: int
    source: bytes | int


class SharedBytes:
    """The ranges of a remote wheel that need not be fetched, and their content."""

    def __init__(self, donor: Path, runs: list[list[_Part]], directory: _Part) -> None:
        self._donor = donor
        self._parts = [*(part for run in runs for part in run), directory]
        self.spans = [(run[0].start, run[-1].end) for run in (*runs, [directory])]
        #: How many bytes are guessed. The central directory is not: it came from the server.
        self.reused = sum(map(_length, runs))

    def read(self, start: int, end: int) -> Iterator[bytes]:
        """Yield bytes `start:end`, which lie in one span. They are wrong if the donor has gone."""
        index = bisect_right(self._parts, start, key=lambda part: part.start) - 1
        with suppress(OSError), self._donor.open("rb", buffering=0) as donor:
            while start < end:
                part = self._parts[index]
                skipped, count = start - part.start, min(part.end, end, start + MIB) - start
                if isinstance(part.source, bytes):
                    yield part.source[skipped : skipped + count]
                else:
                    yield os.pread(donor.fileno(), count, part.source + skipped)
                start += count
                if start == part.end:
                    index += 1


def find_shared(
    donors: Sequence[Path], size: int, read_range: ReadRange, shortest_run: int = SHORTEST_RUN
) -> SharedBytes | None:
    """Compare a remote wheel's directory with the donors', and use the one that shares the most.

    Returns None if the directory cannot be had. The plain download then finds out why.
    """
    if not donors:
        return None
    tail = _Tail(size, read_range)
    try:
        members, directory_start = zip_layout.read_layout(RandomAccess(size, tail.read_at))
    except Error:
        return None
    donor, matches = max(
        ((donor, _find_twins(members, donor)) for donor in donors),
        key=lambda found: sum(member.end - member.start for member, _ in found[1]),
    )
    runs: list[list[_Part]] = []
    with suppress(OSError), donor.open("rb", buffering=0) as file:
        for member, match in matches:
            for part in _parts_of(member, match, file.fileno()):
                if not runs or runs[-1][-1].end != part.start:
                    runs.append([])
                runs[-1].append(part)
    directory = _Part(directory_start, size, tail.read_at(directory_start, size))
    return SharedBytes(donor, _worth_skipping(runs, size, shortest_run), directory)


class _Tail:
    """The end of a remote file, which grows backwards as zipfile looks for the directory."""

    def __init__(self, size: int, read_range: ReadRange) -> None:
        self._size, self._read_range = size, read_range
        self._start, self._data = size, b""

    def read_at(self, position: int, wanted: int) -> bytes:
        if position < self._start:
            limits.ZIP_DIRECTORY.check(self._size - position, "a zip directory")
            start = max(0, min(position, self._size - _END_WINDOW))
            data = self._read_range(start, self._start)
            if len(data) != self._start - start:
                raise EOFError
            self._start, self._data = start, data + self._data
        offset = position - self._start
        return self._data[offset : offset + wanted]


def _find_twins(members: list[Member], donor: Path) -> list[tuple[Member, Member]]:
    """Pair members with those of the donor that have the same content, under any name."""
    try:
        offered = zip_layout.read_layout(donor).members
    except (Error, OSError):
        return []
    by_content = {match.content: match for match in offered}
    return [(member, match) for member in members if (match := by_content.get(member.content))]


def _parts_of(member: Member, match: Member, donor: int) -> list[_Part]:
    """Return as much of a member as its match can tell: all of it, only its data, or nothing."""
    frame = zip_layout.read_frame(donor, match)
    if not frame:
        return []
    descriptor = b""
    if zip_layout.has_descriptor(member):
        # Descriptors come in four lengths. Only a frame of the same length vouches for one.
        if not frame.descriptor or _length_but_for_name(member) != _length_but_for_name(match):
            return []
        descriptor = frame.descriptor
    data_end = member.end - len(descriptor)
    data_start = data_end - member.content.compressed_size
    parts = [
        _Part(data_start, data_end, frame.data_start),
        _Part(data_end, member.end, descriptor),
    ]
    header = zip_layout.derive_header(member, match, frame)
    if header and member.start + len(header) == data_start:
        parts.insert(0, _Part(member.start, data_start, header))
    return [part for part in parts if part.start < part.end]


def _length_but_for_name(member: Member) -> int:
    return member.end - member.start - len(member.name)


def _worth_skipping(runs: list[list[_Part]], size: int, shortest: int) -> list[list[_Part]]:
    """Drop the runs that would save few bytes for the request that each one adds."""
    runs = sorted((run for run in runs if _length(run) >= shortest), key=_length, reverse=True)
    spare = size * _SPARE_SHARE
    while len(runs) > _FEW_RUNS and _length(runs[-1]) <= spare:
        spare -= _length(runs.pop())
    return sorted(runs, key=lambda run: run[0].start)


def _length(run: list[_Part]) -> int:
    return run[-1].end - run[0].start
