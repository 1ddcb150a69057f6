"""`lock`: resolve what has to be, publish each lock in the mirror, then write `locks/`."""

from rocmlock import disk
from rocmlock.errors import Error, UsageError, suggest
from rocmlock.lockfile import folder
from rocmlock.lockfile.diff import Diff, nearest
from rocmlock.lockfile.drift import drift
from rocmlock.lockfile.lock import Lock, LockInputs
from rocmlock.lockfile.staleness import orphans, predates_editables, staleness
from rocmlock.lockfile.warnings import standing_warnings
from rocmlock.mirror.mirror import Mirror
from rocmlock.operations.factories import OpenFiles, Relock
from rocmlock.progress import Reporter
from rocmlock.project.project import LOCKS, Project
from rocmlock.project.target import Target
from rocmlock.resolver.upgrades import UpgradePolicy


def lock(
    project: Project,
    targets: list[Target],
    upgrades: UpgradePolicy,
    *,
    relock: Relock,
    mirror: Mirror,
    open_files: OpenFiles,
    reporter: Reporter,
) -> list[Diff]:
    """Bring the targets' locks up to date. No lock is written unless all of them can be."""
    for notice in project.notices:
        reporter.warn(notice)
    with disk.taking_turns(project.locks_guard, reporter):
        old = _old_locks(project, targets)
        _check_upgraded_names(upgrades, targets, old)
        stale = {t.name for t in targets if staleness(project, t, old.get(t.name))}
        unresolved = [
            (target, old.get(target.name) or nearest(LockInputs.of(target), old.values()))
            for target in targets
            if target.name in stale
            or upgrades != UpgradePolicy()
            or predates_editables(target, old[target.name])
        ]
        new = {lock.target: lock for lock in relock(unresolved, upgrades)} if unresolved else {}

        orphaned = [old[name] for name in orphans(project) if name in old]
        diffs, changed = [], {}
        for target in targets:
            before = old.get(target.name)
            after = new.get(target.name) or old[target.name]
            if after != before or target.name in stale:
                open_files(target, after).restore()
                changed[target.name] = after
            else:
                top_up_mirror(project, target, after, mirror, open_files)
            predecessor = before or nearest(LockInputs.of(target), orphaned)
            diffs.append(Diff(target.name, predecessor, after))
            for warning in standing_warnings(target, after):
                reporter.warn(warning)
        for name, after in changed.items():
            mirror.transaction().publish(after, project.name, replaces=old.get(name))
        folder.write_locks(project.locks, changed.values())
    locks = old | changed
    for difference in drift(locks[t.name] for t in project.targets if t.name in locks):
        reporter.say(str(difference))
    for name in orphans(project):
        reporter.warn(f"{LOCKS}/{name} has no target; remove it, or `lock --check` will fail")
    return diffs


def top_up_mirror(
    project: Project, target: Target, lock: Lock, mirror: Mirror, open_files: OpenFiles
) -> None:
    """Make sure that the mirror holds an existing lock. A read-only one needs only its files."""
    if not mirror.lacks(lock.files):
        if mirror.is_published(lock, project.name) or not mirror.is_writable():
            return
    open_files(target, lock).restore()
    mirror.transaction().publish(lock, project.name)


def _old_locks(project: Project, targets: list[Target]) -> dict[str, Lock]:
    """Read the locks in the working tree. A damaged one is an error only if it is selected."""
    locks, selected = {}, {target.name for target in targets}
    for name in folder.lock_names(project.locks):
        try:
            if found := folder.read_lock(project.locks / name):
                locks[name] = found
        except Error:
            if name in selected:
                raise
    return locks


def _check_upgraded_names(
    upgrades: UpgradePolicy, targets: list[Target], old: dict[str, Lock]
) -> None:
    known = {package.name for lock in old.values() for package in lock.packages}
    known |= {root.name for target in targets for root in target.requirements}
    if unknown := sorted(upgrades.upgraded - known):
        raise UsageError(f"{unknown[0]} is in no lock", hint=suggest(unknown[0], sorted(known)))
