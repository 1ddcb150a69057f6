"""What changed between two sets of locks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from rocmlock.lockfile.lock import Asked, Lock
from rocmlock.rocm.stamps import release
from rocmlock.wheel.files import Artifact


@dataclass(frozen=True)
class Change:
    name: str
    old: Artifact | None
    new: Artifact | None

    @property
    def kind(self) -> Literal["added", "removed", "version", "source", "hash"]:
        if not self.old or not self.new:
            return "added" if self.new else "removed"
        if self.old.version != self.new.version:
            return "version"
        return "hash" if self.old.sha256 != self.new.sha256 else "source"

    @property
    def source_changed(self) -> bool:
        return bool(self.old and self.new and self.old.source != self.new.source)

    @property
    def growth(self) -> int:
        return (self.new.size if self.new else 0) - (self.old.size if self.old else 0)


@dataclass(frozen=True)
class Diff:
    target: str
    old: Lock | None
    new: Lock | None

    @property
    def renamed_from(self) -> str | None:
        return self.old.target if self.old and self.old.target != self.target else None

    @property
    def changes(self) -> list[Change]:
        old, new = ({f.name: f for f in s.wheels} if s else {} for s in (self.old, self.new))
        pairs = ((name, old.get(name), new.get(name)) for name in sorted(old | new))
        return [
            Change(name, a, b)
            for name, a, b in pairs
            if not (a and b and (a.sha256, a.source) == (b.sha256, b.source))
        ]


def _distance(asked: Asked, other: Asked) -> tuple[object, ...]:
    gaps = [abs(a - b) for a, b in zip(release(asked.rocm), release(other.rocm), strict=False)]
    return len(asked.differences(other)), asked.python != other.python, gaps


def nearest(asked: Asked, locks: Iterable[Lock]) -> Lock | None:
    return min(locks, key=lambda lock: (_distance(asked, lock.asked), lock.target), default=None)


def pair(old: Mapping[str, Lock], new: Mapping[str, Lock]) -> list[Diff]:
    """A target that is new takes the nearest one that is gone as its predecessor."""
    gone = {name: lock for name, lock in old.items() if name not in new}
    before = {name: old[name] for name in new if name in old}
    for _, name, former in sorted(
        (_distance(new[name].asked, gone[former].asked), name, former)
        for name in new.keys() - old.keys()
        for former in gone
    ):
        if name not in before and former in gone:
            before[name] = gone.pop(former)
    kept = [Diff(name, before.get(name), lock) for name, lock in new.items()]
    return kept + [Diff(name, lock, None) for name, lock in gone.items()]
