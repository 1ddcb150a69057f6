"""Reading a mirror, on any backend."""

import hashlib
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from rocmlock import disk
from rocmlock.errors import Error, UsageError
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import Lock
from rocmlock.mirror import donors, layout, records
from rocmlock.mirror.backends.base import Backend, Entry, Missing, ReadOnly, Unlistable, Write, read
from rocmlock.mirror.backends.folder import INCOMING, make_folder
from rocmlock.mirror.cache import Cache
from rocmlock.mirror.records import BuildCacheEntry, Claim, Document, FileId, Marker, Record
from rocmlock.mirror.transaction import Transaction
from rocmlock.progress import Reporter
from rocmlock.threads import gather
from rocmlock.wheel.artifact import Artifact
from rocmlock.wheel.filenames import parse_filename


class Damaged(Error):
    """A file or document in the mirror does not have the bytes that were written."""

    def __init__(self, key: str, location: str) -> None:
        super().__init__(f"{key} is damaged in {location}", hint="run `rocmlock mirror verify`")


class Mirror:
    """A mirror's files, records, builds and locks. Writes go through `transaction()`.

    The default mirror is this user's own. A named one may be shared, or on a disk that is not
    mounted. `project_wheels` lists the files in the project's wheel folders.
    """

    def __init__(
        self,
        backend: Backend,
        cache: Cache,
        reporter: Reporter,
        *,
        is_default: bool = False,
        project_wheels: Callable[[], Iterable[Path]] = tuple,
    ) -> None:
        self.backend, self.cache, self.reporter = backend, cache, reporter
        self.location = backend.location
        self._transaction: Transaction | None = None
        self._opening = threading.Lock()
        self._is_closed = False
        self._records: dict[str, Record] = {}
        self._project_wheels = project_wheels
        self.is_default = is_default
        self.has_damaged_marker = False
        self.exists = self._check_format()
        #: It is named, and was not there when this command began.
        self.was_absent = not self.exists and not is_default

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
                self._transaction = Transaction(self)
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
        if root := self.backend.folder:
            make_folder(root, root / INCOMING)
            return root / INCOMING
        self.cache.incoming.mkdir(parents=True, exist_ok=True)
        return self.cache.incoming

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
        from rocmlock.mirror.file_facts import read_facts  # seldom needed

        facts = read_facts(self, file)
        return facts.metadata if facts else None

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
            if self.backend.folder:
                if self.stream(file, artifact.size, lambda _: None, "checking"):
                    return self.backend.folder / layout.file_key(file)
            else:
                with disk.draft_in(self.cache.incoming) as draft:
                    if self._fetch(artifact, draft):
                        return self.cache.keep(draft, file)
            raise Damaged(file.filename, self.location)
        return None

    def find_donors(self, filename: str, size: int) -> list[Path]:
        """Return the wheels on this machine that may share members with one, unchecked."""
        wanted = parse_filename(filename)
        if size < donors.SMALLEST_WHEEL or not (wanted and wanted.tags):
            return []
        files: list[Path] = []
        with suppress(OSError):  # another run is deleting some
            if self.backend.folder:
                files += donors.mirrored_files(self.backend.folder, wanted.name)
            files += self.cache.files()
            files += self._project_wheels()
        return donors.closest(wanted, size, files)

    def cached_build(self, key: str) -> BuildCacheEntry | None:
        """Return the result of the build with this key, if its files are still here."""
        entry = self.document(layout.build_key(key), BuildCacheEntry)
        return entry if entry and not self.lacks([entry.wheel, *entry.tools]) else None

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

    def _reliable_record(self, key: str) -> Record | None:
        with suppress(Damaged):
            record = self.record_at(key)
            if record is None or record.checked:
                return record
            from rocmlock.mirror.file_facts import Facts, read_facts  # seldom needed

            if (facts := read_facts(self, record.file)) is None:
                return None
            if facts == Facts.of(record):
                return record
        filename = key.rpartition("/")[2].removesuffix(".json")
        self.reporter.warn(
            f"the record of {filename} is damaged in {self.location}; going by the file itself"
        )
        return None

    def _fetch(self, file: Artifact, path: Path) -> bool:
        """Copy a file from a remote mirror, and return whether it is intact. Raises Missing."""
        if related := self.find_donors(file.filename, file.size):
            from rocmlock.mirror.partial_fetch import fetch_with_donors  # seldom needed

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
