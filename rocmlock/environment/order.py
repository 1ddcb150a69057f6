"""The order in which wheels are installed. Of two that hold one path, the later wins.

It is the order of the Dockerfile lines: layer by layer, and in a layer from the last name to the
first, as `pip install --no-deps` goes.
"""

from collections.abc import Collection, Mapping

from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import Lock
from rocmlock.wheel.artifact import Artifact


def install_order(lock: Lock, groups: Collection[str] | None) -> list[Artifact]:
    """Return the wheels that are installed with these groups, or with all, in their order."""
    layers = formats.layers(lock) or {"all": lock.wheels}
    order: dict[str, Artifact] = {}
    for name, wheels in layers.items():
        if groups is None or not name.startswith("group-") or name.removeprefix("group-") in groups:
            for wheel in sorted(wheels, key=lambda wheel: wheel.name, reverse=True):
                order.pop(wheel.name, None)  # each of its groups installs it again
                order[wheel.name] = wheel
    return list(order.values())


def batches(files_of: Mapping[Artifact, Collection[str]]) -> list[list[Artifact]]:
    """Split wheels, given in their order, so that each comes after all that it overwrites.

    No two in a batch share a file, so uv may install them in parallel.
    """
    found: list[list[Artifact]] = []
    last_batch_with: dict[str, int] = {}
    for wheel, paths in files_of.items():
        files = [path for path in paths if not path.endswith("/")]
        number = 1 + max((last_batch_with.get(file, -1) for file in files), default=-1)
        if number == len(found):
            found.append([])
        found[number].append(wheel)
        last_batch_with.update(dict.fromkeys(files, number))
    return found
