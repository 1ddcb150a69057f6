"""Cutting a file into pieces, each of which is fetched in one request or copied from here."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from typing import NamedTuple, Protocol

from rocmlock.limits import MIB
from rocmlock.threads import Once

#: How many pieces are fetched beyond the one that is being read.
READ_AHEAD = 4
_SMALLEST, _LARGEST = 2 * MIB, 8 * MIB
#: Where most of a file is local, the rest comes in about this many requests, of at most that size.
_FEW_PIECES, _LARGEST_OF_FEW = 24, 48 * MIB


class LocalBytes(Protocol):
    """The parts of a remote file that this machine seems to have. Only a hash can tell for sure."""

    @property
    def spans(self) -> Sequence[tuple[int, int]]:
        """Their starts and ends, in order."""

    @property
    def reused(self) -> int:
        """How many of the bytes come from another file, and so may be wrong."""

    def read(self, start: int, end: int) -> Iterator[bytes]:
        """Yield bytes `start:end`, which lie in one span."""


#: Is given a file's size and a function that fetches its bytes `start:end`.
FindLocal = Callable[[int, Callable[[int, int], bytes]], LocalBytes | None]


class Piece(NamedTuple):
    start: int
    end: int
    is_local: bool


class PieceReader:
    """Reads a file while it arrives. `fill` writes a piece, and is called once for each."""

    def __init__(
        self,
        descriptor: int,
        pieces: Sequence[Piece],
        fill: Callable[[Piece], None],
        read_ahead_pool: Executor,
    ) -> None:
        self._descriptor, self._pieces = descriptor, pieces
        self._fill, self._read_ahead_pool = fill, read_ahead_pool
        self._filled: Once[None] = Once()

    def require(self, piece: Piece) -> int:
        """Fill a piece, or wait for the thread that is filling it. Return where it ends."""
        self._filled.get(piece, lambda: self._fill(piece))
        return piece.end

    def read_at(self, position: int, wanted: int) -> bytes:
        """Read up to `wanted` bytes of the file, filling their piece out of turn if need be."""
        following = bisect_right(self._pieces, position, key=lambda piece: piece.start)
        if following:
            for piece in self._pieces[following : following + READ_AHEAD]:
                self._read_ahead_pool.submit(self.require, piece)
            wanted = min(wanted, self.require(self._pieces[following - 1]) - position)
        elif self._pieces:
            wanted = min(wanted, self._pieces[0].start - position)
        return os.pread(self._descriptor, wanted, position)


def cut(first: int, size: int, local: LocalBytes | None, connections: int) -> list[Piece]:
    """Return the pieces of a file from offset `first` on, in order."""
    spans = local.spans if local else ()
    spans = [(max(start, first), end) for start, end in spans if end > first]
    missing = size - first - sum(end - start for start, end in spans)
    # Several pieces per connection keep all connections busy until near the end.
    step = min(max(missing // (3 * connections), _SMALLEST), _LARGEST)
    if local and local.reused > size // 2:
        step = max(step, min(missing // _FEW_PIECES + 1, _LARGEST_OF_FEW))

    pieces, position = [], first
    for start, end in (*spans, (size, size)):
        pieces += [Piece(at, min(at + step, start), False) for at in range(position, start, step)]
        pieces += [Piece(at, min(at + _LARGEST, end), True) for at in range(start, end, _LARGEST)]
        position = end
    return pieces


def write_at(descriptor: int, data: bytes, position: int) -> None:
    """Write all of `data` at a position, which os.pwrite alone does not promise."""
    rest = memoryview(data)
    while rest:
        written = os.pwrite(descriptor, rest, position)
        position, rest = position + written, rest[written:]


def copy_piece(local: LocalBytes, piece: Piece, descriptor: int) -> None:
    """Write a local piece into the file."""
    write_at(descriptor, b"".join(local.read(piece.start, piece.end)), piece.start)
