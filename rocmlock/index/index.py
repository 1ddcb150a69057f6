"""Everything that is asked of indexes. Each page, sidecar and probe is fetched once a run."""

import hashlib
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import structs
from packaging.utils import canonicalize_name

from rocmlock import disk, limits, urls
from rocmlock.errors import Blocker, Error
from rocmlock.index import pages
from rocmlock.index.cache import DocumentCache
from rocmlock.index.candidate import Candidate
from rocmlock.index.pages import PageReader, TagFilter
from rocmlock.index.pip_config import PipConfig
from rocmlock.index.source import Source
from rocmlock.net.client import Absent, Client, Refused
from rocmlock.net.download import (
    Changed,
    Download,
    RangesRefused,
    Remote,
    Scan,
    download,
    read_range,
)
from rocmlock.net.pieces import FindLocal
from rocmlock.progress import Advance
from rocmlock.random_access import RandomAccess
from rocmlock.threads import Once
from rocmlock.wheel import archive
from rocmlock.wheel.metadata import describes, filename_for, headers_of

_SMALL_SDIST = limits.MIB
#: The least that one request reads. A wheel's METADATA is usually this near its directory.
WINDOW = 32 * 1024


class Index:
    """A client for package indexes. `pip_config` is called only once pip's own is needed."""

    def __init__(
        self, client: Client, cache: DocumentCache, pip_config: Callable[[], PipConfig]
    ) -> None:
        self._client, self._pip_config = client, pip_config
        self._cache, self._pages = cache, PageReader(client, cache)
        self._files: Once[dict[str, list[Candidate]]] = Once()
        self._names: Once[list[str]] = Once()
        self._remotes: Once[Remote] = Once()
        self._headers: Once[str | None] = Once()
        #: Small files that were read whole for their metadata, kept in case they win.
        self._small: dict[str, bytes] = {}

    def _address(self, source: Source) -> str:
        return self._client.routes.admit(source.address or self._pip_config().index_url)

    def _is_turned_off(self, source: Source) -> bool:
        """Whether it is pip's index, and pip's `no-index` puts `find-links` in its place."""
        return source.url is None and self._pip_config().no_index

    def shown_address(self, source: Source) -> str:
        return urls.public(self._address(source))

    def extra_sources(self) -> list[Source]:
        """Return the places that pip searches besides its index."""
        config = self._pip_config()
        if config.no_index:
            return []
        return [
            *(Source(label=urls.public(url), url=url) for url in config.extra_index_urls),
            *(Source(label=urls.public(url), url=url, layout="flat") for url in config.find_links),
        ]

    def is_readable(self, source: Source, names: Sequence[str]) -> bool:
        """Whether a remote index shows any sign of these projects, which it is expected to have.

        One page cannot tell: a bucket answers 403 for a missing project, as a proxy does for a
        blocked one, and a login page is like a project's page without files.
        """
        if self._is_turned_off(source) or not urls.is_web(self._address(source)):
            return True
        if source.layout != "simple":
            return source.layout != "flat" or bool(self.root_files(source))
        if any(self.files(source, name) for name in names):
            return True
        return any(canonicalize_name(listed) in names for listed in self.projects(source))

    def files(self, source: Source, name: str, usable: TagFilter | None = None) -> list[Candidate]:
        """Return a project's files. The list is empty only if the source says it has none.

        With `usable`, most of what a target would never take is left out.
        """
        if source.is_source_tree:
            return []
        if self._is_turned_off(source):
            folders = (
                Source(label=source.label, url=url, layout="flat")
                for url in self._pip_config().find_links
            )
            return [file for folder in folders for file in self.files(folder, name, usable)]
        url = self._address(source)
        if source.layout == "file":
            return self._single_file(url, source)
        if source.layout == "flat":
            return self._files_on(url, source.label, None).get(name, [])
        files = self._files_on(f"{url}{name}/", source.label, usable).get(name, [])
        for page in (url, url.removesuffix("/")) if source.may_be_flat else ():
            files = files or self._files_on(page, source.label, None).get(name, [])
        return files

    def has_project(self, source: Source, name: str) -> bool:
        """Whether a simple index has a page for a project. Raises Error if it will not say.

        A bucket answers 403 for a missing page, as a server does for a wrong login. So that counts
        as "no" only if the root page lists other projects.
        """
        if self._is_turned_off(source):
            return bool(self.files(source, name))
        url = f"{self._address(source)}{name}/"
        if self._pages.page(url):
            return True
        if not self._pages.was_forbidden(url):
            return False
        listed = set(map(canonicalize_name, self.projects(source)))
        if listed and name not in listed:
            return False
        raise Error(
            f"{source.label} answered 403 for {name}, so nothing tells whether it has that package",
            hint="put its login in ~/.netrc; or, for a bucket with no root page, take its address\n"
            "out of the project's files, and name it under `sources` for each of its packages",
        )

    def has_page(self, source: Source) -> bool:
        """Whether there is a page or folder at a source's own address."""
        return self._pages.page(self._address(source)) is not None

    def document(self, source: Source) -> bytes:
        """Return the content of a small file on the web."""
        return self._client.get(self._address(source), limits.TEXT_FILE)[1]

    def root_files(self, source: Source) -> list[Candidate]:
        """Return the files on the source's own page."""
        by_name = self._files_on(self._address(source), source.label, None)
        return [file for files in by_name.values() for file in files]

    def names_at(self, url: str) -> list[str]:
        """Return the names that an index's root page lists: none, if it is refused."""

        def fetch() -> list[str]:
            try:
                _, body = self._client.get(url, limits.PAGE, pages.ACCEPT_HTML, optional=True)
            except Refused:
                return []
            return pages.parse_names(body)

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
        find_local: FindLocal | None = None,
    ) -> Download:
        """Download or copy a file to `path`."""
        remote, local = self._remote_of(candidate, url), urls.local_path(url)
        if not local and url not in self._small:
            return download(
                self._client,
                remote,
                path,
                advance,
                sha256=candidate.sha256,
                scan=scan,
                find_local=find_local,
            )
        path.unlink(missing_ok=True)
        if local:
            shutil.copyfile(local, path)
        else:
            path.write_bytes(self._small[url])
        advance(path.stat().st_size)
        return Download(disk.sha256_of(path), remote.validator, checksum=remote.checksum)

    def _remote_of(self, candidate: Candidate, url: str) -> Remote:
        """Return `remote`, without a request if the page has just given the size and hash."""
        if candidate.origin == "index" and candidate.sha256 and candidate.size and urls.is_web(url):
            return self._remotes.get(url, lambda: Remote(url, candidate.size, has_ranges=True))
        return self.remote(url)

    def _single_file(self, url: str, source: Source) -> list[Candidate]:
        wheel, path = Candidate.parse(urls.last_part(url), source.label), urls.local_path(url)
        if wheel is None or (path and not path.is_file()):
            return []
        wheel = structs.replace(wheel, url=url, sha256=source.wanted_sha256)
        filename = filename_for(wheel.filename, self.headers(wheel) or "")
        renamed = Candidate.parse(filename, source.label) or wheel
        return [structs.replace(renamed, url=url, sha256=wheel.sha256)]

    def _files_on(
        self, url: str, label: str, usable: TagFilter | None
    ) -> dict[str, list[Candidate]]:
        def read() -> dict[str, list[Candidate]]:
            by_name: dict[str, list[Candidate]] = {}
            page = self._pages.page(url)
            for file in page.candidates(label, self._client.routes.join, usable) if page else ():
                by_name.setdefault(file.name, []).append(file)
            return by_name

        return self._files.get((url, label, usable), read)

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
        if kept := self._cache.get("metadata", identity):
            return kept.decode()
        if headers := read():
            self._cache.put("metadata", identity, headers.encode())
        return headers

    def _sidecar(self, candidate: Candidate, url: str) -> str | None:
        parts = urlsplit(url)
        address = parts._replace(path=parts.path + ".metadata").geturl()
        try:
            _, body = self._client.get(address, limits.METADATA, optional=True)
        except Refused:
            return None
        headers = headers_of(body)
        genuine = candidate.sidecar_sha256 in (None, hashlib.sha256(body).hexdigest())
        return (
            headers if genuine and describes(headers, candidate.name, candidate.version) else None
        )

    def _from_archive(self, candidate: Candidate, url: str) -> str | None:
        remote = self._remote_of(candidate, url)
        if remote.size and remote.size <= (WINDOW if candidate.is_wheel else _SMALL_SDIST):
            with disk.scratch_folder() as scratch, suppress(Absent):
                path = Path(scratch, "file")
                self.download(candidate, url, path, lambda _: None)
                self._small[url] = path.read_bytes()
                return _read_headers(path, candidate)
            return None
        if not (candidate.is_wheel and remote.has_ranges):
            return None
        try:
            with archive.open_zip(remote_file(self._client, remote), candidate.filename) as wheel:
                return archive.wheel_headers(wheel, candidate.filename)
        except Changed:
            self._remotes.forget(url)
        except (RangesRefused, Refused):
            self._remotes.forget(url)
            self._remotes.get(url, lambda: replace(remote, has_ranges=False))
        return None


