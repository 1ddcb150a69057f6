"""Donors: wheels on this machine that may share members with a wanted one.

`closest` chooses them, and `fetch_with_donors` gets only the other bytes from a remote mirror.
A key holds its file's sha256, so all ranges are of one file and need no validator.
"""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from pathlib import Path

from packaging.utils import canonicalize_name

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.limits import MIB
from rocmlock.mirror import layout
from rocmlock.mirror.backends.base import Backend, Missing, NoRanges, read_range
from rocmlock.mirror.records import FileId
from rocmlock.net.pieces import Piece, copy_piece, cut, write_at
from rocmlock.progress import Advance, Reporter, say_reused
from rocmlock.wheel.artifact import Artifact, ParsedFilename, parse_filename
from rocmlock.wheel.reuse import SharedBytes, find_shared

#: A smaller wheel arrives in about the time that asking for its directory would take.
SMALLEST_WHEEL = 16 * MIB
#: Each costs a reading of its central directory.
_MOST_DONORS = 3
_CONNECTIONS = 12
#: Below this, the plain fetch is better: it takes one request, and hashes the bytes as they come.
_LEAST_SHARE = 0.1


class _Stopped(Exception):
    """Another piece has failed, or the user has interrupted."""


def closest(wanted: ParsedFilename, size: int, files: Iterable[Path]) -> list[Path]:
    """Return the likeliest donors among files: the same version first, then the nearest in size.

    Size tells builds for another ROCm or other GPUs apart, whatever their index calls them.
    """
    ranked = {}
    for path in files:
        # The cache has thousands of files, and parsing a name is slow.
        is_related = canonicalize_name(path.name.partition("-")[0]) == wanted.name
        parsed = parse_filename(path.name) if is_related else None
        if parsed and parsed.tags:
            with suppress(OSError):
                found = path.stat()
                rank = parsed.version != wanted.version, abs(found.st_size - size), -found.st_mtime
                # A wheel folder holds copies of the mirror's files.
                ranked[path.name, found.st_size] = rank, path
    return [path for _, path in sorted(ranked.values())[:_MOST_DONORS]]


def fetch_with_donors(
    backend: Backend, file: Artifact, donors: Sequence[Path], path: Path, reporter: Reporter
) -> bool:
    """Put a wheel together at `path`, and return whether it has the right hash.

    No failure is reported from here. The plain fetch that follows one meets it too, or does not.
    """
    key = layout.file_key(FileId.of(file))
    try:
        shared = find_shared(donors, file.size, partial(read_range, backend, key))
        if not shared or shared.reused < file.size * _LEAST_SHARE:
            return False
        with reporter.transfer("fetching", file.filename, file.size) as advance:
            _fill(path, file, shared, backend, advance)
    except (Error, Missing, NoRanges):
        return False
    if disk.sha256_of(path) != file.sha256:
        return False
    say_reused(reporter, file.filename, shared.reused)
    return True


def _fill(
    path: Path, wheel: Artifact, shared: SharedBytes, backend: Backend, advance: Advance
) -> None:
    """Copy the shared pieces and fetch the others, side by side."""
    key, stop = layout.file_key(FileId.of(wheel)), threading.Event()

    def fetch(piece: Piece) -> None:
        position = piece.start

        def write(chunk: bytes) -> None:
            nonlocal position
            if stop.is_set():
                raise _Stopped
            write_at(file.fileno(), chunk, position)
            position += len(chunk)
            advance(len(chunk))

        backend.stream_range(key, write, piece.start, piece.end)

    def copy(piece: Piece) -> None:
        copy_piece(shared, piece, file.fileno())
        advance(piece.end - piece.start)

    with (
        path.open("wb", buffering=0) as file,
        ThreadPoolExecutor(1) as copy_pool,
        ThreadPoolExecutor(_CONNECTIONS) as fetch_pool,
    ):
        try:
            work = [
                copy_pool.submit(copy, piece) if piece.is_local else fetch_pool.submit(fetch, piece)
                for piece in cut(0, wheel.size, shared, _CONNECTIONS)
            ]
            for done in as_completed(work):
                done.result()
        finally:
            stop.set()
            for pool in (copy_pool, fetch_pool):
                pool.shutdown(wait=False, cancel_futures=True)
