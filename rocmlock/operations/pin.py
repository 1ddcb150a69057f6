"""`mirror pin`: put a lock out of gc's reach."""

from collections.abc import Sequence

from rocmlock.lockfile import formats
from rocmlock.lockfile.staleness import current_lock
from rocmlock.mirror.mirror import Mirror
from rocmlock.operations.factories import OpenFiles
from rocmlock.operations.lock import top_up_mirror
from rocmlock.project.project import Project
from rocmlock.project.target import Target


def publish_current_locks(
    project: Project, targets: list[Target], mirror: Mirror, open_files: OpenFiles
) -> list[str]:
    """Make sure that the mirror holds the targets' current locks, and return their ids."""
    mirror.transaction()
    ids = []
    for target in targets:
        lock = current_lock(project, target)
        top_up_mirror(project, target, lock, mirror, open_files)
        ids.append(formats.id_of(lock))
    return ids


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
