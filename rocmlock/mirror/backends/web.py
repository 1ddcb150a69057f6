"""Read-only storage behind any web server."""

import re
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.parse import quote, unquote

from rocmlock import limits, urls
from rocmlock.mirror.backends.base import (
    Backend,
    Entry,
    Missing,
    NoRanges,
    ReadOnly,
    Unlistable,
    Write,
)
from rocmlock.net.client import Absent, Client, Refused
from rocmlock.progress import Advance
from rocmlock.threads import gather

_CHILD = re.compile(r'href="(?:\./)?(\w[^"/?#:]*/?)"')
_DEEPEST = 6


class WebBackend(Backend):
    """A read-only Backend whose keys are paths under an http(s) address."""

    def __init__(self, url: str, client: Client) -> None:
        self._client = client
        self._url = client.routes.admit(url).rstrip("/") + "/"
        self.location = urls.public(url)

    def stat(self, key: str) -> Entry | None:
        try:
            reply = self._client.head(self._url + quote(key))
        except Absent:
            return None
        modified = reply.headers.get("last-modified")
        seconds = parsedate_to_datetime(modified).timestamp() if modified else 0
        return Entry(key, reply.size or 0, seconds)

    def stream(self, key: str, write: Write, start: int = 0, end: int | None = None) -> None:
        url = self._url + quote(key)

        def attempt(use_range: bool) -> None:
            nonlocal start
            span = f"bytes={start}-{'' if end is None else end - 1}"
            headers = {"Range": span} if use_range and (start or end) else {}
            with self._client.request(url, headers) as reply:
                # A server that ignores Range sends the whole file, so each chunk is cut to fit.
                position = start if reply.status == 206 else 0
                for chunk in reply.chunks:
                    cut_from = max(start - position, 0)
                    cut_to = None if end is None else max(end - position, 0)
                    part = chunk[cut_from:cut_to]
                    position += len(chunk)
                    start += len(part)
                    write(part)

        try:
            try:
                self._client.retrying(url, lambda: attempt(use_range=True), lambda: start)
            except Refused:
                if not (start or end):
                    raise
                self._client.retrying(url, lambda: attempt(use_range=False), lambda: start)
        except Absent as absent:
            raise Missing(denied=absent.status == 403) from None

    def stream_range(self, key: str, write: Write, start: int, end: int) -> None:
        url = self._url + quote(key)

        def attempt() -> None:
            nonlocal start
            with self._client.request(url, {"Range": f"bytes={start}-{end - 1}"}) as reply:
                if reply.status != 206:
                    raise NoRanges
                for chunk in reply.chunks:
                    start += len(chunk)
                    write(chunk)

        try:
            self._client.retrying(url, attempt, lambda: start)
        except Absent as absent:
            raise Missing(denied=absent.status == 403) from None
        except Refused:
            raise NoRanges from None

    def list(self, prefix: str) -> list[Entry]:
        self._require_listings()
        return [entry for entry in gather(self.stat, sorted(self._walk(prefix))) if entry]

    def folders(self, prefix: str) -> set[str]:
        self._require_listings()
        return {child[:-1] for child in self._children(prefix) if child.endswith("/")}

    def _require_listings(self) -> None:
        if not self._children(""):
            raise Unlistable(
                f"{self.location} does not list its folders",
                hint="turn on the server's folder listing, or put `rocmlock mirror serve` in front",
            )

    def _walk(self, prefix: str) -> Iterator[str]:
        for child in self._children(prefix):
            if not child.endswith("/"):
                yield prefix + child
            elif prefix.count("/") < _DEEPEST:
                yield from self._walk(prefix + child)

    def _children(self, prefix: str) -> set[str]:
        """Return the names in a folder's HTML listing. Those of subfolders end in a slash."""
        try:
            _, page = self._client.get(self._url + quote(prefix), limits.PAGE)
        except Absent:
            return set()
        return {unquote(name) for name in _CHILD.findall(page.decode("utf-8", "replace"))}

    def write(self, key: str, data: bytes, *, replace: bool = True) -> bool:
        raise self._read_only()

    def upload(self, key: str, path: Path, advance: Advance) -> None:
        raise self._read_only()

    def delete(self, key: str) -> None:
        raise self._read_only()

    def close(self) -> None:
        pass

    def _read_only(self) -> ReadOnly:
        return ReadOnly(self.location, "a mirror cannot be written over HTTP")
