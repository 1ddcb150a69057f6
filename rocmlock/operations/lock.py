"""`lock`: resolve, mirror, check, write."""

import os
from collections.abc import Iterator

from rocmlock import disk, urls
from rocmlock.errors import Error, UsageError, suggest
from rocmlock.index.pip_config import pip_index_url
from rocmlock.lockfile import folder, pylock
from rocmlock.lockfile.diff import Diff, nearest
from rocmlock.lockfile.lock import Asked, Lock
from rocmlock.mirror.layout import Claim, lock_key
from rocmlock.operations import check
from rocmlock.operations.session import Session
from rocmlock.operations.steps.moves import Moves
from rocmlock.rocm import routing
from rocmlock.settings.project import LOCKS
from rocmlock.target import Target
from rocmlock.threads import gather
from rocmlock.wheel.files import BUILT


def lock(session: Session, targets: list[Target], moves: Moves) -> list[Diff]:
    """No lock is written unless all of them can be."""
    project, reporter = session.project, session.reporter
    for notice in project.notices:
        reporter.warn(notice)
    with session.exclusive(project.locks_guard):
        old = _old_locks(session, targets)
        _check_upgraded_names(moves, targets, old)
        orphans = [old[name] for name in check.orphans(project) if name in old]
        diffs, changed = [], []
        for target in targets:
            before, asked = old.get(target.name), Asked.of(target)
            is_current = check.staleness(project, target, before) is None
            if before and is_current and moves == Moves():
                after = before
            else:
                after = _resolve(session, target, before or nearest(asked, old.values()), moves)
            is_new = after != before or not is_current
            publish(session, target, after, is_new=is_new)
            changed += [after] * is_new
            diffs.append(Diff(target.name, before or nearest(asked, orphans), after))
            for warning in [*_warnings(after), *_replaced_local_wheels(target, after)]:
                reporter.warn(warning)
        folder.write_locks(project.locks, changed)
        for diff in diffs:
            if diff.old and diff.old != diff.new and not diff.renamed_from:
                _retire(session, diff.old)
    for name in check.orphans(project):
        reporter.warn(f"{LOCKS}/{name} has no target; remove it, or `lock --check` will fail")
    if session.has_default_mirror:
        tell = reporter.warn if os.environ.get("CI") else reporter.say
        tell(f"the mirror exists only on this machine, in {session.mirror.location}")
        reporter.say("set `mirror` to a shared folder or s3://bucket/prefix to keep it safe")
    return diffs


def _resolve(session: Session, target: Target, base: Lock | None, moves: Moves) -> Lock:
    session.reporter.say(f"resolving {target.name}")
    if target.pypi.url is None and not session.offline:
        session.background.submit(pip_index_url)  # it takes as long as the import below

    from rocmlock.operations.steps.relock import relock

    return relock(session, target, base, moves)


def publish(session: Session, target: Target, lock: Lock, *, is_new: bool) -> None:
    """Make sure that the mirror holds the lock and every file of it."""
    mirror, text = session.mirror, pylock.render(lock)
    lock_id = pylock.lock_id(text)
    if not is_new and not mirror.lacks(lock.files):
        if mirror.has_lock(lock_id, session.project_name) or not mirror.is_writable():
            return
    from rocmlock.operations.steps.workshop import Workshop

    mirror.begin_writing()
    # Only under the lease is it certain that gc will not take what is there.
    workshop, lacking = Workshop(session, target, lock), mirror.lacks(lock.files)
    gather(workshop.restore, [file for file in lacking if file.source != BUILT])
    for file in mirror.lacks(lacking):
        workshop.restore(file)
    mirror.add_lock(lock_id, text, lock.wheels, Claim.now(session.project_name, lock.target))


def _retire(session: Session, lock: Lock) -> None:
    """gc counts a lock's age from when it was replaced, so that a bump can be rolled back."""
    lock_id = pylock.id_of(lock)
    if session.mirror.store.stat(lock_key(lock_id)):
        claim = Claim.now(session.project_name, lock.target, retired=True)
        session.mirror.add_claim(lock_id, claim)


def _old_locks(session: Session, targets: list[Target]) -> dict[str, Lock]:
    """A damaged lock matters only if it is to be replaced."""
    locks, selected = {}, {target.name for target in targets}
    for name in folder.lock_names(session.project.locks):
        try:
            if found := folder.read_lock(session.project.locks / name):
                locks[name] = found
        except Error:
            if name in selected:
                raise
    return locks


def _check_upgraded_names(moves: Moves, targets: list[Target], old: dict[str, Lock]) -> None:
    known = {package.name for lock in old.values() for package in lock.packages}
    known |= {wanted.name for target in targets for wanted in target.requirements}
    for name in sorted(moves.upgraded - known):
        raise UsageError(f"{name} is in no lock", hint=suggest(name, sorted(known)))


def _replaced_local_wheels(target: Target, lock: Lock) -> list[str]:
    warnings = []
    for name, source in target.sources.items():
        path, package = urls.local_path(source.url or ""), lock.package(name)
        if package and path and path.is_file() and disk.sha256_of(path) != package.file.sha256:
            warnings.append(
                f"{path.name} has changed since it was locked; "
                f"take it with `rocmlock lock --upgrade-package {name}`"
            )
    return warnings


def _warnings(lock: Lock) -> Iterator[str]:
    torch = lock.package(routing.TORCH)
    for package in lock.packages:
        for arch, verdict in package.archs.items():
            if verdict == "partial":
                yield f"only some GPU libraries of {package.file} have code for {arch}"
        if torch and package.torch not in (None, torch.file.version):
            yield (
                f"{package.name} was first locked with torch {package.torch}, and torch is now "
                f"{torch.file.version}; compile it again and run "
                f"`rocmlock lock --upgrade-package {package.name}`"
            )
    for name in filter(routing.follows_torch, lock.asked.provided) if torch else ():
        yield f"the image's {name} is `provided`, but the torch that it was built for is replaced"
    for name in lock.asked.builds:
        if not lock.package(name):
            yield f"nothing requires {name}, so its [[build]] entry is unused"
