"""`lock`: resolve what has to be, publish each lock in the mirror, then write `locks/`."""

from collections.abc import Callable
from dataclasses import dataclass

from rocmlock import disk
from rocmlock.errors import Error, UsageError, suggest
from rocmlock.locker.checks import standing_warnings
from rocmlock.lockfile import folder
from rocmlock.lockfile.diff import Diff, drift, nearest
from rocmlock.lockfile.lock import Lock, LockInputs
from rocmlock.lockfile.merge import Conflict, Dispute, read_conflict
from rocmlock.lockfile.staleness import is_worth_resolving, orphans, staleness
from rocmlock.mirror.mirror import Mirror
from rocmlock.operations.factories import OpenFiles, Relock
from rocmlock.progress import Reporter
from rocmlock.project.project import LOCKS, Project
from rocmlock.project.target import Target
from rocmlock.resolver.upgrades import UpgradePolicy


@dataclass(frozen=True, kw_only=True)
class _Start:
    """What the working tree holds before a `lock`, and what has to be resolved."""

    #: By target. Of a lock with a merge conflict, our side.
    old: dict[str, Lock]
    conflicts: dict[str, Conflict]
    #: The targets whose folders must be written even if their locks stay the same.
    stale: set[str]
    #: Each target with the lock to start from.
    unresolved: list[tuple[Target, Lock | None]]


def lock(
    project: Project,
    targets: list[Target],
    upgrades: UpgradePolicy,
    *,
    relock: Relock,
    mirror: Mirror,
    open_files: OpenFiles,
    reporter: Reporter,
    offline: bool,
    test: Callable[[list[Diff]], None] | None = None,
) -> list[Diff]:
    """Bring the targets' locks up to date. No lock is written unless all of them can be.

    `test` sees the changes before any lock is published, and raises Error to refuse them.
    """
    with disk.taking_turns(project.locks_guard, reporter):
        start = _start(project, targets, upgrades, reporter, offline)
        new = _new_locks(start, targets, upgrades, relock)
        changed = {}
        for target in targets:
            after = new[target.name]
            if after != start.old.get(target.name) or target.name in start.stale:
                folder.require_writable(project.locks / target.name, after)
                open_files(target, after).restore()
                changed[target.name] = after
            else:
                top_up_mirror(project, target, after, mirror, open_files)
            for warning in standing_warnings(target, after):
                reporter.warn(warning)
        diffs = _diffs(project, targets, start.old, new)
        if test and changed:
            test(diffs)
        elif test:
            reporter.say("no lock changes, so the test was not run")
        for name, after in changed.items():
            mirror.transaction().publish(after, project.name, replaces=start.old.get(name))
        folder.write_locks(project.locks, changed.values())
    _tell_of_merges(start.conflicts, new, reporter)
    locks = start.old | changed
    for difference in drift(locks[t.name] for t in project.targets if t.name in locks):
        reporter.say(str(difference))
    for name in orphans(project):
        reporter.warn(f"{LOCKS}/{name} has no target; remove it, or `lock --check` will fail")
    return diffs


def dry_run(
    project: Project,
    targets: list[Target],
    upgrades: UpgradePolicy,
    *,
    preview: Relock,
    reporter: Reporter,
    offline: bool,
) -> list[Diff]:
    """Return what `lock` would change."""
    start = _start(project, targets, upgrades, reporter, offline)
    return _diffs(project, targets, start.old, _new_locks(start, targets, upgrades, preview))


def top_up_mirror(
    project: Project, target: Target, lock: Lock, mirror: Mirror, open_files: OpenFiles
) -> None:
    """Make sure that the mirror holds an existing lock. A read-only one needs only its files."""
    if not mirror.lacks(lock.files):
        if mirror.is_published(lock, project.name) or not mirror.is_writable():
            return
    open_files(target, lock).restore()
    mirror.transaction().publish(lock, project.name)


def _start(
    project: Project,
    targets: list[Target],
    upgrades: UpgradePolicy,
    reporter: Reporter,
    offline: bool,
) -> _Start:
    for notice in project.notices:
        reporter.warn(notice)
    old, conflicts = _old_locks(project, targets)
    _check_upgraded_names(upgrades, targets, old)
    bases = old | {
        t.name: _merged(t, conflicts[t.name], upgrades) for t in targets if t.name in conflicts
    }
    stale = {
        t.name for t in targets if t.name in conflicts or staleness(project, t, old.get(t.name))
    }
    names = stale | {
        target.name
        for target in targets
        if target.name in old
        if upgrades != UpgradePolicy()
        or is_worth_resolving(target, old[target.name], offline=offline)
    }
    unresolved = [
        (target, bases.get(target.name) or nearest(LockInputs.of(target), bases.values()))
        for target in targets
        if target.name in names or target.twin_of in names
    ]
    return _Start(old=old, conflicts=conflicts, stale=stale, unresolved=unresolved)


