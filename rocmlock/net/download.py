"""Downloading one file in constant memory: in parallel ranges where that is safe, else whole.

Ranges are tied together by the file's validator. It is sent as If-Range and also compared on
every reply, because S3 ignores If-Range. A file that changes is started again, never spliced.
Bytes that another file on this machine seems to have are copied, if a hash can confirm them.
"""

import hashlib
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from rocmlock import limits
from rocmlock.limits import MIB
from rocmlock.net.checkpoint import Checkpoint
from rocmlock.net.client import Absent, Cancelled, Client, Refused, Reply, Transient
from rocmlock.net.connections import CONNECTIONS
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
    def probe(cls, client: Client, url: str) -> "Remote":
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


def read_range(client: Client, remote: Remote, start: int, end: int) -> bytes:
    """Fetch a small range that the caller can do without."""

    def attempt() -> bytes:
        with client.request(remote.url, range_headers(remote, start, end)) as reply:
            check_range(reply, remote, start, end)
            return reply.read(limits.ZIP_DIRECTORY)

    return client.retrying(remote.url, attempt, optional=True)


def download(
    client: Client,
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

    def __init__(self, client: Client, remote: Remote, path: Path, advance: Advance) -> None:
        self._client, self._remote, self._path, self._report = client, remote, path, advance
        self._checkpoint = Checkpoint(path, remote.validator, remote.size)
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

        def attempt() -> Download:
            digest = hashlib.sha256()
            with self._client.request(self._remote.url) as reply:
                self.discard()
                with self._path.open("wb") as file:
                    for chunk in reply.chunks:
                        file.write(chunk)
                        digest.update(chunk)
                        self._advance(len(chunk))
            if reply.size is None and self._remote.size not in (None, self._received):
                raise Transient("the connection closed early")
            return Download(digest.hexdigest(), reply.validator, checksum=reply.checksum)

        return self._client.retrying(self._remote.url, attempt)

    def in_ranges(
        self, scan: Scan | None, local: LocalBytes | None, expected: str | None
    ) -> Download:
        """Download the file in parallel pieces, resuming from the checkpoint if there is one."""
        size, reused = self._remote.size or 0, local.reused if local else 0
        resumed = self._resume(expected)
        if reused:
            self._checkpoint.needs_hash = expected
        pieces = cut(resumed, size, local, CONNECTIONS)
        # The scan and the copying have their own pools, so they never queue behind other pieces.
        with (
            self._path.open("r+b", buffering=0) as file,
            ThreadPoolExecutor(1 + READ_AHEAD) as scan_pool,
            ThreadPoolExecutor(1) as copy_pool,
            ThreadPoolExecutor(CONNECTIONS) as fetch_pool,
        ):
            fill = partial(self._fill, file.fileno(), local)
            reader = PieceReader(file.fileno(), pieces, fill, scan_pool)
            scanning, scan_result = None, None
            try:
                if scan:
                    scanning = scan_pool.submit(scan, RandomAccess(size, reader.read_at))
                fetches = [
                    (copy_pool if piece.is_local else fetch_pool).submit(reader.require, piece)
                    for piece in pieces
                ]
                sha256 = self._hash_and_checkpoint(file, resumed, size, fetches)
                # A failed scan is ignored: the caller then reads the file itself and reports why.
                if scanning and not scanning.exception():
                    scan_result = scanning.result()
            except BaseException as failure:
                # Leaving the pools waits for their workers, which stop once a failure is recorded.
                self._failure = self._failure or failure
                raise self._failure from None
        self._checkpoint.delete()
        if self._checkpoint.needs_hash not in (None, sha256):
            raise _WrongGuess
        return Download(sha256, self._remote.validator, scan_result, self._remote.checksum, reused)

    def _resume(self, expected: str | None) -> int:
        """Keep what an interrupted download left, or start an empty file. Return the bytes kept."""
        resumed = self._checkpoint.load(expected)
        if not resumed:
            self.discard()
        self._advance(resumed)
        self._path.touch()
        return resumed

    def _hash_and_checkpoint(
        self, file: IO[bytes], resumed: int, size: int, fetches: list[Future[int]]
    ) -> str:
        """Hash the pieces in order as they arrive, saving a checkpoint after each but the last."""
        digest = hashlib.sha256()

        def hash_up_to(end: int) -> None:
            while chunk := file.read(min(MIB, end - file.tell())):
                digest.update(chunk)

        hash_up_to(resumed)
        for fetch in fetches:
            end = fetch.result()
            hash_up_to(end)
            if end < size:
                # A checkpoint must never cover bytes that a crash could still lose.
                os.fsync(file.fileno())
                self._checkpoint.save(end)
        return digest.hexdigest()

    def _fill(self, descriptor: int, local: LocalBytes | None, piece: Piece) -> None:
        """Write one piece into the file."""
        if self._failure:
            raise Cancelled
        try:
            if local and piece.is_local:
                copy_piece(local, piece, descriptor)
                self._advance(piece.end - piece.start)
            else:
                self._fetch_range(descriptor, piece.start, piece.end)
        except Exception as failure:
            self._failure = self._failure or failure
            raise

    def _fetch_range(self, descriptor: int, position: int, end: int) -> None:
        """Write bytes `position:end` into the file. A retry continues where the last try ended."""

        def attempt() -> None:
            nonlocal position
            if self._failure:
                raise Cancelled
            headers = range_headers(self._remote, position, end)
            with self._client.request(self._remote.url, headers) as reply:
                check_range(reply, self._remote, position, end)
                for chunk in reply.chunks:
                    if self._failure:
                        raise Cancelled
                    wanted = chunk[: end - position]
                    write_at(descriptor, wanted, position)
                    position += len(wanted)
                    self._advance(len(wanted))
            if position < end:
                raise Transient("the connection closed early")

        self._client.retrying(self._remote.url, attempt, lambda: position)

    def _advance(self, count: int) -> None:
        with self._count_lock:
            self._received += count
        self._report(count)
