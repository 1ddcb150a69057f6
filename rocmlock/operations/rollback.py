"""`rollback`: go back to earlier locks from the mirror, without an index."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from packaging.version import Version

from rocmlock import disk
from rocmlock.errors import Blocker, Error, UsageError
from rocmlock.locker.locker import Locker
from rocmlock.lockfile import folder, formats
from rocmlock.lockfile.diff import Diff
from rocmlock.lockfile.lock import Lock, LockInputs, Package
from rocmlock.lockfile.staleness import changed_settings, staleness
from rocmlock.mirror.inventory import Generation
from rocmlock.operations.trail import Trails
from rocmlock.project.project import Project, only_one
from rocmlock.project.target import Target
from rocmlock.resolver.upgrades import UpgradePolicy
from rocmlock.store.locks import LockStore


def needs_index(project: Project, targets: Sequence[Target]) -> bool:
    """Whether fitting an earlier lock to today's settings may take more than the mirror.

    If the locks are current, the mirror has all that the settings need, except upload times.
    """
    return any(
        staleness(project, target, folder.readable_lock(project.locks / target.name))
        or (target.exclude_newer and target.exclude_newer.recorded)
        for target in targets
    )


def rollback(
    project: Project, targets: Sequence[Target], to: str | None, locker: Locker, store: LockStore
) -> list[Diff]:
    """Restore the lock whose id starts with `to`, or undo the last change to these targets.

    A lock whose settings still stand comes back byte for byte. Of any other, the pins do.
    """
    reporter = store.reporter
    with disk.taking_turns(project.locks_guard, reporter):
        current = {
            t.name: lock for t in targets if (lock := folder.readable_lock(project.locks / t.name))
        }
        trails = Trails(project, store.mirror)
        if to:
            wanted = _named(trails.known(current), targets, to)
        else:
            wanted = _before_last_change(trails, targets, current)
        chosen = [target for target in targets if target.name in wanted]
        outdated = [t for t in chosen if changed_settings(t, wanted[t.name])]
        new = wanted | _with_todays_settings(outdated, wanted, current, locker)
        for target in outdated:
            _require_stack(target, wanted[target.name], new[target.name])
        stayed = {t.name: list(_what_stayed(wanted[t.name], new[t.name])) for t in outdated}
        is_idle = all(lock == current.get(name) for name, lock in new.items())
        if is_idle and (not to or any(stayed.values())):
            raise Error(
                "the settings still ask for the last change, so a rollback would change nothing",
                *dict.fromkeys(line for lines in stayed.values() for line in lines),
                hint="undo it in the settings, or go past it with --to; see `rocmlock history`",
            )
        for target in chosen:
            folder.require_writable(project.locks / target.name, new[target.name])
        store.publish(list(new.values()), project.name, replacing=current, restoring=wanted)
        for name, lock in new.items():
            trails.note_rollback(current.get(name), wanted[name], lock)
        trails.journal.save()
        folder.replace_folders(project.locks, new.values())
    for name, lines in stayed.items():
        reporter.say(f"the settings of {name} have changed, so only pins were restored")
        for line in lines:
            reporter.warn(line)
    for target in chosen:
        if (night := new[target.name].night) in target.skip_nights:
            reporter.warn(f"{target.name} is back at {night}, which is in `skip-nights`")
    if any(formats.layers(current[n]) and not formats.layers(new[n]) for n in new if n in current):
        reporter.warn("this older lock has no layers; run `rocmlock dockerfile --update` again")
    return [Diff(target.name, current.get(target.name), new[target.name]) for target in chosen]


def _named(
    generations: Sequence[Generation], targets: Sequence[Target], prefix: str
) -> dict[str, Lock]:
    """Return the lock with this id for its target, and what that target's twin had beside it."""
    found = [g for g in generations if g.id.startswith(prefix.strip().lower())]
    if len(found) != 1:
        cause = f"{len(found)} of this project's locks have an id that starts with {prefix}"
        raise UsageError(
            cause, hint="--to takes an id of `rocmlock history`; for a night, use `lock --night`"
        )
    [named] = found
    own = [target for target in targets if target.name == named.lock.target]
    target = only_one(own or [t for t in targets if not t.twin_of] or targets)
    wanted = {target.name: named.lock}
    for twin in (t for t in targets if t.twin_of == target.name):
        if beside := _beside(named, [g for g in generations if g.lock.target == twin.name]):
            wanted[twin.name] = beside.lock
    return wanted


