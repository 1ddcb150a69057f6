"""Downloading one file in constant memory: in parallel ranges where that is safe, else whole.

Ranges are tied together by the file's validator. It is sent as If-Range and also compared on
every reply, because S3 ignores If-Range. A file that changes is started again, never spliced.
Bytes that another file on this machine seems to have are copied, if a hash can confirm them.
"""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from rocmlock import disk, limits
from rocmlock.limits import MIB
from rocmlock.net.client import CONNECTIONS, Reply, Requests
from rocmlock.net.failures import CLOSED_EARLY, Absent, Cancelled, Refused, Transient
from rocmlock.net.pieces import (
    READ_AHEAD,
    FindLocal,
    LocalBytes,
    Piece,
    PieceReader,
    copy_piece,
    cut,
    write_at,
)
from rocmlock.progress import Advance
from rocmlock.random_access import RandomAccess

_RANGED_TRIES = 2

#: A function that reads a file while it is still being downloaded.
Scan = Callable[[RandomAccess], Any]


@dataclass(frozen=True)
class Remote:
    """What the headers told about a remote file at one moment."""

    url: str
    size: int | None = None
    validator: str | None = None
    has_ranges: bool = False
    checksum: str | None = None

    @classmethod
    def probe(cls, client: Requests, url: str) -> "Remote":
        """Ask the server about a file. If it is not there, only the address is filled in."""
        try:
            reply = client.head(url)
        except Absent:
            return cls(url)
        if reply.status != 200:
            return cls(url)
        ranges = reply.headers.get("accept-ranges") == "bytes" and bool(reply.size)
        return cls(url, reply.size, reply.validator, ranges, reply.checksum)


@dataclass(frozen=True)
class Download:
    """The result of a finished download."""

    sha256: str
    #: The ETag or Last-Modified that came with the bytes that were hashed.
    validator: str | None
    #: What the scan returned, or None if it did not run or failed.
    scan_result: Any = None
    #: The sha256 that the uploader stored with these bytes, if the server passes it on.
    checksum: str | None = None
    #: How many bytes came from another file on this machine.
    reused: int = 0


class Changed(Exception):
    """The remote file is no longer the one that was probed."""


class RangesRefused(Exception):
    """The server ignored a Range header."""


class _WrongGuess(Exception):
    """A file with bytes from another one does not have the expected hash."""


def range_headers(remote: Remote, start: int, end: int) -> dict[str, str]:
    """Return the headers that ask for bytes `start:end` of this version of the file."""
    headers = {"Range": f"bytes={start}-{end - 1}"}
    if remote.validator:
        headers["If-Range"] = remote.validator
    return headers


def check_range(reply: Reply, remote: Remote, start: int, end: int) -> None:
    """Raise Changed or RangesRefused unless the reply is bytes `start:end` of `remote`."""
    if reply.status == 416 or remote.validator not in (None, reply.validator):
        raise Changed
    if reply.status != 206:
        raise RangesRefused
    if reply.headers.get("content-range") != f"bytes {start}-{end - 1}/{remote.size}":
        raise Changed


def read_range(client: Requests, remote: Remote, start: int, end: int) -> bytes:
    """Fetch a small range that the caller can do without."""

    def attempt() -> bytes:
        with client.request(remote.url, range_headers(remote, start, end)) as reply:
            check_range(reply, remote, start, end)
            return reply.read(limits.ZIP_DIRECTORY)

    return client.retrying(remote.url, attempt, optional=True)


def download(
    client: Requests,
    remote: Remote,
    path: Path,
    advance: Advance,
    *,
    sha256: str | None,
    scan: Scan | None = None,
    find_local: FindLocal | None = None,
) -> Download:
    """Download a file to `path`, resuming what an interrupted call left there.

    The caller must have `path` to itself. In a ranged download, `scan` reads the file while it
    arrives, and the pieces that it asks for are fetched first. `find_local` is asked only if
    `sha256` or the uploader's checksum is known, and a result without that hash is downloaded
    again in full. Whether the server's own bytes have the hash is for the caller to check.
    """
    for _ in range(_RANGED_TRIES):
        if not (remote.has_ranges and (remote.validator or sha256)):
            break
        transfer, expected = _Transfer(client, remote, path, advance), sha256 or remote.checksum
        try:
            local = None
            if find_local and expected:
                local = find_local(remote.size or 0, partial(read_range, client, remote))
            return transfer.in_ranges(scan, local, expected)
        except _WrongGuess:
            transfer.discard()
            return download(client, remote, path, advance, sha256=sha256, scan=scan)
        except Changed:
            remote = Remote.probe(client, remote.url)
        except RangesRefused:
            remote = Remote(remote.url)
        except Refused:
            # The pieces stay until a plain GET succeeds, since the server may be down altogether.
            return transfer.whole()
        transfer.discard()
    return _Transfer(client, remote, path, advance).whole()


