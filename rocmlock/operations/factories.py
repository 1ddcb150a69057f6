"""Collaborators that an operation opens only when it turns out to need them.

A command with nothing to do thereby never imports the network client or the resolver.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rocmlock.lockfile.lock import Lock
from rocmlock.project.target import Target

if TYPE_CHECKING:
    from rocmlock.resolver.upgrades import UpgradePolicy
    from rocmlock.store.locked_files import LockedFiles

#: Opens the files of a target's lock.
OpenFiles = Callable[[Target, Lock], "LockedFiles"]

#: `relock.relock`, with its collaborators filled in.
Relock = Callable[[Sequence[tuple[Target, Lock | None]], "UpgradePolicy"], list[Lock]]
