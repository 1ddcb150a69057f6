"""Checking a mirror: rehash everything, set damage aside, and repair what can be."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import PATCHED, Lock
from rocmlock.mirror import layout, records
from rocmlock.mirror.backends.base import Entry, Missing, read
from rocmlock.mirror.examine import examine
from rocmlock.mirror.inventory import UnreadableLock, lock_ids, read_mirrored_lock
from rocmlock.mirror.mirror import Damaged, Mirror
from rocmlock.mirror.records import BuildCacheEntry, Claim, FileId, Marker, Pin, Record
from rocmlock.threads import gather
from rocmlock.wheel.archive import DamagedArchive
from rocmlock.wheel.artifact import BUILT, Artifact

_ASIDE = "damaged/"
_HASHING_THREADS = 4

#: An unusable file has the bytes that were mirrored, and those were damaged already.
Problem = Literal["damaged", "missing", "unusable"]


@dataclass(frozen=True)
class Fault:
    key: str
    problem: Problem
    repaired: bool


@dataclass(frozen=True)
class Report:
    """How many files and bytes were checked, and what was wrong."""

    files: int
    size: int
    faults: list[Fault]


class Verification:
    """Checks every object in a mirror, and repairs it if the mirror is writable.

    Call `check`, then `note_restored` for each lost file that was put back, then `report`. A lock
    is repaired from `known_locks` or from one of the `others`. A record that is missing, damaged
    or not `checked` is made again.
    """

    def __init__(
        self, mirror: Mirror, known_locks: Sequence[Lock], others: Sequence[Mirror]
    ) -> None:
        self._mirror, self._others = mirror, others
        self._known_locks = {formats.id_of(lock): lock for lock in known_locks}
        self._writable = False
        self._files: dict[FileId, Entry] = {}
        self._faults: list[Fault] = []

    def check(self) -> list[Artifact]:
        """Check everything, and return the lost files to restore, in the order to do that in."""
        mirror = self._mirror
        mirror.require_existing()
        self._writable = mirror.is_writable()
        # What refers is listed first, so that a writer at work cannot make anything look missing.
        locks = self._check_locks()
        stored = self._read_records()
        self._check_documents()
        self._files = {
            layout.file_in(m): entry for m, entry in mirror.entries("files/", layout.FILE)
        }
        lost = self._check_files(stored, locks)
        return lost if self._writable else []

    def note_restored(self, file: Artifact) -> None:
        """Count a lost file as repaired, now that a good copy is in the mirror."""
        key = layout.file_key(FileId.of(file))
        self._faults = [Fault(key, f.problem, True) if f.key == key else f for f in self._faults]

    def report(self) -> Report:
        size = sum(entry.size for entry in self._files.values())
        return Report(len(self._files), size, sorted(self._faults, key=lambda fault: fault.key))

    def _check_locks(self) -> list[Lock]:
        """Check each lock and its page, and return those that could be read."""
        locks = []
        for lock_id in lock_ids(self._mirror):
            if lock := self._check_lock(lock_id):
                locks.append(lock)
                self._check_page(layout.page_key(lock_id), layout.lock_page(lock.wheels))
        return locks

    def _read_records(self) -> dict[str, Record | None]:
        """Return each record, or None for a damaged one, by key."""

        def load(key: str) -> Record | None:
            with suppress(Damaged):
                record = self._mirror.listed_document(key, Record)
                return record if layout.record_key_of(record.file) == key else None
            return None

        keys = [entry.key for _, entry in self._mirror.entries("records/", layout.RECORD)]
        return dict(zip(keys, gather(load, keys), strict=True))

    def _check_documents(self) -> None:
        """Check the marker, build entries, claims and pins."""
        if self._mirror.has_damaged_marker:
            self._rewrite(layout.MARKER, "damaged", msgspec.json.encode(Marker(layout.FORMAT)))
        # A claim or pin protects a lock from gc, so an unreadable one is replaced, not dropped.
        for prefix, pattern, kind, stand_in in (
            ("builds/", layout.BUILD, BuildCacheEntry, None),
            ("locks/", layout.CLAIM, Claim, Claim.unknown()),
            ("pins/", layout.PIN, Pin, Pin()),
        ):
            for _, entry in self._mirror.entries(prefix, pattern):
                try:
                    self._mirror.document(entry.key, kind)
                except Damaged:
                    if stand_in:
                        self._rewrite(entry.key, "damaged", records.encode(stand_in))
                    else:
                        self._fault(entry.key, "damaged", _needs_no_replacement)

    def _check_files(self, stored: dict[str, Record | None], locks: list[Lock]) -> list[Artifact]:
        """Rehash the files and check their records. Return the recorded or locked ones now lost."""
        files = self._files
        # By the key of its record. A lock has a hash of its own, so it is the better witness.
        said = {key: r.file if r else self._file_in_damaged(key) for key, r in stored.items()}
        described = {key: file for key, file in said.items() if file}
        described |= {layout.record_key_of(file): file for lock in locks for file in lock.files}
        doubted: dict[FileId, list[Artifact]] = {}
        for key, artifact in described.items():
            if not ((record := stored.get(key)) and record.checked):
                doubted.setdefault(FileId.of(artifact), []).append(artifact)

        def is_intact(file: FileId) -> bool:
            if file not in doubted:
                return self._mirror.stream(file, files[file].size, lambda _: None, "checking")
            with self._mirror.rehashed(file, files[file].size) as path:
                if path:
                    self._make_records(path, doubted[file], stored, locks)
                return path is not None

        intact = gather(is_intact, files, _HASHING_THREADS)
        damaged = {file for file, ok in zip(files, intact, strict=True) if not ok}
        known = {FileId.of(file): file for file in described.values()}
        broken = damaged | (known.keys() - files.keys())
        # No intact file has replaced these records. Restoring a broken one writes its record too.
        for key, record in stored.items():
            if not record and (key not in described or FileId.of(described[key]) in broken):
                self._fault(key, "damaged", _needs_no_replacement)

        for file in sorted(broken):
            self._fault(layout.file_key(file), "damaged" if file in damaged else "missing", None)
        lost = [known[file] for file in sorted(broken) if file in known]
        # Making a file again needs its inputs, so built files come late, and derived ones last.
        return sorted(lost, key=lambda file: (file.source == PATCHED, file.source == BUILT))

    def _file_in_damaged(self, key: str) -> Artifact | None:
        """Return the file that a damaged record names, as far as its key bears that out."""
        record = records.decode_unverified(read(self._mirror.backend, key), Record)
        if record and layout.record_key_of(record.file) == key:
            return replace(record.file, url=None)
        return None

    def _make_records(
        self,
        path: Path,
        artifacts: list[Artifact],
        stored: dict[str, Record | None],
        locks: list[Lock],
    ) -> None:
        """Make an intact file's records again. One that was not the same before is a fault."""
        for file in artifacts:
            key, file_id = layout.record_key_of(file), FileId.of(file)
            said = self._mirror.unverified_record(file.source, file.name, file_id)
            sized = replace(file, size=path.stat().st_size)
            try:
                record = examine(path, sized, said.validator if said else None)
            except DamagedArchive as damage:
                self._report_unusable(file, damage, locks)
                return
            except Error:  # the file is sound, and it is not the package that its record names
                self._fault(key, "damaged" if key in stored else "missing", None)
                continue
            if not (old := stored.get(key)):
                problem: Problem = "damaged" if key in stored else "missing"
                self._rewrite(key, problem, records.encode(record))
            # Each lock may know a file by another address.
            elif replace(old, checked=True, file=replace(old.file, url=file.url)) != record:
                self._rewrite(key, "damaged", records.encode(record))
            elif self._writable:
                self._mirror.transaction().add_record(record)

    def _report_unusable(self, file: Artifact, damage: DamagedArchive, locks: list[Lock]) -> None:
        """Report a file that no copy can repair. It is a fault for as long as it is in use."""
        file_id = FileId.of(file)
        candidates = [*self._known_locks.values(), *locks]
        users = [lock for lock in candidates if file_id in map(FileId.of, lock.files)]
        if any(map(self._is_in_use, users)):
            self._faults.append(Fault(layout.file_key(file_id), "unusable", repaired=False))
        else:
            self._mirror.reporter.warn(f"{damage}; no current lock has it, and gc will take it")

    def _is_in_use(self, lock: Lock) -> bool:
        """Whether a lock is in the working tree, pinned, or current in any project."""
        mirror, lock_id = self._mirror, formats.id_of(lock)
        if lock_id in self._known_locks or mirror.backend.stat(layout.pin_key(lock_id)):
            return True
        claims = mirror.entries(f"locks/{lock_id}/", layout.CLAIM)
        return any(not mirror.listed_document(entry.key, Claim).retired for _, entry in claims)

    def _check_lock(self, lock_id: str) -> Lock | None:
        try:
            return read_mirrored_lock(self._mirror, lock_id)
        except UnreadableLock as unreadable:
            key, copy = layout.lock_key(lock_id), self._another_copy(lock_id)
            if copy:
                self._rewrite(key, unreadable.problem, formats.render(copy).encode())
            else:
                # It stays where it is: while it does, no release's gc will run.
                self._faults.append(Fault(key, unreadable.problem, repaired=False))
            return copy

    def _another_copy(self, lock_id: str) -> Lock | None:
        if lock_id in self._known_locks:
            return self._known_locks[lock_id]
        for other in self._others:
            with suppress(UnreadableLock):
                return read_mirrored_lock(other, lock_id)
        return None

    def _check_page(self, key: str, page: bytes) -> None:
        try:
            if read(self._mirror.backend, key) != page:
                self._rewrite(key, "damaged", page)
        except Missing:
            self._rewrite(key, "missing", page)

    def _rewrite(self, key: str, problem: Problem, data: bytes) -> None:
        self._fault(key, problem, partial(self._mirror.backend.write, key, data))

    def _fault(self, key: str, problem: Problem, repair: Callable[[], bool] | None) -> None:
        repaired = False
        if self._writable:
            if problem == "damaged":
                self._set_aside(key)
            repaired = repair is not None and repair()
        self._faults.append(Fault(key, problem, repaired))

    def _set_aside(self, key: str) -> None:
        backend = self._mirror.backend
        with disk.draft_in(self._mirror.transaction().incoming) as draft:
            with draft.open("wb") as copy:
                backend.stream(key, copy.write)
            backend.upload(_ASIDE + key, draft, lambda _: None)
        backend.delete(key)


def _needs_no_replacement() -> bool:
    """Repair a document that nothing depends on: setting it aside was enough."""
    return True
