"""What a mirror needs of its storage. One test suite holds every backend to it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rocmlock import limits
from rocmlock.errors import Error
from rocmlock.progress import Advance

Write = Callable[[bytes], object]


@dataclass(frozen=True)
class Entry:
    key: str
    size: int
    #: Seconds since the epoch, by the backend's clock.
    modified: float


class Missing(Exception):
    """`denied` if the backend said 403, as S3 does to a reader who may not list the bucket."""

    def __init__(self, *, denied: bool = False) -> None:
        self.denied = denied


class ReadOnly(Error):
    def __init__(self, location: str, why: str) -> None:
        super().__init__(
            f"the mirror {location} is read-only",
            why,
            hint="get write access, or name a writable mirror with --mirror",
        )


class Unlistable(Error):
    pass


class Backend(Protocol):
    #: For messages; free of credentials.
    location: str
    #: Set if the keys are files under a folder of this machine.
    folder: Path | None

    def stat(self, key: str) -> Entry | None: ...

    def stream(self, key: str, write: Write, start: int = 0, end: int | None = None) -> None:
        """Pass on the bytes in `start:end`, or raise Missing."""

    def list(self, prefix: str) -> list[Entry]:
        """All entries at any depth under a prefix that ends in a slash, sorted by key."""

    def write(self, key: str, data: bytes, *, replace: bool = True) -> bool:
        """Atomic and durable. False if the key exists and `replace` is off."""

    def upload(self, key: str, path: Path, advance: Advance) -> None:
        """Like `write`, for a file of any size. Nothing may change `path` afterwards."""

    def delete(self, key: str) -> None: ...

    def close(self) -> None:
        """Abandon uploads that are under way."""


def read(backend: Backend, key: str) -> bytes:
    data = bytearray()

    def write(chunk: bytes) -> None:
        data.extend(chunk)
        limits.DOCUMENT.check(len(data), f"{key} in {backend.location}")

    backend.stream(key, write)
    return bytes(data)