def _read_headers(path: Path, candidate: Candidate) -> str:
    if not candidate.is_wheel:
        return archive.source_facts(path, candidate.filename)[0]
    with archive.open_zip(path, candidate.filename) as wheel:
        return archive.wheel_headers(wheel, candidate.filename)


def remote_file(client: Client, remote: Remote) -> RandomAccess:
    """Return a seekable view of a remote file, which fetches and keeps ranges on demand."""
    size = remote.size or 0
    pieces: dict[int, bytes] = {}

    def read_at(position: int, wanted: int) -> bytes:
        start = next((s for s in pieces if s <= position < s + len(pieces[s])), None)
        if start is None:
            # A request ends where fetched bytes begin. zipfile starts at the end of the file and
            # moves backwards, so the rest of the window goes to the bytes before `position`.
            end = min([size, position + max(wanted, WINDOW), *(s for s in pieces if s > position)])
            start = max(0, min(position, end - WINDOW))
            pieces[start] = read_range(client, remote, start, end)
        return pieces[start][position - start : position - start + wanted]

    return RandomAccess(size, read_at)


def refuse_namesakes(index: Index, general: Source, name: str, extras: Iterable[Source]) -> None:
    """Raise Error if one of pip's extra sources has other files under a name, or cannot be read.

    This machine's settings are no input of a lock, so those places are never searched. But a
    private package there shows that the user may not mean the public one of the same name.
    """
    for extra in extras:
        option = "find-links" if extra.layout == "flat" else "extra-index-url"
        try:
            is_listed = extra.layout == "flat" or index.has_project(extra, name)
            theirs = index.files(extra, name) if is_listed else []
        except Error as failure:
            raise Error(
                f"cannot tell which packages pip's {option} {extra.label} has",
                failure.cause,
                hint="mend its address or login, or take it out of pip's settings",
            ) from None
        public = index.files(general, name) if theirs else []
        if not _are_copies(theirs, public):
            choices = [f'sources.{name} = "{extra.label}"']
            choices += [f'sources.{name} = "pypi"'] if public else []
            raise Blocker(
                f"pip's {option} has its own {name}, and the settings do not say which is meant",
                *choices,
                hint=f"add {'one of these lines' if public else 'this line'} to the settings",
            ).of(name)


def _are_copies(files: list[Candidate], originals: list[Candidate]) -> bool:
    hashes = {file.filename: file.sha256 for file in originals}
    return all(
        file.filename in hashes and len({file.sha256, hashes[file.filename]} - {None}) <= 1
        for file in files
    )
