"""`mirror pin`: put a lock out of gc's reach."""

from collections.abc import Sequence

import msgspec

from rocmlock.errors import UsageError
from rocmlock.lockfile import pylock
from rocmlock.mirror import layout
from rocmlock.mirror.layout import Pin
from rocmlock.mirror.mirror import Mirror
from rocmlock.operations.check import current_lock
from rocmlock.operations.lock import publish
from rocmlock.operations.session import Session
from rocmlock.target import Target


def pin(
    session: Session, targets: list[Target], prefixes: Sequence[str], pin: Pin | None
) -> list[str]:
    """Returns the ids of the locks. A `pin` of None removes theirs."""
    mirror = session.mirror
    mirror.begin_writing()
    ids = [_find(mirror, prefix) for prefix in prefixes]
    for target in targets:
        lock = current_lock(session.project, target)
        publish(session, target, lock, is_new=False)
        ids.append(pylock.id_of(lock))
    for lock_id in ids:
        if pin is None:
            mirror.store.delete(layout.pin_key(lock_id))
        else:
            mirror.store.write(layout.pin_key(lock_id), msgspec.json.encode(pin))
    return ids


def _find(mirror: Mirror, prefix: str) -> str:
    ids = [match["id"] for match, _ in mirror.entries("locks/", layout.LOCK)]
    found = [lock_id for lock_id in ids if lock_id.startswith(prefix.lower())]
    if len(found) != 1:
        cause = f"{len(found)} locks in the mirror have an id that starts with {prefix}"
        raise UsageError(cause, hint="see `rocmlock mirror list`")
    return found[0]
