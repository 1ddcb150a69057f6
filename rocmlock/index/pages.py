"""Simple-index pages and flat listings.

A large project lists thousands of files, nearly all for other platforms. So a page is kept
compressed, and only the files that a target can use ever become candidates.
"""

import codecs
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import zstandard
from packaging.tags import Tag

from rocmlock import limits, urls
from rocmlock.errors import Error
from rocmlock.index.cache import DocumentCache
from rocmlock.index.candidate import Candidate
from rocmlock.logins import without_secrets
from rocmlock.net.client import Absent, Client
from rocmlock.threads import Once
from rocmlock.wheel.artifact import parse_filename, tags_in

ACCEPT_HTML = "application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01"
ACCEPT = f"application/vnd.pypi.simple.v1+json, {ACCEPT_HTML}"

_BASE = re.compile(r"""<base\s[^>]*href=["']([^"']+)""", re.I)
# mousebender raises on a fragment that is not a hash, such as `#top`.
_PLAIN_FRAGMENT = re.compile(r"""(href=["'][^"'#]*)#[^"'=]*(?=["'])""", re.I)
# mousebender warns of each minor version that it has not seen, so it is not shown this tag.
_VERSION_TAG = re.compile(r"""<meta\s[^>]*name=["']?pypi:repository-version[^>]*>""", re.I)
_TAG_CONTENT = re.compile(r"""content=["']?([^"'\s>]+)""", re.I)
_is_sha256 = re.compile(r"[0-9a-f]{64}").fullmatch

#: Resolves a link against the address of its page, as `urljoin` does.
Join = Callable[[str, str], str]
#: Whether a wheel with these tags is of any use.
TagFilter = Callable[[frozenset[Tag]], bool]
_NOT_MODIFIED, _FORBIDDEN = 304, 403


class _Entry(msgspec.Struct, rename="kebab", gc=False):
    """A file as PEP 691 describes it. Servers get the optional types wrong, so any will do."""

    filename: str
    url: str
    hashes: Any = None
    requires_python: Any = None
    size: Any = None
    yanked: Any = None
    upload_time: Any = None
    core_metadata: Any = None
    dist_info_metadata: Any = None


_decode_entry = msgspec.json.Decoder(_Entry).decode


class _Outline(msgspec.Struct, gc=False):
    """As much of a file as it takes to decide whether to read the rest."""

    filename: str
    yanked: Any = None


class _Outlines(msgspec.Struct):
    files: list[_Outline]


class _Declared(msgspec.Struct):
    meta: Any = None


class _Unparsed(msgspec.Struct):
    files: list[msgspec.Raw]


class Page(msgspec.Struct, frozen=True):
    """The links of one page."""

    #: What its relative links start from.
    base: str
    #: The page as PEP 691's JSON, compressed.
    packed: bytes
    etag: str | None = None

    @classmethod
    def parse(cls, body: bytes, content_type: str, url: str, join: Join) -> "Page":
        """Take an HTML or JSON page. `url` is its address after redirects."""
        if "json" in content_type:
            body = body.removeprefix(codecs.BOM_UTF8)
            _check_json_version(body, url)
            return cls(url, zstandard.compress(body, 1))
        from mousebender import simple  # slow to import, and many indexes answer in JSON

        text = _without_version(body.decode("utf-8-sig", "replace"), urls.public(url))
        try:
            base = join(url, found[1]) if (found := _BASE.search(text)) else url
            listing = simple.from_project_details_html(_PLAIN_FRAGMENT.sub(r"\1", text), "")
        except (ValueError, LookupError, TypeError) as why:
            raise _unreadable(url, why) from None
        return cls(base, zstandard.compress(msgspec.json.encode(listing), 1))

    @property
    def has_login(self) -> bool:
        return re.search(rb'//[^/"]*@', zstandard.decompress(self.packed)) is not None

    def candidates(self, source: str, join: Join, usable: TagFilter | None) -> list[Candidate]:
        """Return its wheels and sdists, without those that have an unsafe name.

        `usable` is for a project's own page. It leaves out most of what a target would never take.
        """
        try:
            text = zstandard.decompress(self.packed)
            files = msgspec.json.decode(text, type=_Unparsed).files
            if usable:
                outlines = msgspec.json.decode(text, type=_Outlines).files
                files = [files[position] for position in _worth_reading(outlines, usable)]
            return list(self._links(map(_decode_entry, files), source, join))
        except (ValueError, msgspec.DecodeError, zstandard.ZstdError) as why:
            raise _unreadable(self.base, why) from None

    def _links(self, entries: Iterable[_Entry], source: str, join: Join) -> Iterator[Candidate]:
        is_remote = urls.is_web(self.base)
        for entry in entries:
            if not (parsed := parse_filename(entry.filename)):
                continue
            url = join(self.base, entry.url).partition("#")[0]
            if is_remote and not urls.is_web(url):
                continue  # a remote page may not point into this machine
            sidecar, python = entry.core_metadata or entry.dist_info_metadata, entry.requires_python
            yield Candidate(
                name=parsed.name,
                version=parsed.version,
                filename=entry.filename,
                source=source,
                tags=parsed.tags,
                build_tag=parsed.build_tag,
                url=url,
                sha256=_sha256(entry.hashes),
                size=entry.size if isinstance(entry.size, int) else None,
                requires_python=sys.intern(python) if isinstance(python, str) else None,
                yanked=bool(entry.yanked),
                yank_reason=entry.yanked if isinstance(entry.yanked, str) else None,
                uploaded=entry.upload_time if isinstance(entry.upload_time, str) else None,
                has_sidecar=bool(sidecar),
                sidecar_sha256=_sha256(sidecar) if sidecar else None,
            )


