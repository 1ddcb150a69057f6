"""The resolver's view of indexes and mirror, for one target."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date

from packaging.version import Version

from rocmlock import urls
from rocmlock.build import selector
from rocmlock.index.rescue import rescue
from rocmlock.mirror import layout
from rocmlock.operations.session import Session
from rocmlock.rocm import presets, routing
from rocmlock.rocm.stamps import release
from rocmlock.target import Source, Target
from rocmlock.threads import Once
from rocmlock.wheel.files import Link
from rocmlock.wheel.metadata import Metadata, parse_metadata


class NeedsDownload(Exception):
    pass


class Catalogue:
    def __init__(self, session: Session, target: Target, *, may_download: bool = True) -> None:
        self.offline = session.offline
        self._session, self._target, self._may_download = session, target, may_download
        self._mirrored: Once[list[Link]] = Once()
        self._known: dict[Link, Metadata] = {}

    def listed(self, source: Source, name: str) -> Sequence[Link]:
        if self.offline and not urls.local_path(source.url or ""):
            return self.mirrored(source, name)
        links = self._session.indexes.links(source, name)
        if source.layout == "file" and links and links[0].url:
            if self._session.indexes.remote(links[0].url).size is None:  # a dead address
                return self.mirrored(source, name) or links
        return links

    def mirrored(self, source: Source, name: str) -> Sequence[Link]:
        def find() -> list[Link]:
            links = []
            for file in reversed(self._session.mirror.files_from(source.label, name)):
                if link := Link.parse(file.filename, source.label):
                    links.append(replace(link, sha256=file.sha256, found="mirror"))
            return links

        return self._mirrored.get((source.label, name), find)

    def rescued(self, siblings: Sequence[Link], wanted: Version | date) -> Sequence[Link]:
        return [] if self.offline else rescue(self._session.indexes, siblings, wanted)

    def root_links(self, source: Source) -> Sequence[Link] | None:
        return self._session.indexes.root_links(source)

    def rocm_versions(self, channel: str) -> list[str]:
        names = self._session.indexes.names_at(channel)
        found = (presets.version_in(f"/{name}") for name in names if re.match("rocm", name))
        return sorted(set(filter(None, found)), key=release)

    def soon(self, work: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the command has ended
            self._session.background.submit(work)

    def peek(self, link: Link) -> Metadata | None:
        if link not in self._known and (headers := self._cheap_headers(link)) is not None:
            self._known.setdefault(link, self._guess(link, headers))
        return self._known.get(link)

    def metadata(self, link: Link) -> Metadata:
        if known := self.peek(link):
            return known
        if not self._may_download:
            raise NeedsDownload
        headers = self._session.intake.take(link).metadata
        return self._known.setdefault(link, self._guess(link, headers))

    def learn(self, link: Link, headers: str) -> bool:
        """Take the METADATA of the real wheel for a link. True if it differs from the guess."""
        before, self._known[link] = self._known.get(link), self._with_build_needs(link, headers)
        return before != self._known[link]

    def _cheap_headers(self, link: Link) -> str | None:
        if link.found in ("git", "provided"):
            return ""
        if link.sha256:
            key = layout.record_key(
                link.source, link.name, layout.FileId(link.sha256, link.filename)
            )
            if record := self._session.mirror.record(key):
                return record.metadata
        # What now lies at a locked file's address may be another file.
        return None if link.found in ("lock", "mirror") else self._session.indexes.headers(link)

    def _guess(self, link: Link, headers: str) -> Metadata:
        if link.name == routing.SDK_SELECTOR and not link.is_wheel:
            headers = selector.predict(headers, self._target)
        return self._with_build_needs(link, headers)

    def _with_build_needs(self, link: Link, headers: str) -> Metadata:
        """What is compiled against torch needs it in the lock, whether it says so or not."""
        metadata = parse_metadata(headers)
        entry = None if link.is_wheel else self._target.builds.get(link.name)
        rocm = (
            [w.requirement for w in entry.requires if routing.is_rocm_only(w.name)] if entry else []
        )
        return replace(metadata, requires=(*metadata.requires, *rocm)) if rocm else metadata
