"""Which builds are allowed, which results are accepted, and what to tell the user if not."""

import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rocmlock.accelerators.gpu_code import evidence
from rocmlock.build.environment import BuildFailed
from rocmlock.build.key import what_changed
from rocmlock.errors import Blocker
from rocmlock.lockfile.lock import BuildInputs
from rocmlock.mirror.records import Record
from rocmlock.project.platform import Platform
from rocmlock.project.target import RootRequirement, Target
from rocmlock.resolver.upgrades import UpgradePolicy
from rocmlock.wheel import elf
from rocmlock.wheel.archive import open_zip
from rocmlock.wheel.artifact import parse_filename

_ADD_ENTRY = "add the entry above to the settings, and run `rocmlock lock --build`"
#: The requirement that supplies a module, where their names differ. setuptools 82 dropped this one.
_PROVIDERS = {"pkg_resources": "setuptools<81"}


class BuildRules:
    """The checks around one package's build. Each raises Blocker."""

    def __init__(self, target: Target, name: str, upgrades: UpgradePolicy) -> None:
        self._target, self._name, self._upgrades = target, name, upgrades
        self._entry = target.builds.get(name)

    def require_permission(self, inputs: BuildInputs, old: BuildInputs | None) -> None:
        """Refuse a native build unless `--build` was given."""
        target, upgrades = self._target, self._upgrades
        if self._entry and self._entry.is_native and not upgrades.may_compile:
            flags = " ".join(replace(upgrades, may_compile=True).flags)
            raise Blocker(
                f"{self._name} has to be compiled for {target.name}; the lock is left as it was",
                what_changed(inputs, old, target.stack.core),
                hint=f"where the compiler is, run `rocmlock lock {target.name} {flags}`",
            )

    def refuse_stack(self, requirements: Sequence[RootRequirement]) -> None:
        """Refuse to build against torch, which takes an entry."""
        for root in requirements:
            if self._target.stack.is_exclusive(root.name) and self._target.applies(
                root.requirement
            ):
                raise self._needs_core()

    def _needs_core(self, *log: str) -> Blocker:
        core = self._target.stack.core
        entry = self._target.entry_to_paste(self._name, requires=[core])
        return Blocker(f"{self._name} needs {core} to build", *log, *entry, hint=_ADD_ENTRY)

    def with_way_out(self, failure: BuildFailed) -> Blocker:
        """Add a hint to a failed build, and the entry that would supply a module that it missed."""
        missed = re.findall(r"No module named '(\w+)", "\n".join(failure.facts))
        if self._entry:
            hint = (
                "a build cannot download: name what it needs in `requires` of its [[build]] entry"
            )
            return Blocker(failure.cause, *failure.facts, hint=hint)
        if self._target.stack.core in missed:
            return self._needs_core(*failure.facts[-3:])
        requires = [_PROVIDERS.get(module, module) for module in missed[-1:]]
        entry = self._target.entry_to_paste(
            self._name, **({"requires": requires} if missed else {})
        )
        hint = "ask for another version, or add the entry above: it gives the build your\n"
        hint += "environment, and takes more packages in `requires` and variables in `env`"
        return Blocker(failure.cause, *failure.facts, *entry, hint=hint)

    def check_platform(self, wheel: Path) -> None:
        """Refuse a wheel that the target may not be able to run, unless an entry vouches for it."""
        target, parsed = self._target, parse_filename(wheel.name)
        if not parsed or target.tags.ranks.keys().isdisjoint(parsed.tags):
            cause = f"the build made {wheel.name}, which {target.name} cannot install"
            raise Blocker(
                cause, hint=f"build on {target.platform.kind} with Python {target.python}"
            )
        if not self._entry and not wheel.name.endswith("-any.whl"):
            if reason := _host_dependence(wheel, target.platform):
                raise Blocker(
                    f"{self._name} compiles code that {reason}",
                    f"the target is {target.platform}, which may not have that",
                    *target.entry_to_paste(self._name),
                    hint=f"{_ADD_ENTRY}\non a system that is no newer than the image",
                )

    def check_gpu_code(self, record: Record, archs: Sequence[str], place: str) -> None:
        """Refuse a wheel without code for a GPU, before it takes the build key for good."""
        file = record.file
        for arch in () if file.name in self._target.allow_missing_arch else archs:
            if evidence.verdict(record.libraries, arch) == "missing":
                raise Blocker(
                    f"the build of {file} has no code for {arch}",
                    f"it has {', '.join(evidence.archs_in(record.libraries))}",
                    f"the wheel is kept in the mirror as {place}",
                    hint='pass the archs to the build, as in env = { GPU_ARCHS = "{archs}" }',
                )


def _host_dependence(wheel: Path, platform: Platform) -> str | None:
    """Say what a wheel needs that a platform may lack, if it needs anything."""
    libraries: set[str] = set()
    versions: set[str] = set()
    with open_zip(wheel, wheel.name) as archive:
        bundled = set(map(os.path.basename, archive.namelist()))
        for member in archive.filelist:
            with archive.open(member) as packed, tempfile.TemporaryFile() as file:
                if packed.peek(4)[:4] != elf.MAGIC:  # type: ignore[attr-defined]
                    continue
                shutil.copyfileobj(packed, file)
                try:
                    needs = elf.read_needs(file)
                except elf.DamagedElf:
                    return f"has a binary that cannot be read, {member.filename}"
                libraries |= needs.libraries
                versions |= needs.versions
    return platform.unmet_need(libraries - bundled, versions)
