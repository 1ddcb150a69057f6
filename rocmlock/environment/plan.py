"""What a sync is asked for, what it has to do, and in which order it installs."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import msgspec

from rocmlock.environment.file_notes import FileNotes
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.lockfile import formats
from rocmlock.lockfile.interpreter import LockedPython
from rocmlock.lockfile.lock import FolderPackage, Lock
from rocmlock.project.target import Target
from rocmlock.wheel.artifact import Artifact


class SyncOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The flags that decide an environment's contents."""

    #: None installs every locked group.
    groups: Collection[str] | None = None
    reinstall: bool = False
    #: None leaves it to the `prune` setting. If that is on, unlocked packages are removed from an
    #: environment that rocmlock created, and are an error in any other.
    prune: bool | None = None
    compile_bytecode: bool = False
    #: A command is to run next, and will hold the environment. What the user has added then stays,
    #: and no installed file is looked at, which is slow on a network file system.
    for_command: bool = False
    #: An editable folder that is installed stays so, whatever has become of its build files.
    keep_editables: bool = False


class SyncPlan(msgspec.Struct, frozen=True, kw_only=True):
    """What to remove from an environment, and what to put in."""

    target: Target
    lock: Lock
    options: SyncOptions
    #: The part of the lock that the chosen groups need.
    selected: Lock
    #: The Python that the environment gets first, if it has none that fits.
    interpreter: str | None
    #: Packages that go for good.
    remove: set[str]
    #: Those of `remove` that rocmlock did not install, and that do not fight the lock.
    added_by_user: set[str]
    #: Packages that an interrupted sync left in an unknown state.
    unfinished: frozenset[str]
    #: All the wheels that the environment is to hold, in the order of installation.
    order: Sequence[Artifact]
    install: list[Artifact]
    install_folders: list[FolderPackage]
    #: The packages that a running command would lose, in whole or in part.
    disturbed: frozenset[str]
    notes: FileNotes | None
    #: By package, the files that are missing or changed, and that this plan would leave so.
    changed_files: Mapping[str, list[str]]
    compile_bytecode: bool
    #: The environment's state when it was compared with the lock.
    state: str

    @property
    def installs(self) -> int:
        return len(self.install) + len(self.install_folders)

    @property
    def changes_packages(self) -> bool:
        return bool(self.interpreter or self.remove or self.unfinished or self.installs)

    @property
    def is_empty(self) -> bool:
        return not (self.changes_packages or self.compile_bytecode)

    @property
    def differences(self) -> list[str]:
        """How the environment differs from the lock, in words."""
        if self.interpreter:
            if locked := LockedPython.of(self.lock):
                return [f"it does not have the locked Python {locked}"]
            return [f"it has no Python {self.lock.inputs.python} yet"]
        wanted = [*map(str, self.install), *(folder.name for folder in self.install_folders)]
        lines = [f"{package} is not installed as it is locked" for package in wanted]
        lines += [f"{name} is not locked" for name in sorted(self.remove)]
        lines += ["a sync was interrupted"] if self.unfinished else []
        changed = (file for files in self.changed_files.values() for file in files)
        return lines + [f"{file} is missing or changed" for file in changed]


class VerifiedWheels(msgspec.Struct, frozen=True):
    """All that a plan installs: wheels that were found to have their hash, or just built."""

    #: Holds all of the plan's `selected` wheels.
    locked: WheelFolder
    #: The wheel of each of the plan's `install_folders`, by its name.
    of_folders: Mapping[str, Path]


def install_order(lock: Lock, groups: Collection[str] | None) -> list[Artifact]:
    """Return the wheels that are installed with these groups, or with all, in their order.

    Of two that hold one path, the later wins. It is the order of the Dockerfile lines: layer by
    layer, and in a layer from the last name to the first, as `pip install --no-deps` goes.
    """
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
