"""The difference between an environment and a lock."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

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


@dataclass(frozen=True, kw_only=True)
class SyncPlan:
    """What to remove from an environment, and what to put in."""

    #: Packages that go for good.
    remove: set[str]
    #: Packages that go to make room for the locked bytes.
    replace: set[str]
    install: list[Artifact]
    install_folders: list[FolderPackage]

    @property
    def installs(self) -> int:
        return len(self.install) + len(self.install_folders)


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
    """Compare an environment with a lock.

    With `prune` unset, unlocked packages are removed from an environment that rocmlock created,
    and are an error in any other.
    """
    present = environment.installed()
    remove = _unlocked(environment, present, lock, prune)
    stale = {
        name for name, hash in _hashes(lock, root).items() if reinstall or present.get(name) != hash
    }
    # Uninstalling a package also deletes the files that it shares with a locked one.
    if not (stale | remove).isdisjoint(TRITONS):
        stale.update(TRITONS)
    if outgoing := remove | (stale & present.keys()):
        stale |= environment.sharing_files_with(outgoing)
    install = [wheel for wheel in lock.wheels if wheel.name in stale]
    folders = [folder for folder in lock.folders if folder.name in stale]
    incoming = {wheel.name for wheel in install} | {folder.name for folder in folders}
    replace = incoming & present.keys()
    return SyncPlan(remove=remove, replace=replace, install=install, install_folders=folders)


def apply(
    plan: SyncPlan,
    environment: Environment,
    lock: Lock,
    root: Path,
    wheels: WheelFolder,
    tools: Mapping[str, WheelFolder],
    installer: Installer,
) -> None:
    """Carry out a plan, from wheels and folders' tools that are already fetched."""
    if outgoing := plan.remove | plan.replace:
        installer.uninstall(environment.path, outgoing)
    if plan.install:
        installer.install(environment.path, wheels.path, plan.install)
    try:
        for folder in plan.install_folders:
            source, its_tools = root / folder.path, tools[folder.name].path
            installer.install_folder(environment.path, source, its_tools, editable=folder.editable)
    finally:
        # A folder that does not build must not cost a second install of every wheel.
        if plan.installs:
            environment.record_installed(_hashes(lock, root))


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
