"""Format 1 of the mirror: its keys and pages. docs/formats.md describes it."""

import hashlib
import re
from collections.abc import Iterable
from html import escape
from urllib.parse import quote

from rocmlock.index.source import PYPI
from rocmlock.mirror.records import FileId
from rocmlock.wheel.artifact import BUILT, Artifact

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
#: Only `image` reads these, and it can do without. So no other command copies or checks them.
IMAGE_NOTES = "images/"
IMAGE_NOTE = re.compile(rf"{IMAGE_NOTES}(?P<sha256>{_SHA})/{_SHA}\.json")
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


def file_in(match: re.Match[str]) -> FileId:
    """Return the file that a key of the shape FILE or RECORD belongs to."""
    return FileId(match["sha256"], match["filename"])


def file_key(file: FileId) -> str:
    return f"files/{file.sha256}/{file.filename}"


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


def image_note_key(sha256: str, subject: str) -> str:
    return f"{IMAGE_NOTES}{sha256}/{hashlib.sha256(subject.encode()).hexdigest()}.json"


def page_key(lock_id: str) -> str:
    return f"pages/{lock_id}.html"


def lock_key(lock_id: str) -> str:
    return f"locks/{lock_id}/pylock.toml"


def claim_key(lock_id: str, project: str) -> str:
    return f"locks/{lock_id}/{_short_hash(project)}.json"


def pin_key(lock_id: str) -> str:
    return f"pins/{lock_id}.json"


def page(links: Iterable[tuple[str, str]]) -> bytes:
    """Return an HTML page of links, each given as (address, text)."""
    rows = (f'<a href="{escape(url)}">{escape(text)}</a><br>\n' for url, text in links)
    return f"<!DOCTYPE html>\n<html><body>\n{''.join(rows)}</body></html>\n".encode()


def files_page(files: Iterable[FileId], to_root: str) -> bytes:
    """Return a page of hashed links. `to_root` leads from the page to the mirror's root."""
    return page((f"{to_root}{quote(file_key(f))}#sha256={f.sha256}", f.filename) for f in files)


def lock_page(wheels: Iterable[Artifact]) -> bytes:
    """Return the page from which `pip --find-links` installs a lock."""
    return files_page(map(FileId.of, wheels), "../")
