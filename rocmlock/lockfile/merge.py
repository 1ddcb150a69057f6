"""A three-way merge of a lock that git could not merge.

Each ordinary pin and each asset is merged by itself. The ROCm packages are merged as one.
A side that left a pin alone gives way to one that moved it, in either direction. If both moved it
forward, the newer wins. Anything else is a dispute, which only the user can settle.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.git import git
from rocmlock.lockfile import formats
from rocmlock.lockfile.folder import PYLOCK
from rocmlock.lockfile.lock import Asset, Lock, LockInputs, Package
from rocmlock.project.target import Target

#: A hunk in git's style diff3 or zdiff3, which has the ancestor's lines in the middle.
_HUNK_WITH_ANCESTOR = re.compile(
    r"^<{7}.*?^\|{7}[^\n]*\n(?P<ancestor>.*?)^={7}\n.*?^>{7}[^\n]*\n?", re.M | re.S
)


class Dispute(NamedTuple):
    """A pin on which neither side has the better claim. For the stack, it is its main package.

    An asset is given as a package of its first file.
    """

    ours: Package
    theirs: Package
    ancestor: Package | None


class Merged(NamedTuple):
    #: The base for resolving. Where there is a dispute, it has our pin.
    base: Lock
    disputes: list[Dispute]


@dataclass(frozen=True)
class Conflict:
    """The lock of each branch, and the one that both started from if git knows it."""

    ours: Lock
    theirs: Lock
    ancestor: Lock | None = None

    def merged(self, target: Target) -> Merged:
        """Merge the two sides, as far as the target's settings allow their pins."""
        shared = [p for p in self.ours.packages if self.theirs.package(p.name) and not p.alias_of]
        stack = sorted((p.name for p in shared if p.rocm), key=lambda n: n != target.stack.core)
        disputes = []

        def choose(names: Sequence[str], default: Lock) -> Lock:
            differing = [name for name in names if _differs(self.ours, self.theirs, name)]
            winner = self._winner(names, target) if differing else default
            if winner is None:
                disputes.append(self._dispute(differing[0]))
            return winner or self.ours

        leader = choose(stack, self.ours)
        other = self.theirs if leader is self.ours else self.ours
        pins = [p for p in other.packages if not p.rocm and not leader.package(p.name)]
        for name in (package.name for package in shared if not package.rocm):
            pins += [p for p in choose([name], leader).packages if p.name == name]
        assets = list(other.assets)
        for ours in self.ours.assets:
            theirs = self.theirs.asset(ours.name) or ours
            assets.append((winner := self._winning_asset(ours, theirs, target)) or ours)
            if winner is None:
                disputes.append(Dispute(Package(file=ours.file), Package(file=theirs.file), None))
        return Merged(leader.with_pins(pins, of=other).with_assets(assets), disputes)

    def _winning_asset(self, ours: Asset, theirs: Asset, target: Target) -> Asset | None:
        """Return the side of an asset to take, or None if that is in dispute."""
        asked = LockInputs.of(target).assets.get(ours.name)
        allowed = [side for side in (ours, theirs) if side.asked == asked]
        if len(allowed) < 2 or ours.file.sha256 == theirs.file.sha256:
            return allowed[0] if allowed else ours
        if self.ancestor is None:
            return None
        versions = [Version(side.file.version) for side in allowed]
        if (was := self.ancestor.asset(ours.name)) and was.asked == asked:
            if len(moved := [side for side in allowed if side.file.sha256 != was.file.sha256]) == 1:
                return moved[0]
            if min(versions) < Version(was.file.version):
                return None
        return None if versions[0] == versions[1] else allowed[versions.index(max(versions))]

    def choices(self, lock: Lock) -> Iterator[str]:
        """Yield what the final lock has, wherever the two sides had different wheels."""
        for package in lock.packages:
            ours, theirs = (side.package(package.name) for side in (self.ours, self.theirs))
            if ours and theirs and ours.original.sha256 != theirs.original.sha256:
                if package.original.sha256 == ours.original.sha256:
                    yield f"kept {ours.file}, not {theirs.file.version}"
                elif package.original.sha256 == theirs.original.sha256:
                    yield f"kept {theirs.file}, not {ours.file.version}"
                else:
                    yield f"took {package.file}, which neither side has"
        for asset in lock.assets:
            sides = [side.asset(asset.name) for side in (self.ours, self.theirs)]
            lost = [one for one in sides if one and one.file.sha256 != asset.file.sha256]
            if len(lost) == 2:
                yield f"took {asset}, which neither side has"
            elif lost and all(sides):
                yield f"kept {asset}, not {lost[0].label}"

    def _winner(self, names: Sequence[str], target: Target) -> Lock | None:
        """Return the side to take these packages from, or None if that is in dispute."""
        sides, ancestor = (self.ours, self.theirs), self.ancestor
        allowed = [side for side in sides if _is_allowed(side, names, target)]
        if len(allowed) < len(sides):
            return allowed[0] if allowed else self.ours  # if neither will do, the resolver chooses
        if ancestor is None:
            return None
        inherited = [name for name in names if ancestor.package(name)]
        moved = [side for side in sides if any(_differs(side, ancestor, n) for n in inherited)]
        if len(moved) == 1:
            return moved[0]
        if any(_rank(side, inherited) < _rank(ancestor, inherited) for side in moved):
            return None
        if _rank(self.ours, names) == _rank(self.theirs, names):
            return None  # such as two commits with one version
        return max(sides, key=lambda side: _rank(side, names))

    def _dispute(self, name: str) -> Dispute:
        [ours], [theirs] = _packages(self.ours, [name]), _packages(self.theirs, [name])
        return Dispute(ours, theirs, self.ancestor.package(name) if self.ancestor else None)


