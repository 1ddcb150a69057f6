"""`mirror verify`, `pin` and `gc`: what looking after a mirror takes from the project."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rocmlock import disk
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.errors import Error
from rocmlock.lockfile import folder, formats, history
from rocmlock.lockfile.lock import Lock
from rocmlock.lockfile.staleness import current_lock
from rocmlock.mirror.gc import Plan, Roots, collect, excluding_writers, plan
from rocmlock.mirror.mirror import Mirror
from rocmlock.mirror.verify import Report, Verification
from rocmlock.project.project import Project
from rocmlock.project.target import Target
from rocmlock.store.locks import LockStore
from rocmlock.wheel.artifact import Artifact

_DAY = 86400


def verify(project: Project | None, store: LockStore, others: Sequence[Mirror]) -> Report:
    """Verify the store's mirror, repairing from `others`, the project's files, or upstream."""
    locks = folder.read_locks(project.locks) if project else {}
    targets = project.targets if project else ()
    fetched = [
        (locks[target.name], WheelFolder(project.work_folder(target)))
        for target in targets
        if project and target.name in locks
    ]
    verification = Verification(store.mirror, list(locks.values()), others)
    for lost in verification.check():
        for path in _other_copies(lost, store, others, fetched):
            with suppress(Error):
                if path and disk.sha256_of(path) == lost.sha256:
                    store.files.add_copy(path, lost)
                    verification.note_restored(lost)
                    break
    return verification.report()


def _other_copies(
    file: Artifact,
    store: LockStore,
    others: Sequence[Mirror],
    fetched: Sequence[tuple[Lock, WheelFolder]],
) -> Iterator[Path | None]:
    """Look for a file in one place after another, from the nearest."""
    for mirror in (store.mirror, *others):
        with suppress(Error):
            yield mirror.local_copy(file)
    with suppress(Error):
        for lock, wheels in fetched:
            if any(locked.sha256 == file.sha256 for locked in lock.files):
                yield wheels.find(file)
                yield store.verified_copy(lock, file)
                return
        yield store.files.download_locked(file)


def publish_current_locks(project: Project, targets: list[Target], store: LockStore) -> list[str]:
    """Make sure that the mirror holds the targets' current locks, and return their ids."""
    store.mirror.transaction()
    locks = [current_lock(project, target) for target in targets]
    for lock in locks:
        store.keep(lock, project.name)
    return list(map(formats.id_of, locks))


def set_pins(mirror: Mirror, prefixes: Sequence[str], note: str, *, remove: bool) -> list[str]:
    """Pin or unpin the locks whose ids start with these prefixes, and return the ids."""
    mirror.require_existing()
    transaction = mirror.transaction()
    ids = list(map(mirror.find_lock_id, prefixes))
    for lock_id in ids:
        if remove:
            transaction.unpin(lock_id)
        else:
            transaction.pin(lock_id, note)
    return ids


def gc(
    project: Project,
    mirror: Mirror,
    keep_days: int,
    former_names: Collection[str],
    *,
    delete: bool,
    wait: float,
) -> Plan:
    """Return what gc would delete, and delete it if asked."""
    mirror.require_existing()
    history.require_whole_history(project)
    if not delete:
        return plan(mirror, _roots(project, keep_days, former_names))
    with excluding_writers(mirror, wait) as marker:
        made = plan(mirror, _roots(project, keep_days, former_names))
        collect(mirror, made, marker)
    return made


def _roots(project: Project, keep_days: int, former_names: Collection[str]) -> Roots:
    now = time.time()
    cutoff = now - keep_days * _DAY
    return Roots(
        projects={project.name, *former_names},
        now=now,
        cutoff=cutoff,
        in_worktrees=history.locks_in_every_worktree(project),
        at_git_refs=history.locks_at_every_ref(project),
        in_git_since_cutoff=history.locks_in_git_since(project, cutoff),
    )
