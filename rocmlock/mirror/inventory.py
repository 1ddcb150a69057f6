"""What a mirror holds: all its locks and files, and the locks that one project has had."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

from rocmlock.errors import Error
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import Lock
from rocmlock.mirror import layout
from rocmlock.mirror.backends.base import Entry, Missing, read
from rocmlock.mirror.mirror import Mirror
from rocmlock.mirror.records import Claim, FileId, Pin
from rocmlock.threads import gather


@dataclass(frozen=True, kw_only=True)
class MirroredLock:
    """A lock in the mirror, with its claims and its pin."""

    id: str
    lock: Lock
    entry: Entry
    claims: list[Claim] = field(default_factory=list)
    pin: Pin | None = None

    @property
    def files(self) -> set[FileId]:
        return set(map(FileId.of, self.lock.files))

    @property
    def mirrored(self) -> float:
        """When any project last made it current or retired it."""
        return max((claim.mirrored for claim in self.claims), default=self.entry.modified)

    def claims_of(self, projects: Collection[str]) -> list[Claim]:
        return [claim for claim in self.claims if claim.project in projects]

    @property
    def is_retired(self) -> bool:
        """Whether every project that used it is known to have moved on."""
        return all(claim.retired for claim in self.claims)


@dataclass(frozen=True)
class Inventory:
    """The locks and files of a mirror."""

    #: Newest first.
    locks: list[MirroredLock]
    files: dict[FileId, Entry]

    def size_of(self, files: set[FileId]) -> int:
        return sum(self.files[file].size for file in files if file in self.files)

    def held_alone(self) -> dict[str, int]:
        """Return the bytes that each lock, and no other, keeps alive."""
        users = Counter(file for lock in self.locks for file in lock.files)
        return {m.id: self.size_of({f for f in m.files if users[f] == 1}) for m in self.locks}

    @property
    def loose(self) -> set[FileId]:
        """The files that no lock names."""
        return self.files.keys() - {file for lock in self.locks for file in lock.files}


class UnreadableLock(Error):
    """A mirrored lock is damaged or missing, so nobody can tell which files it needs."""

    def __init__(self, key: str, problem: Literal["damaged", "missing"], location: str) -> None:
        super().__init__(
            f"{key} is {problem} in {location}",
            hint="run `rocmlock mirror verify` in the project that has this lock, or with --from;\n"
            "if no copy is left, delete that lock's folder and its pin from the mirror",
        )
        self.problem = problem


def read_mirrored_lock(mirror: Mirror, lock_id: str) -> Lock:
    """Return the mirror's copy of a lock, or raise UnreadableLock."""
    key = layout.lock_key(lock_id)
    try:
        text = read(mirror.backend, key).decode("utf-8", "replace")
    except Missing:
        raise UnreadableLock(key, "missing", mirror.location) from None
    if formats.id_of_text(text) != lock_id:
        raise UnreadableLock(key, "damaged", mirror.location)
    return formats.parse(text, key)


def lock_ids(mirror: Mirror) -> list[str]:
    """Return the id of every lock that the mirror holds, or that a claim or pin says it should."""
    sections = ("pins/", layout.PIN), ("locks/", layout.CLAIM), ("locks/", layout.LOCK)
    return sorted({match["id"] for section in sections for match, _ in mirror.entries(*section)})


def inventory(mirror: Mirror) -> Inventory:
    """List a mirror's locks and files. Raise Error rather than leave out an unreadable lock."""
    mirror.require_existing()
    claims = mirror.entries("locks/", layout.CLAIM)
    pinned = {match["id"] for match, _ in mirror.entries("pins/", layout.PIN)}

    def load(lock_id: str) -> MirroredLock:
        keys = [claim.key for match, claim in claims if match["id"] == lock_id]
        return MirroredLock(
            id=lock_id,
            lock=read_mirrored_lock(mirror, lock_id),
            entry=stored[lock_id],
            claims=[mirror.listed_document(key, Claim) for key in keys],
            pin=mirror.listed_document(layout.pin_key(lock_id), Pin) if lock_id in pinned else None,
        )

    ids = lock_ids(mirror)
    stored = {match["id"]: entry for match, entry in mirror.entries("locks/", layout.LOCK)}
    locks = gather(load, ids)
    files = {layout.file_in(match): entry for match, entry in mirror.entries("files/", layout.FILE)}
    return Inventory(
        sorted(locks, key=lambda m: (m.mirrored, str(m.lock.night), m.id), reverse=True), files
    )


@dataclass(frozen=True, kw_only=True)
class Generation:
    """One of a project's locks, with its place in the history."""

    id: str
    lock: Lock
    #: When it became current. For the first release's locks in a copy, it may be when it stopped.
    since: float
    replaces: str | None


def history(mirror: Mirror, project: str) -> list[Generation]:
    """Return a project's locks, newest first. An unreadable one is a warning."""
    mirror.require_existing()

    def load(lock_id: str) -> Generation | None:
        if not (claim := mirror.dated_claim(lock_id, project)):
            return None
        try:
            lock = read_mirrored_lock(mirror, lock_id)
        except UnreadableLock as failure:
            mirror.reporter.warn(f"{failure.cause}; run `rocmlock mirror verify`")
            return None
        return Generation(id=lock_id, lock=lock, since=claim.since or 0, replaces=claim.replaces)

    claims = mirror.entries("locks/", layout.CLAIM)
    ids = [m["id"] for m, entry in claims if entry.key == layout.claim_key(m["id"], project)]
    found = filter(None, gather(load, ids))
    return sorted(found, key=lambda g: (g.since, g.lock.night or date.min, g.id), reverse=True)


def predecessor_id(generations: Sequence[Generation], later: Generation) -> str | None:
    """Return the id of the lock that this one replaced, in whichever checkout last did so.

    The first release did not record that, so for its locks the order of time has to do.
    """
    own = [g.id for g in generations if g.lock.target == later.lock.target]
    return later.replaces or next(iter(own[own.index(later.id) + 1 :]), None)
