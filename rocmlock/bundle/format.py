"""Formats 1 to 3 of the bundle: a plain tar that can be written and read as a stream.

The manifest comes first and gives every other member's hash. Its own hash is in its tar header.
Format 3 is format 2 with a signature of the manifest as the second member.
"""

import hashlib
import io
import re
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from rocmlock import limits
from rocmlock.bundle.signing import AllowedSigners, SigningKey
from rocmlock.errors import Error
from rocmlock.mirror.backends.base import Write
from rocmlock.mirror.records import Marker
from rocmlock.progress import Advance
from rocmlock.wheel.artifact import Artifact, Sha256

#: A bundle without a signature keeps the older format, so that the release before can read it.
UNSIGNED = 2
SIGNED = NEWEST = 3
MANIFEST = "rocmlock-bundle.json"
SIGNATURE = f"{MANIFEST}.sig"
#: The folder of the settings. It keeps `tar -x` in a checkout from overwriting that one's own.
SETTINGS = "rocmlock-settings/"
#: 1980-01-01. GNU tar warns about a time of zero.
_MTIME = 315532800


class Manifest(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The bundle's first member: what it holds, and the sha256 of each other member."""

    format: int
    project: str
    targets: tuple[str, ...]
    #: In seconds since the epoch. The first release gives none, so its bundles count as oldest.
    created: float = 0
    #: The name of the settings file. The first release carries none.
    settings: str | None = None
    #: What the settings need, and the bundle does not hold, in words.
    not_carried: tuple[str, ...] = ()
    #: The git ref of `--since`, and the files that the receiving mirror must have. Format 2.
    since: str | None = None
    left_out: tuple[Artifact, ...] = ()
    members: dict[str, Sha256]


class Writer:
    """Appends members to a bundle."""

    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar

    def add_bytes(self, name: str, data: bytes) -> None:
        self._tar.addfile(self._member(name, len(data)), io.BytesIO(data))

    def add_manifest(self, data: bytes) -> None:
        """Add the manifest, with its hash as a pax comment, which other readers pass over."""
        member = self._member(MANIFEST, len(data))
        member.pax_headers = {"comment": f"sha256:{hashlib.sha256(data).hexdigest()}"}
        self._tar.addfile(member, io.BytesIO(data))

    def add_file(self, name: str, path: Path) -> None:
        with path.open("rb") as file:
            self._tar.addfile(self._member(name, path.stat().st_size), file)

    def add_link(self, name: str, existing: str) -> None:
        """Add `name` as a hard link to a member that was already written."""
        member = self._member(name, 0)
        member.type, member.linkname = tarfile.LNKTYPE, existing
        self._tar.addfile(member)

    def add_folder(self, name: str) -> None:
        member = self._member(name, 0)
        member.type, member.mode = tarfile.DIRTYPE, 0o755
        self._tar.addfile(member)

    def _member(self, name: str, size: int) -> tarfile.TarInfo:
        member = tarfile.TarInfo(name)
        member.size, member.mtime = size, _MTIME
        return member


@contextmanager
def writing(stream: IO[bytes], manifest: Manifest, key: SigningKey | None) -> Iterator[Writer]:
    """Start a bundle with its manifest and any signature, and yield a writer for the rest."""
    manifest = msgspec.structs.replace(manifest, format=SIGNED if key else UNSIGNED)
    data = msgspec.json.format(msgspec.json.encode(manifest))
    signature = key.sign(data) if key else None
    with tarfile.open(fileobj=stream, mode="w|") as tar:
        writer = Writer(tar)
        writer.add_manifest(data)
        if signature:
            writer.add_bytes(SIGNATURE, signature)
        yield writer


def damaged(why: str) -> Error:
    """Return the error for a damaged bundle."""
    return Error(f"the bundle is damaged: {why}", hint="copy it again, or create it again")


class Member:
    """A file in a bundle that is being read. Read it before moving on to the next one."""

    def __init__(self, name: str, size: int, content: IO[bytes], sha256: str | None) -> None:
        self.name, self.size = name, size
        self._content, self._sha256 = content, sha256

    def read(self) -> bytes:
        """Return the content of a small member, after checking its hash."""
        limits.DOCUMENT.check(self.size, self.name)
        buffer = io.BytesIO()
        self.copy_to(buffer.write, lambda _: None)
        return buffer.getvalue()

    def copy_to(self, write: Write, advance: Advance) -> None:
        """Pass the content to `write`, then raise if it did not have the manifest's hash."""
        digest = hashlib.sha256()
        while chunk := self._content.read(limits.MIB):
            digest.update(chunk)
            write(chunk)
            advance(len(chunk))
        if self._sha256 not in (None, digest.hexdigest()):
            raise damaged(f"{self.name} does not have its hash")


class Opened(NamedTuple):
    """A bundle of which only the manifest and the signature have been read."""

    manifest: Manifest
    #: Who signed it, if that was checked.
    signer: str | None
    members: Iterator[Member]


@contextmanager
def reading(stream: IO[bytes], signers: AllowedSigners | None) -> Iterator[Opened]:
    """Open a bundle on `stream`. With `signers`, raise Error unless one of them has signed it."""
    try:
        with tarfile.open(fileobj=stream, mode="r|*") as tar:
            data = _manifest_bytes(tar)
            signature = _signature(tar) if _format_of(data) >= SIGNED else None
            signer = signers.signer_of(data, signature) if signers else None
            manifest = msgspec.json.decode(data, type=Manifest)
            yield Opened(manifest, signer, _members(tar, manifest))
    except (tarfile.TarError, EOFError, msgspec.DecodeError, UnicodeDecodeError) as failure:
        raise damaged(str(failure)) from None


def _manifest_bytes(tar: tarfile.TarFile) -> bytes:
    first = tar.next()
    content = tar.extractfile(first) if first and first.isfile() else None
    if not first or not content or first.name != MANIFEST:
        raise Error("this is not a rocmlock bundle", hint="make one with `rocmlock bundle create`")
    stated = re.fullmatch(r"sha256:(\w+)", first.pax_headers.get("comment", ""))
    return Member(MANIFEST, first.size, content, stated[1] if stated else None).read()


def _format_of(manifest: bytes) -> int:
    if (found := msgspec.json.decode(manifest, type=Marker).format) > NEWEST:
        cause = f"the file has bundle format {found}; this rocmlock reads up to {NEWEST}"
        raise Error(cause, hint="upgrade rocmlock")
    return found


def _signature(tar: tarfile.TarFile) -> bytes:
    second = tar.next()
    content = tar.extractfile(second) if second and second.isfile() else None
    if not second or not content or second.name != SIGNATURE:
        raise damaged("its signature is missing")
    return Member(SIGNATURE, second.size, content, None).read()


def _members(tar: tarfile.TarFile, manifest: Manifest) -> Iterator[Member]:
    """Yield the regular files, and fail unless they are exactly those of the manifest."""
    expected = dict(manifest.members)
    while member := tar.next():
        if member.islnk() or member.isdir():
            continue  # these exist only for people who unpack the bundle with tar and use pip
        content = tar.extractfile(member) if member.isfile() else None
        if content is None or member.name not in expected:
            raise damaged(f"its manifest does not list {member.name!r}")
        yield Member(member.name, member.size, content, expected.pop(member.name))
    if expected:
        raise damaged(f"it ends before {next(iter(expected))}")
