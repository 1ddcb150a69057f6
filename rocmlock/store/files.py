"""Getting files into the mirror, and checked copies out of it. Each is downloaded only once."""

import hashlib
import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from msgspec.structs import replace

from rocmlock import disk
from rocmlock.errors import Blocker, Error
from rocmlock.index.candidate import Candidate
from rocmlock.mirror.donors import SMALLEST_WHEEL
from rocmlock.mirror.examine import examine
from rocmlock.mirror.mirror import Damaged, Mirror
from rocmlock.mirror.records import FileId, Record
from rocmlock.progress import Reporter
from rocmlock.store.endpoints import Endpoints
from rocmlock.threads import Once
from rocmlock.wheel.archive import DamagedArchive
from rocmlock.wheel.artifact import Artifact, parse_filename


class FileStore:
    """The mirror, with upstream behind it."""

    def __init__(self, endpoints: Endpoints, scratch: disk.Scratch, reporter: Reporter) -> None:
        self._endpoints, self._scratch, self._reporter = endpoints, scratch, reporter
        self._damaged: set[Artifact] = set()
        self._acquired: Once[Record] = Once()
        self._staging: Once[Record] = Once()
        self._staged: dict[Artifact, tuple[Path, Record]] = {}
        #: The files that `staging` has left beside the mirror.
        self._waiting: set[Artifact] = set()
        self._turns: dict[str, threading.Lock] = {}

    @property
    def mirror(self) -> Mirror:
        return self._endpoints.mirror

    def acquire(self, candidate: Candidate) -> Record:
        """Make sure that a candidate is in the mirror, and return its record."""
        identity = candidate.filename, candidate.sha256 or candidate.url
        record = self._acquired.get(
            identity, lambda: self._find_checked(candidate) or self._add(candidate)
        )
        if record.file.source != candidate.source:  # one Triton is listed by many indexes
            file = candidate.artifact(record.file.sha256, record.file.size, candidate.url)
            record = replace(record, file=file)
            if self.mirror.lacks([file]):
                self.mirror.transaction().add_record(record)
        return record

    def stage(self, candidate: Candidate) -> Record:
        """Get a build's input onto this machine. It enters the mirror only on `commit`."""

        def download() -> Record:
            path = self._scratch.lasting_folder() / "file"
            record = self._endpoints.upstream.download(candidate, path)
            self._staged[record.file] = path, record
            return record

        identity = (
            candidate.source,
            candidate.name,
            candidate.filename,
            candidate.sha256 or candidate.url,
        )
        return self._staging.get(identity, lambda: self._find_checked(candidate) or download())

    def stage_built(self, path: Path, name: str) -> Record:
        """Take over the archive of a git revision, as `stage` does a download."""
        file = Artifact.built(path, name)
        if record := self._find_checked(Candidate.locked(file)):
            return record
        kept = path.rename(self._scratch.lasting_folder() / path.name)
        self._staged[file] = kept, (record := examine(kept, file))
        return record

    def restage(self, staged: Artifact, file: Artifact) -> Artifact:
        """Let a staged file enter the mirror under a better description, and return that."""
        if staged in self._staged:
            path, record = self._staged[staged]
            self._staged[file] = path, replace(record, file=file)
        return file

    def stage_bytes(self, file: Artifact, data: bytes) -> None:
        """Take a small file of an asset, as `stage` does a download."""
        path = self._scratch.lasting_folder() / "file"
        path.write_bytes(data)
        self._staged[file] = path, examine(path, file)

    @contextmanager
    def staging(self, file: Artifact) -> Iterator[Path]:
        """Yield a checked copy of a large file whose hash is known, to be looked at.

        A download waits beside the mirror, so that it resumes in a later run and `commit` need not
        copy it. It is deleted if the block finds fault with it.
        """
        incoming = self.mirror.transaction().incoming  # from now on, gc takes nothing
        if path := self.mirrored_copy(file):
            yield path
            return
        candidate = replace(Candidate.locked(file), origin="index")
        with self._partial_download(incoming, candidate) as path:
            self._endpoints.upstream.download_to_keep(candidate, path)
            try:
                yield path
            except Error:
                path.unlink()
                raise
            self._waiting.add(file)

    def commit(self, files: Iterable[Artifact]) -> None:
        """Put into the mirror those of these files that are only staged."""
        for file in files:
            if file in self._waiting:
                self._waiting.remove(file)
                self.local_copy(file)
            elif file in self._staged and self.mirror.lacks([file]):
                path, record = self._staged[file]
                with disk.draft_in(self.mirror.transaction().incoming) as draft:
                    shutil.copyfile(path, draft)
                    self._store(draft, record, repair=False)

    def find(self, candidate: Candidate) -> Record | None:
        """Return a candidate's record if the mirror has the file. A lost one is made again.

        A wheel's need not be `checked`, so only `acquire` and `stage` tell its GPU code.
        """
        mirror = self.mirror
        for file in self._mirrored_as(candidate):
            record = mirror.record(candidate.source, candidate.name, file)
            if record and (record.checked or candidate.is_wheel) and mirror.has_file(record.file):
                return record
            if record := self._record_again(candidate, file):
                return record
        return None

    def add_copy(self, path: Path, file: Artifact, *, repair: bool = False) -> Record:
        """Mirror a copy of a local file whose hash is `file.sha256`."""
        with disk.draft_in(self.mirror.transaction().incoming) as draft:
            shutil.copyfile(path, draft)  # a hard link would change when the original does
            record = examine(draft, file)
            self._store(draft, record, repair=repair)
        return record

    def add_draft(self, path: Path, record: Record) -> None:
        """Mirror a file that was written in the transaction's `incoming`, and hashed on the way."""
        self._store(path, record, repair=False)

    def add_built(self, path: Path, name: str | None) -> Record:
        """Mirror a wheel that was made here. `name` is what it must be called, if known."""
        parsed = parse_filename(path.name)
        if not parsed or name not in (None, parsed.name):
            hint = "correct the name in the requirement or its [[build]] entry"
            raise Blocker(f"building {name} made {path.name}", hint=hint)
        file = Artifact.built(path, parsed.name)
        return self._find_checked(Candidate.locked(file)) or self.add_copy(path, file)

    def local_copy(self, file: Artifact) -> Path:
        """Return a checked copy of a locked file: the mirror's, or else a new download."""
        if path := self.mirrored_copy(file):
            return path
        with self.loss_explained(file):
            return self.download_locked(file, repair=file in self._damaged)

    def mirrored_copy(self, file: Artifact) -> Path | None:
        """Return a checked copy of a file that is staged or mirrored, unless it is damaged."""
        if file in self._staged:
            return self._staged[file][0]
        try:
            with self._turn(file.name, file.size):
                return self.mirror.local_copy(file)
        except Damaged as damage:
            self._reporter.warn(f"{damage}; looking for another copy")
            self._damaged.add(file)
            return None

    @contextmanager
    def loss_explained(self, file: Artifact) -> Iterator[None]:
        """If no other copy of a file can be had, say why the mirror's was of no use."""
        try:
            yield
        except Error as failure:
            if self.mirror.was_absent:
                raise Error(
                    f"there was no mirror at {self.mirror.location}",
                    failure.cause,
                    *failure.facts,
                    hint="mount it, or check --mirror, ROCMLOCK_MIRROR and the `mirror` key",
                ) from None
            if file not in self._damaged:
                raise
            cause = f"{file.filename} is damaged in the mirror, and there is no other copy"
            hint = "repair it from another mirror with `rocmlock mirror verify --from MIRROR`"
            raise Error(cause, *failure.facts, hint=hint) from None

    def download_locked(self, file: Artifact, *, repair: bool = False) -> Path:
        """Download a locked file, mirror it if that is allowed, and return a local copy."""
        mirror, candidate = self.mirror, Candidate.locked(file)
        writable = mirror.is_writable()
        folder = mirror.transaction().incoming if writable else mirror.cache.incoming
        with (
            self._partial_download(folder, candidate) as path,
            self._endpoints.upstream.kept_download(candidate, path) as record,
        ):
            if writable:
                return self._store(path, replace(record, file=file), repair=repair)
            return mirror.cache.keep(path, FileId.of(file))

    def _add(self, candidate: Candidate) -> Record:
        with self._partial_download(self.mirror.transaction().incoming, candidate) as path:
            # Another process may have finished the download while this one waited for its turn.
            if record := self._find_checked(candidate):
                return record
            with self._endpoints.upstream.kept_download(candidate, path) as record:
                self._store(path, record, repair=False)
            return record

    def _find_checked(self, candidate: Candidate) -> Record | None:
        """As `find`, but a record that is not `checked` is replaced, which reads the whole file."""
        record = self.find(candidate)
        if record and not record.checked:
            return self._record_again(candidate, FileId.of(record.file))
        return record

    def _mirrored_as(self, candidate: Candidate) -> Iterator[FileId]:
        """Yield the files that would be the candidate, if the mirror has them.

        A file whose index gives no hash counts as the same while its validator has not changed.
        """
        mirror, source, name = self.mirror, candidate.source, candidate.name
        if candidate.sha256:
            yield FileId(candidate.sha256, candidate.filename)
        elif candidate.url and (validator := self._endpoints.upstream.validator(candidate.url)):
            # The latest comes first, since it may be the sound copy of a damaged download.
            for file in reversed(mirror.files_from(source, name)):
                if file.filename == candidate.filename:
                    record = mirror.unverified_record(source, name, file)
                    if record and record.validator == validator:
                        yield file

    def _record_again(self, candidate: Candidate, file: FileId) -> Record | None:
        """Make a mirrored file's record from the file itself, and save it if that is allowed.

        Returns None if the file has to be downloaded instead.
        """
        mirror = self.mirror
        if (size := mirror.size_of(file)) is None:
            return None
        is_writable = mirror.is_writable()  # its lease keeps the file from gc
        old = mirror.unverified_record(candidate.source, candidate.name, file)
        # An old record that is `checked` has rotted, perhaps in its address.
        url = candidate.url or (old.file.url if old and not old.checked else None)
        artifact = candidate.artifact(file.sha256, size, url)
        try:
            if not (path := mirror.local_copy(artifact)):
                return None
            record = examine(path, artifact, old.validator if old else None)
        except Damaged:
            return None
        except DamagedArchive as damage:
            if not candidate.sha256:
                return None
            raise Error(
                f"{file.filename} was already damaged when it was mirrored",
                damage.why,
                hint=f"run `rocmlock lock --upgrade-package {candidate.name}`",
            ) from None
        if is_writable:
            mirror.transaction().add_record(record)
        return record

    def _store(self, path: Path, record: Record, *, repair: bool) -> Path:
        copy = self.mirror.transaction().add_file(path, FileId.of(record.file), repair=repair)
        self.mirror.transaction().add_record(record)
        return copy

    @contextmanager
    def _partial_download(self, folder: Path, candidate: Candidate) -> Iterator[Path]:
        """Reserve a download's path. It is the same in every run, so that one can resume."""
        # In a shared folder, one user may not write to another's unfinished download.
        identity = f"{os.getuid()} {candidate.source} {candidate.filename}".encode()
        path = folder / f"{hashlib.sha256(identity).hexdigest()[:32]}.part"
        waiting = f"waiting for another download of {candidate.filename}"
        with (
            self._turn(candidate.name, candidate.size),
            disk.exclusive(path.with_suffix(".lock"), lambda: self._reporter.say(waiting)),
        ):
            yield path

    def _turn(self, name: str, size: int | None) -> AbstractContextManager[object]:
        """Get one package's large wheels one after another, so that each can reuse the last."""
        if size and size < SMALLEST_WHEEL:
            return nullcontext()
        return self._turns.setdefault(name, threading.Lock())
