"""`doctor`: the order of the checks, from the machine upwards."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from rocmlock.accelerators.packages import framework_module
from rocmlock.doctor import installed, kernel, libraries, runtime
from rocmlock.doctor.finding import Finding
from rocmlock.doctor.loader import LocalFiles
from rocmlock.doctor.machine import (
    Machine,
    check_access,
    check_driver,
    check_gpus,
    check_nvidia_driver,
    check_unneeded_driver,
)
from rocmlock.environment.environment import Environment
from rocmlock.errors import Error
from rocmlock.lockfile import folder
from rocmlock.lockfile.lock import Lock
from rocmlock.lockfile.staleness import staleness
from rocmlock.operations.sync import Syncer
from rocmlock.progress import Reporter
from rocmlock.project.project import Project
from rocmlock.project.target import Target

#: A check's name, and what it found.
Result = tuple[str, Finding]

#: By the GPU's maker. Of these machines, nothing but the driver is checked.
_OTHER_DRIVERS = {"NVIDIA": check_nvidia_driver}
_OF_ENVIRONMENT = (
    "system",
    "python",
    "packages",
    "variables",
    "libraries",
    "shadowing",
    "runtime",
    "kernel",
)


def nearest_target(targets: Sequence[Target], machine: Machine) -> Target:
    """Return the target to examine on a machine that none is meant for."""
    fitting = [t for t in targets if t.suits_machine(machine.presented_archs)]
    return (fitting or [t for t in targets if t.accelerator.gpus] or targets)[0]


class _Subject(NamedTuple):
    """One environment, and what it is compared with."""

    target: Target
    lock: Lock
    environment: Environment
    #: With the variables of a command under `run`.
    machine: Machine
    #: What the kernel check may do.
    mode: kernel.Mode
    #: The command that syncs this environment.
    sync: str


@dataclass(frozen=True)
class Examiner:
    """Runs the checks. One that rests on a failed check is skipped."""

    project: Project
    syncer: Syncer
    #: With the shell's own variables.
    machine: Machine
    #: The time limit of each child process.
    seconds: float
    reporter: Reporter

    def examine(self, target: Target, venv: Path | None) -> Iterator[Result]:
        """Yield each result as soon as it is known, since the last may take minutes."""
        finding, lock = self._check_lock(target)
        yield "lock", finding
        if not lock:
            yield from _check_machine(self.machine, target)
            yield from _skipped(_OF_ENVIRONMENT, "needs the lock")
            return
        for check, finding in self._examine_with(lock, target, venv):
            yield check, _minding_settings(finding, target)

    def _examine_with(self, lock: Lock, target: Target, venv: Path | None) -> Iterator[Result]:
        environment = self.syncer.environment_of(target, lock, venv and venv.absolute())
        machine = replace(self.machine, environ=environment.activated(self.machine.environ, target))
        yield from (of_machine := _check_machine(machine, target))
        mode: kernel.Mode = "gpu" if target.accelerator.gpu_maker else "cpu"
        if any(found.has_failed for _, found in of_machine):
            mode = "import"  # a kernel for another GPU can hang this one
        named = [target.name] if len(self.project.targets) > 1 else []
        sync = shlex.join(["rocmlock", "sync", *named, *(["--venv", str(venv)] if venv else [])])
        yield from self._check_environment(_Subject(target, lock, environment, machine, mode, sync))

    def _check_lock(self, target: Target) -> tuple[Finding, Lock | None]:
        """Check that a target has a current lock. A stale one is still worth examining."""
        try:
            lock = folder.read_lock(self.project.locks / target.name)
        except Error as error:
            return Finding("failed", error.cause, error.facts, error.hint), None
        if not (why := staleness(self.project, target, lock)):
            return Finding("ok", target.name), lock
        stale = Finding("warning", f"{target.name} {why}", (), "lock it", ["rocmlock lock"])
        return (stale if lock else replace(stale, status="failed")), lock

    def _check_environment(self, subject: _Subject) -> Iterator[Result]:
        target, lock, environment, machine, _, sync = subject
        yield "system", (system := installed.check_system(target, lock))
        if system.has_failed:
            yield from _skipped(_after("system"), "needs a system that fits")
            return
        finding, python = installed.check_python(
            environment.path, lock, machine.environ, sync, self.seconds
        )
        yield "python", finding
        if not python:
            yield from _skipped(_after("python"), "needs the environment's Python")
            return
        yield "packages", (found := installed.check_packages(environment, target, lock, sync))
        variables = {**machine.environ, "PIP_CONSTRAINT": self._shells("PIP_CONSTRAINT")}
        yield "variables", installed.check_variables(environment, lock, variables)
        if found.has_failed:
            yield from _skipped(_after("variables"), "needs the locked packages")
        else:
            yield from self._check_loading(subject, python)

    def _shells(self, variable: str) -> str:
        """Return a variable as a command has it that `run` did not start."""
        return self.machine.environ.get(variable, "")

    def _check_loading(self, subject: _Subject, python: installed.Python) -> Iterator[Result]:
        target, lock, environment, machine, mode, _ = subject
        installation = libraries.Installation(
            files=LocalFiles(),
            lock=lock,
            python=str(python.program),
            contents=installed.contents_of(environment.path, python),
            environ=machine.environ,
        )
        survey = libraries.Survey()
        if target.platform.has_elf:
            survey = libraries.Surveyor(installation, target.allow_missing_libraries).survey()
            yield "libraries", libraries.check_libraries(survey, installation)
            yield "shadowing", libraries.check_shadowing(survey, machine.environ)
        else:
            yield from _skipped(["libraries", "shadowing"], "checked only on Linux")
        if target.accelerator.gpus:
            names, manager = installation.contents, libraries.package_manager(installation.files)
            for finding in runtime.check_runtime(names, python, machine.environ, manager):
                yield "runtime", finding
        else:
            yield from _skipped(["runtime"], "not needed for this target")

        frameworks = kernel.frameworks_of(installed.installed_part(environment.path, lock)[0])
        if not frameworks:
            yield from _skipped(["kernel"], "needs torch, CuPy or JAX for ROCm")
        for modules in frameworks:
            if modules[0] in map(framework_module, survey.missing):
                yield from _skipped(["kernel"], f"{modules[0]} needs its libraries")
                continue
            self.reporter.working(f"trying {modules[0]}, for at most {self.seconds:g} s")
            finding = kernel.check_kernel(modules, mode, python.program, machine, self.seconds)
            yield "kernel", finding


def _check_machine(machine: Machine, target: Target) -> list[Result]:
    accelerator, later = target.accelerator, ("access", "gpus")
    if check := _OTHER_DRIVERS.get(accelerator.gpu_maker or ""):
        return [("driver", check(machine)), *_skipped(later, "checked only for AMD GPUs")]
    if not accelerator.gpus:
        driver = check_unneeded_driver(machine, target.twin_of)
        return [("driver", driver), *_skipped(later, "not needed for this target")]
    if (driver := check_driver(machine)).has_failed:
        return [("driver", driver), *_skipped(later, "needs the driver")]
    gpus = check_gpus(machine, accelerator.gpus, all_devices=accelerator.all_devices)
    return [("driver", driver), ("access", check_access(machine)), ("gpus", gpus)]


def _minding_settings(finding: Finding, target: Target) -> Finding:
    """Say so if the `env` key would undo a command that changes one of the shell's variables."""
    changed = re.findall(r"^(?:export|unset) (\w+)", "\n".join(finding.commands), re.M)
    if not (names := [name for name in changed if name in target.env]):
        return finding
    note = f"the `env` key sets {' and '.join(names)}, so make the change in the settings"
    return replace(finding, hint=f"{finding.hint}; {note}")


def _after(check: str) -> Sequence[str]:
    return _OF_ENVIRONMENT[_OF_ENVIRONMENT.index(check) + 1 :]


def _skipped(checks: Sequence[str], why: str) -> list[Result]:
    return [(check, Finding("skipped", why)) for check in checks]
