"""The locks that one project has had, as far as gc has kept them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from rocmlock.lockfile.lock import Lock
from rocmlock.mirror import layout
from rocmlock.mirror.inventory import UnreadableLock, read_mirrored_lock
from rocmlock.mirror.mirror import Mirror
from rocmlock.threads import gather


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
