"""Format 1 of the mirror: its keys and documents. docs/formats.md describes it."""

import hashlib
import re
import time
from collections.abc import Iterable
from html import escape
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from rocmlock.target import PYPI
from rocmlock.wheel.evidence import Library
from rocmlock.wheel.files import BUILT, Artifact, Sha256

FORMAT = 1
MARKER = "rocmlock-mirror.json"

_SHA = "[0-9a-f]{64}"
_NAME = r"\w[\w.+!-]*"
FILE = re.compile(rf"files/(?P<sha256>{_SHA})/(?P<filename>{_NAME})")
RECORD = re.compile(
    rf"records/\w+/(?P<name>[a-z0-9-]+)/(?P<sha256>{_SHA})/(?P<filename>{_NAME})\.json"
)
BUILD = re.compile(rf"builds/(?P<key>{_SHA})\.json")
PAGE = re.compile(rf"pages/(?P<id>{_SHA})\.html")
LOCK = re.compile(rf"locks/(?P<id>{_SHA})/pylock\.toml")
CLAIM = re.compile(rf"locks/(?P<id>{_SHA})/[0-9a-f]{{16}}\.json")
PIN = re.compile(rf"pins/(?P<id>{_SHA})\.json")
#: Each prefix with its keys, in the order of writing.
SECTIONS = (
    ("files/", FILE),
    ("records/", RECORD),
    ("builds/", BUILD),
    ("pages/", PAGE),
    ("locks/", LOCK),
    ("locks/", CLAIM),
    ("pins/", PIN),
)


class Marker(msgspec.Struct, frozen=True):
    format: int


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What is known of a file as one source served it, so that nothing has to open it again."""

    file: Artifact
    #: Its ETag or Last-Modified. While that stands, the file is not downloaded again.
    validator: str | None = None
    #: The headers of its METADATA or PKG-INFO.
    metadata: str
    libraries: tuple[Library, ...] = ()
    #: The CRC of each file that a wheel installs.
    members: dict[str, int] = {}
    #: What a source archive asks to be built with.
    build_requires: tuple[str, ...] = ()


class Built(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The result that a build key maps to."""

    wheel: Artifact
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

    @classmethod
    def now(cls, project: str, target: str, *, retired: bool = False) -> "Claim":
        return cls(project=project, target=target, mirrored=int(time.time()), retired=retired)


class Pin(msgspec.Struct, frozen=True):
    note: str = ""


class FileId(NamedTuple):
    sha256: Sha256
    filename: str

    @classmethod
    def of(cls, file: Artifact) -> "FileId":
        return cls(file.sha256, file.filename)

    @classmethod
    def in_key(cls, match: re.Match[str]) -> "FileId":
        return cls(match["sha256"], match["filename"])

    @property
    def key(self) -> str:
        return f"files/{self.sha256}/{self.filename}"


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def records_prefix(source: str, name: str) -> str:
    return f"records/{source if source in (PYPI, BUILT) else _short_hash(source)}/{name}/"


def record_key(source: str, name: str, file: FileId) -> str:
    return f"{records_prefix(source, name)}{file.sha256}/{file.filename}.json"


def record_key_of(file: Artifact) -> str:
    return record_key(file.source, file.name, FileId.of(file))


def build_key(key: str) -> str:
    return f"builds/{key}.json"


def page_key(lock_id: str) -> str:
    return f"pages/{lock_id}.html"


def lock_key(lock_id: str) -> str:
    return f"locks/{lock_id}/pylock.toml"


def claim_key(lock_id: str, project: str) -> str:
    return f"locks/{lock_id}/{_short_hash(project)}.json"


def pin_key(lock_id: str) -> str:
    return f"pins/{lock_id}.json"


def page(links: Iterable[tuple[str, str]]) -> bytes:
    """A page of (address, text) links."""
    rows = (f'<a href="{escape(url)}">{escape(text)}</a><br>\n' for url, text in links)
    return f"<!DOCTYPE html>\n<html><body>\n{''.join(rows)}</body></html>\n".encode()


def files_page(files: Iterable[FileId], to_root: str) -> bytes:
    return page((f"{to_root}{quote(f.key)}#sha256={f.sha256}", f.filename) for f in files)


def lock_page(wheels: Iterable[Artifact]) -> bytes:
    return files_page(map(FileId.of, wheels), "../")
