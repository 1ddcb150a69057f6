"""Fetching from a remote mirror only those bytes of a wheel that a donor does not have.

A key holds its file's sha256, so all ranges are of one file and need no validator.
"""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.mirror import layout
from rocmlock.mirror.backends.base import Backend, Missing, NoRanges, read_range
from rocmlock.mirror.records import FileId
from rocmlock.net.pieces import Piece, copy_piece, cut, write_at
from rocmlock.progress import Advance, Reporter, say_reused
from rocmlock.wheel.artifact import Artifact
from rocmlock.wheel.reuse import SharedBytes, find_shared

_CONNECTIONS = 12
#: Below this, the plain fetch is better: it takes one request, and hashes the bytes as they come.
_LEAST_SHARE = 0.1


class _Stopped(Exception):
    """Another piece has failed, or the user has interrupted."""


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
            _fill(path, file.size, shared, backend, key, advance)
    except (Error, Missing, NoRanges):
        return False
    if disk.sha256_of(path) != file.sha256:
        return False
    say_reused(reporter, file.filename, shared.reused)
    return True


def _fill(
    path: Path, size: int, shared: SharedBytes, backend: Backend, key: str, advance: Advance
) -> None:
    """Copy the shared pieces and fetch the others, side by side."""
    stop = threading.Event()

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
                for piece in cut(0, size, shared, _CONNECTIONS)
            ]
            for done in as_completed(work):
                done.result()
        finally:
            stop.set()
            for pool in (copy_pool, fetch_pool):
                pool.shutdown(wait=False, cancel_futures=True)
