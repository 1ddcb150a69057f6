"""The resolver's `Provider`, over real indexes and the mirror."""

import re
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from typing import TYPE_CHECKING

from msgspec import structs
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocmlock import urls
from rocmlock.accelerators import presets
from rocmlock.accelerators.rescue import find_unlisted
from rocmlock.accelerators.stamps import release
from rocmlock.build.host import BuildHost
from rocmlock.build.tools import NeedsTheLock
from rocmlock.errors import Error
from rocmlock.index.candidate import Candidate
from rocmlock.index.index import Index, refuse_namesakes
from rocmlock.index.source import PYPI, Source
from rocmlock.mirror.inventory import history
from rocmlock.mirror.records import FileId
from rocmlock.progress import Reporter
from rocmlock.project.options import is_for_the_stack, is_same_place
from rocmlock.project.project import Project
from rocmlock.project.target import Target
from rocmlock.store.endpoints import Endpoints
from rocmlock.store.files import FileStore
from rocmlock.threads import Once, shared_property
from rocmlock.wheel.artifact import Artifact
from rocmlock.wheel.metadata import Metadata, is_static, parse_metadata

if TYPE_CHECKING:
    from rocmlock.locker.builder import WheelBuilder

_PREFETCH_THREADS = 16


class NeedsDownload(Exception):
    """Only a whole download can tell a file's metadata, and the provider may not make one."""


@dataclass(kw_only=True)
class Resources:
    """What all the resolving and building of one command shares."""

    project: Project
    endpoints: Endpoints
    files: FileStore
    host: BuildHost
    reporter: Reporter
    #: No index is asked, and the mirror's files stand in for its listings.
    offline: bool
    #: Reads pages and metadata ahead of the solver.
    background: Executor = field(default_factory=lambda: ThreadPoolExecutor(_PREFETCH_THREADS))

    def close(self) -> None:
        self.background.shutdown(wait=False, cancel_futures=True)

    @shared_property
    def locked_before(self) -> set[str]:
        """The hash of every file that the mirror knows this project to have locked."""
        mirror = self.files.mirror  # another command may have created it since this one looked
        generations = history(mirror, self.project.name) if mirror.exists else []
        return {file.sha256 for generation in generations for file in generation.lock.files}


