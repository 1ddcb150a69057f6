"""Making an environment hold a lock: plan the difference, then apply it from verified wheels."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet

from rocmlock.accelerators.packages import TRITONS
from rocmlock.environment import activation
from rocmlock.environment.installer import Installer
from rocmlock.environment.venv import Venv
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.errors import Error
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import FolderPackage, Lock
from rocmlock.project.pyproject import BUILD_FILES
from rocmlock.project.target import Target
from rocmlock.wheel.artifact import Artifact

# `python -m venv` and its like put these in, so their presence says nothing about the user.
_SEED_PACKAGES = {"pip", "setuptools", "wheel"}


class SyncOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The flags that decide an environment's contents."""

    #: None installs every locked group.
    groups: Collection[str] | None = None
    reinstall: bool = False
    #: None leaves it to the `prune` setting. If that is on, unlocked packages are removed from an
    #: environment that rocmlock created, and are an error in any other.
    prune: bool | None = None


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

    @property
    def installs(self) -> int:
        return len(self.install) + len(self.install_folders)

    @property
    def is_empty(self) -> bool:
        return not (self.interpreter or self.remove or self.unfinished or self.installs)


class VerifiedWheels(msgspec.Struct, frozen=True):
    """All that a plan installs: wheels that were found to have their hash, or just built."""

    #: Holds all of the plan's `selected` wheels.
    locked: WheelFolder
    #: The wheel of each of the plan's `install_folders`, by its name.
    of_folders: Mapping[str, Path]


