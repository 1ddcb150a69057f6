"""Checking a mirror: rehash everything, set damage aside, and repair what can be."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

import msgspec

from rocmlock import disk
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import Lock
from rocmlock.mirror import layout
from rocmlock.mirror.backends.base import Entry, Missing, read
from rocmlock.mirror.inventory import UnreadableLock, lock_ids, read_mirrored_lock
from rocmlock.mirror.mirror import Damaged, Mirror
from rocmlock.mirror.records import BuildCacheEntry, Claim, FileId, Marker, Pin, Record
from rocmlock.threads import gather
from rocmlock.wheel.artifact import BUILT, Artifact

_ASIDE = "damaged/"
_HASHING_THREADS = 4

Problem = Literal["damaged", "missing"]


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


def verify(
    mirror: Mirror,
    known_locks: Sequence[Lock],
    others: Sequence[Mirror],
    restore: Callable[[Artifact], bool],
) -> Report:
    """Check every object in a mirror, and repair it if the mirror is writable.

    A lock is repaired from `known_locks` or from one of the `others`. A file is repaired by
    `restore`, which returns whether it found a good copy and put it into the mirror.
    """
    mirror.require_existing()
    check = _Verification(mirror, known_locks, others, restore)
    # What refers is listed first, so that a writer at work cannot make anything look missing.
    locked = [file for lock in check.locks() for file in lock.files]
    records = check.read_records()
    check.documents()
    files = {layout.file_in(match): entry for match, entry in mirror.entries("files/", layout.FILE)}
    check.files_and_records(files, records, locked)
    return Report(len(files), sum(entry.size for entry in files.values()), check.faults)


class _Verification:
    def __init__(
        self,
        mirror: Mirror,
        known_locks: Sequence[Lock],
        others: Sequence[Mirror],
        restore: Callable[[Artifact], bool],
    ) -> None:
        self._mirror, self._others, self._restore = mirror, others, restore
        self._known_locks = {formats.id_of(lock): lock for lock in known_locks}
        self._writable = mirror.is_writable()
        self.faults: list[Fault] = []

    def locks(self) -> list[Lock]:
        """Check each lock and its page, and return those that could be read."""
        locks = []
        for lock_id in lock_ids(self._mirror):
            if lock := self._check_lock(lock_id):
                locks.append(lock)
                self._check_page(layout.page_key(lock_id), layout.lock_page(lock.wheels))
        return locks

    def read_records(self) -> dict[str, Artifact | None]:
        """Return the file that each record describes, or None for a damaged record, by key."""

        def load(key: str) -> Artifact | None:
            with suppress(Damaged):
                file = self._mirror.listed_document(key, Record).file
                return file if layout.record_key_of(file) == key else None
            return None

        keys = [entry.key for _, entry in self._mirror.entries("records/", layout.RECORD)]
        return dict(zip(keys, gather(load, keys), strict=True))

    def documents(self) -> None:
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
                        self._rewrite(entry.key, "damaged", msgspec.json.encode(stand_in))
                    else:
                        self._fault(entry.key, "damaged", _needs_no_replacement)

    def files_and_records(
        self,
        files: dict[FileId, Entry],
        records: dict[str, Artifact | None],
        locked: list[Artifact],
    ) -> None:
        """Rehash the files, and check that each recorded or locked one is there with its record."""

        def is_intact(file: FileId) -> bool:
            return self._mirror.stream(file, files[file].size, lambda _: None, "checking")

        intact = gather(is_intact, files, _HASHING_THREADS)
        damaged = {file for file, ok in zip(files, intact, strict=True) if not ok}
        known = {FileId.of(file): file for file in [*filter(None, records.values()), *locked]}
        broken = damaged | (known.keys() - files.keys())

        # Restoring a broken file writes its record too, so only intact files are of interest here.
        needed = {layout.record_key_of(f): f for f in locked if FileId.of(f) not in broken}
        for key in sorted(records.keys() | needed.keys()):
            if not records.get(key):
                repair = partial(self._restore, needed[key]) if key in needed else None
                problem: Problem = "damaged" if key in records else "missing"
                self._fault(key, problem, repair or _needs_no_replacement)

        # A rebuild needs its inputs, so built files come last.
        for file in sorted(broken, key=lambda f: (f in known and known[f].source == BUILT, f)):
            repair = partial(self._restore, known[file]) if file in known else None
            self._fault(layout.file_key(file), "damaged" if file in damaged else "missing", repair)

    def _check_lock(self, lock_id: str) -> Lock | None:
        try:
            return read_mirrored_lock(self._mirror, lock_id)
        except UnreadableLock as unreadable:
            key, copy = layout.lock_key(lock_id), self._another_copy(lock_id)
            if copy:
                self._rewrite(key, unreadable.problem, formats.render(copy).encode())
            else:
                # It stays where it is: while it does, no release's gc will run.
                self.faults.append(Fault(key, unreadable.problem, repaired=False))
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
        self.faults.append(Fault(key, problem, repaired))

    def _set_aside(self, key: str) -> None:
        backend = self._mirror.backend
        with disk.draft_in(self._mirror.transaction().incoming) as draft:
            if backend.folder:
                disk.link_or_copy(backend.folder / key, draft)
            else:
                with draft.open("wb") as copy:
                    backend.stream(key, copy.write)
            backend.upload(_ASIDE + key, draft, lambda _: None)
        backend.delete(key)


def _needs_no_replacement() -> bool:
    """Repair a document that nothing depends on: setting it aside was enough."""
    return True
