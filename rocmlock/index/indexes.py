"""Everything that is asked of indexes. Each page, sidecar and probe is fetched once a run."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from rocmlock import disk, limits, urls
from rocmlock.index import pages
from rocmlock.index.pip_config import pip_index_url
from rocmlock.index.remote_zip import WINDOW, remote_file
from rocmlock.net.client import Absent, Client
from rocmlock.net.download import Changed, Download, RangesRefused, Remote, Study, download
from rocmlock.progress import Advance
from rocmlock.target import Source
from rocmlock.threads import Once
from rocmlock.wheel import archive
from rocmlock.wheel.files import Link
from rocmlock.wheel.metadata import describes, headers_of

_SMALL_SDIST = limits.MIB


class Indexes:
    def __init__(self, client: Client, metadata_cache: Path) -> None:
        self._client = client
        self._cache = metadata_cache
        self._pages: Once[list[Link] | None] = Once()
        self._remotes: Once[Remote] = Once()
        self._headers: Once[str | None] = Once()
        #: Small files that were read whole for their metadata, kept in case they win.
        self._small: dict[str, bytes] = {}

    def address(self, source: Source) -> str:
        return self._client.routes.admit(source.url or pip_index_url())

    def links(self, source: Source, name: str) -> list[Link]:
        """A project's files. Empty only if the source says that it has none."""
        url = self.address(source)
        if source.layout == "file":
            return _single_file(url, source.label)
        page = self._page(url if source.layout == "flat" else f"{url}{name}/", source.label)
        return [link for link in page or [] if link.name == name]

    def root_links(self, source: Source) -> list[Link] | None:
        """The files on the source's own page, as a flat listing has. None if there is no page."""
        return self._page(self.address(source), source.label)

    def names_at(self, url: str) -> list[str]:
        try:
            return pages.parse_names(self._client.get(url, limits.PAGE)[1])
        except Absent:
            return []

    def remote(self, url: str) -> Remote:
        if path := urls.local_path(url):
            return Remote(url, path.stat().st_size if path.is_file() else None)
        return self._remotes.get(url, lambda: Remote.probe(self._client, url))

    def headers(self, link: Link) -> str | None:
        """A file's METADATA or PKG-INFO, or None if only a real download can tell."""
        url = link.url
        return self._headers.get(url, lambda: self._find_headers(link, url)) if url else None

    def download(
        self, link: Link, url: str, path: Path, advance: Advance, study: Study | None = None
    ) -> Download:
        remote, local = self.remote(url), urls.local_path(url)
        if not local and url not in self._small:
            known = link.sha256 is not None
            return download(self._client, remote, path, advance, hash_is_known=known, study=study)
        path.unlink(missing_ok=True)
        if local:
            shutil.copyfile(local, path)
        else:
            path.write_bytes(self._small[url])
        advance(path.stat().st_size)
        return Download(disk.sha256_of(path), remote.validator)

    def _page(self, url: str, label: str) -> list[Link] | None:
        def fetch() -> list[Link] | None:
            join = self._client.routes.join
            if folder := urls.local_path(url):
                return _local_page(folder, label, join)
            try:
                reply, body = self._client.get(url, limits.PAGE, pages.ACCEPT)
            except Absent:
                return None
            content_type = reply.headers.get("content-type", "")
            return pages.parse_links(body, content_type, reply.url, label, join)

        return self._pages.get((url, label), fetch)

    def _find_headers(self, link: Link, url: str) -> str | None:
        if path := urls.local_path(url):
            return _read_headers(path, link) if path.is_file() else None
        if link.has_sidecar and link.is_wheel:
            headers = self._cached(link.sidecar_sha256, lambda: self._sidecar(link, url))
            if headers:
                return headers
        if link.sha256:
            return self._cached(link.sha256, lambda: self._from_archive(link, url))
        validator = self.remote(url).validator
        state = validator and f"{urls.public(url)} {validator}"
        return self._cached(state, lambda: self._from_archive(link, url))

    def _cached(self, identity: str | None, read: Callable[[], str | None]) -> str | None:
        """Keeps metadata between runs, under something that changes when the file does."""
        if not identity:
            return read()
        path = self._cache / hashlib.sha256(identity.encode()).hexdigest()
        with suppress(OSError):
            if kept := path.read_text("utf-8"):
                return kept
        if headers := read():
            with suppress(OSError):
                disk.write_atomically(path, headers.encode(), durable=False)
        return headers

    def _sidecar(self, link: Link, url: str) -> str | None:
        parts = urlsplit(url)
        address = parts._replace(path=parts.path + ".metadata").geturl()
        try:
            _, body = self._client.get(address, limits.METADATA)
        except Absent:
            return None
        headers = headers_of(body)
        genuine = link.sidecar_sha256 in (None, hashlib.sha256(body).hexdigest())
        return headers if genuine and describes(headers, link) else None

    def _from_archive(self, link: Link, url: str) -> str | None:
        remote = self.remote(url)
        if remote.size and remote.size <= (WINDOW if link.is_wheel else _SMALL_SDIST):
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch, "file")
                self.download(link, url, path, lambda _: None)
                self._small[url] = path.read_bytes()
                return _read_headers(path, link)
        if not (link.is_wheel and remote.has_ranges):
            return None
        try:
            with archive.open_zip(remote_file(self._client, remote), link.filename) as wheel:
                return archive.wheel_headers(wheel, link.filename)
        except Changed:
            self._remotes.forget(url)
        except RangesRefused:
            self._remotes.forget(url)
            self._remotes.get(url, lambda: replace(remote, has_ranges=False))
        return None


def _read_headers(path: Path, link: Link) -> str:
    if not link.is_wheel:
        return archive.source_facts(path, link.filename)[0]
    with archive.open_zip(path, link.filename) as wheel:
        return archive.wheel_headers(wheel, link.filename)


def _single_file(url: str, label: str) -> list[Link]:
    link, path = Link.parse(urls.last_part(url), label), urls.local_path(url)
    if link is None or (path and not path.is_file()):
        return []
    address, _, fragment = url.partition("#")
    [sha256] = parse_qs(fragment).get("sha256", [""])[:1]
    return [replace(link, url=address, sha256=sha256.lower() or None)]


def _local_page(path: Path, label: str, join: pages.Join) -> list[Link] | None:
    page = path if path.is_file() else path / "index.html"
    if page.is_file():
        limits.PAGE.check(page.stat().st_size, str(page))
        return pages.parse_links(page.read_bytes(), "text/html", page.as_uri(), label, join)
    if not path.is_dir():
        return None
    found = ((Link.parse(file.name, label), file) for file in sorted(path.iterdir()))
    return [replace(link, url=file.as_uri()) for link, file in found if link]
