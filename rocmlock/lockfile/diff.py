"""How locks differ: before and after a change, and between one project's targets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from rocmlock.accelerators.packages import TRITONS
from rocmlock.accelerators.stamps import release
from rocmlock.lockfile.lock import Asset, Lock, LockInputs, Package, Patched
from rocmlock.wheel.artifact import Artifact

#: Stands in the place of a package's name. No package can be called this.
NIGHT = "the night"


@dataclass(frozen=True)
class Change:
    """One package whose wheel differs between two locks, or one asset that does."""

    #: An asset's is in parentheses, which no package's can be.
    name: str
    old: Artifact | None
    new: Artifact | None
    #: What each was made from, if it is a derived wheel.
    old_patched: Patched | None = None
    new_patched: Patched | None = None
    #: The asset that each is the first file of.
    old_asset: Asset | None = None
    new_asset: Asset | None = None

    @classmethod
    def between(cls, name: str, old: Package | None, new: Package | None) -> "Change":
        old_file, new_file = (package.file if package else None for package in (old, new))
        return cls(
            name, old_file, new_file, old.patched if old else None, new.patched if new else None
        )

    @classmethod
    def between_assets(cls, name: str, old: Asset | None, new: Asset | None) -> "Change":
        old_file, new_file = (asset.file if asset else None for asset in (old, new))
        return cls(f"({name})", old_file, new_file, old_asset=old, new_asset=new)

    @property
    def versions(self) -> tuple[str, str]:
        """The old and the new version, or an asset's labels. That of an absent side is empty."""
        old, new = (
            asset.label if asset else file.version if file else ""
            for asset, file in ((self.old_asset, self.old), (self.new_asset, self.new))
        )
        return old, new

    @property
    def shown(self) -> tuple[str, str]:
        """The old and the new side, each with the name."""
        old, new = self.versions
        return f"{self.name} {old}", f"{self.name} {new}"

    @property
    def originals(self) -> tuple[Artifact | None, Artifact | None]:
        """The old and the new wheel before any patch."""
        old, new = self.old_patched, self.new_patched
        return old.original if old else self.old, new.original if new else self.new

    @property
    def kind(self) -> Literal["added", "removed", "version", "source", "hash", "patch"]:
        old, new = self.originals
        if not old or not new:
            return "added" if new else "removed"
        if self.versions[0] != self.versions[1]:
            return "version"
        if old.sha256 != new.sha256:
            return "hash"
        return "source" if self.source_changed else "patch"

    @property
    def source_changed(self) -> bool:
        old, new = self.originals
        return bool(old and new and old.source != new.source)

    @property
    def growth(self) -> int:
        """The change of size, in bytes."""
        old, new = self.old_asset or self.old, self.new_asset or self.new
        return (new.size if new else 0) - (old.size if old else 0)


@dataclass(frozen=True)
class Diff:
    """One target's lock before and after. Either is None where the target did not exist."""

    target: str
    old: Lock | None
    new: Lock | None

    @property
    def renamed_from(self) -> str | None:
        return self.old.target if self.old and self.old.target != self.target else None

    @property
    def changes(self) -> list[Change]:
        return self._asset_changes() + self._package_changes()

    def _asset_changes(self) -> list[Change]:
        old, new = ({a.name: a for a in s.assets} if s else {} for s in (self.old, self.new))
        pairs = ((name, old.get(name), new.get(name)) for name in sorted(old | new))
        return [
            Change.between_assets(name, a, b)
            for name, a, b in pairs
            if not (a and b and (a.file.sha256, a.file.source) == (b.file.sha256, b.file.source))
        ]

    def _package_changes(self) -> list[Change]:
        old, new = ({p.name: p for p in s.packages} if s else {} for s in (self.old, self.new))
        pairs = ((name, old.get(name), new.get(name)) for name in sorted(old | new))
        return [
            Change.between(name, a, b)
            for name, a, b in pairs
            if not (a and b and _identity(a) == _identity(b))
        ]


def _identity(package: Package) -> tuple[object, ...]:
    patches = package.patched.patches if package.patched else ()
    return package.file.sha256, package.original.sha256, package.original.source, patches


def _distance(inputs: LockInputs, other: LockInputs) -> tuple[object, ...]:
    gaps = [abs(a - b) for a, b in zip(release(inputs.rocm), release(other.rocm), strict=False)]
    return len(inputs.differences(other)), inputs.python != other.python, gaps


def nearest(inputs: LockInputs, locks: Iterable[Lock]) -> Lock | None:
    """Return the lock whose settings differ least from these."""
    return min(locks, key=lambda lock: (_distance(inputs, lock.inputs), lock.target), default=None)


def pair(old: Mapping[str, Lock], new: Mapping[str, Lock]) -> list[Diff]:
    """Match old locks with new ones. A new target succeeds the nearest one that is gone."""
    gone = {name: lock for name, lock in old.items() if name not in new}
    before = {name: old[name] for name in new if name in old}
    for _, name, former in sorted(
        (_distance(new[name].inputs, gone[former].inputs), name, former)
        for name in new.keys() - old.keys()
        for former in gone
    ):
        if name not in before and former in gone:
            before[name] = gone.pop(former)
    kept = [Diff(name, before.get(name), lock) for name, lock in new.items()]
    return kept + [Diff(name, lock, None) for name, lock in gone.items()]


@dataclass(frozen=True)
class Drift:
    """The night, or an ordinary package, with the targets that have each value of it."""

    name: str
    targets: dict[str, list[str]]

    def __str__(self) -> str:
        values = (f"{value} for {', '.join(names)}" for value, names in self.targets.items())
        return f"the targets differ in {self.name}: {'; '.join(values)}"


def drift(locks: Sequence[Lock], siblings: Mapping[str, str]) -> list[Drift]:
    """Return each thing that these locks could share and do not. `siblings` is by twin."""
    by_name = {lock.target: lock for lock in locks}
    found = _shared_drift(locks)
    for twin in locks:
        if sibling := by_name.get(siblings.get(twin.target, "")):
            found += _stack_drift(twin, sibling)
    return found


def _stack_drift(twin: Lock, sibling: Lock) -> Iterator[Drift]:
    """Yield the releases in which a twin's stack differs. Two nights are compared as such."""
    for package in () if twin.night and sibling.night else twin.packages:
        theirs = sibling.package(package.name)
        if theirs and (package.rocm or theirs.rocm) and package.name not in TRITONS:
            ours, other = package.file.version, theirs.file.version
            if ours.partition("+")[0] != other.partition("+")[0]:
                yield Drift(package.name, {other: [sibling.target], ours: [twin.target]})


def _shared_drift(locks: Iterable[Lock]) -> list[Drift]:
    values: dict[str, dict[str, list[str]]] = {NIGHT: defaultdict(list)}
    for lock in locks:
        if lock.night:
            values[NIGHT][str(lock.night)].append(lock.target)
        for package in lock.packages:
            if not package.rocm:
                versions = values.setdefault(package.name, defaultdict(list))
                versions[package.file.version].append(lock.target)
    return [Drift(name, dict(targets)) for name, targets in values.items() if len(targets) > 1]
