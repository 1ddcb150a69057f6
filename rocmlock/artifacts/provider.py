"""The resolver's `Provider`, over real indexes and the mirror."""

import re
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING

from msgspec import structs
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocmlock import urls
from rocmlock.artifacts.store import ArtifactStore
from rocmlock.errors import Error
from rocmlock.index.candidate import Candidate
from rocmlock.index.index import Index
from rocmlock.index.namesakes import namesake_warnings
from rocmlock.index.source import PYPI, Source
from rocmlock.mirror.records import FileId
from rocmlock.progress import Reporter
from rocmlock.project.target import Target
from rocmlock.rocm import packages, presets, selector
from rocmlock.rocm.rescue import find_unlisted
from rocmlock.rocm.stamps import release
from rocmlock.threads import Once
from rocmlock.wheel.metadata import Metadata, is_static, parse_metadata

if TYPE_CHECKING:
    from rocmlock.artifacts.builder import WheelBuilder


class NeedsDownload(Exception):
    """Only a whole download can tell a file's metadata, and the provider may not make one."""


class IndexProvider:
    """Answers the resolver for one target. `Provider` documents the methods that it shares.

    Without a `builder` it neither downloads nor builds, and raises NeedsDownload instead.
    """

    def __init__(
        self,
        target: Target,
        index: Index,
        store: ArtifactStore,
        background: Executor,
        reporter: Reporter,
        builder: "WheelBuilder | None",
        *,
        offline: bool,
    ) -> None:
        self._target, self._index, self._store = target, index, store
        self._background, self._reporter, self._builder = background, reporter, builder
        self.offline = offline
        self._mirrored: Once[list[Candidate]] = Once()
        self._projects: Once[set[str]] = Once()
        self._checked: Once[None] = Once()
        self._metadata: dict[Candidate, Metadata] = {}

    def listed(self, source: Source, name: str) -> Sequence[Candidate]:
        if self.offline and not urls.local_path(source.url or ""):
            return self.mirrored(source, name)
        if source == self._target.index and (projects := self.projects(source)):
            if name not in projects:
                return []
        # A wheel can be ruled out by an entry or by its age, and its sdist then counts.
        needs_all = name in self._target.builds or self._target.exclude_newer
        files = self._index.files(
            source, name, None if needs_all else self._target.tags.fits_some_glibc
        )
        if source.layout == "file" and files and files[0].url and not self._exists(files[0].url):
            return self.mirrored(source, name) or files
        if not files:
            self._checked.get(source, lambda: self._require_readable(source))
            if source == self._target.pypi:
                self.warn_of_namesakes(name)
        return files

    def files_like(self, file: Candidate) -> Sequence[Candidate]:
        source = self._target.source_labelled(file.source)
        if file.origin != "index" or not source:
            return []
        return [f for f in self._index.files(source, file.name) if f.version == file.version]

    def require_upload_times(self, source: Source, files: Sequence[Candidate]) -> None:
        if not files or any(file.uploaded for file in files):
            return
        if self.offline:
            cause = f"the mirror does not know when {files[0].name} was uploaded"
            raise Error(cause, hint="`exclude-newer` needs the index; lock without --offline")
        raise Error(
            f"the general index gives no upload times for {files[0].name}",
            f"it is {self._index.shown_address(source)}",
            hint="set `pypi` to one that answers in JSON (PEP 700), or remove `exclude-newer`",
        )

    def warn_of_namesakes(self, name: str) -> None:
        """Warn if pip's configuration would find a package of the general index elsewhere too."""
        target = self._target
        if not self.offline and target.pypi.url is None and name not in target.sources:
            searched = [target.index] if target.index else []
            for warning in namesake_warnings(self._index, target.pypi, name, searched):
                self._reporter.warn(warning)

    def projects(self, source: Source) -> Collection[str]:
        def read() -> set[str]:
            names: set[str] = set(map(canonicalize_name, self._index.projects(source)))
            # A page that does not even list the core is something other than a listing.
            return names if self._target.stack.core in names else set()

        return self._projects.get(source, read)

    def mirrored(self, source: Source, name: str) -> Sequence[Candidate]:
        def find() -> list[Candidate]:
            candidates = []
            for file in reversed(self._store.mirror.files_from(source.label, name)):
                if candidate := Candidate.parse(file.filename, source.label):
                    candidates.append(
                        structs.replace(candidate, sha256=file.sha256, origin="mirror")
                    )
            return candidates

        return self._mirrored.get((source.label, name), find)

    def unlisted(self, listed: Sequence[Candidate], wanted: Version | date) -> Sequence[Candidate]:
        return [] if self.offline else find_unlisted(listed, wanted, self._exists)

    def is_flat_listing(self, source: Source) -> bool:
        return bool(self._index.root_files(source))

    def sibling_versions(self, source: Source) -> list[str] | None:
        if not (channel := presets.channel_of(source.url or "")):
            return None
        names = self._index.names_at(channel)
        found = (presets.version_in(f"/{name}") for name in names if re.match("rocm", name))
        return sorted(set(filter(None, found)), key=release)

    def prefetch(self, work: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the command has ended, and its threads are shut down
            self._background.submit(work)

    def progress(self, text: str) -> None:
        self._reporter.working(text)

    def peek(self, candidate: Candidate) -> Metadata | None:
        if candidate not in self._metadata:
            headers = self._headers_without_download(candidate)
            if headers is not None and self._can_go_by(candidate, headers):
                self._metadata.setdefault(candidate, self._expected(candidate, headers))
        return self._metadata.get(candidate)

    def metadata(self, candidate: Candidate) -> Metadata:
        if known := self.peek(candidate):
            return known
        if not self._builder:
            raise NeedsDownload
        if candidate.is_wheel:
            headers = self._store.acquire(candidate).metadata
        else:
            headers = self._store.stage(candidate).metadata
            if not self._can_go_by(candidate, headers):
                headers = self._builder.build(candidate).record.metadata
        return self._metadata.setdefault(candidate, self._expected(candidate, headers))

    def size_of(self, candidate: Candidate) -> int:
        """Return a file's size as its index or server gives it, or 0 if neither does."""
        if candidate.size or not candidate.url or self.offline:
            return candidate.size or 0
        return self._index.remote(candidate.url).size or 0

    def correct(self, candidate: Candidate, headers: str) -> bool:
        """Take the METADATA of a candidate's real wheel, and return whether it is news."""
        return self.tell(candidate, self._parse(candidate, headers))

    def tell(self, candidate: Candidate, metadata: Metadata) -> bool:
        """Take a candidate's metadata from the caller, and return whether it is news."""
        before, self._metadata[candidate] = self._metadata.get(candidate), metadata
        return before is None or not before.says_the_same(metadata)

    def _can_go_by(self, candidate: Candidate, headers: str) -> bool:
        """Whether to resolve on these headers, rather than build an sdist to learn its own."""
        if candidate.is_wheel or candidate.origin in ("direct", "provided") or is_static(headers):
            return True
        if candidate.name == packages.SDK_SELECTOR:
            return True  # `selector.predict` knows what its build changes
        # One that is built against the lock has to wait for it, and may then force another round.
        return not self._builder or self._builder.needs_the_lock(candidate.name)

    def _require_readable(self, source: Source) -> None:
        """Raise if an index shows none of what the old lock, or else the mirror, has from it."""
        previous, target = self._builder.previous if self._builder else None, self._target
        files = [package.upstream_file for package in previous.packages] if previous else []
        served = [file.name for file in files if file.source == source.label]
        if not served and source == target.index:
            names = dict.fromkeys([target.stack.core, *(r.name for r in target.requirements)])
            served = [n for n in names if target.stack.may_include(n) and self.mirrored(source, n)]
        if served and not self._index.is_readable(source, served):
            shown = "the general index" if source.label == PYPI else f"the index {source.label}"
            raise Error(
                f"{shown} cannot be read",
                f"it had {served[0]}, and now refuses its pages or answers with something else",
                hint="check the proxy and the login; --offline does without the indexes",
            )

    def _exists(self, url: str) -> bool:
        return self._index.remote(url).size is not None

    def _headers_without_download(self, candidate: Candidate) -> str | None:
        if candidate.origin in ("direct", "provided"):
            return ""
        if candidate.sha256:
            file = FileId(candidate.sha256, candidate.filename)
            if record := self._store.mirror.record(candidate.source, candidate.name, file):
                return record.metadata
        if candidate.origin in ("lock", "mirror"):
            return None  # its address may serve another file by now
        return self._index.headers(candidate)

    def _expected(self, candidate: Candidate, headers: str) -> Metadata:
        """Return the metadata that a candidate's wheel should turn out to have."""
        target = self._target
        if candidate.name == packages.SDK_SELECTOR and not candidate.is_wheel:
            family = selector.family(target.index, target.archs)
            headers = selector.predict(headers, family, target.device_archs)
        return self._parse(candidate, headers)

    def _parse(self, candidate: Candidate, headers: str) -> Metadata:
        metadata, entry = parse_metadata(headers), self._target.builds.get(candidate.name)
        if candidate.is_wheel or not entry:
            return metadata
        # What is compiled against torch needs it in the lock, whether it says so or not.
        stack = self._target.stack
        linked = [root.requirement for root in entry.requires if stack.is_exclusive(root.name)]
        return replace(metadata, requires=(*metadata.requires, *linked))