class IndexProvider:
    """Answers the resolver for one target. `Provider` documents the methods that it shares.

    Without a `builder` it neither downloads nor builds, and raises NeedsDownload instead.
    """

    def __init__(
        self, target: Target, resources: Resources, builder: "WheelBuilder | None" = None
    ) -> None:
        self._target, self._resources, self._builder = target, resources, builder
        self._store, self.offline = resources.files, resources.offline
        self._mirrored: Once[list[Candidate]] = Once()
        self._projects: Once[set[str]] = Once()
        self._checked: Once[None] = Once()
        self._metadata: dict[Candidate, Metadata] = {}

    @property
    def _index(self) -> Index:
        return self._resources.endpoints.index

    def listed(self, source: Source, name: str) -> Sequence[Candidate]:
        if self.offline and not urls.local_path(source.url or ""):
            return self.mirrored(source, name)
        if source in self._target.selection.links and not self._index.has_page(source):
            if self.offline:
                return self.mirrored(source, name)
            cause = f"{source.place}: there is nothing at {source.label.removeprefix('path:')}"
            raise Error(cause, hint="correct this --find-links, or remove it")
        if source == self._target.index and (projects := self.projects(source)):
            if name not in projects:
                return []
        needs_all = self._may_refuse_wheels(name)
        files = self._index.files(
            source, name, None if needs_all else self._target.tags.fits_some_platform
        )
        if source.layout == "file" and files and files[0].url and not self._exists(files[0].url):
            return self.mirrored(source, name) or files
        if not files:
            self._checked.get(source, lambda: self._require_readable(source))
            if source == self._target.pypi and not self._is_found_elsewhere(name):
                self._refuse_namesakes(name)
        return files

    def has_project(self, index: Source, name: str) -> bool | None:
        if self.offline and not urls.local_path(index.url or ""):
            return True if self.mirrored(index, name) else None
        return self._index.has_project(index, name)

    def sha256_of(self, file: Candidate) -> str:
        return file.sha256 or self._store.stage(file).file.sha256

    def sha256_at(self, source: Source, like: Artifact) -> str | None:
        """Return the hash of the file at an address now, or None if that cannot be had."""
        with suppress(Error):
            if not self.offline:
                locked = Candidate.locked(like)
                return self.sha256_of(
                    structs.replace(locked, url=source.address, sha256=None, origin="index")
                )
        return None

    def document(self, source: Source) -> bytes:
        """Return the content of a requirements file on the web."""
        if self.offline:
            cause = f"{source.place}: cannot read {source.label}, since --offline is set"
            raise Error(cause, hint="lock without --offline, or copy that file into the project")
        return self._index.document(source)

    def was_locked(self, file: Candidate) -> bool:
        return file.sha256 in self._resources.locked_before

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
        name = files[0].name
        if source.label != PYPI:
            raise Error(
                f"{source.label} gives no upload times for {name}",
                hint=f'exempt it from `exclude-newer`: sources.{name} = "{source.label}"',
            )
        raise Error(
            f"the general index gives no upload times for {name}",
            f"it is {self._index.shown_address(source)}",
            hint="set `pypi` to one that answers in JSON (PEP 700), or remove `exclude-newer`",
        )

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
        return sorted(set(filter(None, found)), key=release) or self._index_of_its_line(source)

    def prefetch(self, work: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the command has ended, and its threads are shut down
            self._resources.background.submit(work)

    def progress(self, text: str) -> None:
        self._resources.reporter.working(text)

    def peek(self, candidate: Candidate) -> Metadata | None:
        if candidate not in self._metadata:
            if candidate.source == PYPI and candidate.origin == "index":
                self._refuse_namesakes(candidate.name)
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
                with suppress(NeedsTheLock):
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

    def _index_of_its_line(self, source: Source) -> list[str]:
        """Return ["7.2"] for a source of ROCm 7.2.4, if that shorter version has an index."""
        version = presets.version_in(source.url or "") or ""
        line = ".".join(version.split(".")[:2])
        other = replace(source, url=line.join((source.url or "").rsplit(version, 1)))
        has_index = line != version and self._index.files(other, self._target.stack.core)
        return [line] if has_index else []

    def _may_refuse_wheels(self, name: str) -> bool:
        """Whether a wheel that suits the target can be ruled out, so that its sdist counts."""
        target = self._target
        has_rule = name in target.hashes or target.selection.wheels_of(name) is False
        return has_rule or name in target.builds or target.exclude_newer is not None

    def _is_found_elsewhere(self, name: str) -> bool:
        """Whether the stack's index or a flat page of the project's has a package."""
        others = filter(None, (self._target.index, *self._target.selection.links))
        with suppress(Error):
            return any(self.listed(source, name) for source in others)
        return False

    def _refuse_namesakes(self, name: str) -> None:
        """Raise Error if pip's settings lead to other files of a general index's package."""
        target = self._target
        if not self._builder or self.offline or name in target.sources:
            return
        searched = (target.index, target.pypi, *target.selection.declared)
        extras = (
            extra
            for extra in self._index.extra_sources()
            if not is_for_the_stack(extra, target.accelerator)
            if not any(is_same_place(extra, source) for source in searched)
        )
        self._checked.get(name, lambda: refuse_namesakes(self._index, target.pypi, name, extras))

    def _can_go_by(self, candidate: Candidate, headers: str) -> bool:
        """Whether to resolve on these headers, rather than build an sdist to learn its own."""
        if candidate.is_wheel or candidate.origin in ("direct", "provided") or is_static(headers):
            return True
        if self._target.accelerator.is_always_built(candidate.name):
            return True  # the accelerator knows what its build changes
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
        if target.accelerator.is_always_built(candidate.name) and not candidate.is_wheel:
            headers = target.accelerator.predicted(headers, target.index)
        metadata = self._parse(candidate, headers)
        if candidate.is_wheel or not self._builder:
            return metadata
        # Until its wheel tells, it is taken to require what it borrows, which must come first.
        borrowed = map(Requirement, self._builder.borrowed.get(candidate.name, ()))
        return replace(metadata, requires=(*metadata.requires, *borrowed))

    def _parse(self, candidate: Candidate, headers: str) -> Metadata:
        metadata, entry = parse_metadata(headers), self._target.builds.get(candidate.name)
        if candidate.is_wheel or not entry:
            return metadata
        # What is compiled against torch needs it in the lock, whether it says so or not.
        stack = self._target.stack
        linked = [root.requirement for root in entry.requires if stack.is_exclusive(root.name)]
        return replace(metadata, requires=(*metadata.requires, *linked))
