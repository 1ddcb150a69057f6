"""Bringing files into the mirror: download, hash, read, store, record. Each happens once."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from msgspec.structs import replace

from rocmlock import disk, urls
from rocmlock.errors import Error
from rocmlock.mirror import layout
from rocmlock.mirror.layout import FileId, Record
from rocmlock.mirror.mirror import Damaged
from rocmlock.net.client import Absent
from rocmlock.net.download import Download
from rocmlock.net.random_access import RandomAccess
from rocmlock.operations.session import Session
from rocmlock.target import PYPI, Source
from rocmlock.threads import Once
from rocmlock.wheel import archive
from rocmlock.wheel.evidence import Library
from rocmlock.wheel.files import Artifact, Link
from rocmlock.wheel.metadata import describes
from rocmlock.wheel.scan import scan


def examine(path: Path, file: Artifact, download: Download | None = None) -> Record:
    record = Record(file=file, validator=download.validator if download else None, metadata="")
    if not file.filename.endswith(".whl"):
        headers, tools = archive.source_facts(path, file.filename)
        return replace(record, metadata=headers, build_requires=tuple(tools))
    with archive.open_zip(path, file.filename) as wheel:
        headers = archive.wheel_headers(wheel, file.filename)
        if not describes(headers, file.link("index")):
            cause = f"the METADATA of {file.filename} names another package or version"
            raise Error(cause, hint="pip would refuse it too; rule it out with `constraints`")
        members = archive.installed_files(wheel, file.filename)
        scanned = download.findings if download else None
        libraries = scan(wheel, path.parent) if scanned is None else scanned
    return replace(record, metadata=headers, members=members, libraries=tuple(libraries))


def artifact_of(link: Link, sha256: str, size: int, url: str | None = None) -> Artifact:
    # A general index's addresses differ from site to site, so its files are found by name.
    keeps_url = url and urls.is_web(url) and link.source != PYPI
    return Artifact(
        name=link.name,
        version=str(link.version),
        filename=link.filename,
        sha256=sha256,
        size=size,
        source=link.source,
        url=urls.public(url) if url and keeps_url else None,
    )


class Intake:
    def __init__(self, session: Session) -> None:
        self._session, self._mirror = session, session.mirror
        self._taken: Once[Record] = Once()

    def take(self, link: Link) -> Record:
        """The record of a file, which is in the mirror on return."""
        identity = link.filename, link.sha256 or link.url
        record = self._taken.get(identity, lambda: self.recorded(link) or self._add(link))
        if record.file.source != link.source:  # one Triton is listed by many indexes
            file = artifact_of(link, record.file.sha256, record.file.size, link.url)
            record = replace(record, file=file)
            if self._mirror.lacks([file]):
                self._mirror.add_record(record)
        return record

    def recorded(self, link: Link) -> Record | None:
        """Without a hash to go by, a file is known while its validator has not changed."""
        validator = None
        if link.sha256:
            files = [FileId(link.sha256, link.filename)]
        elif link.url and (validator := self._session.indexes.remote(link.url).validator):
            files = self._mirror.files_from(link.source, link.name)
        else:
            return None
        for file in files:
            if file.filename == link.filename:
                record = self._mirror.record(layout.record_key(link.source, link.name, file))
                matches = record and (link.sha256 or record.validator == validator)
                if record and matches and self._mirror.has_file(record.file):
                    return record
        return None

    def add_local(self, path: Path, file: Artifact, *, repair: bool = False) -> Record:
        """Mirror a copy of a file whose hash is `file.sha256`."""
        self._mirror.begin_writing()
        with disk.draft_in(self._mirror.incoming) as draft:
            shutil.copyfile(path, draft)  # a hard link would share the original's fate
            return self._store(draft, examine(draft, file), repair)

    def from_upstream(self, file: Artifact, *, repair: bool = False) -> Path:
        """A checked local copy of a locked file, which is also mirrored if that is allowed."""
        link, cache = file.link("lock"), self._mirror.cache
        writable = self._mirror.is_writable()
        slot = _slot(self._mirror.incoming if writable else cache.incoming, link)
        with self._turn(slot, link):
            _, download = self._download(link, slot)
            if not writable:
                return cache.keep(slot, FileId.of(file))
            record = examine(slot, file, download)
            path = self._mirror.add_file(slot, FileId.of(file), repair=repair)
            self._mirror.add_record(record)
            return path

    def _add(self, link: Link) -> Record:
        self._mirror.begin_writing()
        slot = _slot(self._mirror.incoming, link)
        with self._turn(slot, link):
            if record := self.recorded(link) or self._record_again(link):
                return record  # another process was downloading it
            file, download = self._download(link, slot)
            try:
                record = examine(slot, file, download)
            except Error:
                slot.unlink()
                raise
            return self._store(slot, record, False)

    def _turn(self, slot: Path, link: Link) -> AbstractContextManager[None]:
        waiting = f"waiting for another download of {link.filename}"
        return disk.exclusive(
            slot.with_suffix(".lock"), lambda: self._session.reporter.say(waiting)
        )

    def _store(self, path: Path, record: Record, repair: bool) -> Record:
        self._mirror.add_file(path, FileId.of(record.file), repair=repair)
        self._mirror.add_record(record)
        return record

    def _record_again(self, link: Link) -> Record | None:
        """For bytes that are already here, from another source or an interrupted run."""
        entry = link.sha256 and self._mirror.store.stat(FileId(link.sha256, link.filename).key)
        if not entry or not link.sha256:
            return None
        file = artifact_of(link, link.sha256, entry.size, link.url)
        try:
            path = self._mirror.local(file)
        except Damaged:
            return None
        if path is None:
            return None
        self._mirror.add_record(record := examine(path, file))
        return record

    def _download(self, link: Link, path: Path) -> tuple[Artifact, Download]:
        def scan_early(arriving: RandomAccess) -> list[Library]:
            with archive.open_zip(arriving, link.filename) as wheel:
                return scan(wheel, path.parent)

        study = scan_early if link.is_wheel else None
        session, other_hash, answers = self._session, None, []
        for url in self._addresses(link):
            size = link.size or session.indexes.remote(url).size
            try:
                with session.reporter.transfer("downloading", link.filename, size) as advance:
                    download = session.indexes.download(link, url, path, advance, study)
            except (Absent, FileNotFoundError) as absent:
                answers.append(str(absent))
                continue
            if link.sha256 in (None, download.sha256):
                return artifact_of(link, download.sha256, path.stat().st_size, url), download
            path.unlink()
            other_hash = download.sha256
        raise self._unavailable(link, other_hash, answers)

    def _addresses(self, link: Link) -> Iterator[str]:
        """The link's own address, then wherever its source now keeps a file of that name."""
        session = self._session
        if link.url and (not session.offline or urls.local_path(link.url)):
            yield link.url
        if link.found in ("lock", "mirror"):
            for source in self._sources_labelled(link.source):
                if not session.offline or urls.local_path(source.url or ""):
                    for listed in session.indexes.links(source, link.name):
                        if listed.filename == link.filename and listed.url not in (None, link.url):
                            yield listed.url or ""

    def _sources_labelled(self, label: str) -> list[Source]:
        project = self._session.project_if_any
        known = (target.source_labelled(label) for target in (project.targets if project else ()))
        fallback = [Source(label=label, url=None)] if label == PYPI else []
        return list(dict.fromkeys(filter(None, known))) or fallback

    def _unavailable(self, link: Link, other_hash: str | None, answers: list[str]) -> Error:
        is_locked = link.found in ("lock", "mirror")
        hint = "name the mirror that holds it with --mirror, or move on with\n"
        hint += f"`rocmlock lock --upgrade-package {link.name}`"
        if not is_locked:
            hint = "the index may be in the middle of an upload; try again later"
        if other_hash:
            return Error(
                f"{link.filename} does not have the expected bytes upstream",
                f"expected sha256 {link.sha256}",
                f"upstream sha256 {other_hash}",
                hint=hint,
            )
        if not is_locked:
            return Error(
                f"{link.filename} cannot be downloaded from its address", *answers, hint=hint
            )
        where = "and --offline is set" if self._session.offline else "and is gone upstream"
        cause = f"{link} is not in the mirror {self._mirror.location}, {where}"
        return Error(cause, *answers, hint=hint)


def _slot(folder: Path, link: Link) -> Path:
    """The same in every run, so that an interrupted download is found again."""
    folder.mkdir(parents=True, exist_ok=True)
    identity = f"{link.source} {link.filename}".encode()
    return folder / f"{hashlib.sha256(identity).hexdigest()[:32]}.part"
