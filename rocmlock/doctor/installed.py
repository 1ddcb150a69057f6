"""Checks of what is installed against the lock: the C library, Python and the packages."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from rocmlock.doctor.finding import Finding, some
from rocmlock.doctor.kernel import describe, last_words, run_limited
from rocmlock.environment import activation, pythons
from rocmlock.environment.environment import Environment
from rocmlock.environment.installer import python_fits
from rocmlock.environment.plan import SyncOptions
from rocmlock.environment.venv import Venv
from rocmlock.errors import Error, abridged
from rocmlock.lockfile.interpreter import LockedPython
from rocmlock.lockfile.lock import Lock
from rocmlock.progress import plural
from rocmlock.project.platform import kind_here, system_here
from rocmlock.project.target import Target

_ASK_PYTHON = """
import platform, sys, sysconfig
print("\\nversion", platform.python_version() + "t" * ("t" in sys.abiflags))
print("site", sysconfig.get_path("platlib"))
print("include", sysconfig.get_path("include"))
"""


class Python(NamedTuple):
    """An environment's interpreter, which was seen to start."""

    program: Path
    site: Path
    #: Where its C headers belong.
    include: Path


def check_system(target: Target, lock: Lock) -> Finding:
    """Check this machine's processor and C library against what the wheels' tags ask for."""
    if (kind := kind_here()) != target.platform.kind:
        summary = f"the lock is for {target.platform.kind}, and this is {kind}"
        return Finding("failed", summary, hint="use such a machine, or add a target for this one")
    if not (found := system_here()):
        hint = "use a distribution with glibc, such as Debian, Ubuntu or RHEL"
        return Finding("failed", "the wheels need glibc, and this machine has none", hint=hint)
    if not (needed := lock.newest_platform):
        return Finding("ok", found)
    if older := needed.platform.older_system_here():
        return Finding(
            "failed",
            f"{needed.package} needs {needed.platform.system}, and this machine has {older}",
            hint="use a newer system, or set `platform` to this one's and lock again",
            commands=["rocmlock lock"],
        )
    return Finding("ok", f"{found}, and the wheels need {needed.platform.system}")


def check_python(
    venv: Path, lock: Lock, environ: Mapping[str, str], sync: str, seconds: float
) -> tuple[Finding, Python | None]:
    """Check that an environment's Python starts and fits. `sync` is the command that mends it."""
    program, wanted = venv / "bin/python", lock.inputs.python
    if not os.path.lexists(program):
        return Finding("failed", f"there is no environment in {venv}", (), "make it", [sync]), None
    if not program.exists():
        summary = f"the environment's Python is gone: {os.path.realpath(program)}"
        hint = "it may have been made on another machine; give it one that is here"
        return Finding("failed", summary, (), hint, [sync]), None
    outcome = run_limited([str(program), "-I", "-B", "-c", _ASK_PYTHON], environ, seconds)
    said = dict(line.partition(" ")[::2] for line in outcome.output.splitlines())
    if outcome.status != 0 or not {"version", "site", "include"} <= said.keys():
        summary = f"the environment's Python {describe(outcome, seconds)} while starting"
        hint = f"load the module that it came from, or delete {venv} and make it again"
        return Finding("failed", summary, last_words(outcome.output), hint, [sync]), None
    if not python_fits(said["version"].replace("+", ""), wanted):
        summary = f"the environment has Python {said['version']}, and the lock is for {wanted}"
        return Finding("failed", summary, (), "make it again", [sync]), None
    if (locked := LockedPython.of(lock)) and pythons.archive_of(program) != locked.file.sha256:
        summary = f"the environment's Python is not the locked {locked}"
        return Finding("failed", summary, (), "make it again", [sync]), None
    python = Python(program, Path(said["site"]), Path(said["include"]))
    return Finding("ok", f"{said['version']}, in {venv}"), python


