"""`mirror verify`: rehash everything, set damage aside, and repair what can be."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.install.wheel_folder import WheelFolder
from rocmlock.lockfile import pylock
from rocmlock.lockfile.lock import Lock
from rocmlock.mirror import layout
from rocmlock.mirror.layout import Built, Claim, FileId, Pin, Record
from rocmlock.mirror.mirror import Damaged, Mirror
from rocmlock.mirror.store import Missing, read
from rocmlock.operations.session import Session
from rocmlock.operations.steps import history
from rocmlock.operations.steps.inventory import UnreadableLock, lock_ids, read_mirrored_lock
from rocmlock.operations.steps.workshop import Workshop
from rocmlock.threads import gather
from rocmlock.wheel.files import BUILT, Artifact

_ASIDE = "damaged/"


@dataclass(frozen=True)
class Fault:
    key: str
    problem: str
    repaired: bool


@dataclass(frozen=True)
class Report:
    files: int
    size: int
    faults: list[Fault]


class Verification:
    def __init__(self, session: Session, others: Sequence[Mirror]) -> None:
        self._session, self._mirror, self._others = session, session.mirror, others
        self._mirror.require_existing()
        self._writable = self._mirror.is_writable()
        project = session.project_if_any
        self._own = history.current_locks(project) if project else {}
        self._faults: list[Fault] = []

    def run(self) -> Report:
        mirror = self._mirror
        # What refers is listed first, so that a writer at work cannot make anything look missing.
        wanted = [file for lock in self._check_locks() for file in lock.files]
        recorded, unreadable = self._check_records()
        self._check_documents()
        files = {
            FileId.in_key(match): entry for match, entry in mirror.entries("files/", layout.FILE)
        }
        intact = gather(
            lambda f: mirror.stream(f, files[f].size, lambda _: None, "checking"), files, 4
        )
        damaged = {file for file, ok in zip(files, intact, strict=True) if not ok}
        known = {FileId.of(file): file for file in recorded + wanted}
        repair: Callable[[], bool] | None
        broken = damaged | (known.keys() - files.keys())
        needed = {
            layout.record_key_of(file): file for file in wanted if FileId.of(file) not in broken
        }
        for key in sorted(unreadable | (needed.keys() - set(map(layout.record_key_of, recorded)))):
            repair = partial(self._repair_file, needed[key]) if key in needed else lambda: True
            self._fault(key, "damaged" if key in unreadable else "missing", repair)
        # A rebuild needs its inputs, so they are repaired first.
        for file in sorted(broken, key=lambda f: (f in known and known[f].source == BUILT, f)):
            repair = partial(self._repair_file, known[file]) if file in known else None
            self._fault(file.key, "damaged" if file in damaged else "missing", repair)
        return Report(len(files), sum(entry.size for entry in files.values()), self._faults)

    def _fault(self, key: str, problem: str, repair: Callable[[], object] | None) -> None:
        repaired = False
        if self._writable:
            if problem == "damaged":
                self._set_aside(key)
            repaired = bool(repair and repair())
        self._faults.append(Fault(key, problem, repaired))

    def _set_aside(self, key: str) -> None:
        store = self._mirror.store
        with disk.draft_in(self._mirror.incoming) as draft:
            if store.folder:
                disk.link_or_copy(store.folder / key, draft)
            else:
                with draft.open("wb") as copy:
                    store.stream(key, copy.write)
            store.upload(_ASIDE + key, draft, lambda _: None)
        store.delete(key)

    def _check_locks(self) -> list[Lock]:
        mirror, locks = self._mirror, []
        for lock_id in lock_ids(mirror):
            try:
                lock = read_mirrored_lock(mirror, lock_id)
            except UnreadableLock as unreadable:
                key = layout.lock_key(lock_id)
                if not (copy := self._another_copy(lock_id)):
                    # It stays where it is: while it does, no release's gc will run.
                    self._faults.append(Fault(key, unreadable.problem, repaired=False))
                    continue
                lock, text = copy, pylock.render(copy).encode()
                self._fault(key, unreadable.problem, partial(mirror.store.write, key, text))
            locks.append(lock)
            key, page = layout.page_key(lock_id), layout.lock_page(lock.wheels)
            try:
                problem = None if read(mirror.store, key) == page else "damaged"
            except Missing:
                problem = "missing"
            if problem:
                self._fault(key, problem, partial(mirror.store.write, key, page))
        return locks

    def _another_copy(self, lock_id: str) -> Lock | None:
        for lock in self._own.values():
            if pylock.id_of(lock) == lock_id:
                return lock
        for other in self._others:
            with suppress(UnreadableLock):
                return read_mirrored_lock(other, lock_id)
        return None

    def _check_records(self) -> tuple[list[Artifact], set[str]]:
        def load(key: str) -> Artifact | None:
            with suppress(Damaged):
                file = self._mirror.listed_document(key, Record).file
                return file if layout.record_key_of(file) == key else None
            return None

        keys = [entry.key for _, entry in self._mirror.entries("records/", layout.RECORD)]
        files = dict(zip(keys, gather(load, keys), strict=True))
        return list(filter(None, files.values())), {key for key in keys if not files[key]}

    def _check_documents(self) -> None:
        # A claim or pin protects a lock from gc, so an unreadable one is replaced, not dropped.
        for prefix, pattern, kind, stand_in in (
            ("builds/", layout.BUILD, Built, None),
            ("locks/", layout.CLAIM, Claim, Claim(project="unknown", target="unknown", mirrored=0)),
            ("pins/", layout.PIN, Pin, Pin()),
        ):
            for _, entry in self._mirror.entries(prefix, pattern):
                try:
                    self._mirror.document(entry.key, kind)
                except Damaged:
                    write = partial(
                        self._mirror.store.write, entry.key, msgspec.json.encode(stand_in)
                    )
                    self._fault(entry.key, "damaged", write if stand_in else lambda: True)

    def _repair_file(self, file: Artifact) -> bool:
        for source in self._sources(file):
            with suppress(Error):
                if (path := source()) and disk.sha256_of(path) == file.sha256:
                    self._session.intake.add_local(path, file)
                    return True
        return False

    def _sources(self, file: Artifact) -> Iterator[Callable[[], Path | None]]:
        session, project = self._session, self._session.project_if_any
        yield from (partial(mirror.local, file) for mirror in (self._mirror, *self._others))
        for target in project.targets if project else ():
            lock = self._own.get(target.name)
            if project and lock and file.sha256 in {locked.sha256 for locked in lock.files}:
                path = WheelFolder(project.work_folder(target)).path / file.filename
                yield from [partial(Path, path)] * path.is_file()
                yield partial(Workshop(session, target, lock).local, file)
                return
        yield partial(session.intake.from_upstream, file)
