"""Adding to one mirror whatever another has and it lacks."""

from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from rocmlock import disk
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import Lock
from rocmlock.mirror import layout, records
from rocmlock.mirror.backends.base import Entry, Missing, read
from rocmlock.mirror.inventory import UnreadableLock, lock_ids, read_mirrored_lock
from rocmlock.mirror.mirror import Damaged, Mirror
from rocmlock.mirror.records import BuildCacheEntry, Claim, FileId, Pin, Record
from rocmlock.threads import gather

_THREADS = 4


@dataclass
class Copied:
    """What was added to the destination, and the keys that it needs and could not be given."""

    files: int = 0
    size: int = 0
    locks: int = 0
    holes: set[str] = field(default_factory=set)


def copy(source: Mirror, destination: Mirror) -> Copied:
    """Copy every sound object that the destination lacks, and report the holes that remain.

    A lock is copied even if it has a hole, since gc would otherwise take its other files.
    """
    source.require_existing()
    # Listing in the reverse of the order of writing means that whatever a listed object refers to
    # is listed too, even while someone writes to the source.
    ids = lock_ids(source)
    listed = {
        pattern: [entry for _, entry in source.entries(prefix, pattern)]
        for prefix, pattern in reversed(layout.SECTIONS)
    }
    destination.transaction()
    copier = _Copier(source, destination)
    copier.files(listed[layout.FILE])
    copier.documents("records/", listed[layout.RECORD], Record)
    copier.documents("builds/", listed[layout.BUILD], BuildCacheEntry)
    locks = gather(copier.lock, ids, _THREADS)
    gather(copier.claim, listed[layout.CLAIM], _THREADS)
    copier.documents("pins/", listed[layout.PIN], Pin)
    copier.find_holes([lock for lock in locks if lock])
    copier.copied.locks = len(copier.new_locks)
    return copier.copied


def _is_unchecked(document: object) -> bool:
    return isinstance(document, Record) and not document.checked


class _Copier:
    def __init__(self, source: Mirror, destination: Mirror) -> None:
        self._source, self._destination = source, destination
        self.copied = Copied()
        self.new_locks: set[str] = set()

    def files(self, entries: list[Entry]) -> None:
        """Copy the files that the destination lacks, or has at another size."""
        sizes = self._sizes_in_destination("files/")
        lacking = [entry for entry in entries if sizes.get(entry.key) != entry.size]
        for entry, is_copied in zip(lacking, gather(self._file, lacking, _THREADS), strict=True):
            if is_copied:
                self.copied.files += 1
                self.copied.size += entry.size
            elif entry.key not in sizes:
                self.copied.holes.add(entry.key)

    def documents(self, prefix: str, entries: list[Entry], kind: type[msgspec.Struct]) -> None:
        """Copy the documents that the destination lacks, or has damaged or unchecked.

        The bytes are copied as they are, so a record is trusted no more there than here.
        """
        sizes = self._sizes_in_destination(prefix)

        def copy_one(entry: Entry) -> None:
            present = None
            with suppress(Damaged):
                present = entry.key in sizes and self._destination.document(entry.key, kind)
            if present and not _is_unchecked(present):
                return
            try:
                offered = self._source.listed_document(entry.key, kind)
            except Damaged:
                if not present:
                    self.copied.holes.add(entry.key)
                return
            if not (present and _is_unchecked(offered)):
                self._destination.backend.write(entry.key, read(self._source.backend, entry.key))

        gather(copy_one, [e for e in entries if sizes.get(e.key) != e.size], _THREADS)

    def lock(self, lock_id: str) -> Lock | None:
        """Give the destination a lock and its page. Return None if neither mirror can read it."""
        with suppress(UnreadableLock):
            return read_mirrored_lock(self._destination, lock_id)
        try:
            lock = read_mirrored_lock(self._source, lock_id)
        except UnreadableLock:
            self.copied.holes.add(layout.lock_key(lock_id))
            return None
        backend = self._destination.backend
        backend.write(layout.page_key(lock_id), layout.lock_page(lock.wheels))
        backend.write(layout.lock_key(lock_id), formats.render(lock).encode())
        self.new_locks.add(lock_id)
        return lock

    def claim(self, entry: Entry) -> None:
        """Copy a claim, unless the destination knows of a later use of that lock."""
        known = None
        with suppress(Damaged):
            known = self._destination.document(entry.key, Claim)
        try:
            claim = self._source.listed_document(entry.key, Claim)
        except Damaged:
            self.copied.holes.add(entry.key)
            claim = Claim.unknown()
        # Within one second, being current counts as the later event: that keeps more.
        if not known or (claim.mirrored, not claim.retired) > (known.mirrored, not known.retired):
            self._destination.backend.write(entry.key, records.encode(claim))

    def find_holes(self, locks: list[Lock]) -> None:
        """Note each file or record that these locks need and the destination does not have."""
        sizes = self._sizes_in_destination("files/") | self._sizes_in_destination("records/")
        for file in {file for lock in locks for file in lock.files}:
            file_key, record_key = layout.file_key(FileId.of(file)), layout.record_key_of(file)
            if sizes.get(file_key) != file.size:
                self.copied.holes.add(file_key)
            elif record_key not in sizes:
                self.copied.holes.add(record_key)

    def _file(self, entry: Entry) -> bool:
        """Copy a file's bytes, if they are right. A hard link would share any later damage."""
        file = FileId(*entry.key.split("/")[1:])
        with disk.draft_in(self._destination.transaction().incoming) as draft, suppress(Missing):
            with draft.open("wb") as copied:
                is_intact = self._source.stream(file, entry.size, copied.write, "copying")
            if is_intact:
                self._destination.backend.upload(entry.key, draft, lambda _: None)
                return True
        return False

    def _sizes_in_destination(self, prefix: str) -> dict[str, int]:
        return {entry.key: entry.size for entry in self._destination.backend.list(prefix)}
