"""Joining the two sides of a lock that git could not merge."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from packaging.version import Version

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.git import git
from rocmlock.lockfile import formats
from rocmlock.lockfile.folder import PYLOCK
from rocmlock.lockfile.lock import Lock, Package


@dataclass(frozen=True)
class Conflict:
    """The lock of each branch, and the one that both started from if git knows it."""

    ours: Lock
    theirs: Lock
    ancestor: Lock | None = None

    def merged(self, skip_nights: Collection[date]) -> Lock:
        """Return a base for resolving, with the newer pin of each package.

        The stack comes whole from one side, since its packages belong together.
        """
        newer, older = sorted((self.theirs, self.ours), key=self._stack_order, reverse=True)
        if newer.night in skip_nights and older.night not in skip_nights:
            newer, older = older, newer
        ordinary = [p for lock in (older, newer) for p in lock.packages if p not in lock.stack]
        in_stack = {package.name for package in newer.stack}
        ascending = sorted(ordinary, key=self._pin_order)
        return newer.with_pins((p for p in ascending if p.name not in in_stack), of=older)

    def choices(self, lock: Lock) -> Iterator[str]:
        """Yield what the final lock has, wherever the two sides had different wheels."""
        for package in lock.packages:
            ours, theirs = (side.package(package.name) for side in (self.ours, self.theirs))
            if ours and theirs and ours.file.sha256 != theirs.file.sha256:
                if package.file.sha256 == ours.file.sha256:
                    yield f"kept {ours.file}, not {theirs.file.version}"
                elif package.file.sha256 == theirs.file.sha256:
                    yield f"kept {theirs.file}, not {ours.file.version}"
                else:
                    yield f"took {package.file}, since neither side's fits"

    def _stack_order(self, lock: Lock) -> tuple[date, list[tuple[Version, bool]]]:
        in_both = {p.name for p in self.ours.stack} & {p.name for p in self.theirs.stack}
        return lock.night or date.min, [self._pin_order(p) for p in lock.stack if p.name in in_both]

    def _pin_order(self, package: Package) -> tuple[Version, bool]:
        """Of two wheels with one version, such as two commits, the one that changed is newer."""
        has_changed = self.ancestor is not None and package.file not in self.ancestor.wheels
        return Version(package.file.version), has_changed


def read_conflict(folder: Path) -> Conflict | None:
    """Return the sides of a lock that has conflict markers, or None if it has none."""
    path, shown = folder / PYLOCK, f"{folder.parent.name}/{folder.name}/{PYLOCK}"
    if not path.is_file() or not formats.CONFLICT.search(text := disk.read_text(path, Error)):
        return None
    # Outside the markers, the file already mixes both sides. git's index has each one whole.
    ancestor, ours, theirs = (_staged(folder, stage) for stage in (1, 2, 3))
    return Conflict(
        ours or formats.parse(formats.CONFLICT.sub(r"\g<ours>", text), shown),
        theirs or formats.parse(formats.CONFLICT.sub(r"\g<theirs>", text), shown),
        ancestor,
    )


def _staged(folder: Path, stage: int) -> Lock | None:
    with suppress(Error):
        return formats.parse(git(folder, "cat-file", "blob", f":{stage}:./{PYLOCK}"), PYLOCK)
    return None
