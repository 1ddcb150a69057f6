"""Walking through a tar once, whatever its compression, with no member or list kept in memory."""

import hashlib
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from gzip import BadGzipFile
from pathlib import Path
from typing import IO, Any, cast

from rocmlock import limits
from rocmlock.errors import Error
from rocmlock.image.manifest import BadImage
from rocmlock.limits import MIB

_GZIP, _ZSTD, _ZSTD_SKIPPABLE = b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\x2a\x4d\x18"


def compression_of(start: bytes) -> str | None:
    """Return "gzip" or "zstd", given a file's first four bytes."""
    if start.startswith(_GZIP):
        return "gzip"
    return "zstd" if start[:4] == _ZSTD or start[1:4] == _ZSTD_SKIPPABLE else None


@contextmanager
def decompressed(path: Path, subject: str) -> Iterator[IO[bytes]]:
    """Open a file without its compression, if it has any. Damage raises BadImage."""
    import zstandard
    from isal import igzip, isal_zlib

    damage: Any = EOFError, BadGzipFile, isal_zlib.error, zstandard.ZstdError
    with path.open("rb") as file:
        compression = compression_of(file.peek(4))
        stream: Any = file
        if compression == "gzip":
            stream = igzip.open(file)  # type: ignore[no-untyped-call]
        elif compression == "zstd":
            stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        try:
            with stream:
                yield stream
        except damage as failure:
            raise BadImage(subject, f"its {compression} data is damaged", str(failure)) from None


class HashingReader:
    """A stream that can be skipped through like a file. It hashes and counts all of its bytes."""

    def __init__(self, stream: IO[bytes], counted: int, subject: str) -> None:
        self._stream, self._counted, self._subject = stream, counted, subject
        self._hash, self._position = hashlib.sha256(), 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._hash.update(data)
        self._position += len(data)
        limits.IMAGE_UNPACKED.check(self._counted + self._position, f"{self._subject}, unpacked,")
        return data

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("a member has a negative size")
        while self._position < position and self.read(min(MIB, position - self._position)):
            pass

    def digest(self) -> str:
        """Read to the end, and return the digest of the whole stream."""
        while self.read(MIB):
            pass
        return f"sha256:{self._hash.hexdigest()}"


class _Headers:
    """What `tarfile` reads from. It would take a header of any size into memory."""

    def __init__(self, stream: IO[bytes] | HashingReader, subject: str) -> None:
        self._stream, self._subject = stream, subject
        self.tell, self.seek = stream.tell, stream.seek
        #: The bytes read for the current member's headers, and the last of them.
        self.spent, self.last = 0, b""

    def read(self, size: int) -> bytes:
        if size < 0:
            raise tarfile.ReadError("a header has a negative size")
        self.spent += size
        limits.TAR_HEADER.check(self.spent, f"a tar header in {self._subject}")
        self.last = self._stream.read(size)
        return self.last


def members(stream: IO[bytes] | HashingReader, subject: str) -> Iterator[tarfile.TarInfo]:
    """Yield each member, with the stream at the start of its bytes. Raises BadImage."""
    headers = _Headers(stream, subject)
    try:
        with tarfile.TarFile(fileobj=cast(IO[bytes], headers), encoding="utf-8") as tar:
            while member := tar.next():
                if member.size < 0:
                    raise tarfile.ReadError("a member has a negative size")
                yield member
                cast(Any, tar).members.clear()
                tar.pax_headers = {}
                headers.spent = 0
        if any(headers.last):  # tarfile takes a damaged header for the end
            raise tarfile.ReadError("a header is damaged")
    except (tarfile.TarError, ValueError, IndexError, RecursionError) as failure:
        if stream.tell():  # an empty file is a layer with no members
            raise BadImage(subject, "it holds no sound tar", str(failure)) from None


def inside(name: str, subject: str) -> str:
    """Return a member's name as a path from the root, such as `usr/lib`, or "" for the root."""
    path = posixpath.normpath(name.lstrip("/") or ".")
    if path == ".." or path.startswith("../"):
        raise Error(
            f"{subject} has a member that leaves its folder: {name[:200]!r}",
            hint="no image builder writes that, so do not trust this image",
        )
    return "" if path == "." else path


def read_chunks(stream: IO[bytes] | HashingReader, size: int, subject: str) -> Iterator[bytes]:
    """Yield the next `size` bytes."""
    while size:
        if not (chunk := stream.read(min(MIB, size))):
            raise BadImage(subject, "it ends in the middle of a file")
        size -= len(chunk)
        yield chunk