def _old_locks(
    project: Project, targets: list[Target]
) -> tuple[dict[str, Lock], dict[str, Conflict]]:
    """Read the locks in the working tree. A damaged one is an error only if it is selected."""
    locks, conflicts, selected = {}, {}, {target.name for target in targets}
    for name in folder.lock_names(project.locks):
        try:
            if found := folder.read_lock(project.locks / name):
                locks[name] = found
        except Error:
            if name in selected:
                if not (conflict := read_conflict(project.locks / name)):
                    raise
                locks[name], conflicts[name] = conflict.ours, conflict
    return locks, conflicts


def _merged(target: Target, conflict: Conflict, upgrades: UpgradePolicy) -> Lock:
    """Return the base that a conflict gives. Raise Error for a dispute that no flag settles."""
    base, disputes = conflict.merged(target)
    moves_stack = upgrades.night or upgrades.upgrades(target.stack.core)
    unsettled = [
        dispute
        for dispute in disputes
        if not (upgrades.upgrades(dispute.ours.name) or (dispute.ours.rocm and moves_stack))
    ]
    if not unsettled:
        return base
    facts, ours, theirs = [], [], []
    for dispute in unsettled:
        was = f"; it was {dispute.ancestor.file.version}" if dispute.ancestor else ""
        facts.append(f"ours has {dispute.ours.file}, theirs {dispute.theirs.file.version}{was}")
        for_ours, for_theirs = _settling_flags(conflict, dispute)
        ours.append(for_ours)
        theirs.append(for_theirs)
    commands = dict.fromkeys(f"`rocmlock lock {' '.join(flags)}`" for flags in (ours, theirs))
    why = "both sides moved a pin" if conflict.ancestor else "git has no common ancestor for it"
    raise Error(
        f"cannot merge {LOCKS}/{target.name}: {why}",
        *facts,
        hint="choose, with " + "\nor ".join(commands),
    )


def _settling_flags(conflict: Conflict, dispute: Dispute) -> tuple[str, str]:
    """Return the flag of `lock` that takes our pin, and the one that takes theirs."""
    ours, theirs = dispute.ours.file, dispute.theirs.file
    if dispute.ours.rocm and conflict.ours.night and conflict.theirs.night:
        return f"--night {conflict.ours.night}", f"--night {conflict.theirs.night}"
    if ours.version == theirs.version:  # two commits, or two uploads: take what is there today
        return f"-P {ours.name}", f"-P {ours.name}"
    return f"-P {ours.name}=={ours.version}", f"-P {ours.name}=={theirs.version}"


def _new_locks(
    start: _Start, targets: list[Target], upgrades: UpgradePolicy, relock: Relock
) -> dict[str, Lock]:
    resolved = relock(start.unresolved, upgrades) if start.unresolved else []
    locks = start.old | {lock.target: lock for lock in resolved}
    return {target.name: locks[target.name] for target in targets}


def _diffs(
    project: Project, targets: list[Target], old: dict[str, Lock], new: dict[str, Lock]
) -> list[Diff]:
    orphaned = [old[name] for name in orphans(project) if name in old]
    return [
        Diff(t.name, old.get(t.name) or nearest(LockInputs.of(t), orphaned), new[t.name])
        for t in targets
    ]


def _tell_of_merges(
    conflicts: dict[str, Conflict], new: dict[str, Lock], reporter: Reporter
) -> None:
    if conflicts:
        reporter.say(f"merged the conflict in {LOCKS}/")
        choices = (line for name in conflicts for line in conflicts[name].choices(new[name]))
        for line in dict.fromkeys(choices):
            reporter.say(f"  {line}")
        reporter.say(f"next: git add {LOCKS}")


def _check_upgraded_names(
    upgrades: UpgradePolicy, targets: list[Target], old: dict[str, Lock]
) -> None:
    known = {package.name for lock in old.values() for package in lock.packages}
    known |= {root.name for target in targets for root in target.requirements}
    if unknown := sorted(upgrades.upgraded - known):
        raise UsageError(f"{unknown[0]} is in no lock", hint=suggest(unknown[0], sorted(known)))
