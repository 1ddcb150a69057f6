"""The difference between an environment and a lock."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from rocmlock.environment.folders import fingerprint
from rocmlock.environment.installer import Installer
from rocmlock.environment.venv import Environment
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.errors import Error
from rocmlock.lockfile.lock import FolderPackage, Lock
from rocmlock.rocm.packages import TRITONS
from rocmlock.wheel.artifact import Artifact

# `python -m venv` and its like put these in, so their presence says nothing about the user.
_SEED_PACKAGES = {"pip", "setuptools", "wheel"}


class SyncPlan(msgspec.Struct, frozen=True, kw_only=True):
    """What to remove from an environment, and what to put in."""

    #: The environment is made anew first.
    create: bool
    #: Packages that go for good.
    remove: set[str]
    #: Those of `remove` that rocmlock did not install, and that do not fight the lock.
    added_by_user: set[str]
    #: Packages that an interrupted sync left in an unknown state.
    unfinished: frozenset[str]
    install: list[Artifact]
    install_folders: list[FolderPackage]

    @property
    def installs(self) -> int:
        return len(self.install) + len(self.install_folders)

    @property
    def is_empty(self) -> bool:
        return not (self.create or self.remove or self.unfinished or self.installs)


def require_glibc(lock: Lock) -> None:
    """Raise Error if a wheel needs a newer glibc than this machine has."""
    needed, found = lock.newest_glibc, os.confstr("CS_GNU_LIBC_VERSION") or ""
    if needed and (minor := re.search(r" 2\.(\d+)", found)) and int(minor[1]) < needed.minor:
        raise Error(
            f"the locked {needed.package} needs glibc 2.{needed.minor}",
            f"this machine has {found}",
            hint="use a newer system, or set `platform` to this one's and run `rocmlock lock`",
        )


def plan_sync(
    environment: Environment, lock: Lock, root: Path, *, reinstall: bool, prune: bool | None
) -> SyncPlan:
    """Compare an environment with a lock, and change nothing.

    With `prune` unset, unlocked packages are removed from an environment that rocmlock created,
    and are an error in any other.
    """
    create = environment.needs_creating(lock.inputs.python)
    if reinstall and environment.is_ours and prune is not False:
        create = True
    present, unfinished = environment.installed(), environment.unfinished
    remove = _unlocked(environment, present, lock, True if create else prune)
    hashes = _hashes(lock, root)
    stale = {name for name in hashes if create or reinstall or present.get(name) != hashes[name]}
    if environment.is_writable:
        stale |= environment.hard_linked() & hashes.keys()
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
        install=[wheel for wheel in lock.wheels if wheel.name in stale],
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
    hashes = {wheel.name: wheel.sha256 for wheel in plan.install}
    folders = {folder.name for folder in plan.install_folders}
    files = [wheels.path / wheel.filename for wheel in plan.install]
    environment.begin_change(plan.remove | hashes.keys() | folders, files, installer)
    if plan.install:
        installer.install(environment.path, wheels.path, plan.install)
    # A folder that does not build must not cost a second install of every wheel.
    environment.finish_change(hashes, remaining=folders)
    for folder in plan.install_folders:
        source, its_tools = root / folder.path, tools[folder.name].path
        installer.install_folder(environment.path, source, its_tools, editable=folder.editable)
        folders.remove(folder.name)
        environment.finish_change({folder.name: fingerprint(folder, root)}, remaining=folders)


def _hashes(lock: Lock, root: Path) -> dict[str, str]:
    hashes = {wheel.name: wheel.sha256 for wheel in lock.wheels}
    return hashes | {folder.name: fingerprint(folder, root) for folder in lock.folders}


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