def _worth_reading(files: list[_Outline], usable: TagFilter) -> list[int]:
    """Return the positions of those of one project's files that can make a difference.

    The rest are the wheels for other targets, and the sdist beside a wheel for any platform. One
    unusable wheel stays where nothing else shows that its version has wheels.
    """
    is_usable = cache(lambda tag_text: usable(tags_in(tag_text)))
    wheels, sdists, examples = [], [], {}
    with_wheel, needless_sdists = set(), set()
    for position, file in enumerate(files):
        filename = file.filename
        if not filename.endswith(".whl"):
            sdists.append(position)
            continue
        release = filename.rsplit("-", 3)[0]
        if is_usable(filename[len(release) + 1 :]):
            wheels.append(position)
            with_wheel.add(release)
            if filename.endswith("-any.whl") and not file.yanked:
                needless_sdists.add(f"{release.partition('-')[2]}.tar.gz")
        elif release not in examples or not file.yanked:
            examples[release] = position
    return [
        *wheels,
        *(p for p in sdists if files[p].filename.rpartition("-")[2] not in needless_sdists),
        *(position for release, position in examples.items() if release not in with_wheel),
    ]


def _sha256(hashes: object) -> str | None:
    digest = str(hashes.get("sha256")).lower() if isinstance(hashes, dict) else ""
    return digest if _is_sha256(digest) else None


def _check_version(version: object, page: str) -> None:
    """Refuse a later major version of the API. A later minor one only adds fields (PEP 629)."""
    major = str(version).partition(".")[0]
    if major.isdecimal() and int(major) > 1:
        raise Error(
            f"{page} has repository version {version}, and rocmlock reads only 1.x",
            hint="upgrade rocmlock, or use an index that serves version 1",
        )


def _check_json_version(body: bytes, url: str) -> None:
    try:
        meta = msgspec.json.decode(body, type=_Declared).meta
    except (ValueError, msgspec.DecodeError) as why:
        raise _unreadable(url, why) from None
    if isinstance(meta, dict):
        _check_version(meta.get("api-version"), urls.public(url))


def _without_version(html: str, page: str) -> str:
    """Check the version that an HTML page declares, and return the page without it."""
    for tag in _VERSION_TAG.findall(html):
        for version in _TAG_CONTENT.findall(tag):
            _check_version(version, page)
    return _VERSION_TAG.sub("", html)


def _unreadable(url: str, why: Exception) -> Error:
    return Error(
        f"{urls.public(url)} is not a readable index page: {why}",
        hint="check the address, and that no proxy answers in its place",
    )


def parse_names(body: bytes) -> list[str]:
    """Parse an index's root page into the names that it lists."""
    from mousebender import simple

    text = _without_version(body.decode("utf-8", "replace"), "the index's root page")
    page = simple.from_project_index_html(text)
    return [project["name"].strip().rstrip("/") for project in page["projects"]]


class PageReader:
    """Reads pages from the web or from disk. The server is asked every time, so none is stale."""

    def __init__(self, client: Client, cache: DocumentCache) -> None:
        self._client, self._cache = client, cache
        self._pages: Once[Page | None] = Once()
        self._forbidden: set[str] = set()

    def page(self, url: str) -> Page | None:
        """Return the page at an address, or None if there is none."""
        path = urls.local_path(url)
        return self._pages.get(url, lambda: self._local(path) if path else self._remote(url))

    def was_forbidden(self, url: str) -> bool:
        """Whether a page that seemed absent was answered with 403, which may hide one."""
        return url in self._forbidden

    def _remote(self, url: str) -> Page | None:
        key = self._client.routes.actual(url)
        kept = _decoded(self._cache.get("pages", key))
        try:
            reply, body = self._client.get(
                url, limits.PAGE, ACCEPT, etag=kept.etag if kept else None
            )
        except Absent as absent:
            if absent.status == _FORBIDDEN:
                self._forbidden.add(url)
            return None
        if kept and reply.status == _NOT_MODIFIED:
            return kept
        content_type = reply.headers.get("content-type", "")
        page = Page.parse(body, content_type, reply.url, self._client.routes.join)
        # Last-Modified will not do: it cannot tell two uploads within one second apart.
        has_secret = page.has_login or any(without_secrets(u) != u for u in (url, page.base))
        if (etag := reply.headers.get("etag")) and not has_secret:
            data = msgspec.msgpack.encode(msgspec.structs.replace(page, etag=etag))
            self._cache.put("pages", key, data)
        return page

    def _local(self, path: Path) -> Page | None:
        file, join = path if path.is_file() else path / "index.html", self._client.routes.join
        if file.is_file():
            limits.PAGE.check(file.stat().st_size, str(file))
            return Page.parse(file.read_bytes(), "text/html", file.as_uri(), join)
        if not path.is_dir():
            return None
        files = [{"filename": one.name, "url": one.as_uri()} for one in sorted(path.iterdir())]
        return Page.parse(json.dumps({"files": files}).encode(), "json", path.as_uri(), join)


def _decoded(data: bytes | None) -> Page | None:
    """Return a page from the cache, unless another version wrote it in another form."""
    with suppress(msgspec.DecodeError):
        return msgspec.msgpack.decode(data or b"", type=Page)
    return None