class Environment:
    """A virtual environment that is kept to a lock. Only `apply` changes it.

    `root` is the project's folder, where the paths of a lock's folders start.
    """

    def __init__(self, path: Path, root: Path, installer: Installer) -> None:
        self.path, self._root = path, root
        self._venv, self._installer = Venv(path), installer

    def holding(self, file_lock: int) -> "Environment":
        """Return this environment with installers that keep a file lock if they outlive us."""
        return Environment(self.path, self._root, self._installer.holding(file_lock))

    def plan(self, target: Target, lock: Lock, options: SyncOptions) -> SyncPlan:
        """Compare the environment with a lock. Raises Error if it cannot be made to hold it."""
        selected = lock if options.groups is None else lock.select(options.groups)
        _require_platform(selected)
        self._require_provided(lock)
        order = _install_order(lock, options.groups)
        create = self._venv.needs_creating(lock.inputs.python)
        present, unfinished = self._venv.installed(), self._venv.unfinished
        prune = False if options.prune is None and not target.prune else options.prune
        remove = self._unlocked(present, selected, True if create else prune)
        hashes = {wheel.name: wheel.sha256 for wheel in selected.wheels}
        hashes |= {folder.name: self._fingerprint(target, folder) for folder in selected.folders}
        anew = create or options.reinstall
        stale = {name for name in hashes if anew or present.get(name) != hashes[name]}
        if self._venv.is_writable:
            stale |= self._venv.hard_linked() & hashes.keys()
        if not create and self._venv.is_out_of_order([wheel.name for wheel in order]):
            stale |= self._venv.overlapping() & hashes.keys()
        # A file that two packages share may hold the bytes of the one that goes.
        if not (stale | remove | unfinished).isdisjoint(TRITONS):
            stale.update(TRITONS)
        outgoing = remove | unfinished | (stale & present.keys())
        if outgoing and not create:
            stale |= self._venv.sharing_files_with(outgoing)
        return SyncPlan(
            target=target,
            lock=lock,
            options=options,
            selected=selected,
            interpreter=self._installer.require_python(lock.inputs.python) if create else None,
            remove=remove,
            added_by_user={name for name in remove - set(selected.remove) if present[name] is None},
            unfinished=unfinished,
            order=order,
            install=[wheel for wheel in order if wheel.name in stale],
            install_folders=[folder for folder in selected.folders if folder.name in stale],
        )

    def with_overwritten(self, plan: SyncPlan, wheels: WheelFolder) -> SyncPlan:
        """Add to a plan the installed packages that would lose a file to a wheel before them.

        Only the wheels themselves tell that, so this comes between `plan` and `apply`.
        """
        if plan.interpreter or not plan.install:
            return plan
        stale = {package.name for package in plan.install} | {f.name for f in plan.install_folders}
        installed, written = self._venv.files(), set[str]()
        for wheel in plan.order:
            if wheel.name in stale or not written.isdisjoint(installed.get(wheel.name, ())):
                stale.add(wheel.name)
                written |= self._venv.files_of(wheels.path / wheel.filename)
        folders = plan.selected.folders
        stale |= {f.name for f in folders if not written.isdisjoint(installed.get(f.name, ()))}
        return msgspec.structs.replace(
            plan,
            install=[wheel for wheel in plan.order if wheel.name in stale],
            install_folders=[folder for folder in folders if folder.name in stale],
        )

    def apply(self, plan: SyncPlan, wheels: VerifiedWheels) -> None:
        """Carry out a plan, and give the environment working scripts, a pip and constraints."""
        if plan.interpreter:
            self._venv.create(plan.interpreter, self._installer)
        if plan.is_empty:
            self._venv.note_order([wheel.name for wheel in plan.order])
        else:
            self._change_wheels(plan, wheels)
            self._install_folders(plan, wheels.of_folders)
        self._venv.equip(plan.lock)

    def lacks_provided(self, lock: Lock) -> list[str]:
        """Return, sorted, the `provided` packages that are not installed here."""
        provided = lock.inputs.provided
        return sorted(provided.keys() - self._venv.installed().keys()) if provided else []

    def activated(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Return the environment variables for a command that runs in it."""
        return activation.variables(self.path, environ)

    def hidden_packages(self, lock: Lock, environ: Mapping[str, str]) -> list[str]:
        """Say of each package that is locked for the GPU if PYTHONPATH hides it from `import`."""
        if not (search_path := environ.get("PYTHONPATH")):
            return []
        folders = (Path(entry).absolute() for entry in search_path.split(os.pathsep))
        hidden = self._venv.hidden_by(folders, lock.pinned)
        return [f"PYTHONPATH hides the locked {n} behind the one in {hidden[n]}" for n in hidden]

    def require_visible(self, lock: Lock, environ: Mapping[str, str]) -> None:
        """Raise Error if a command would import another torch, or the like, than the locked one."""
        if hidden := self.hidden_packages(lock, environ):
            hint = "take that folder out of PYTHONPATH; to use it on purpose, start the command\n"
            raise Error(*hidden, hint=hint + "with `env PYTHONPATH=FOLDER`")

    def _require_provided(self, lock: Lock) -> None:
        """Raise Error if a `provided` package is installed at another version than stated."""
        pins = lock.inputs.provided_pins
        for name, version in self._venv.versions(pins).items():
            if not SpecifierSet(f"=={pins[name]}").contains(version, prereleases=True):
                raise Error(
                    f"{name} {pins[name]} is `provided`, but {self.path} has {version}",
                    hint="install that version, or correct `provided` and run `rocmlock lock`",
                )

    def _unlocked(self, present: Collection[str], lock: Lock, prune: bool | None) -> set[str]:
        """Return the packages to remove for good."""
        locked = {package.name for package in lock.packages} | {f.name for f in lock.folders}
        unlocked = set(present) - locked - lock.inputs.provided.keys()
        if not self._venv.is_ours:
            unlocked -= _SEED_PACKAGES
            if unlocked and prune is None:
                raise Error(
                    f"{self.path} holds unlocked packages, and rocmlock did not create it",
                    ", ".join(sorted(unlocked)),
                    hint="pass --prune to remove them, or --no-prune to keep them",
                )
        return unlocked & set(lock.remove) if prune is False else unlocked

    def _change_wheels(self, plan: SyncPlan, verified: VerifiedWheels) -> None:
        """Remove all that goes or is replaced, and install the wheels."""
        wheels, hashes = verified.locked.path, {wheel.name: wheel.sha256 for wheel in plan.install}
        folders = {folder.name for folder in plan.install_folders}
        paths = {wheel: self._venv.files_of(wheels / wheel.filename) for wheel in plan.install}
        incoming = set[str]().union(
            *paths.values(), *map(self._venv.files_of, verified.of_folders.values())
        )
        self._venv.begin_change(plan.remove | hashes.keys() | folders, incoming, self._installer)
        self._venv.note_order([wheel.name for wheel in plan.order])
        for batch in batches(paths):
            self._installer.install(self.path, wheels, batch)
        self._venv.finish_change(hashes, remaining=folders)

    def _install_folders(self, plan: SyncPlan, wheels: Mapping[str, Path]) -> None:
        remaining = {folder.name for folder in plan.install_folders}
        for folder in plan.install_folders:
            wheel = wheels[folder.name]
            self._installer.install(self.path, wheel.parent, [Artifact.built(wheel, folder.name)])
            self._venv.note_folder(folder.name, self._root / folder.path, editable=folder.editable)
            remaining.remove(folder.name)
            installed = {folder.name: self._fingerprint(plan.target, folder)}
            self._venv.finish_change(installed, remaining=remaining)

    def _fingerprint(self, target: Target, folder: FolderPackage) -> str:
        return _fingerprint(folder, self._root, target.config_settings(folder.name))


def _fingerprint(package: FolderPackage, root: Path, config_settings: Sequence[str]) -> str:
    """Return a hash of what an install of a folder depends on. `root` is the project's folder.

    An editable install follows its code by itself, so only its build files count.
    """
    folder = root / package.path
    facts: list[object] = [str(folder), package.editable, [tool.sha256 for tool in package.tools]]
    facts += [(folder / name).read_bytes() for name in BUILD_FILES if (folder / name).is_file()]
    facts += config_settings
    if not package.editable:
        for parent, subfolders, names in os.walk(folder):
            subfolders[:] = sorted(filter(_holds_source, subfolders))
            for name in sorted(names):
                found = os.lstat(os.path.join(parent, name))
                facts.append((parent, name, found.st_size, found.st_mtime_ns))
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _holds_source(name: str) -> bool:
    return not (name.startswith(".") or name.endswith(".egg-info") or name == "__pycache__")


def _require_platform(lock: Lock) -> None:
    """Raise Error if a wheel needs a newer system than this machine has."""
    needed = lock.newest_platform
    if needed and (found := needed.platform.older_system_here()):
        raise Error(
            f"the locked {needed.package} needs {needed.platform.system}",
            f"this machine has {found}",
            hint="use a newer system, or set `platform` to this one's and run `rocmlock lock`",
        )


def _install_order(lock: Lock, groups: Collection[str] | None) -> list[Artifact]:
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
