"""The resolver's `Provider`, over real indexes and the mirror."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from datetime import date

from packaging.version import Version

from rocmlock import urls
from rocmlock.artifacts.store import ArtifactStore
from rocmlock.index.candidate import Candidate
from rocmlock.index.index import Index
from rocmlock.index.source import Source
from rocmlock.mirror.records import FileId
from rocmlock.project.target import Target
from rocmlock.rocm import packages, presets, selector
from rocmlock.rocm.rescue import find_unlisted
from rocmlock.rocm.stamps import release
from rocmlock.threads import Once
from rocmlock.wheel.metadata import Metadata, parse_metadata


class NeedsDownload(Exception):
    """Only a whole download can tell a file's metadata, and the provider may not make one."""


class IndexProvider:
    """Answers the resolver for one target. `Provider` documents the methods that it shares."""

    def __init__(
        self,
        target: Target,
        index: Index,
        store: ArtifactStore,
        background: Executor,
        *,
        offline: bool,
        may_download: bool = True,
    ) -> None:
        self._target, self._index, self._store = target, index, store
        self._background, self._may_download = background, may_download
        self.offline = offline
        self._mirrored: Once[list[Candidate]] = Once()
        self._metadata: dict[Candidate, Metadata] = {}

    def listed(self, source: Source, name: str) -> Sequence[Candidate]:
        if self.offline and not urls.local_path(source.url or ""):
            return self.mirrored(source, name)
        files = self._index.files(source, name)
        if source.layout == "file" and files and files[0].url and not self._exists(files[0].url):
            return self.mirrored(source, name) or files
        return files

    def mirrored(self, source: Source, name: str) -> Sequence[Candidate]:
        def find() -> list[Candidate]:
            candidates = []
            for file in reversed(self._store.mirror.files_from(source.label, name)):
                if candidate := Candidate.parse(file.filename, source.label):
                    candidates.append(replace(candidate, sha256=file.sha256, origin="mirror"))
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

    def peek(self, candidate: Candidate) -> Metadata | None:
        if candidate not in self._metadata:
            if (headers := self._headers_without_download(candidate)) is not None:
                self._metadata.setdefault(candidate, self._expected(candidate, headers))
        return self._metadata.get(candidate)

    def metadata(self, candidate: Candidate) -> Metadata:
        if known := self.peek(candidate):
            return known
        if not self._may_download:
            raise NeedsDownload
        headers = self._store.acquire(candidate).metadata
        return self._metadata.setdefault(candidate, self._expected(candidate, headers))

    def correct(self, candidate: Candidate, headers: str) -> bool:
        """Take the METADATA of a candidate's real wheel, and return whether it is news."""
        before = self._metadata.get(candidate)
        self._metadata[candidate] = self._parse(candidate, headers)
        return before != self._metadata[candidate]

    def _exists(self, url: str) -> bool:
        return self._index.remote(url).size is not None

    def _headers_without_download(self, candidate: Candidate) -> str | None:
        if candidate.origin in ("git", "provided"):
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