class _Transfer:
    """The download of one version of a remote file, with its progress and checkpoint."""

    def __init__(self, client: Requests, remote: Remote, path: Path, advance: Advance) -> None:
        self._client, self._remote, self._path, self._report = client, remote, path, advance
        self._size = remote.size or 0
        self._checkpoint = _Checkpoint(path, remote.validator, remote.size)
        self._count_lock = threading.Lock()
        self._received = 0
        #: The first failure in any thread. Later ones are mostly the Cancelled that it causes.
        self._failure: BaseException | None = None

    def discard(self) -> None:
        """Delete the partial file and its checkpoint, and take back the reported progress."""
        self._checkpoint.delete()
        self._path.unlink(missing_ok=True)
        self._advance(-self._received)

    def whole(self) -> Download:
        """Download the file in a single request. A retry starts from the beginning."""
        return self._client.retrying(self._remote.url, self._try_whole)

    def in_ranges(
        self, scan: Scan | None, local: LocalBytes | None, expected: str | None
    ) -> Download:
        """Download the file in parallel pieces, resuming from the checkpoint if there is one."""
        resumed, reused = self._resume(expected), local.reused if local else 0
        if reused:
            self._checkpoint.needs_hash = expected
        pieces = cut(resumed, self._size, local, CONNECTIONS)
        with self._path.open("r+b", buffering=0) as file, self._workers() as workers:
            fill = partial(self._fill, file.fileno(), local)
            reader = PieceReader(file.fileno(), pieces, fill, workers.scanning)
            scanning = workers.start_scan(scan, RandomAccess(self._size, reader.read_at))
            arrivals = workers.start_pieces(reader, pieces)
            sha256 = self._hash_and_checkpoint(file, resumed, arrivals)
            scan_result = _result_if_any(scanning)
        self._checkpoint.delete()
        if self._checkpoint.needs_hash not in (None, sha256):
            raise _WrongGuess
        return Download(sha256, self._remote.validator, scan_result, self._remote.checksum, reused)

    def _try_whole(self) -> Download:
        digest = hashlib.sha256()
        with self._client.request(self._remote.url) as reply:
            self.discard()
            with self._path.open("wb") as file:
                for chunk in reply.chunks:
                    file.write(chunk)
                    digest.update(chunk)
                    self._advance(len(chunk))
        if reply.size is None and self._remote.size not in (None, self._received):
            raise Transient(CLOSED_EARLY)
        return Download(digest.hexdigest(), reply.validator, checksum=reply.checksum)

    def _resume(self, expected: str | None) -> int:
        """Keep what an interrupted download left, or start an empty file. Return the bytes kept."""
        resumed = self._checkpoint.load(expected)
        if not resumed:
            self.discard()
        self._advance(resumed)
        self._path.touch()
        return resumed

    @contextmanager
    def _workers(self) -> Iterator["_Workers"]:
        """Provide the threads. A failure stops them all, and the first one is raised."""
        with (
            ThreadPoolExecutor(1 + READ_AHEAD) as scanning,
            ThreadPoolExecutor(1) as copying,
            ThreadPoolExecutor(CONNECTIONS) as fetching,
        ):
            try:
                yield _Workers(scanning, copying, fetching)
            except BaseException as failure:
                # Leaving the pools waits for their workers, which stop once a failure is recorded.
                self._failure = self._failure or failure
                raise self._failure from None

    def _hash_and_checkpoint(
        self, file: IO[bytes], resumed: int, arrivals: list[Future[int]]
    ) -> str:
        """Hash the pieces in order as they arrive, saving a checkpoint after each but the last."""
        digest = hashlib.sha256()
        for chunk in _read_up_to(file, resumed):
            digest.update(chunk)
        for arrival in arrivals:
            end = arrival.result()
            for chunk in _read_up_to(file, end):
                digest.update(chunk)
            if end < self._size:
                # A checkpoint must never cover bytes that a crash could still lose.
                os.fsync(file.fileno())
                self._checkpoint.save(end)
        return digest.hexdigest()

    def _fill(self, descriptor: int, local: LocalBytes | None, piece: Piece) -> None:
        """Write one piece into the file."""
        self._stop_if_failed()
        try:
            if local and piece.is_local:
                copy_piece(local, piece, descriptor)
                self._advance(piece.end - piece.start)
            else:
                gap = _Gap(piece.start, piece.end)
                attempt = partial(self._try_range, descriptor, gap)
                self._client.retrying(self._remote.url, attempt, gap.reached)
        except Exception as failure:
            self._failure = self._failure or failure
            raise

    def _try_range(self, descriptor: int, gap: "_Gap") -> None:
        """Fetch the bytes of a gap into the file, narrowing the gap as they arrive."""
        self._stop_if_failed()
        headers = range_headers(self._remote, gap.start, gap.end)
        with self._client.request(self._remote.url, headers) as reply:
            check_range(reply, self._remote, gap.start, gap.end)
            for chunk in reply.chunks:
                self._stop_if_failed()
                wanted = chunk[: gap.end - gap.start]
                write_at(descriptor, wanted, gap.start)
                gap.start += len(wanted)
                self._advance(len(wanted))
        if gap.start < gap.end:
            raise Transient(CLOSED_EARLY)

    def _stop_if_failed(self) -> None:
        if self._failure:
            raise Cancelled

    def _advance(self, count: int) -> None:
        with self._count_lock:
            self._received += count
        self._report(count)


