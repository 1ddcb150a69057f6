"""Reading a mirror, on any backend."""

import hashlib
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from rocmlock import disk
from rocmlock.errors import Error, UsageError
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import Lock
from rocmlock.mirror import layout, records
from rocmlock.mirror.backends.base import (
    INCOMING,
    Backend,
    Entry,
    Missing,
    NoRanges,
    ReadOnly,
    Unlistable,
    Write,
    read,
)
from rocmlock.mirror.cache import Cache
from rocmlock.mirror.records import BuildCacheEntry, Claim, Document, FileId, Marker, Record
from rocmlock.mirror.transaction import Transaction
from rocmlock.progress import Reporter
from rocmlock.threads import gather
from rocmlock.wheel.artifact import Artifact, parse_filename

if TYPE_CHECKING:
    from rocmlock.mirror.file_facts import Facts


class Damaged(Error):
    """A file or document in the mirror does not have the bytes that were written."""

    def __init__(self, key: str, location: str) -> None:
        super().__init__(f"{key} is damaged in {location}", hint="run `rocmlock mirror verify`")


class Mirror:
    """A mirror's files, records, builds and locks. `open` it, and write through `transaction`.

    The default mirror is this user's own. A named one may be shared, or on a disk that is not
    mounted. The wheel folders under `project_work`, a project's `.rocmlock/`, may hold donors.
    """

    def __init__(
        self,
        backend: Backend,
        cache: Cache,
        reporter: Reporter,
        *,
        is_default: bool = False,
        project_work: Path | None = None,
    ) -> None:
        self.backend, self.cache, self.reporter = backend, cache, reporter
        self.location = backend.location
        self._transaction: Transaction | None = None
        self._opening = threading.Lock()
        self._is_closed = False
        self._records: dict[str, Record] = {}
        self._project_work = project_work
        self.is_default = is_default
        self.has_damaged_marker = False
        self.exists = False
        #: It is named, and was not there when this command began.
        self.was_absent = False

    def open(self) -> "Mirror":
        """Find out whether the mirror exists, and return it. Raises Error if it is too new."""
        self.exists = self._check_format()
        self.was_absent = not self.exists and not self.is_default
        return self

    @property
    def reminder(self) -> str:
        """What the user of a default mirror should know."""
        return (
            f"the mirror exists only on this machine, in {self.location}; "
            "set `mirror` to a shared folder or bucket"
        )

    def close(self) -> None:
        """Give up the lease for good. After a failure, other threads may still be at work."""
        self._is_closed = True
        with self._opening:
            self.end_transaction()
        self.backend.close()
        self.cache.trim()

    def require_open(self) -> None:
        """Stop a thread that has outlived its command from taking a lease that nobody releases."""
        if self._is_closed:
            raise Error(f"the command that opened {self.location} has ended", hint="run it again")

    def require_existing(self) -> None:
        if not self.exists:
            raise Error(
                f"there is no mirror at {self.location}",
                hint="check --mirror, ROCMLOCK_MIRROR and the `mirror` key",
            )

    def transaction(self) -> Transaction:
        """Return this command's transaction, beginning one if need be. Raises ReadOnly.

        This creates a mirror that does not exist.
        """
        with self._opening:
            self.require_open()
            if self._transaction and self._transaction.may_have_lapsed:
                self.end_transaction()
            if not self._transaction:
                self._transaction = Transaction.begin(self)
                if self.was_absent and not self.exists:
                    self.reporter.say(f"created a mirror at {self.location}")
                elif not self.exists:
                    self.reporter.note(self.reminder)
                self.exists = True
            return self._transaction

    def end_transaction(self) -> None:
        """Give up the lease, so that gc can run."""
        if transaction := self._transaction:
            self._transaction = None
            transaction.close()

    def is_writable(self) -> bool:
        """Try to begin a transaction, and return whether that was allowed.

        This is for commands that can do without writing, so it creates no named mirror.
        """
        if self.was_absent and not self.exists:
            return False
        try:
            self.transaction()
        except ReadOnly:
            return False
        return True

    def incoming(self) -> Path:
        """Create and return the folder from which a file enters the mirror without a copy."""
        if self.backend.capabilities.links_uploads:
            return self.backend.incoming()
        self.cache.incoming.mkdir(parents=True, exist_ok=True)
        return self.cache.incoming

    @contextmanager
    def trial_incoming(self) -> Iterator[Path]:
        """Yield `incoming()` for files that may yet be refused, without creating the mirror.

        If it still does not exist afterwards, the folders that were made for this are removed.
        """
        if self.exists:
            yield self.transaction().incoming
            return
        links = self.backend.capabilities.links_uploads
        folder = self.backend.path_of(INCOMING) if links else self.cache.incoming
        absent = list(takewhile(lambda path: not path.exists(), (folder, *folder.parents)))
        try:
            yield self.incoming()
        finally:
            if not self.exists:
                for path in absent:
                    with suppress(OSError):
                        path.rmdir()

    def record(self, source: str, name: str, file: FileId) -> Record | None:
        """Return what is known of a file as one source served it, or None if nothing reliable is.

        A record that is not `checked` counts only if the file has the same metadata, which takes
        a few ranges of a wheel. Its GPU evidence may still be wrong.
        """
        key = layout.record_key(source, name, file)
        if key not in self._records:
            if not (record := self._reliable_record(key)):
                return None
            self._records.setdefault(key, record)
        return self._records[key]

    def unverified_record(self, source: str, name: str, file: FileId) -> Record | None:
        """Return what a record says even if it has rotted, for what no file can tell again."""
        key = layout.record_key(source, name, file)
        with suppress(Missing):
            return self._records.get(key) or records.decode_unverified(
                read(self.backend, key), Record
            )
        return None

    def headers_in(self, file: Artifact) -> str | None:
        """Return the METADATA headers of a mirrored wheel, or None if it is missing or damaged."""
        facts = self._facts_in(file)
        return facts.metadata if facts else None

    def member_of(self, wheel: Artifact, name: str) -> bytes:
        """Return a wheel's small file, unchecked, or nothing if no range of it can be had."""
        from rocmlock.mirror import file_facts  # seldom needed

        with suppress(Missing, NoRanges, KeyError):
            return file_facts.read_member(self.backend, wheel, name)
        return b""

    def remember(self, record: Record) -> None:
        """Keep a record that was just written, so that it need not be read back."""
        self._records[layout.record_key_of(record.file)] = record

    def files_from(self, source: str, name: str) -> list[FileId]:
        """Return one source's files of one package, with the most recently mirrored last."""
        try:
            entries = self.entries(layout.records_prefix(source, name), layout.RECORD)
        except Unlistable:
            return []
        entries.sort(key=lambda pair: pair[1].modified)
        return [layout.file_in(match) for match, _ in entries]

    def size_of(self, file: FileId) -> int | None:
        """Return a file's size, or None if the mirror does not have it."""
        entry = self.backend.stat(layout.file_key(file))
        return entry.size if entry else None

    def place_of(self, file: Artifact) -> str:
        """Return where a person finds a file inside the mirror."""
        return layout.file_key(FileId.of(file))

    def has_file(self, file: Artifact) -> bool:
        """Whether the file is there at its full size. Its bytes are not read."""
        return self.size_of(FileId.of(file)) == file.size

    def needs_copy(self, file: FileId, size: int) -> bool:
        """Whether a good copy of a file would add or mend anything.

        The mirror's own bytes are hashed where that costs no transfer. Elsewhere the size decides.
        """
        if self.size_of(file) != size:
            return True
        if not self.backend.capabilities.reads_in_place:
            return False
        return disk.sha256_of(self.backend.path_of(layout.file_key(file))) != file.sha256

    def lacks(self, files: Sequence[Artifact]) -> list[Artifact]:
        """Return those of the files that are missing, short, or without their record."""

        def is_whole(file: Artifact) -> bool:
            return self.has_file(file) and self.backend.stat(layout.record_key_of(file)) is not None

        return [file for file, ok in zip(files, gather(is_whole, files), strict=True) if not ok]

    def local_copy(self, artifact: Artifact) -> Path | None:
        """Return a path on this machine whose hash has just been checked.

        Returns None if the mirror does not have the file, and raises Damaged if it has other bytes.
        """
        file = FileId.of(artifact)
        if (cached := self.cache.find(file)) and disk.sha256_of(cached) == file.sha256:
            return cached
        with suppress(Missing):
            if self.backend.capabilities.reads_in_place:
                if self.stream(file, artifact.size, lambda _: None, "checking"):
                    return self.backend.path_of(layout.file_key(file))
            else:
                with disk.draft_in(self.cache.incoming) as draft:
                    if self._fetch(artifact, draft):
                        return self.cache.keep(draft, file)
            raise Damaged(file.filename, self.location)
        return None

    def find_donors(self, filename: str, size: int) -> list[Path]:
        """Return the wheels on this machine that may share members with one, unchecked."""
        from rocmlock.mirror import donors  # slow to import, and an idle command needs none

        wanted = parse_filename(filename)
        if size < donors.SMALLEST_WHEEL or not (wanted and wanted.tags):
            return []
        files: list[Path] = []
        with suppress(OSError):  # another run is deleting some
            if self.backend.capabilities.reads_in_place:
                files += self._files_in_place(wanted.name)
            files += self.cache.files()
            if self._project_work:
                files += self._project_work.glob("*/wheels/*.whl")
        return donors.closest(wanted, size, files)

    def cached_build(self, key: str) -> BuildCacheEntry | None:
        """Return the result of the build with this key, if its files are still here."""
        entry = self.document(layout.build_key(key), BuildCacheEntry)
        return entry if entry and not self.lacks([entry.wheel, *entry.tools]) else None

    def image_note(self, file: Artifact, subject: str, kind: type[Document]) -> Document | None:
        return self.document(layout.image_note_key(file.sha256, subject), kind)

    def is_published(self, lock: Lock, project: str) -> bool:
        """Whether the mirror has a lock, and knows it as one of the project's current ones."""
        lock_id = formats.id_of(lock)
        if not all(map(self.backend.stat, (layout.page_key(lock_id), layout.lock_key(lock_id)))):
            return False
        claim = self.claim(lock_id, project)
        return claim is not None and not claim.retired

    def claim(self, lock_id: str, project: str) -> Claim | None:
        """Return a project's claim on a lock, unless it has none or that has been damaged."""
        with suppress(Damaged):
            claim = self.document(layout.claim_key(lock_id, project), Claim)
            return claim if claim and claim.project == project else None
        return None

    def dated_claim(self, lock_id: str, project: str) -> Claim | None:
        """Return a project's claim on a lock, with `since` filled in for one of the first release.

        That release gives a lock and the one that it replaces the same time. The lock's own file
        tells them apart, unless it has been copied since.
        """
        claim = self.claim(lock_id, project)
        if not claim or claim.since is not None:
            return claim
        written = self.backend.stat(layout.lock_key(lock_id))
        latest = claim.mirrored + 1  # `mirrored` is rounded down
        since = min(written.modified, latest) if written and written.modified else latest
        return msgspec.structs.replace(claim, since=since)

    def bundled_at(self, lock: Lock) -> float:
        """Return when the newest bundle that brought a lock was created, or 0 if none did."""
        times = [0.0]
        # Every project's claim counts, since a folder's name for itself changes when it is moved.
        for _, entry in self.entries(f"locks/{formats.id_of(lock)}/", layout.CLAIM):
            with suppress(Damaged):
                if (claim := self.document(entry.key, Claim)) and claim.bundled:
                    times.append(claim.bundled)
        return max(times)

    def find_lock_id(self, prefix: str) -> str:
        """Return the one lock id that starts with a prefix."""
        ids = [match["id"] for match, _ in self.entries("locks/", layout.LOCK)]
        found = [lock_id for lock_id in ids if lock_id.startswith(prefix.lower())]
        if len(found) != 1:
            cause = f"{len(found)} locks in the mirror have an id that starts with {prefix}"
            raise UsageError(cause, hint="see `rocmlock mirror list`")
        return found[0]

    # The methods below take keys, and are for the other modules of this package.

    def document(self, key: str, kind: type[Document]) -> Document | None:
        """Return the document at a key, or None if there is none. Raises Damaged."""
        try:
            return self._decode(key, read(self.backend, key), kind)
        except Missing:
            return None

    def record_at(self, key: str) -> Record | None:
        """Return the record at a key, without asking its file. Raises Damaged."""
        record = self.document(key, Record)
        if record and layout.record_key_of(record.file) != key:
            raise Damaged(key, self.location)
        return record

    def listed_document(self, key: str, kind: type[Document]) -> Document:
        """Return a document that a listing has just shown to exist."""
        if (document := self.document(key, kind)) is None:
            hint = "check your credentials; if gc was running, try again"
            raise Error(f"{self.location} lists {key} but does not serve it", hint=hint)
        return document

    def entries(self, prefix: str, pattern: re.Pattern[str]) -> list[tuple[re.Match[str], Entry]]:
        """List the keys of one shape. Keys of other shapes are not ours, and are left alone."""
        listed = self.backend.list(prefix)
        return [(match, entry) for entry in listed if (match := pattern.fullmatch(entry.key))]

    def stream(self, file: FileId, size: int, write: Write, verb: str) -> bool:
        """Pass on a file's bytes, and return whether they were the right ones. Raises Missing."""
        digest = hashlib.sha256()
        with self.reporter.transfer(verb, file.filename, size) as advance:

            def take(chunk: bytes) -> None:
                write(chunk)
                digest.update(chunk)
                advance(len(chunk))

            self.backend.stream(layout.file_key(file), take)
        return digest.hexdigest() == file.sha256

    @contextmanager
    def rehashed(self, file: FileId, size: int) -> Iterator[Path | None]:
        """Yield a path with the mirror's own bytes of a file, or None if they are wrong."""
        if self.backend.capabilities.reads_in_place:
            is_intact = self.stream(file, size, lambda _: None, "checking")
            yield self.backend.path_of(layout.file_key(file)) if is_intact else None
            return
        with disk.draft_in(self.cache.incoming) as draft:
            with draft.open("wb") as copy:
                is_intact = self.stream(file, size, copy.write, "checking")
            yield draft if is_intact else None

    def _files_in_place(self, name: str) -> Iterator[Path]:
        """Yield the paths of a package's files. Its records spare a walk over all the others."""
        for record in self.backend.path_of("records").glob(f"*/{name}/*/*"):
            if match := layout.RECORD.fullmatch("/".join(record.parts[-5:])):
                yield self.backend.path_of(layout.file_key(layout.file_in(match)))

    def _facts_in(self, file: Artifact) -> "Facts | None":
        """Return a file's facts, or None if it is missing or damaged. A CRC vouches for them."""
        from rocmlock.mirror import file_facts  # seldom needed
        from rocmlock.wheel.archive import DamagedArchive

        if not self.has_file(file):
            return None
        with suppress(Missing, Damaged, DamagedArchive):
            if file.filename.endswith(".whl"):
                with suppress(NoRanges):
                    return file_facts.read_in_ranges(self.backend, file)
            if path := self.local_copy(file):
                return file_facts.read_local(path, file.filename)
        return None

    def _reliable_record(self, key: str) -> Record | None:
        with suppress(Damaged):
            record = self.record_at(key)
            if record is None or record.checked:
                return record
            if (facts := self._facts_in(record.file)) is None:
                return None
            if facts.are_those_of(record):
                return record
        filename = key.rpartition("/")[2].removesuffix(".json")
        self.reporter.warn(
            f"the record of {filename} is damaged in {self.location}; going by the file itself"
        )
        return None

    def _fetch(self, file: Artifact, path: Path) -> bool:
        """Copy a file from a remote mirror, and return whether it is intact. Raises Missing."""
        if related := self.find_donors(file.filename, file.size):
            from rocmlock.mirror.donors import fetch_with_donors

            if fetch_with_donors(self.backend, file, related, path, self.reporter):
                return True
        with path.open("wb") as copy:
            return self.stream(FileId.of(file), file.size, copy.write, "fetching")

    def _decode(self, key: str, data: bytes, kind: type[Document]) -> Document:
        if (document := records.decode(data, kind)) is None:
            raise Damaged(key, self.location)
        return document

    def _check_format(self) -> bool:
        """Return whether there is a mirror here. Raise Error if it is of a newer format."""
        try:
            found = self._decode(layout.MARKER, read(self.backend, layout.MARKER), Marker).format
        except Missing as missing:
            if missing.denied:
                cause = f"access to the mirror {self.location} is denied"
                raise Error(cause, hint=missing.hint) from None
            return False
        except Damaged as damage:
            self.reporter.warn(f"{damage}; {damage.hint}")
            self.has_damaged_marker = True
            return True
        if found > layout.FORMAT:
            raise Error(
                f"{self.location} has mirror format {found}; this rocmlock reads {layout.FORMAT}",
                hint="upgrade rocmlock",
            )
        return True
