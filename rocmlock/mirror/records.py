"""The JSON documents in a mirror. Readers ignore unknown keys, so optional ones can be added.

Each but the marker has a `checksum` key, because one flipped bit often leaves valid JSON. It is
the sha256 of the document's bytes with that key's value left empty. Documents that were written
before 0.2 have none.
"""

import hashlib
import time
from typing import NamedTuple, TypeVar

import msgspec

from rocmlock.accelerators.gpu_code.evidence import Library
from rocmlock.wheel.artifact import Artifact, Sha256

Document = TypeVar("Document", bound=msgspec.Struct)


class FileId(NamedTuple):
    """What identifies a file in the mirror, whichever source it came from."""

    sha256: Sha256
    filename: str

    @classmethod
    def of(cls, file: Artifact) -> "FileId":
        return cls(file.sha256, file.filename)


class Marker(msgspec.Struct, frozen=True):
    """The part of a mirror's or bundle's first document that every release can read."""

    format: int


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is known of a file as one source served it, so that nothing has to open it again."""

    file: Artifact
    #: Its ETag or Last-Modified. While that stands, the file is not downloaded again.
    validator: str | None = None
    #: The headers of its METADATA or PKG-INFO.
    metadata: str
    libraries: tuple[Library, ...] = ()
    has_cuda: bool = False
    #: The CRC of each file that a wheel installs.
    members: dict[str, int] = {}
    #: What a source archive asks to be built with.
    build_requires: tuple[str, ...] = ()
    #: Every CRC of the file was right, and the record has had a checksum ever since. Without this
    #: only the file can tell whether the record is true.
    checked: bool = False


class BuildCacheEntry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The wheel that a build key maps to, and the machine that compiled it."""

    wheel: Artifact
    #: All its build tools. There may be more than the key covers, if the backend asked for them.
    tools: tuple[Artifact, ...] = ()
    #: As in the lock's `BuildInputs`.
    borrows: tuple[str, ...] = ()
    compiler: str | None = None
    glibc: str | None = None


class Claim(msgspec.Struct, frozen=True, kw_only=True):
    """One project's use of a lock."""

    project: str
    target: str
    #: When the project last made the lock current or retired it, in seconds since the epoch.
    mirrored: int
    #: The lock stopped being current at that time. Only a retired lock grows old.
    retired: bool = False
    #: When a command made it current, which a rollback does not renew. The locks of one command
    #: have the very same time.
    since: float | None = None
    #: The id of the lock whose place it took then.
    replaces: str | None = None
    #: When the newest bundle that brought it was created.
    bundled: float | None = None

    def renewed(self, *, retired: bool) -> "Claim":
        return msgspec.structs.replace(self, mirrored=int(time.time()), retired=retired)

    @classmethod
    def unknown(cls) -> "Claim":
        """Return the stand-in for a damaged claim, which goes on protecting its lock."""
        return cls(project="unknown", target="unknown", mirrored=0)


class Pin(msgspec.Struct, frozen=True):
    """An order to keep a lock, whatever gc is told."""

    note: str = ""


class _Checksum(msgspec.Struct):
    checksum: str | None = None


def encode(document: msgspec.Struct) -> bytes:
    """Return a document as JSON, with its checksum."""
    template = msgspec.json.encode(document)[:-1] + b',"checksum":"'
    return template + hashlib.sha256(template + b'"}').hexdigest().encode() + b'"}'


def decode(data: bytes, kind: type[Document]) -> Document | None:
    """Return the document in these bytes, or None if they are damaged."""
    if (document := decode_unverified(data, kind)) is None:
        return None
    if (stated := decode_unverified(data, _Checksum)) is None:
        return None
    if stated.checksum is None:
        return None if isinstance(document, Record) and document.checked else document
    actual = hashlib.sha256(data.replace(stated.checksum.encode(), b"")).hexdigest()
    return document if actual == stated.checksum else None


def has_checksum(data: bytes) -> bool:
    stated = decode_unverified(data, _Checksum)
    return bool(stated and stated.checksum)


def decode_unverified(data: bytes, kind: type[Document]) -> Document | None:
    """Return what these bytes say, whatever their checksum, or None if they cannot be parsed."""
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
