"""Fetching each page once a run, and keeping it for the next behind a conditional request."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import msgspec

from rocmlock import disk, limits, urls
from rocmlock.index.pages import ACCEPT, Page
from rocmlock.logins import without_secrets
from rocmlock.net.client import Absent, Client
from rocmlock.threads import Once

_NOT_MODIFIED, _FORBIDDEN = 304, 403


class PageReader:
    """Reads pages from the web or from disk. The server is asked every time, so none is stale."""

    def __init__(self, client: Client, cache: Path) -> None:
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
        path = self._cache / hashlib.sha256(self._client.routes.actual(url).encode()).hexdigest()
        kept = _read_kept(path)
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
            with suppress(OSError):
                disk.write_atomically(path, hashlib.sha256(data).digest() + data, durable=False)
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


def _read_kept(path: Path) -> Page | None:
    """Return a page from the cache, unless it is missing or was cut short by a crash."""
    with suppress(OSError, msgspec.DecodeError):
        content = path.read_bytes()
        digest, data = content[:32], content[32:]
        if hashlib.sha256(data).digest() == digest:
            return msgspec.msgpack.decode(data, type=Page)
    return None
