"""Downloading one file in constant memory: in parallel ranges where that is safe, else whole.

Ranges are tied together by the file's validator. It is sent as If-Range and also compared on
every reply, because S3 ignores If-Range. A file that changes is started again, never spliced.
"""

import hashlib
import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rocmlock import disk
from rocmlock.limits import MIB
from rocmlock.net.client import CONNECTIONS, Absent, Cancelled, Client, Reply, Transient
from rocmlock.net.random_access import RandomAccess
from rocmlock.progress import Advance
from rocmlock.threads import Once

_RANGED_TRIES = 2
_READ_AHEAD = 4

Study = Callable[[RandomAccess], Any]


@dataclass(frozen=True)
class Remote:
    """One state of a remote file."""

    url: str
    size: int | None = None
    validator: str | None = None
    has_ranges: bool = False

    @classmethod
    def probe(cls, client: Client, url: str) -> "Remote":
        try:
            reply = client.head(url)
        except Absent:  # A signed address may refuse HEAD alone; GET has the last word.
            return cls(url)
        if reply.status != 200:
            return cls(url)
        ranges = reply.headers.get("accept-ranges") == "bytes" and bool(reply.size)
        return cls(url, reply.size, reply.validator, ranges)


@dataclass(frozen=True)
class Download:
    sha256: str
    #: The validator of the very bytes that were hashed.
    validator: str | None
    #: What `study` returned for them, if it ran.
    findings: Any = None


class Changed(Exception):
    pass


class RangesRefused(Exception):
    pass


def range_headers(remote: Remote, start: int, end: int) -> dict[str, str]:
    tie = {"If-Range": remote.validator} if remote.validator else {}
    return {"Range": f"bytes={start}-{end - 1}", **tie}


def check_range(reply: Reply, remote: Remote, start: int, end: int) -> None:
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
    study: Study | None = None,
) -> Download:
    """The caller has `path` to itself. What an interrupted call left there is resumed.

    `study` reads the file while it arrives. The pieces that it asks for are fetched first.
    """
    for _ in range(_RANGED_TRIES):
        if not (remote.has_ranges and (remote.validator or hash_is_known)):
            break
        transfer = _Transfer(client, remote, path, advance)
        try:
            return transfer.in_ranges(study)
        except Changed:
            remote = Remote.probe(client, remote.url)
        except RangesRefused:
            remote = Remote(remote.url)
        transfer.discard()
    return _Transfer(client, remote, path, advance).whole()


class _Transfer:
    def __init__(self, client: Client, remote: Remote, path: Path, advance: Advance) -> None:
        self._client, self._remote, self._path, self._report = client, remote, path, advance
        self._checkpoint = path.with_suffix(".json")
        self._count_lock = threading.Lock()
        self._received = 0
        self._failure: BaseException | None = None

    def discard(self) -> None:
        self._checkpoint.unlink(missing_ok=True)
        self._path.unlink(missing_ok=True)
        self._advance(-self._received)

    def whole(self) -> Download:
        def attempt() -> Download:
            self.discard()
            digest = hashlib.sha256()
            with self._client.request(self._remote.url) as reply, self._path.open("wb") as file:
                for chunk in reply.chunks:
                    file.write(chunk)
                    digest.update(chunk)
                    self._advance(len(chunk))
            if reply.size is None and self._remote.size not in (None, self._received):
                raise Transient("the connection closed early")
            return Download(digest.hexdigest(), reply.validator)

        return self._client.retrying(self._remote.url, attempt)

    def in_ranges(self, study: Study | None) -> Download:
        """Workers fill pieces while this thread hashes and checkpoints the finished prefix."""
        size = self._remote.size or 0
        if not (done := self._resumable_bytes()):
            self.discard()
        self._advance(done)
        piece = min(max((size - done) // (3 * CONNECTIONS), 2 * MIB), 8 * MIB)
        starts, digest = range(done, size, piece), hashlib.sha256()
        filled: Once[None] = Once()

        def fill(start: int) -> None:
            filled.get(start, lambda: self._fill(file.fileno(), start, min(start + piece, size)))

        def read_at(position: int, wanted: int) -> bytes:
            index = (position - done) // piece
            if index >= 0:
                for start in starts[index + 1 : index + 1 + _READ_AHEAD]:
                    urgent.submit(fill, start)
                fill(starts[index])
            return os.pread(
                file.fileno(), min(wanted, done + (index + 1) * piece - position), position
            )

        self._path.touch()
        with (
            self._path.open("r+b", buffering=0) as file,
            ThreadPoolExecutor(_READ_AHEAD + 1) as urgent,
            ThreadPoolExecutor(CONNECTIONS) as pool,
        ):
            try:
                studying = urgent.submit(study, RandomAccess(size, read_at)) if study else None
                filling = [pool.submit(fill, start) for start in starts]
                for end, future in [(done, None), *zip([*starts[1:], size], filling, strict=False)]:
                    if future:
                        future.result()
                    while chunk := file.read(min(MIB, end - file.tell())):
                        digest.update(chunk)
                    if done < end < size:
                        os.fsync(file.fileno())
                        self._save_checkpoint(end)
                # If the study failed, the caller's own reading of the file will say why.
                findings = studying.result() if studying and not studying.exception() else None
            except BaseException as failure:
                self._failure = self._failure or failure
                raise self._failure from None
        self._checkpoint.unlink(missing_ok=True)
        return Download(digest.hexdigest(), self._remote.validator, findings)

    def _fill(self, descriptor: int, position: int, end: int) -> None:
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
        try:
            validator, size, done = json.loads(self._checkpoint.read_bytes())
            same = (validator, size) == (self._remote.validator, self._remote.size)
            return int(done) if same and self._path.stat().st_size >= done else 0
        except (OSError, ValueError):
            return 0
