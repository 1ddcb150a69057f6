"""Uploading one blob from a stream, and going on where the registry says that it stopped.

A blob goes in one streamed request, as Docker sends it, because registries disagree about the size
of a chunk. Only the rest of an interrupted upload goes in chunks. If a registry takes that amiss in
any way, the upload starts again. The closing request names the digest, so no mistake can be stored.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rocmlock import disk, urls
from rocmlock.errors import Error
from rocmlock.image.session import Denied, RegistrySession, Rejected
from rocmlock.limits import MIB
from rocmlock.net.failures import Transient
from rocmlock.progress import Advance

#: ECR takes parts of up to 20 MiB.
_CHUNK = 16 * MIB
#: How many seconds a registry may take to store and hash what it was sent.
_PATIENCE = 600
_BINARY = {"Content-Type": "application/octet-stream"}


class Uploaded(NamedTuple):
    digest: str
    size: int


class Upload:
    """One blob on its way. `Repository.upload` describes the arguments."""

    def __init__(
        self,
        session: RegistrySession,
        open_blob: Callable[[], Iterable[bytes]],
        advance: Advance,
        digest: str | None,
        checkpoint: Path | None,
    ) -> None:
        self._session, self._open_blob, self._advance = session, open_blob, advance
        self._expected, self._checkpoint = digest, checkpoint
        self._address: str | None = None
        self._position = 0
        #: The most that the registry has confirmed. Only that counts as progress for the retries.
        self._confirmed = 0
        #: Set once the stream has been read to its end.
        self._blob: Uploaded | None = None

    def run(self) -> Uploaded:
        if self._checkpoint and self._checkpoint.is_file():
            saved = self._checkpoint.read_text(errors="replace")
            self._address = saved if urls.is_web(saved) and saved.isprintable() else None
        url = self._session.url("blobs/uploads/")
        blob = self._session.retrying(url, self._attempt, lambda: self._confirmed)
        if self._checkpoint:
            self._checkpoint.unlink(missing_ok=True)
        return blob

    def _attempt(self) -> Uploaded:
        session = self._session
        if self._blob:  # perhaps only the last reply was lost
            with suppress(Rejected):
                session.call("HEAD", session.url(f"blobs/{self._blob.digest}"))
                return self._blob
        if self._address:
            with suppress(Rejected, Denied):
                if blob := self._resume(self._address):
                    return blob
            cancel_upload(session, self._address)
        address = self._keep(session.location(session.call("POST", session.url("blobs/uploads/"))))
        reply = session.call("PATCH", address, _BINARY, lambda: self._read(0), patience=_PATIENCE)
        return self._close(self._keep(session.location(reply)))

    def _resume(self, address: str) -> Uploaded | None:
        """Send what the registry lacks. Return None if it has nothing to go on from."""
        session = self._session
        reply = session.call("GET", address)
        found = re.fullmatch(r"(?:bytes=)?0-([0-9]{1,18})", reply.headers.get("range", ""))
        if not (found and int(found[1])):  # `0-0` also stands for no byte
            return None
        start = int(found[1]) + 1
        self._confirmed = max(self._confirmed, start)
        address = self._keep(session.location(reply)) if "location" in reply.headers else address
        for chunk in _in_chunks(self._read(start)):
            span = {"Content-Range": f"{start}-{start + len(chunk) - 1}"}
            reply = session.call("PATCH", address, _BINARY | span, chunk, patience=_PATIENCE)
            address, start = self._keep(session.location(reply)), start + len(chunk)
        return self._close(address)

    def _close(self, address: str) -> Uploaded:
        if not (blob := self._blob):
            raise Transient("it answered before it had the whole blob")
        if self._expected not in (None, blob.digest):
            cancel_upload(self._session, address)
            raise Error(
                "a blob that was being uploaded does not have its digest",
                f"expected {self._expected}",
                f"found    {blob.digest}",
                hint="run `rocmlock mirror verify`",
            )
        url = f"{address}{'&' if '?' in address else '?'}digest={blob.digest}"
        self._session.call("PUT", url, _BINARY, b"", patience=_PATIENCE)
        return blob

    def _read(self, start: int) -> Iterator[bytes]:
        """Yield the blob's bytes from `start` on. Those before it are only hashed."""
        digest, size, self._blob = hashlib.sha256(), 0, None
        for chunk in self._open_blob():
            digest.update(chunk)
            if wanted := chunk[max(start - size, 0) :]:
                yield wanted
            size += len(chunk)
            self._move_to(max(size, start))
        self._move_to(size)
        self._blob = Uploaded(f"sha256:{digest.hexdigest()}", size)

    def _move_to(self, position: int) -> None:
        self._advance(position - self._position)
        self._position = position

    def _keep(self, address: str) -> str:
        """Note the upload's latest address, and return it."""
        self._address = address
        if self._checkpoint:
            with disk.draft_of(self._checkpoint) as draft:
                draft.touch(0o600)  # whoever has the address may add to the upload
                draft.write_text(address)
                draft.replace(self._checkpoint)
        return address


def cancel_upload(session: RegistrySession, address: str) -> None:
    """Let the registry drop an unfinished upload. It does so by itself in the end."""
    with suppress(Error, Transient):
        session.call("DELETE", address)


def _in_chunks(parts: Iterable[bytes]) -> Iterator[bytes]:
    waiting = bytearray()
    for part in parts:
        waiting += part
        while len(waiting) >= _CHUNK:
            yield bytes(waiting[:_CHUNK])
            del waiting[:_CHUNK]
    if waiting:
        yield bytes(waiting)
