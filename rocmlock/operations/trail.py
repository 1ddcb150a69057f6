"""The way back: which lock each `rollback` of a target would restore.

Three records can tell, and each counts only where those before it say nothing: this checkout's
journal, the branch's history in git, and the mirror. The mirror comes last because it keeps one
predecessor for each lock, whoever made that step.
"""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

from rocmlock.errors import Error
from rocmlock.git import GitError, git
from rocmlock.lockfile import formats
from rocmlock.lockfile.folder import PYLOCK
from rocmlock.lockfile.journal import Entry, Journal
from rocmlock.lockfile.lock import Lock
from rocmlock.mirror.inventory import (
    Generation,
    UnreadableLock,
    history,
    predecessor_id,
    read_mirrored_lock,
)
from rocmlock.mirror.mirror import Mirror
from rocmlock.project.project import LOCKS, Project

_MOST_COMMITS = 100
#: Keeps apart the commits of one second.
_TICK = 0.001
_UNKNOWN_TIME = float("inf")


@dataclass(frozen=True)
class Step:
    """A lock on the way back."""

    id: str
    #: When it became current. The locks of one command or commit have the very same time.
    since: float
    #: What the journal holds once the target is back at this lock.
    entries: list[Entry]


class Trails:
    """Reads the three records of one project."""

    def __init__(self, project: Project, mirror: Mirror) -> None:
        self._project, self._mirror = project, mirror
        self.journal = Journal(project.root)
        #: The mirror's history, newest first.
        self.generations = history(mirror, project.name)
        self._mirrored = {generation.id: generation for generation in self.generations}
        self._locks = {generation.id: generation.lock for generation in self.generations}
        self._committed = cache(self._read_committed)

    def of(self, target: str, current: Lock | None) -> Iterator[Step]:
        """Yield the current lock, and then the one that each rollback would restore.

        Without a current lock, the first step has an empty id.
        """
        entries = self.journal.entries(target, current)
        if current is None:
            entries = [*entries, Entry("", "created")]
        for position in reversed(range(len(entries))):
            entry, below = entries[position], entries[:position]
            if entry.origin == "replaced":
                yield Step(entry.id, entry.time or 0, [*below, entry])
                continue
            place = entry.stands_for or entry.id
            since, earlier = self._before(target, place, entry.origin == "found" and not below)
            yield Step(entry.id, entry.time or since, [*below, entry])
            if earlier is not None:
                yield from (Step(one, when, [Entry(one, "found")]) for one, when in earlier)
                return

    def lock(self, lock_id: str) -> Lock | None:
        """Return the lock of a step, unless gc has taken it or it is damaged."""
        if lock_id not in self._locks:
            with suppress(UnreadableLock):  # the project may have had another name then
                self._locks[lock_id] = read_mirrored_lock(self._mirror, lock_id)
        return self._locks.get(lock_id)

    def known(self, current: Mapping[str, Lock]) -> list[Generation]:
        """Return the mirror's history, with the current and the previous locks that it lacks."""
        known = dict(self._mirrored)
        for target, now in current.items():
            for step in islice(self.of(target, now), 2):
                if step.id not in known and (lock := self.lock(step.id)):
                    since = min(step.since, time.time())
                    known[step.id] = Generation(id=step.id, lock=lock, since=since, replaces=None)
        return sorted(known.values(), key=lambda generation: generation.since, reverse=True)

    def note_rollback(self, current: Lock | None, wanted: Lock, new: Lock) -> None:
        """Note in the journal that `new` is written for `wanted`, in place of the current lock."""
        wanted_id = formats.id_of(wanted)
        for step in self.of(new.target, current):
            if wanted_id in (step.id, step.entries[-1].stands_for):
                return self.journal.go_back(new, step.entries)
        return self.journal.push(current, new)  # it is not on the way back, so it is a step ahead

    def is_shallow(self) -> bool:
        """Whether this clone lacks part of git's history."""
        with suppress(GitError):
            return git(self._project.root, "rev-parse", "--is-shallow-repository") == "true"
        return False

    def _before(
        self, target: str, lock_id: str, may_ask_mirror: bool
    ) -> tuple[float, list[tuple[str, float]] | None]:
        """Return when a lock came, and the id and time of each before it, or None if unknown."""
        if committed := self._committed(target):
            ids = [generation.id for generation in committed]
            end = len(ids) - ids[::-1].index(lock_id) if lock_id in ids else len(ids)
            stack = [(g.id, g.since) for g in reversed(self._without_undone(committed[:end]))]
            return (stack[0][1], stack[1:]) if lock_id in ids else (_UNKNOWN_TIME, stack)
        return self._since(lock_id), self._in_mirror(lock_id) if may_ask_mirror else None

    def _in_mirror(self, lock_id: str) -> list[tuple[str, float]]:
        chain = [lock_id]
        while known := self._mirrored.get(chain[-1]):
            earlier = predecessor_id(self.generations, known)
            if earlier is None or earlier in chain:
                break
            chain.append(earlier)
        return [(earlier, self._since(earlier)) for earlier in chain[1:]]

    def _since(self, lock_id: str) -> float:
        return self._mirrored[lock_id].since if lock_id in self._mirrored else _UNKNOWN_TIME

    def _without_undone(self, committed: Sequence[Generation]) -> list[Generation]:
        """Replay commits. One that returns to an earlier lock is a rollback of those between."""
        stack: list[Generation] = []
        for commit in committed:
            for position, earlier in enumerate(stack):
                if self._returns_to(commit, earlier):
                    stack[position:] = [replace(commit, since=earlier.since)]
                    break
            else:
                stack.append(commit)
        return stack

    def _returns_to(self, commit: Generation, earlier: Generation) -> bool:
        """A lock that a rollback fitted to other settings has the time of its original."""
        has_its_time = self._since(commit.id) == self._since(earlier.id) != _UNKNOWN_TIME
        was_fitted = has_its_time and commit.lock.inputs != earlier.lock.inputs
        return commit.id == earlier.id or was_fitted

    def _read_committed(self, target: str) -> list[Generation]:
        """Return the locks that this branch has given a target, oldest first."""
        root, path = self._project.root, f"./{LOCKS}/{target}/{PYLOCK}"
        flags = "--first-parent", "--timestamp", f"--max-count={_MOST_COMMITS}"
        try:
            lines = git(root, "rev-list", *flags, "HEAD", "--", path).splitlines()
        except GitError:  # there is no git, no repository or no commit
            return []
        commits = [line.split() for line in reversed(lines)]
        names = "".join(f"{commit}:{path}\n" for _, commit in commits)
        # Each blob follows a line of its own, and so does a commit that deleted the file.
        blobs = git(root, "cat-file", "--batch=%(objectname) blob", stdin=names)
        texts = re.split(r"^[0-9a-f]{40,64}(?: blob|:.* missing)$\n?", blobs, flags=re.M)[1:]
        found, since = [], 0.0
        for (seconds, _), text in zip(commits, texts, strict=True):
            since = max(float(seconds), since + _TICK)
            with suppress(Error):  # a lock that was committed broken never installed anything
                lock = formats.parse(text.removeprefix("\ufeff"), PYLOCK)
                found.append(
                    Generation(id=formats.id_of(lock), lock=lock, since=since, replaces=None)
                )
                self._locks[found[-1].id] = lock
        return found
