"""The locks that each target has had in this checkout, in `.rocmlock/journal.json`.

The mirror's history is shared with other checkouts, and git's lacks what was never committed.
"""

import time
from pathlib import Path
from typing import Literal

import msgspec

from rocmlock import disk
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import Lock
from rocmlock.project.project import WORK


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One lock that a target had."""

    id: str
    #: A command here wrote it over the entry before ("replaced"), or where there was no readable
    #: lock ("created"). Or it came in some other way, as with `git pull` ("found").
    origin: Literal["replaced", "created", "found"]
    #: When the command ran. The locks of one command have the very same time.
    time: float | None = None
    #: The id of the lock whose place it has, if a rollback fitted that one to other settings.
    stands_for: str | None = None


class Journal:
    """A stack of entries for each target. A change pushes one, and a rollback pops."""

    def __init__(self, root: Path) -> None:
        self._path, self._now = root / WORK / "journal.json", time.time()
        self._stacks: dict[str, list[Entry]]
        try:
            self._stacks = msgspec.json.decode(self._path.read_bytes(), type=dict[str, list[Entry]])
        except (FileNotFoundError, msgspec.DecodeError):
            self._stacks = {}

    def entries(self, target: str, current: Lock | None) -> list[Entry]:
        """Return a target's entries, oldest first, up to the lock that it has now."""
        stack = self._stacks.get(target, [])
        if current is None:
            return stack
        current_id = formats.id_of(current)
        for position in reversed(range(len(stack))):
            if stack[position].id == current_id:  # git may have undone the later ones
                return stack[: position + 1]
        return [*stack, Entry(current_id, "found")]

    def push(self, old: Lock | None, new: Lock) -> None:
        """Note that a command is about to write one lock over another."""
        if old != new:
            entry = Entry(formats.id_of(new), "replaced" if old else "created", self._now)
            self._stacks[new.target] = [*self.entries(new.target, old), entry]

    def go_back(self, new: Lock, entries: list[Entry]) -> None:
        """Note that a rollback is about to write a lock in the place of the last entry given."""
        *earlier, last = entries
        place = last.stands_for or last.id
        entry = msgspec.structs.replace(last, id=formats.id_of(new), stands_for=place)
        self._stacks[new.target] = [*earlier, entry]

    def save(self) -> None:
        disk.write_atomically(self._path, msgspec.json.encode(self._stacks))
