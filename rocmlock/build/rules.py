"""Which builds are allowed, which results are accepted, and what to tell the user if not."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from rocmlock.accelerators.gpu_code import evidence
from rocmlock.build.environment import BuildFailed, CalledCompiler
from rocmlock.build.exposure import could_steer
from rocmlock.build.key import what_changed
from rocmlock.errors import Blocker
from rocmlock.lockfile.lock import BuildInputs
from rocmlock.mirror.records import Record
from rocmlock.project.platform import Platform
from rocmlock.project.target import EntryValue, Target
from rocmlock.resolver.upgrades import UpgradePolicy
from rocmlock.wheel import elf
from rocmlock.wheel.archive import open_zip
from rocmlock.wheel.artifact import Artifact, parse_filename

_ADD_ENTRY = "add the entry above to the settings, and run `rocmlock lock --build`"
#: The requirement that supplies a module, where their names differ. setuptools 82 dropped this one.
_PROVIDERS = {"pkg_resources": "setuptools<81"}
_NEEDS_NETWORK = re.compile(
    r"urlopen error|name resolution|Name or service not known|Network is unreachable|gaierror"
    r"|Connection refused|Failed to establish a new connection|Could(n't| not) (resolve|connect)"
    r"|Failed to connect|Download failed|\[Errno 13\] Permission denied$",
    re.M | re.I,
)
_NEEDS_RUST = re.compile(r"\brustup\b|Rust (compiler|not found|toolchain)|\bcargo\b.*not", re.I)
#: Landlock refuses a path, and under bubblewrap it does not exist.
_NO_ACCESS = re.compile(
    r"(?:Permission denied|No such file or directory|Read-only file system): '(/[^']+)'"
    r"|(/[^\s:'\"]+)'?: (?:Permission denied|No such file or directory|Read-only file system)"
)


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

    def refuse_steering(
        self, variables: Mapping[str, str], tools: Sequence[Artifact], setup_py: str
    ) -> None:
        """Refuse to build without variables of the shell that were set in order to steer it."""
        names, declared = [tool.name for tool in tools], self._entry.env if self._entry else {}
        meant = {
            variable: value
            for variable, value in variables.items()
            if variable not in declared and could_steer(variable, names, setup_py)
        }
        if meant:
            raise Blocker(
                f"{', '.join(meant)} is set, but the shell cannot steer {self._name}'s build",
                *self._target.entry_to_paste(self._name, env={**declared, **meant}),
                hint=f"to build with it, {self._add_above}; or else unset it",
            )

    def needs_entry(self, why: str, borrowed: Sequence[str]) -> Blocker:
        """Return the error for a source that cannot be built against the stack without an entry."""
        entry = self._target.entry_to_paste(self._name, requires=list(borrowed))
        return Blocker(f"{self._name} {why}", *entry, hint=_ADD_ENTRY)

    def with_way_out(self, failure: BuildFailed, borrowed: Sequence[str]) -> Blocker:
        """Return the error for a failed build, with the entry that would lift what stopped it."""
        if isinstance(failure, CalledCompiler):
            return self.needs_entry(f"compiles code against {borrowed[0]}", borrowed)
        keys: dict[str, EntryValue] = {}
        named = [str(root.requirement) for root in self._entry.requires] if self._entry else []
        if missed := [_PROVIDERS.get(module, module) for module in missing_modules(failure)[-1:]]:
            keys["requires"] = [*named, *borrowed, *missed]
        elif borrowed:
            keys["requires"] = list(borrowed)
        if lifted := _what_the_sandbox_denied(failure.log) if failure.was_confined else {}:
            hint = f"the sandbox may have stopped it; if you trust its code,\n{self._add_above}"
            if "readable" in lifted:
                hint += "; use `writable` if it has to write there"
        elif self._entry and not missed:
            hint = "its [[build]] entry takes more packages in `requires`, and variables in `env`"
        else:
            hint = f"ask for another version, or {self._add_above}, which takes\n"
            hint += "more packages in `requires` and variables in `env`"
        if borrowed:
            hint += ";\nthen run `rocmlock lock --build`"
        entry = self._target.entry_to_paste(self._name, **keys, **lifted)
        return Blocker(failure.cause, *failure.facts, *entry, hint=hint)

    @property
    def _add_above(self) -> str:
        return "put the above in its [[build]] entry" if self._entry else "add the entry above"

    def check_platform(self, wheel: Path, borrowed: Sequence[str]) -> None:
        """Refuse a wheel that the target may not be able to run, unless an entry vouches for it."""
        target, parsed = self._target, parse_filename(wheel.name)
        if borrowed and not wheel.name.endswith("-any.whl"):
            raise self.needs_entry(f"compiles code against {borrowed[0]}", borrowed)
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


def missing_modules(failure: BuildFailed) -> list[str]:
    """Return the modules that a failed build could not import."""
    return re.findall(r"No module named '(\w+)", "\n".join(failure.facts))


def _what_the_sandbox_denied(log: str) -> dict[str, EntryValue]:
    """Return the keys of an entry that would allow what a failed build seems to have tried."""
    if _NEEDS_RUST.search(log):
        return {"network": True, "readable": ["~/.rustup"], "writable": ["~/.cargo"]}
    keys: dict[str, EntryValue] = {"network": True} if _NEEDS_NETWORK.search(log) else {}
    paths = (Path(first or second) for first, second in _NO_ACCESS.findall(log))
    if outside := [str(path) for path in paths if os.path.exists(path)]:
        keys["readable"] = list(dict.fromkeys(outside))
    return keys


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