def installed_part(venv: Path, lock: Lock) -> tuple[Lock, list[str]]:
    """Return the lock without the dependency groups that were left out, and those that were not."""
    present = Venv(venv).installed().keys()
    groups = [g for g in lock.inputs.groups if _versions(lock.select([g])).keys() <= present]
    return lock.select(groups), groups


def check_packages(environment: Environment, target: Target, lock: Lock, sync: str) -> Finding:
    """Check that the locked packages are installed, and none that fights them."""
    venv = Venv(environment.path)
    try:
        selected, groups = installed_part(environment.path, lock)
        plan = environment.plan(target, lock, SyncOptions(groups=groups, prune=False))
    except Error as error:
        return Finding("failed", error.cause, error.facts, error.hint)
    locked, hashes = _versions(selected), {wheel.name: wheel.sha256 for wheel in selected.wheels}
    present, versions = venv.installed(), venv.versions(locked)
    facts = [f"missing: {some(names)}"] if (names := locked.keys() - present.keys()) else []
    for name in sorted(hashes.keys() & present.keys()):
        if versions.get(name) != locked[name] and present[name] != hashes[name]:
            facts.append(f"{name} is {versions.get(name)}, and the lock has {locked[name]}")
        elif present[name] not in (None, hashes[name]):
            facts.append(f"{name} is another build than the locked one")
    if plan.remove:
        facts.append(f"in conflict with the lock: {some(plan.remove)}")
    hint, command = "install the lock", sync
    if plan.changed_files:
        facts += [f"missing or changed: {some(files, 3)}" for files in plan.changed_files.values()]
        hint = "install them again; to keep a change, first record it as a [[patch]]"
        command = f"{sync} --reinstall"
    if facts:
        return Finding("failed", "they differ from the lock", abridged(facts), hint, [command])
    if absent := environment.lacks_provided(lock):
        summary = f"{some(absent)} is `provided`, and not in this environment"
        return Finding("warning", summary, hint="give --venv the environment of the image")
    if plan.installs:
        names = {each.name for each in plan.install} | {f.name for f in plan.install_folders}
        summary = "they have the locked versions, but `sync` cannot vouch for some"
        return Finding("warning", summary, [some(names)], "install them again", [sync])
    left_out = lock.inputs.groups.keys() - set(groups)
    without = f", without the groups {some(left_out)}" if left_out else ""
    return Finding("ok", f"{plural(len(locked), 'package')}, as locked{without}")


def _versions(lock: Lock) -> dict[str, str | None]:
    """Return each locked package with its version. A folder has none."""
    folders = dict.fromkeys(folder.name for folder in lock.folders)
    return {**{wheel.name: wheel.version for wheel in lock.wheels}, **folders}


def check_variables(environment: Environment, lock: Lock, environ: Mapping[str, str]) -> Finding:
    """Check that the shell's variables neither hide the locked packages nor free pip from them."""
    if hidden := environment.hidden_packages(lock, environ):
        hint = "take that folder out of PYTHONPATH"
        return Finding("failed", hidden[0], hidden[1:], hint, ["unset PYTHONPATH"])
    ours = os.path.realpath(environment.path / activation.SUPPORT)
    given = environ.get("PIP_CONSTRAINT", "").split()
    paths = (unquote(one.removeprefix("file://")) if "://" in one else one for one in given)
    if given and ours not in (os.path.dirname(os.path.realpath(path)) for path in paths):
        return Finding(
            "warning",
            "PIP_CONSTRAINT overrides the environment's pip.conf",
            ["outside `rocmlock run`, as in a notebook, pip may then replace a GPU package"],
            "remove it, or put its files in `constraints`",
            ["unset PIP_CONSTRAINT"],
        )
    return Finding("ok", "PYTHONPATH and PIP_CONSTRAINT leave the lock alone")


def contents_of(venv: Path, python: Python) -> dict[str, list[str]]:
    """Return the absolute paths of each installed package's files."""
    files = Venv(venv).files().items()
    return {name: [f"{python.site}/{path}" for path in paths] for name, paths in files}
