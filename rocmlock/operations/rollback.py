"""`rollback`: go back to earlier locks from the mirror, without git or an index."""

from collections.abc import Iterator, Mapping, Sequence

from packaging.version import Version

from rocmlock import disk
from rocmlock.errors import Blocker, Error, UsageError
from rocmlock.lockfile import folder, formats
from rocmlock.lockfile.diff import Diff
from rocmlock.lockfile.lock import Lock, Package
from rocmlock.lockfile.staleness import changed_settings
from rocmlock.mirror.history import Generation, history, predecessor
from rocmlock.mirror.mirror import Mirror
from rocmlock.operations.factories import OpenFiles, Relock
from rocmlock.progress import Reporter
from rocmlock.project.project import Project, only_one
from rocmlock.project.target import Target
from rocmlock.resolver.upgrades import UpgradePolicy


def rollback(
    project: Project,
    targets: Sequence[Target],
    to: str | None,
    *,
    relock: Relock,
    mirror: Mirror,
    open_files: OpenFiles,
    reporter: Reporter,
) -> list[Diff]:
    """Restore the lock whose id starts with `to`, or undo the last change to these targets.

    A lock whose settings still stand comes back byte for byte. Of any other, the pins do.
    """
    with disk.taking_turns(project.locks_guard, reporter):
        current = {
            t.name: lock for t in targets if (lock := folder.readable_lock(project.locks / t.name))
        }
        generations = history(mirror, project.name)
        if to:
            wanted = _named(generations, targets, to)
        else:
            wanted = _before_last_change(generations, targets, current, reporter)
        chosen = [target for target in targets if target.name in wanted]
        outdated = [t for t in chosen if changed_settings(t, wanted[t.name])]
        new = wanted | _with_todays_settings(outdated, wanted, current, relock)
        stayed = {t.name: list(_what_stayed(wanted[t.name], new[t.name])) for t in outdated}
        if not to and all(lock == current.get(name) for name, lock in new.items()):
            raise Error(
                "the settings still ask for the last change, so a rollback would change nothing",
                *dict.fromkeys(line for lines in stayed.values() for line in lines),
                hint="undo it in the settings, or go past it with --to; see `rocmlock history`",
            )
        for target in chosen:
            folder.require_writable(project.locks / target.name, new[target.name])
            open_files(target, new[target.name]).restore()
        for name, lock in new.items():
            mirror.transaction().publish(
                lock, project.name, replaces=current.get(name), restores=wanted[name]
            )
        folder.write_locks(project.locks, new.values())
    for name, lines in stayed.items():
        reporter.say(f"the settings of {name} have changed, so only pins were restored")
        for line in lines:
            reporter.warn(line)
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
        raise UsageError(cause, hint="see `rocmlock history`")
    [named] = found
    own = [target for target in targets if target.name == named.lock.target]
    target = only_one(own or [t for t in targets if not t.twin_of] or targets)
    wanted = {target.name: named.lock}
    for twin in (t for t in targets if t.twin_of == target.name):
        earlier = (g for g in generations if g.lock.target == twin.name and g.since <= named.since)
        if beside := next(earlier, None):
            wanted[twin.name] = beside.lock
    return wanted


def _before_last_change(
    generations: Sequence[Generation],
    targets: Sequence[Target],
    current: Mapping[str, Lock],
    reporter: Reporter,
) -> dict[str, Lock]:
    """Return the earlier lock of each target that the latest command changed."""
    since = {generation.id: generation.since for generation in generations}
    steps = []
    for target in targets:
        lock_id = formats.id_of(current[target.name]) if target.name in current else ""
        if earlier := predecessor(generations, target.name, lock_id):
            steps.append((since.get(lock_id, float("inf")), earlier.lock))
            if lock_id and lock_id not in since:
                reporter.warn(
                    f"the lock of {target.name} is not in this project's history in the mirror, "
                    "so the newest one there is taken"
                )
    if not steps:
        raise Error(
            f"the mirror has no earlier lock of {', '.join(target.name for target in targets)}",
            hint="see `rocmlock history`, and name one with --to; gc may have taken the others",
        )
    latest = max(time for time, _ in steps)
    return {lock.target: lock for time, lock in steps if time == latest}


def _with_todays_settings(
    targets: Sequence[Target],
    wanted: Mapping[str, Lock],
    current: Mapping[str, Lock],
    relock: Relock,
) -> dict[str, Lock]:
    """Resolve from the earlier pins. If their stack no longer fits, keep the current one."""

    def attempt(*, with_stack: bool) -> dict[str, Lock]:
        bases = [(t, _base(t, wanted[t.name], current.get(t.name), with_stack)) for t in targets]
        return {lock.target: lock for lock in relock(bases, UpgradePolicy())} if bases else {}

    try:
        return attempt(with_stack=True)
    except Blocker:
        return attempt(with_stack=False)


def _base(target: Target, earlier: Lock, current: Lock | None, with_stack: bool) -> Lock:
    """Return the current lock, with each earlier pin that the settings allow."""
    if current is None:
        return earlier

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
        if change.old and change.new:
            yield f"could not restore {change.old}; the settings need {change.new.version}"
        elif change.old:
            yield f"could not restore {change.old}; the settings no longer lead to it"
