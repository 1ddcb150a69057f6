"""Adding to a mirror, in the order that its invariants require."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from rocmlock.errors import Error
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import Lock
from rocmlock.mirror import layout, records
from rocmlock.mirror.leases import COLLECTORS, POLL_SECONDS, WRITERS, Lease
from rocmlock.mirror.records import BuildCacheEntry, Claim, FileId, Marker, Pin, Record
from rocmlock.wheel.artifact import Artifact

if TYPE_CHECKING:
    from rocmlock.mirror.mirror import Mirror


class Transaction:
    """A writer's hold on a mirror. While it lasts, gc deletes nothing.

    There is no rollback. A writer that dies leaves only files that no lock names, for gc to take.
    """

    def __init__(self, mirror: "Mirror", lease: Lease) -> None:
        self._mirror, self._backend = mirror, mirror.backend
        self._lease, self._began = lease, time.time()

    @classmethod
    def begin(cls, mirror: "Mirror") -> "Transaction":
        """Take a lease, wait for any gc to end, and create the mirror if it does not exist."""
        transaction = cls(mirror, Lease.take(mirror.backend, WRITERS))
        try:
            transaction._wait_for_gc()
            if not mirror.exists:
                marker = msgspec.json.encode(Marker(layout.FORMAT))
                mirror.backend.write(layout.MARKER, marker, replace=False)
        except BaseException:
            transaction.close()
            raise
        return transaction

    def close(self) -> None:
        self._lease.release()

    @property
    def may_have_lapsed(self) -> bool:
        """Whether the lease went unrenewed for so long that a gc may have run."""
        return self._lease.may_have_lapsed

    @property
    def incoming(self) -> Path:
        """The folder for a file that `add_file` will take, so that it need not be copied."""
        return self._mirror.incoming()

    def add_file(self, path: Path, file: FileId, *, repair: bool = False) -> Path:
        """Take over a file in `incoming` whose hash the caller has checked. Return a local copy.

        With `repair`, it is uploaded even if a file of the right size is there.
        """
        key = layout.file_key(file)
        if self._backend.capabilities.links_uploads:
            self._backend.upload(key, path, lambda _: None)
            path.unlink()
            return self._backend.path_of(key)
        size = path.stat().st_size
        if repair or self._mirror.size_of(file) != size:
            with self._mirror.reporter.transfer("uploading", file.filename, size) as advance:
                self._backend.upload(key, path, advance)
        return self._mirror.cache.keep(path, file)

    def add_record(self, record: Record) -> None:
        """Write the record of a file that is already in the mirror."""
        self._write(layout.record_key_of(record.file), record)
        self._mirror.remember(record)

    def add_build(self, key: str, entry: BuildCacheEntry) -> BuildCacheEntry:
        """Map a build key to a wheel, and return the mapping that counts.

        That is the first one whose wheel is still here, so that everyone locks the same bytes.
        """
        if not self._backend.write(layout.build_key(key), records.encode(entry), replace=False):
            if first := self._mirror.cached_build(key):
                return first
            self._write(layout.build_key(key), entry)
        return entry

    def publish(
        self,
        lock: Lock,
        project: str,
        *,
        replaces: Lock | None = None,
        restores: Lock | None = None,
    ) -> None:
        """Make a lock one of a project's current ones, and retire the one that it replaces.

        A rollback names the earlier lock that it `restores`. The lock then keeps its place in the
        history or, if it is new, shares that one's, so that the next rollback goes further back.
        Raises Error unless every file of the lock is in the mirror.
        """
        if lacking := self._mirror.lacks(lock.files):
            cause = f"{lacking[0].filename} is not in the mirror {self._mirror.location}"
            raise Error(cause, hint="run this command again")
        text = formats.render(lock)
        lock_id = formats.id_of_text(text)
        claim = self._mirror.dated_claim(lock_id, project)
        self._backend.write(layout.page_key(lock_id), layout.lock_page(lock.wheels))
        self._backend.write(layout.lock_key(lock_id), text.encode())
        old_id = formats.id_of(replaces) if replaces and replaces != lock else None
        if restores and not claim:
            if place := self._mirror.dated_claim(formats.id_of(restores), project):
                claim = msgspec.structs.replace(place, target=lock.target, bundled=None)
        if not claim or (old_id and not restores):
            claim = Claim(
                project=project, target=lock.target, mirrored=0, since=self._began, replaces=old_id
            )
        self._write(layout.claim_key(lock_id, project), claim.renewed(retired=False))
        if replaces and old_id and self._backend.stat(layout.lock_key(old_id)):
            unknown = Claim(project=project, target=replaces.target, mirrored=0)
            claim = self._mirror.dated_claim(old_id, project) or unknown
            self._write(layout.claim_key(old_id, project), claim.renewed(retired=True))

    def note_bundle(self, lock: Lock, project: str, created: float) -> None:
        """Record that a published lock came in a bundle which was created at this time."""
        lock_id = formats.id_of(lock)
        claim = self._mirror.claim(lock_id, project)
        if claim and created > (claim.bundled or 0):
            noted = msgspec.structs.replace(claim, bundled=created)
            self._write(layout.claim_key(lock_id, project), noted)

    def add_image_note(self, file: Artifact, subject: str, note: msgspec.Struct) -> None:
        self._write(layout.image_note_key(file.sha256, subject), note)

    def pin(self, lock_id: str, note: str) -> None:
        """Put a lock out of gc's reach."""
        self._write(layout.pin_key(lock_id), Pin(note))

    def unpin(self, lock_id: str) -> None:
        self._backend.delete(layout.pin_key(lock_id))

    def _write(self, key: str, document: msgspec.Struct) -> None:
        self._backend.write(key, records.encode(document))

    def _wait_for_gc(self) -> None:
        if not self._lease.live_under(COLLECTORS):
            return
        self._mirror.reporter.say("waiting for `rocmlock mirror gc` to finish")
        while self._lease.live_under(COLLECTORS):
            # gc may be waiting for this very lease. It does not wait for a later one.
            time.sleep(POLL_SECONDS)
            self._mirror.require_open()
            self._lease.release()
            self._lease = Lease.take(self._backend, WRITERS)
