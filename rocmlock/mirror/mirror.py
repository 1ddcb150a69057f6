"""Reading and adding to a mirror, on any store."""

import hashlib
import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.mirror import layout
from rocmlock.mirror.cache import Cache
from rocmlock.mirror.folder import INCOMING
from rocmlock.mirror.layout import Built, Claim, FileId, Marker, Record
from rocmlock.mirror.leases import COLLECTORS, WRITERS, Lease
from rocmlock.mirror.store import Entry, Missing, ReadOnly, Store, Unlistable, Write, read
from rocmlock.progress import Reporter
from rocmlock.threads import gather
from rocmlock.wheel.files import Artifact

Document = TypeVar("Document", bound=msgspec.Struct)


class Damaged(Error):
    def __init__(self, key: str, location: str) -> None:
        super().__init__(f"{key} is damaged in {location}", hint="run `rocmlock mirror verify`")


class Mirror:
    def __init__(self, store: Store, cache: Cache, reporter: Reporter) -> None:
        self.store, self.cache, self._reporter = store, cache, reporter
        self.location = store.location
        self._lease: Lease | None = None
        self._leasing = threading.Lock()
        self._records: dict[str, Record] = {}
        self.exists = self._check_format()

    def close(self) -> None:
        self.end_writing()
        self.store.close()
        self.cache.trim()

    def require_existing(self) -> None:
        if not self.exists:
            raise Error(
                f"there is no mirror at {self.location}",
                hint="check --mirror, ROCMLOCK_MIRROR and the `mirror` key",
            )

    def _check_format(self) -> bool:
        try:
            found = self._decode(layout.MARKER, read(self.store, layout.MARKER), Marker).format
        except Missing as missing:
            if missing.denied:
                cause = f"access to the mirror {self.location} is denied"
                raise Error(cause, hint="check its address and your credentials") from None
            return False
        if found > layout.FORMAT:
            raise Error(
                f"{self.location} has mirror format {found}; this rocmlock reads {layout.FORMAT}",
                hint="upgrade rocmlock",
            )
        return True

    def document(self, key: str, kind: type[Document]) -> Document | None:
        try:
            return self._decode(key, read(self.store, key), kind)
        except Missing:
            return None

    def listed_document(self, key: str, kind: type[Document]) -> Document:
        if (document := self.document(key, kind)) is None:
            hint = "check your credentials; if gc was running, try again"
            raise Error(f"{self.location} lists {key} but does not serve it", hint=hint)
        return document

    def _decode(self, key: str, data: bytes, kind: type[Document]) -> Document:
        try:
            return msgspec.json.decode(data, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise Damaged(key, self.location) from None

    def entries(self, prefix: str, pattern: re.Pattern[str]) -> list[tuple[re.Match[str], Entry]]:
        """Keys of other shapes are not ours, and are left alone."""
        listed = self.store.list(prefix)
        return [(match, entry) for entry in listed if (match := pattern.fullmatch(entry.key))]

    def record(self, key: str) -> Record | None:
        record = self._records.get(key) or self.document(key, Record)
        if record:
            self._records[key] = record
        return record

    def files_from(self, source: str, name: str) -> list[FileId]:
        """One source's files of one project, with the most recently mirrored last."""
        try:
            entries = self.entries(layout.records_prefix(source, name), layout.RECORD)
        except Unlistable:
            return []
        entries.sort(key=lambda pair: pair[1].modified)
        return [FileId.in_key(match) for match, _ in entries]

    def has_file(self, file: Artifact) -> bool:
        entry = self.store.stat(FileId.of(file).key)
        return entry is not None and entry.size == file.size

    def lacks(self, files: Sequence[Artifact]) -> list[Artifact]:
        def is_whole(file: Artifact) -> bool:
            return self.has_file(file) and self.store.stat(layout.record_key_of(file)) is not None

        return [file for file, ok in zip(files, gather(is_whole, files), strict=True) if not ok]

    def stream(self, file: FileId, size: int, write: Write, verb: str) -> bool:
        """Pass on a file's bytes, and say whether they were the right ones. May raise Missing."""
        digest = hashlib.sha256()
        with self._reporter.transfer(verb, file.filename, size) as advance:

            def take(chunk: bytes) -> None:
                write(chunk)
                digest.update(chunk)
                advance(len(chunk))

            self.store.stream(file.key, take)
        return digest.hexdigest() == file.sha256

    def local(self, artifact: Artifact) -> Path | None:
        """A copy on this machine whose hash has just been checked. Raises Damaged."""
        file = FileId.of(artifact)
        if (cached := self.cache.find(file)) and disk.sha256_of(cached) == file.sha256:
            return cached
        with suppress(Missing):
            if self.store.folder:
                if self.stream(file, artifact.size, lambda _: None, "checking"):
                    return self.store.folder / file.key
            else:
                with disk.draft_in(self.cache.incoming) as draft:
                    with draft.open("wb") as copy:
                        intact = self.stream(file, artifact.size, copy.write, "fetching")
                    if intact:
                        return self.cache.keep(draft, file)
            raise Damaged(file.filename, self.location)
        return None

    def begin_writing(self) -> None:
        """Take a lease, once, and wait out any gc. Raises ReadOnly."""
        with self._leasing:
            if self._lease and not self._lease.may_have_lapsed:
                return
            if self._lease:
                self._lease.release()
            self._lease = Lease(self.store, WRITERS)
            if self._lease.live_under(COLLECTORS):
                self._reporter.say("waiting for `rocmlock mirror gc` to finish")
                while self._lease.live_under(COLLECTORS):
                    time.sleep(0.5)
            if not self.exists:
                marker = msgspec.json.encode(Marker(layout.FORMAT))
                self.store.write(layout.MARKER, marker, replace=False)
                self.exists = True

    def end_writing(self) -> None:
        if lease := self._lease:
            self._lease = None
            lease.release()

    def is_writable(self) -> bool:
        try:
            self.begin_writing()
        except ReadOnly:
            return False
        return True

    @property
    def incoming(self) -> Path:
        """Where to put a file that `add_file` will take, so that it need not be copied."""
        folder = self.store.folder / INCOMING if self.store.folder else self.cache.incoming
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def add_file(self, path: Path, file: FileId, *, repair: bool = False) -> Path:
        """Takes over a file in `incoming` whose hash the caller knows. Returns a local copy."""
        self.begin_writing()
        if self.store.folder:
            self.store.upload(file.key, path, lambda _: None)
            path.unlink()
            return self.store.folder / file.key
        size, present = path.stat().st_size, self.store.stat(file.key)
        if repair or not present or present.size != size:
            with self._reporter.transfer("uploading", file.filename, size) as advance:
                self.store.upload(file.key, path, advance)
        return self.cache.keep(path, file)

    def add_record(self, record: Record) -> None:
        self.begin_writing()
        key = layout.record_key_of(record.file)
        self.store.write(key, msgspec.json.encode(record))
        self._records[key] = record

    def add_build(self, key: str, built: Built) -> Built:
        """Returns the build that counts: the first for this key whose wheel is still here."""
        self.begin_writing()
        data = msgspec.json.encode(built)
        if not self.store.write(layout.build_key(key), data, replace=False):
            if first := self.built(key):
                return first
            self.store.write(layout.build_key(key), data)
        return built

    def built(self, key: str) -> Built | None:
        built = self.document(layout.build_key(key), Built)
        return built if built and not self.lacks([built.wheel]) else None

    def has_lock(self, lock_id: str, project: str) -> bool:
        keys = (
            layout.claim_key(lock_id, project),
            layout.page_key(lock_id),
            layout.lock_key(lock_id),
        )
        return all(map(self.store.stat, keys))

    def add_lock(self, lock_id: str, text: str, wheels: Sequence[Artifact], claim: Claim) -> None:
        self.begin_writing()
        self.store.write(layout.page_key(lock_id), layout.lock_page(wheels))
        self.store.write(layout.lock_key(lock_id), text.encode())
        self.add_claim(lock_id, claim)

    def add_claim(self, lock_id: str, claim: Claim) -> None:
        self.begin_writing()
        self.store.write(layout.claim_key(lock_id, claim.project), msgspec.json.encode(claim))
