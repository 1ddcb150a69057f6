"""What a mirror needs of its storage. One test suite holds every backend to it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rocmlock import limits
from rocmlock.errors import Error
from rocmlock.progress import Advance

Write = Callable[[bytes], object]
#: The folder for unfinished writes, which are moved to their key once they are complete.
INCOMING = "incoming"


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a backend can do beyond storing bytes."""

    #: This machine can open a key where it is stored, at `path_of`. Such a key needs no copy in
    #: the cache, and reading it costs no transfer.
    reads_in_place: bool = False
    #: `upload` takes over a file in `incoming()` without copying it. Needs `reads_in_place`.
    links_uploads: bool = False


@dataclass(frozen=True)
class Entry:
    """A stored key, with its size and modification time."""

    key: str
    size: int
    #: Seconds since the epoch, by the backend's clock.
    modified: float


class Missing(Exception):
    """The key does not exist, or may not be read.

    `denied` is set if the backend answered 403, as S3 does for a missing key when the reader may
    not list the bucket. `hint` says how to get access, in case the key does exist.
    """

    def __init__(self, *, denied: bool = False, hint: str | None = None) -> None:
        self.denied = denied
        self.hint = hint or "check its address and your credentials"


class NoRanges(Exception):
    """The backend can send a part of a key only by fetching all of it."""


class ReadOnly(Error):
    """A write was refused by the mirror's storage."""

    def __init__(self, location: str, *facts: str, hint: str | None = None) -> None:
        super().__init__(
            f"the mirror {location} is read-only",
            *facts,
            hint=hint or "get write access, or name a writable mirror with --mirror",
        )


class Unlistable(Error):
    """The backend cannot list its keys, as with a web server that has no folder listings."""


class Backend(Protocol):
    """Storage that maps keys, which look like relative paths, to bytes."""

    #: For messages; free of credentials.
    location: str
    capabilities: Capabilities = Capabilities()

    def stat(self, key: str) -> Entry | None:
        """Return the key's size and time, or None if it does not exist."""

    def stream(self, key: str, write: Write, start: int = 0, end: int | None = None) -> None:
        """Call `write` with the key's bytes in `start:end`, chunk by chunk, or raise Missing."""

    def stream_range(self, key: str, write: Write, start: int, end: int) -> None:
        """As `stream`, but raise NoRanges rather than fetch more than `start:end`."""

    def list(self, prefix: str) -> list[Entry]:
        """Return all entries at any depth under a prefix that ends in a slash, sorted by key."""

    def folders(self, prefix: str) -> set[str]:
        """Return the names of the folders directly under a prefix, without listing their keys."""

    def write(self, key: str, data: bytes, *, replace: bool = True) -> bool:
        """Store `data` atomically and durably.

        Returns False, and stores nothing, if the key exists and `replace` is off. On a store
        without conditional writes, two writers at the same moment may both get True.
        """

    def upload(self, key: str, path: Path, advance: Advance) -> None:
        """Store a file of any size atomically and durably.

        Nothing may change `path` afterwards, because the stored file may be a hard link to it.
        """

    def delete(self, key: str) -> None:
        """Delete the key. It is no error if it does not exist."""

    def close(self) -> None:
        """Abandon uploads that are under way."""

    def path_of(self, key: str) -> Path:
        """Return where a key is stored, whether it exists or not. Needs `reads_in_place`."""
        raise ValueError(f"{self.location} cannot be read in place")

    def incoming(self) -> Path:
        """Create and return the folder at the key INCOMING. Needs `links_uploads`."""
        raise ValueError(f"{self.location} has no folder for uploads")


def read(backend: Backend, key: str) -> bytes:
    """Return the whole content of a small key, or raise Missing."""
    data = bytearray()

    def write(chunk: bytes) -> None:
        data.extend(chunk)
        limits.DOCUMENT.check(len(data), f"{key} in {backend.location}")

    backend.stream(key, write)
    return bytes(data)


def read_range(backend: Backend, key: str, start: int, end: int) -> bytes:
    """Return bytes `start:end` of a key, or raise Missing or NoRanges."""
    data = bytearray()

    def write(chunk: bytes) -> None:
        data.extend(chunk)
        if len(data) > end - start:
            raise NoRanges

    backend.stream_range(key, write, start, end)
    return bytes(data)
