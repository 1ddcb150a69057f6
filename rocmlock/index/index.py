"""Everything that is asked of indexes. Each page, sidecar and probe is fetched once a run."""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from rocmlock import disk, limits, urls
from rocmlock.index import pages
from rocmlock.index.candidate import Candidate
from rocmlock.index.remote_zip import WINDOW, remote_file
from rocmlock.index.source import Source
from rocmlock.net.client import Absent, Client
from rocmlock.net.download import Changed, Download, RangesRefused, Remote, Scan, download
from rocmlock.progress import Advance
from rocmlock.threads import Once
from rocmlock.wheel import archive
from rocmlock.wheel.metadata import describes, filename_for, headers_of

_SMALL_SDIST = limits.MIB


class Index:
    """A client for package indexes. `default_url` returns the address of pip's own."""

    def __init__(
        self, client: Client, metadata_cache: Path, default_url: Callable[[], str]
    ) -> None:
        self._client, self._default_url = client, default_url
        self._cache = metadata_cache
        self._pages: Once[list[Candidate] | None] = Once()
        self._names: Once[list[str]] = Once()
        self._remotes: Once[Remote] = Once()
        self._headers: Once[str | None] = Once()
        #: Small files that were read whole for their metadata, kept in case they win.
        self._small: dict[str, bytes] = {}

    def _address(self, source: Source) -> str:
        return self._client.routes.admit(source.url or self._default_url())

    def files(self, source: Source, name: str) -> list[Candidate]:
        """Return a project's files. The list is empty only if the source says it has none."""
        if source.is_source_tree:
            return []
        url = self._address(source)
        if source.layout == "file":
            return self._single_file(url, source)
        page = self._page(url if source.layout == "flat" else f"{url}{name}/", source.label)
        return [candidate for candidate in page or [] if candidate.name == name]

    def root_files(self, source: Source) -> list[Candidate] | None:
        """Return the files on the source's own page, or None if there is no such page."""
        return self._page(self._address(source), source.label)

    def names_at(self, url: str) -> list[str]:
        """Return the names that an index's root page lists."""

        def fetch() -> list[str]:
            try:
                return pages.parse_names(self._client.get(url, limits.PAGE)[1])
            except Absent:
                return []

        return self._names.get(url, fetch)

    def projects(self, source: Source) -> list[str]:
        """Return the projects that a simple index lists: none, if it has no such page."""
        url = self._address(source)
        if source.layout != "simple" or urls.local_path(url):
            return []
        return self.names_at(url)

    def forget(self, url: str) -> None:
        """Drop what is known of a file, so that its next download starts afresh."""
        self._remotes.forget(url)
        self._small.pop(url, None)

    def remote(self, url: str) -> Remote:
        """Return a file's size and validator. The size is None if the file is not there."""
        if path := urls.local_path(url):
            return Remote(url, path.stat().st_size if path.is_file() else None)
        return self._remotes.get(url, lambda: Remote.probe(self._client, url))

    def headers(self, candidate: Candidate) -> str | None:
        """Return a file's METADATA or PKG-INFO, or None if only a real download can tell."""
        url = candidate.url
        return self._headers.get(url, lambda: self._find_headers(candidate, url)) if url else None

    def download(
        self,
        candidate: Candidate,
        url: str,
        path: Path,
        advance: Advance,
        scan: Scan | None = None,
    ) -> Download:
        """Download or copy a file to `path`."""
        remote, local = self.remote(url), urls.local_path(url)
        if not local and url not in self._small:
            known = candidate.sha256 is not None
            return download(self._client, remote, path, advance, hash_is_known=known, scan=scan)
        path.unlink(missing_ok=True)
        if local:
            shutil.copyfile(local, path)
        else:
            path.write_bytes(self._small[url])
        advance(path.stat().st_size)
        return Download(disk.sha256_of(path), remote.validator, checksum=remote.checksum)

    def _single_file(self, url: str, source: Source) -> list[Candidate]:
        wheel, path = Candidate.parse(urls.last_part(url), source.label), urls.local_path(url)
        if wheel is None or (path and not path.is_file()):
            return []
        wheel = replace(wheel, url=url, sha256=source.sha256)
        filename = filename_for(wheel.filename, self.headers(wheel) or "")
        renamed = Candidate.parse(filename, source.label) or wheel
        return [replace(renamed, url=url, sha256=source.sha256)]

    def _page(self, url: str, label: str) -> list[Candidate] | None:
        def fetch() -> list[Candidate] | None:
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

    def _find_headers(self, candidate: Candidate, url: str) -> str | None:
        if path := urls.local_path(url):
            return _read_headers(path, candidate) if path.is_file() else None
        if candidate.has_sidecar and candidate.is_wheel:
            headers = self._cached(candidate.sidecar_sha256, lambda: self._sidecar(candidate, url))
            if headers:
                return headers
        if candidate.sha256:
            return self._cached(candidate.sha256, lambda: self._from_archive(candidate, url))
        validator = self.remote(url).validator
        state = validator and f"{urls.public(url)} {validator}"
        return self._cached(state, lambda: self._from_archive(candidate, url))

    def _cached(self, identity: str | None, read: Callable[[], str | None]) -> str | None:
        """Keep metadata between runs. `identity` must change whenever the file does."""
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

    def _sidecar(self, candidate: Candidate, url: str) -> str | None:
        parts = urlsplit(url)
        address = parts._replace(path=parts.path + ".metadata").geturl()
        try:
            _, body = self._client.get(address, limits.METADATA)
        except Absent:
            return None
        headers = headers_of(body)
        genuine = candidate.sidecar_sha256 in (None, hashlib.sha256(body).hexdigest())
        return (
            headers if genuine and describes(headers, candidate.name, candidate.version) else None
        )

    def _from_archive(self, candidate: Candidate, url: str) -> str | None:
        remote = self.remote(url)
        if remote.size and remote.size <= (WINDOW if candidate.is_wheel else _SMALL_SDIST):
            with disk.scratch_folder() as scratch:
                path = Path(scratch, "file")
                self.download(candidate, url, path, lambda _: None)
                self._small[url] = path.read_bytes()
                return _read_headers(path, candidate)
        if not (candidate.is_wheel and remote.has_ranges):
            return None
        try:
            with archive.open_zip(remote_file(self._client, remote), candidate.filename) as wheel:
                return archive.wheel_headers(wheel, candidate.filename)
        except Changed:
            self._remotes.forget(url)
        except RangesRefused:
            self._remotes.forget(url)
            self._remotes.get(url, lambda: replace(remote, has_ranges=False))
        return None


def _read_headers(path: Path, candidate: Candidate) -> str:
    if not candidate.is_wheel:
        return archive.source_facts(path, candidate.filename)[0]
    with archive.open_zip(path, candidate.filename) as wheel:
        return archive.wheel_headers(wheel, candidate.filename)


def _local_page(path: Path, label: str, join: pages.Join) -> list[Candidate] | None:
    page = path if path.is_file() else path / "index.html"
    if page.is_file():
        limits.PAGE.check(page.stat().st_size, str(page))
        return pages.parse_links(page.read_bytes(), "text/html", page.as_uri(), label, join)
    if not path.is_dir():
        return None
    found = ((Candidate.parse(file.name, label), file) for file in sorted(path.iterdir()))
    return [replace(candidate, url=file.as_uri()) for candidate, file in found if candidate]
