"""`lock`: resolve what has to be, publish each lock in the mirror, then write `locks/`."""

from dataclasses import dataclass

from rocmlock import disk
from rocmlock.errors import Error, UsageError, suggest
from rocmlock.locker.checks import standing_warnings
from rocmlock.locker.locker import Locker
from rocmlock.locker.patching import check_use
from rocmlock.lockfile import folder
from rocmlock.lockfile.diff import Diff, drift, nearest
from rocmlock.lockfile.lock import Lock, LockInputs
from rocmlock.lockfile.merge import Conflict, Dispute, read_conflict
from rocmlock.lockfile.staleness import is_worth_resolving, orphans, staleness
from rocmlock.operations.trial import LockTest
from rocmlock.progress import Reporter
from rocmlock.project.project import LOCKS, Project
from rocmlock.project.target import Target
from rocmlock.resolver.upgrades import UpgradePolicy
from rocmlock.store.locks import LockStore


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


@dataclass(frozen=True, kw_only=True)
class LockUpdater:
    """Brings a project's locks up to date."""

    project: Project
    locker: Locker
    store: LockStore
    reporter: Reporter

    def lock(
        self, targets: list[Target], upgrades: UpgradePolicy, test: LockTest | None = None
    ) -> list[Diff]:
        """Write the targets' new locks. None is written unless all can be, and `test` passes."""
        project, reporter = self.project, self.reporter
        with disk.taking_turns(project.locks_guard, reporter):
            start = self._start(targets, upgrades)
            new = self._new_locks(start, targets, upgrades, preview=False)
            changed = {
                name: lock
                for name, lock in new.items()
                if lock != start.old.get(name) or name in start.stale
            }
            for target in targets:
                if target.name in changed:
                    folder.require_writable(project.locks / target.name, new[target.name])
                else:
                    self.store.keep(new[target.name], project.name)
                for warning in standing_warnings(target, new[target.name]):
                    reporter.warn(warning)
            diffs = _diffs(project, targets, start.old, new)
            if test and changed:
                test.run(diffs)
            elif test:
                reporter.say("no lock changes, so the test was not run")
            self.store.publish(list(changed.values()), project.name, replacing=start.old)
            folder.write_locks(project.locks, changed.values())
        _tell_of_merges(start.conflicts, new, reporter)
        locks = start.old | changed
        in_order = [locks[target.name] for target in project.targets if target.name in locks]
        for difference in drift(in_order, project.siblings):
            reporter.say(str(difference))
        for name in orphans(project):
            reporter.warn(f"{LOCKS}/{name} has no target; remove it, or `lock --check` will fail")
        return diffs

    def dry_run(self, targets: list[Target], upgrades: UpgradePolicy) -> list[Diff]:
        """Return what `lock` would change."""
        start = self._start(targets, upgrades)
        new = self._new_locks(start, targets, upgrades, preview=True)
        return _diffs(self.project, targets, start.old, new)

    def _new_locks(
        self, start: _Start, targets: list[Target], upgrades: UpgradePolicy, *, preview: bool
    ) -> dict[str, Lock]:
        bases = start.unresolved
        resolved = self.locker.lock(bases, upgrades, preview=preview) if bases else []
        locks = start.old | {lock.target: lock for lock in resolved}
        for warning in check_use(self.project, locks):
            self.reporter.warn(warning)
        return {target.name: locks[target.name] for target in targets}

    def _start(self, targets: list[Target], upgrades: UpgradePolicy) -> _Start:
        project = self.project
        for notice in project.notices:
            self.reporter.warn(notice)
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
            or is_worth_resolving(target, old[target.name], offline=self.locker.offline)
            or self.locker.may_be_steered(old[target.name])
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
    # Two commits, two uploads or two assets: take what is there today.
    if ours.version == theirs.version or ours.is_asset:
        return f"-P {ours.name}", f"-P {ours.name}"
    return f"-P {ours.name}=={ours.version}", f"-P {ours.name}=={theirs.version}"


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
        reporter.say_last(f"next: git add {LOCKS}")


def _check_upgraded_names(
    upgrades: UpgradePolicy, targets: list[Target], old: dict[str, Lock]
) -> None:
    known = {package.name for lock in old.values() for package in lock.packages}
    known |= {root.name for target in targets for root in target.requirements}
    known |= {name for target in targets for name in LockInputs.of(target).assets}
    if unknown := sorted(upgrades.upgraded - known):
        raise UsageError(f"{unknown[0]} is in no lock", hint=suggest(unknown[0], sorted(known)))