def _beside(named: Generation, of_twin: Sequence[Generation]) -> Generation | None:
    """Return the twin's lock of the same command, else of the same night, else the one before."""
    earlier = [g for g in of_twin if g.since <= named.since]
    together = [g for g in earlier if g.since == named.since]
    alike = [g for g in (*earlier, *of_twin) if g.lock.night and g.lock.night == named.lock.night]
    return next(iter(together or alike or earlier), None)


def _before_last_change(
    trails: Trails, targets: Sequence[Target], current: Mapping[str, Lock]
) -> dict[str, Lock]:
    """Return the earlier lock of each target that the latest command or commit changed."""
    name_one = "see `rocmlock history`, and name a lock with --to"
    steps = {t.name: list(islice(trails.of(t.name, current.get(t.name)), 2)) for t in targets}
    steps = {name: pair for name, pair in steps.items() if len(pair) == 2}
    if not steps:
        raise Error(
            f"this checkout has no earlier lock of {', '.join(t.name for t in targets)}",
            hint=f"run `git fetch --unshallow`, or {name_one}" if trails.is_shallow() else name_one,
        )
    latest, wanted = max(now.since for now, _ in steps.values()), {}
    for name, (now, before) in steps.items():
        if now.since == latest:
            if not (lock := trails.lock(before.id)):
                raise Error(
                    f"the mirror has lost {before.id[:12]}, the lock that {name} had before",
                    hint=name_one,
                )
            wanted[name] = lock
    return wanted


def _require_stack(target: Target, wanted: Lock, new: Lock) -> None:
    """Raise Error if the settings have kept the ROCm packages from going back."""
    stack = {package.name for package in wanted.packages if package.rocm}
    changes = Diff(target.name, wanted, new).changes
    if stuck := [c for c in changes if c.name in stack and c.kind == "version"]:
        raise Error(
            f"the settings of {target.name} do not allow that lock's ROCm packages",
            *(f"could not restore {change.old}" for change in stuck),
            f"it {changed_settings(target, wanted)}",
            hint="undo what needs the later ones in the settings, and roll back again",
        )


def _with_todays_settings(
    targets: Sequence[Target],
    wanted: Mapping[str, Lock],
    current: Mapping[str, Lock],
    locker: Locker,
) -> dict[str, Lock]:
    """Resolve from the earlier pins. If their stack no longer fits, show that by keeping ours."""

    def attempt(*, with_stack: bool) -> dict[str, Lock]:
        bases = [(t, _base(t, wanted[t.name], current.get(t.name), with_stack)) for t in targets]
        locks = locker.lock(bases, UpgradePolicy()) if bases else []
        return {lock.target: lock for lock in locks}

    try:
        return attempt(with_stack=True)
    except Blocker:
        return attempt(with_stack=False)


def _base(target: Target, earlier: Lock, current: Lock | None, with_stack: bool) -> Lock:
    """Return the current lock, with each earlier pin that the settings allow."""
    if current is None:
        return earlier
    asked = LockInputs.of(target).assets
    current = current.with_assets(a for a in earlier.assets if a.asked == asked.get(a.name))

    def is_allowed(package: Package) -> bool:
        return target.admits(package.name, Version(package.file.version))

    ordinary = [p for p in earlier.packages if p not in earlier.stack and is_allowed(p)]
    was, now = earlier.inputs, current.inputs
    is_same_index = (was.rocm, was.index) == (now.rocm, now.index)
    if with_stack and is_same_index and all(map(is_allowed, earlier.stack)):
        return current.with_pins([*ordinary, *earlier.stack], of=earlier, without=current.stack)
    return current.with_pins(ordinary, of=earlier)


def _what_stayed(wanted: Lock, new: Lock) -> Iterator[str]:
    """Name each pin that could not be restored, and say why."""
    for change in Diff(new.target, wanted, new).changes:
        old, needed = change.shown[0], change.versions[1]
        if change.kind == "patch":
            yield f"{change.new} has the patches that the settings give it now"
        elif change.old and change.new:
            yield f"could not restore {old}; the settings need {needed}"
        elif change.old:
            yield f"could not restore {old}; the settings no longer lead to it"
