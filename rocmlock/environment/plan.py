"""The difference between an environment and a lock."""

from collections.abc import Collection
from dataclasses import dataclass

from rocmlock.environment.installer import Installer
from rocmlock.environment.venv import Environment
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.errors import Error
from rocmlock.lockfile.lock import Lock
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


def plan_sync(
    environment: Environment, lock: Lock, *, reinstall: bool, prune: bool | None
) -> SyncPlan:
    """Compare an environment with a lock.

    With `prune` unset, unlocked packages are removed from an environment that rocmlock created,
    and are an error in any other.
    """
    present = environment.installed()
    remove = _unlocked(environment, present, lock, prune)
    stale = {w.name for w in lock.wheels if reinstall or present.get(w.name) != w.sha256}
    # Uninstalling a package also deletes the files that it shares with a locked one.
    if not (stale | remove).isdisjoint(TRITONS):
        stale.update(TRITONS)
    if outgoing := remove | (stale & present.keys()):
        stale |= environment.sharing_files_with(outgoing)
    install = [wheel for wheel in lock.wheels if wheel.name in stale]
    replace = {wheel.name for wheel in install if wheel.name in present}
    return SyncPlan(remove=remove, replace=replace, install=install)


def apply(
    plan: SyncPlan, environment: Environment, lock: Lock, wheels: WheelFolder, installer: Installer
) -> None:
    """Carry out a plan, from a wheel folder that is already filled."""
    if outgoing := plan.remove | plan.replace:
        installer.uninstall(environment.path, outgoing)
    if plan.install:
        installer.install(environment.path, wheels.path, plan.install)
        environment.record_installed(lock.wheels)


def _unlocked(
    environment: Environment, present: Collection[str], lock: Lock, prune: bool | None
) -> set[str]:
    unlocked = set(present) - {package.name for package in lock.packages} - {*lock.inputs.provided}
    if not environment.is_ours:
        unlocked -= _SEED_PACKAGES
        if unlocked and prune is None:
            raise Error(
                f"{environment.path} holds unlocked packages, and rocmlock did not create it",
                ", ".join(sorted(unlocked)),
                hint="pass --prune to remove them, or --no-prune to keep them",
            )
    return unlocked & set(lock.remove) if prune is False else unlocked
