"""Downloading one file in constant memory: in parallel ranges where that is safe, else whole.

Ranges are tied together by the file's validator. It is sent as If-Range and also compared on
every reply, because S3 ignores If-Range. A file that changes is started again, never spliced.
"""

import hashlib
import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from rocmlock import disk
from rocmlock.limits import MIB
from rocmlock.net.client import CONNECTIONS, Absent, Cancelled, Client, Refused, Reply, Transient
from rocmlock.net.random_access import RandomAccess
from rocmlock.progress import Advance
from rocmlock.threads import Once

_RANGED_TRIES = 2
#: How many pieces are fetched beyond the one that a scan is reading.
_READ_AHEAD = 4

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


class Changed(Exception):
    """The remote file is no longer the one that was probed."""


class RangesRefused(Exception):
    """The server ignored a Range header."""


def range_headers(remote: Remote, start: int, end: int) -> dict[str, str]:
    """Return the headers that ask for bytes `start:end` of this version of the file."""
    headers = {"Range": f"bytes={start}-{end - 1}"}
    if remote.validator:
        headers["If-Range"] = remote.validator
    return headers


def check_range(reply: Reply, remote: Remote, start: int, end: int) -> None:
    """Raise Changed or RangesRefused unless the reply is bytes `start:end` of `remote`."""
    if reply.status == 416 or reply.validator != remote.validator:
        raise Changed
    if reply.status != 206:
        raise RangesRefused
    if reply.headers.get("content-range") != f"bytes {start}-{end - 1}/{remote.size}":
        raise Changed


def download(
    client: Client,
    remote: Remote,
    path: Path,
    advance: Advance,
    *,
    hash_is_known: bool,
    scan: Scan | None = None,
) -> Download:
    """Download a file to `path`, resuming what an interrupted call left there.

    The caller must have `path` to itself. In a ranged download, `scan` reads the file while it
    arrives, and the pieces that it asks for are fetched first.
    """
    for _ in range(_RANGED_TRIES):
        if not (remote.has_ranges and (remote.validator or hash_is_known)):
            break
        transfer = _Transfer(client, remote, path, advance)
        try:
            return transfer.in_ranges(scan)
        except Changed:
            remote = Remote.probe(client, remote.url)
        except RangesRefused:
            remote = Remote(remote.url)
        except Refused:
            # The pieces stay until a plain GET succeeds, since the server may be down altogether.
            return transfer.whole()
        transfer.discard()
    return _Transfer(client, remote, path, advance).whole()


class _Pieces:
    """A file's missing bytes, from offset `first` on, cut into pieces that are fetched once."""

    def __init__(
        self,
        descriptor: int,
        first: int,
        size: int,
        fetch_range: Callable[[int, int, int], None],
        read_ahead_pool: Executor,
    ) -> None:
        self._descriptor, self._first, self._size = descriptor, first, size
        self._fetch_range, self._read_ahead_pool = fetch_range, read_ahead_pool
        # Several pieces per connection keep all connections busy until near the end.
        self._piece_size = min(max((size - first) // (3 * CONNECTIONS), 2 * MIB), 8 * MIB)
        self._fetched: Once[None] = Once()
        self.starts = range(first, size, self._piece_size)

    def fetch(self, start: int) -> int:
        """Fetch a piece, or wait for the thread that is fetching it. Return where it ends."""
        end = min(start + self._piece_size, self._size)
        self._fetched.get(start, lambda: self._fetch_range(self._descriptor, start, end))
        return end

    def read_at(self, position: int, wanted: int) -> bytes:
        """Read up to `wanted` bytes of the file, fetching their piece out of turn if need be."""
        if position < self._first:
            available_to = self._first
        else:
            index = (position - self._first) // self._piece_size
            for start in self.starts[index + 1 : index + 1 + _READ_AHEAD]:
                self._read_ahead_pool.submit(self.fetch, start)
            available_to = self.fetch(self.starts[index])
        return os.pread(self._descriptor, min(wanted, available_to - position), position)


class _Transfer:
    """The download of one version of a remote file, with its progress and checkpoint."""

    def __init__(self, client: Client, remote: Remote, path: Path, advance: Advance) -> None:
        self._client, self._remote, self._path, self._report = client, remote, path, advance
        self._checkpoint = path.with_suffix(".json")
        self._count_lock = threading.Lock()
        self._received = 0
        #: The first failure in any thread. Later ones are mostly the Cancelled that it causes.
        self._failure: BaseException | None = None

    def discard(self) -> None:
        """Delete the partial file and its checkpoint, and take back the reported progress."""
        self._checkpoint.unlink(missing_ok=True)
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

    def in_ranges(self, scan: Scan | None) -> Download:
        """Download the file in parallel pieces, resuming from the checkpoint if there is one."""
        size = self._remote.size or 0
        resumed = self._resume()
        # The scan and its read-ahead have their own pool, so they never queue behind other pieces.
        with (
            self._path.open("r+b", buffering=0) as file,
            ThreadPoolExecutor(1 + _READ_AHEAD) as scan_pool,
            ThreadPoolExecutor(CONNECTIONS) as fetch_pool,
        ):
            pieces = _Pieces(file.fileno(), resumed, size, self._fetch_range, scan_pool)
            scanning, scan_result = None, None
            try:
                if scan:
                    scanning = scan_pool.submit(scan, RandomAccess(size, pieces.read_at))
                fetches = [fetch_pool.submit(pieces.fetch, start) for start in pieces.starts]
                sha256 = self._hash_and_checkpoint(file, resumed, size, fetches)
                # A failed scan is ignored: the caller then reads the file itself and reports why.
                if scanning and not scanning.exception():
                    scan_result = scanning.result()
            except BaseException as failure:
                # Leaving the pools waits for their workers, which stop once a failure is recorded.
                self._failure = self._failure or failure
                raise self._failure from None
        self._checkpoint.unlink(missing_ok=True)
        return Download(sha256, self._remote.validator, scan_result, self._remote.checksum)

    def _resume(self) -> int:
        """Keep what an interrupted download left, or start an empty file. Return the bytes kept."""
        resumed = self._resumable_bytes()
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
                self._save_checkpoint(end)
        return digest.hexdigest()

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
                    rest = memoryview(chunk)[: end - position]
                    while rest:
                        written = os.pwrite(descriptor, rest, position)
                        position, rest = position + written, rest[written:]
                        self._advance(written)
            if position < end:
                raise Transient("the connection closed early")

        try:
            self._client.retrying(self._remote.url, attempt, lambda: position)
        except Exception as failure:
            self._failure = self._failure or failure
            raise

    def _advance(self, count: int) -> None:
        with self._count_lock:
            self._received += count
        self._report(count)

    def _save_checkpoint(self, done: int) -> None:
        state = [self._remote.validator, self._remote.size, done]
        disk.write_atomically(self._checkpoint, json.dumps(state).encode(), durable=False)

    def _resumable_bytes(self) -> int:
        """Return how many bytes the checkpoint covers, or 0 if it does not match the file."""
        try:
            validator, size, done = json.loads(self._checkpoint.read_bytes())
            same = (validator, size) == (self._remote.validator, self._remote.size)
            return int(done) if same and self._path.stat().st_size >= done else 0
        except (OSError, ValueError):
            return 0
