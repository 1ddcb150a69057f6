"""`diff` and `history`: how the locks have changed."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from rocmlock.accelerators import commits, packages
from rocmlock.errors import Error
from rocmlock.lockfile import formats
from rocmlock.lockfile.diff import Diff, pair
from rocmlock.lockfile.folder import read_locks, readable_lock
from rocmlock.lockfile.history import locks_at, merge_base
from rocmlock.lockfile.lock import Lock
from rocmlock.mirror.inventory import predecessor_id
from rocmlock.mirror.mirror import Mirror
from rocmlock.operations.trail import Trails
from rocmlock.project.project import Project
from rocmlock.store.endpoints import Endpoints


def diff(project: Project, ref: str) -> list[Diff]:
    """Compare each lock in the working tree with its predecessor at a git ref.

    As in `git diff`, `A..B` compares two commits, and `A...B` shows what B did since they parted.
    """
    if both := re.fullmatch(r"(.*?)(\.\.\.?)(.*)", ref):
        first, second = both[1] or "HEAD", both[3] or "HEAD"
        if both[2] == "...":
            first = merge_base(project, first, second)
        return pair(locks_at(project, first), locks_at(project, second))
    old, new = locks_at(project, ref), read_locks(project.locks)
    targets = {target.name for target in project.targets}
    # The folder of a renamed target often lingers until its successor is committed.
    if new.keys() & targets - old.keys():
        new = {name: lock for name, lock in new.items() if name in targets}
    return pair(old, new)


def commit_ranges(diffs: Sequence[Diff], endpoints: Endpoints) -> list[tuple[str, str]]:
    """Return each pair of PyTorch commits that a lock moves between, as far as the mirror tells."""
    ranges = []
    for change in (change for diff in diffs for change in diff.changes):
        if change.name == packages.TORCH and change.old and change.new:
            with suppress(Error):
                read = (
                    endpoints.mirror.member_of(w, commits.VERSION_FILE)
                    for w in (change.old, change.new)
                )
                first, last = map(commits.commit_in, read)
                ranges += [(first, last)] if first and last and first != last else []
    return list(dict.fromkeys(ranges))


@dataclass(frozen=True, kw_only=True)
class PastLock:
    """A lock that the project has had."""

    id: str
    lock: Lock
    locked: datetime
    is_current: bool
    #: How many rollbacks lead to it from this checkout's lock, if any number does.
    back: int | None
    #: The packages in which it differs from the lock before it, if that is known.
    changed: list[str] | None


def history(project: Project, mirror: Mirror, word: str | None) -> list[PastLock]:
    """Return the locks of the targets that a word names, newest first.

    Without a word, it also has those of targets that the settings no longer have.
    """
    names = [target.name for target in project.select([word] if word else [])]
    locks = {name: lock for name in names if (lock := readable_lock(project.locks / name))}
    current = set(map(formats.id_of, locks.values()))
    trails = Trails(project, mirror)
    generations = trails.known(locks)
    back: dict[str, int] = {}
    before = {g.id: predecessor_id(trails.generations, g) for g in trails.generations}
    for name in names:
        ids = [step.id for step in trails.of(name, locks.get(name))]
        # A lock that the target had twice counts where it is nearest.
        back |= reversed([(lock_id, count) for count, lock_id in enumerate(ids)])
        before |= reversed(list(zip(ids, [*ids[1:], None], strict=True)))

    def changed(lock: Lock, earlier_id: str | None) -> list[str] | None:
        if earlier_id and (earlier := trails.lock(earlier_id)):
            return [change.name for change in Diff(lock.target, earlier, lock).changes]
        return None

    return [
        PastLock(
            id=generation.id,
            lock=generation.lock,
            locked=datetime.fromtimestamp(int(generation.since), UTC),
            is_current=generation.id in current,
            back=back.get(generation.id),
            changed=changed(generation.lock, before.get(generation.id)),
        )
        for generation in generations
        if not word or generation.lock.target in names
    ]
