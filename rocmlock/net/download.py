"""Downloading one file in constant memory: in parallel ranges where that is safe, else whole.

Ranges are tied together by the file's validator. It is sent as If-Range and also compared on
every reply, because S3 ignores If-Range. A file that changes is started again, never spliced.
"""

import hashlib
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from rocmlock import disk, urls
from rocmlock.errors import Error
from rocmlock.limits import MIB
from rocmlock.net.client import CONNECTIONS, Absent, Cancelled, Client, Reply, Transient
from rocmlock.progress import Advance

_RESTARTS = 3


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
    client: Client, remote: Remote, path: Path, advance: Advance, *, hash_is_known: bool
) -> tuple[str, Remote]:
    """Returns the sha256 and the state that it belongs to. The caller has `path` to itself.

    What an interrupted call left at `path` is resumed.
    """
    for _ in range(_RESTARTS):
        transfer = _Transfer(client, remote, path, advance)
        try:
            if remote.has_ranges and (remote.validator or hash_is_known):
                return transfer.in_ranges(), remote
            return transfer.whole()
        except Changed:
            remote = Remote.probe(client, remote.url)
        except RangesRefused:
            remote = Remote(remote.url)
        transfer.discard()
    raise Error(
        f"{urls.public(remote.url)} kept changing while it was downloaded",
        hint="it is being uploaded again; try later",
    )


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

    def whole(self) -> tuple[str, Remote]:
        def attempt() -> tuple[str, Remote]:
            self.discard()
            digest = hashlib.sha256()
            with self._client.request(self._remote.url) as reply, self._path.open("wb") as file:
                for chunk in reply.chunks:
                    file.write(chunk)
                    digest.update(chunk)
                    self._advance(len(chunk))
            if reply.size is None and self._remote.size not in (None, self._received):
                raise Transient("the connection closed early")
            return digest.hexdigest(), Remote(self._remote.url, self._received, reply.validator)

        return self._client.retrying(self._remote.url, attempt)

    def in_ranges(self) -> str:
        """Workers fill pieces while this thread hashes and checkpoints the finished prefix."""
        size = self._remote.size or 0
        if not (done := self._resumable_bytes()):
            self.discard()
        self._advance(done)
        piece = min(max((size - done) // (3 * CONNECTIONS), 2 * MIB), 16 * MIB)
        pieces = [(start, min(start + piece, size)) for start in range(done, size, piece)]
        digest = hashlib.sha256()
        self._path.touch()
        with self._path.open("r+b", buffering=0) as file, ThreadPoolExecutor(CONNECTIONS) as pool:
            try:
                filling = [pool.submit(self._fill, file.fileno(), *span) for span in pieces]
                while file.tell() < done:
                    digest.update(file.read(min(MIB, done - file.tell())))
                for (start, end), filled in zip(pieces, filling, strict=True):
                    filled.result()
                    for offset in range(start, end, MIB):
                        digest.update(file.read(min(MIB, end - offset)))
                    if end < size:
                        os.fsync(file.fileno())
                        self._save_checkpoint(end)
            except BaseException as failure:
                self._failure = self._failure or failure
                raise self._failure from None
        self._checkpoint.unlink(missing_ok=True)
        return digest.hexdigest()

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