@dataclass(frozen=True)
class _Workers:
    """The threads of a ranged download. The scan and the copying never queue behind a fetch."""

    scanning: Executor
    copying: Executor
    fetching: Executor

    def start_scan(self, scan: Scan | None, file: RandomAccess) -> Future[Any] | None:
        return self.scanning.submit(scan, file) if scan else None

    def start_pieces(self, reader: PieceReader, pieces: list[Piece]) -> list[Future[int]]:
        """Start to fill each piece. Its future gives the offset at which it ends."""
        return [
            (self.copying if piece.is_local else self.fetching).submit(reader.require, piece)
            for piece in pieces
        ]


@dataclass
class _Gap:
    """The bytes of a piece that are still missing. A retry asks only for these."""

    start: int
    end: int

    def reached(self) -> int:
        return self.start


def _result_if_any(scanning: Future[Any] | None) -> Any:
    """Wait for a scan. A failure is ignored: the caller then reads the file and reports why."""
    return scanning.result() if scanning and not scanning.exception() else None


def _read_up_to(file: IO[bytes], end: int) -> Iterator[bytes]:
    while chunk := file.read(min(MIB, end - file.tell())):
        yield chunk


class _Checkpoint:
    """How far the download of one version of a file has come, so that the next run can resume.

    It is kept beside the partial file, as `[validator, size, bytes done, needs_hash]`. A stored
    list may lack the last item.
    """

    def __init__(self, path: Path, validator: str | None, size: int | None) -> None:
        self._partial, self._path = path, path.with_suffix(".json")
        self._version = [validator, size]
        #: Set if some bytes came from another file: the sha256 that has to confirm them.
        self.needs_hash: str | None = None

    def load(self, expected: str | None) -> int:
        """Return how many bytes can be kept by a download that knows the hash `expected`."""
        try:
            validator, size, done, *rest = json.loads(self._path.read_bytes())
            needs_hash = rest[0] if rest else None
            if [validator, size] != self._version or needs_hash not in (None, expected):
                return 0
            if self._partial.stat().st_size < done:
                return 0
        except (OSError, ValueError, TypeError):
            return 0
        self.needs_hash = needs_hash
        return int(done)

    def save(self, done: int) -> None:
        """Note that the first `done` bytes are on the disk."""
        state = [*self._version, done, self.needs_hash]
        disk.write_atomically(self._path, json.dumps(state).encode(), durable=False)

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)
