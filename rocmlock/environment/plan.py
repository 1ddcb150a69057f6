"""The difference between an environment and a lock."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet

from rocmlock.accelerators.packages import TRITONS
from rocmlock.environment.folders import fingerprint
from rocmlock.environment.installer import Installer
from rocmlock.environment.order import batches
from rocmlock.environment.venv import Environment
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.errors import Error
from rocmlock.lockfile.lock import FolderPackage, Lock
from rocmlock.wheel.artifact import Artifact

# `python -m venv` and its like put these in, so their presence says nothing about the user.
_SEED_PACKAGES = {"pip", "setuptools", "wheel"}


class SyncPlan(msgspec.Struct, frozen=True, kw_only=True):
    """What to remove from an environment, and what to put in."""

    #: The environment gets its Python first.
    create: bool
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
    #: Each `KEY=VALUE` for the build backend of each folder.
    config_settings: Mapping[str, Sequence[str]]

    @property
    def installs(self) -> int:
        return len(self.install) + len(self.install_folders)

    @property
    def is_empty(self) -> bool:
        return not (self.create or self.remove or self.unfinished or self.installs)


def require_platform(lock: Lock) -> None:
    """Raise Error if a wheel needs a newer system than this machine has."""
    needed = lock.newest_platform
    if needed and (found := needed.platform.older_system_here()):
        raise Error(
            f"the locked {needed.package} needs {needed.platform.system}",
            f"this machine has {found}",
            hint="use a newer system, or set `platform` to this one's and run `rocmlock lock`",
        )


def require_provided(environment: Environment, lock: Lock) -> None:
    """Raise Error if the environment has a `provided` package at another version than stated."""
    pins = lock.inputs.provided_pins
    for name, version in environment.versions(pins).items():
        if not SpecifierSet(f"=={pins[name]}").contains(version, prereleases=True):
            raise Error(
                f"{name} {pins[name]} is `provided`, but {environment.path} has {version}",
                hint="install that version, or correct `provided` and run `rocmlock lock`",
            )


def plan_sync(
    environment: Environment,
    lock: Lock,
    order: Sequence[Artifact],
    root: Path,
    config_settings: Mapping[str, Sequence[str]],
    *,
    reinstall: bool,
    prune: bool | None,
) -> SyncPlan:
    """Compare an environment with a lock, and change nothing.

    With `prune` unset, unlocked packages are removed from an environment that rocmlock created,
    and are an error in any other.
    """
    create = environment.needs_creating(lock.inputs.python)
    present, unfinished = environment.installed(), environment.unfinished
    remove = _unlocked(environment, present, lock, True if create else prune)
    hashes = {wheel.name: wheel.sha256 for wheel in lock.wheels}
    hashes |= {f.name: fingerprint(f, root, config_settings[f.name]) for f in lock.folders}
    stale = {name for name in hashes if create or reinstall or present.get(name) != hashes[name]}
    if environment.is_writable:
        stale |= environment.hard_linked() & hashes.keys()
    if not create and environment.is_out_of_order([wheel.name for wheel in order]):
        stale |= environment.overlapping() & hashes.keys()
    # A file that two packages share may hold the bytes of the one that goes.
    if not (stale | remove | unfinished).isdisjoint(TRITONS):
        stale.update(TRITONS)
    outgoing = remove | unfinished | (stale & present.keys())
    if outgoing and not create:
        stale |= environment.sharing_files_with(outgoing)
    return SyncPlan(
        create=create,
        remove=remove,
        added_by_user={name for name in remove - set(lock.remove) if present[name] is None},
        unfinished=unfinished,
        order=order,
        config_settings=config_settings,
        install=[wheel for wheel in order if wheel.name in stale],
        install_folders=[folder for folder in lock.folders if folder.name in stale],
    )


def with_overwritten(
    plan: SyncPlan, environment: Environment, lock: Lock, wheels: WheelFolder
) -> SyncPlan:
    """Add to a plan the installed packages that would lose a file to a wheel before them."""
    if plan.create or not plan.install:
        return plan
    stale = {package.name for package in plan.install} | {f.name for f in plan.install_folders}
    installed, written = environment.files(), set[str]()
    for wheel in plan.order:
        if wheel.name in stale or not written.isdisjoint(installed.get(wheel.name, ())):
            stale.add(wheel.name)
            written |= environment.files_of(wheels.path / wheel.filename)
    stale |= {f.name for f in lock.folders if not written.isdisjoint(installed.get(f.name, ()))}
    return msgspec.structs.replace(
        plan,
        install=[wheel for wheel in plan.order if wheel.name in stale],
        install_folders=[folder for folder in lock.folders if folder.name in stale],
    )


def apply(
    plan: SyncPlan,
    environment: Environment,
    root: Path,
    wheels: WheelFolder,
    tools: Mapping[str, WheelFolder],
    installer: Installer,
) -> None:
    """Change the packages of an environment that exists, from files that are already fetched."""
    order = [wheel.name for wheel in plan.order]
    if plan.is_empty:
        environment.note_order(order)
        return
    hashes = {wheel.name: wheel.sha256 for wheel in plan.install}
    folders = {folder.name for folder in plan.install_folders}
    paths = {wheel: environment.files_of(wheels.path / wheel.filename) for wheel in plan.install}
    incoming = {path for each in paths.values() for path in each}
    environment.begin_change(plan.remove | hashes.keys() | folders, incoming, installer)
    environment.note_order(order)
    for batch in batches(paths):
        installer.install(environment.path, wheels.path, batch)
    # A folder that does not build must not cost a second install of every wheel.
    environment.finish_change(hashes, remaining=folders)
    for folder in plan.install_folders:
        source, its_tools = root / folder.path, tools[folder.name].path
        settings = plan.config_settings[folder.name]
        installer.install_folder(
            environment.path, source, its_tools, settings, editable=folder.editable
        )
        folders.remove(folder.name)
        installed = {folder.name: fingerprint(folder, root, settings)}
        environment.finish_change(installed, remaining=folders)


def _unlocked(
    environment: Environment, present: Collection[str], lock: Lock, prune: bool | None
) -> set[str]:
    locked = {package.name for package in lock.packages} | {folder.name for folder in lock.folders}
    unlocked = set(present) - locked - lock.inputs.provided.keys()
    if not environment.is_ours:
        unlocked -= _SEED_PACKAGES
        if unlocked and prune is None:
            raise Error(
                f"{environment.path} holds unlocked packages, and rocmlock did not create it",
                ", ".join(sorted(unlocked)),
                hint="pass --prune to remove them, or --no-prune to keep them",
            )
    return unlocked & set(lock.remove) if prune is False else unlocked
