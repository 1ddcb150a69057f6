"""`sync`: make an environment hold exactly the locked bytes."""

import os
from dataclasses import dataclass
from pathlib import Path

from rocmlock.errors import Error
from rocmlock.install import installers
from rocmlock.install.environment import Environment
from rocmlock.install.installers import Installer
from rocmlock.lockfile.lock import Lock
from rocmlock.operations.fetch import fetch
from rocmlock.operations.session import Session
from rocmlock.progress import plural
from rocmlock.rocm import routing
from rocmlock.target import Target

# `python -m venv` and its like put these in; they are nobody's choice.
_SEEDS = {"pip", "setuptools", "wheel"}


@dataclass(frozen=True, kw_only=True)
class Options:
    venv: Path | None = None
    installer: Installer = "uv"
    reinstall: bool = False
    #: None prunes only an environment that rocmlock created, and refuses to prune another.
    prune: bool | None = None


@dataclass(frozen=True)
class Synced:
    venv: Path
    installed: list[str]
    removed: list[str]


def sync(session: Session, target: Target, lock: Lock, work: Path, options: Options) -> Synced:
    environment = Environment((options.venv or work / "venv").absolute())
    venv, reporter = environment.path, session.reporter
    with session.exclusive(work / "syncing"):
        with environment.preparing(target.python_version, afresh=options.reinstall):
            present = environment.installed()
            unwanted = _unwanted(environment, set(present), lock, options.prune)
            wheels = fetch(session, target, lock, work)
        stale = {
            w.name for w in lock.wheels if options.reinstall or present.get(w.name) != w.sha256
        }
        if not (stale | unwanted).isdisjoint(routing.TRITONS):
            # Removing one Triton deletes files that another owns.
            stale |= {wheel.name for wheel in lock.wheels if wheel.name in routing.TRITONS}
        if outgoing := unwanted | (stale & present.keys()):
            shared = environment.sharing_files_with(outgoing)
            stale |= {wheel.name for wheel in lock.wheels if wheel.name in shared}
            installers.uninstall(venv, unwanted | (stale & present.keys()), options.installer)
        if incoming := [wheel for wheel in lock.wheels if wheel.name in stale]:
            reporter.say(f"installing {plural(len(incoming), 'package')}")
            installers.install(venv, wheels, incoming, options.installer, reporter)
            environment.note(lock.wheels)
            if absent := [name for name in lock.asked.provided if name not in present]:
                reporter.warn(f"{absent[0]} is `provided` by the image, and is not in {venv}")
    return Synced(venv, sorted(stale), sorted(unwanted))


def _unwanted(
    environment: Environment, present: set[str], lock: Lock, prune: bool | None
) -> set[str]:
    unlocked = present - {package.name for package in lock.packages} - lock.asked.provided.keys()
    if not environment.is_ours:
        unlocked -= _SEEDS
        if unlocked and prune is None:
            raise Error(
                f"{environment.path} holds unlocked packages, and rocmlock did not create it",
                ", ".join(sorted(unlocked)),
                hint="pass --prune to remove them, or --no-prune to keep them",
            )
    return unlocked & set(lock.remove) if prune is False else unlocked


def activated(venv: Path) -> dict[str, str]:
    """This process's environment variables, as `activate` would leave them."""
    path = os.pathsep.join([str(venv / "bin"), os.environ.get("PATH", os.defpath)])
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    return {**inherited, "VIRTUAL_ENV": str(venv), "PATH": path}