def _packages(lock: Lock, names: Sequence[str]) -> list[Package]:
    return [package for name in names if (package := lock.package(name))]


def _differs(first: Lock, second: Lock, name: str) -> bool:
    """Whether two locks chose different files. Two builds of one source are the same choice."""
    [one], [other] = _packages(first, [name]), _packages(second, [name])
    return one.upstream_file.sha256 != other.upstream_file.sha256


def _rank(lock: Lock, names: Sequence[str]) -> tuple[date, list[Version]]:
    """Return a key that is larger for newer pins of these packages."""
    packages = _packages(lock, names)
    night = lock.night if any(package.rocm for package in packages) else None
    return night or date.min, [Version(package.file.version) for package in packages]


def _is_allowed(lock: Lock, names: Sequence[str], target: Target) -> bool:
    night, versions = _rank(lock, names)
    return night not in target.skip_nights and all(map(target.admits, names, versions))


def read_conflict(folder: Path) -> Conflict | None:
    """Return the sides of a lock that has conflict markers, or None if it has none."""
    path, shown = folder / PYLOCK, f"{folder.parent.name}/{folder.name}/{PYLOCK}"
    if not path.is_file() or not formats.CONFLICT.search(text := disk.read_text(path, Error)):
        return None
    # Outside the markers, the file already mixes both sides. git's index has each one whole.
    ancestor, ours, theirs = (_staged(folder, stage) for stage in (1, 2, 3))
    if ours and theirs:
        return Conflict(ours, theirs, ancestor)
    return Conflict(
        formats.parse(formats.CONFLICT.sub(r"\g<ours>", text), shown),
        formats.parse(formats.CONFLICT.sub(r"\g<theirs>", text), shown),
        _marked_ancestor(text),
    )


def _staged(folder: Path, stage: int) -> Lock | None:
    with suppress(Error):
        return formats.parse(git(folder, "cat-file", "blob", f":{stage}:./{PYLOCK}"), PYLOCK)
    return None


def _marked_ancestor(text: str) -> Lock | None:
    """Return the ancestor from a file's conflict markers, if their style shows it."""
    with suppress(Error):
        return formats.parse(_HUNK_WITH_ANCESTOR.sub(r"\g<ancestor>", text), PYLOCK)
    return None
