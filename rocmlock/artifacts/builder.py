"""Turning a source into a mirrored wheel, by a build only if the mirror has none for its inputs.

The inputs form a key: the source archive, the build tools, the variables, the GPUs and, for a
[[build]] entry, the Python, platform and `toolchain`. A source is built again when, and only when,
that key changes or the mirror has lost its wheel.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import msgspec

from rocmlock import disk
from rocmlock.artifacts import checkout, repack
from rocmlock.artifacts.build_runner import BuildRunner
from rocmlock.artifacts.build_tools import tools_request
from rocmlock.artifacts.store import ArtifactStore
from rocmlock.errors import Error
from rocmlock.index.candidate import Candidate
from rocmlock.lockfile.lock import BuildInputs, Lock, Package, normalised_entry
from rocmlock.mirror.records import BuildCacheEntry, Record
from rocmlock.project.target import BuildEntry, Target
from rocmlock.resolver.provider import Provider
from rocmlock.resolver.resolve import resolve
from rocmlock.resolver.upgrades import UpgradePolicy
from rocmlock.rocm import selector
from rocmlock.rocm.gpu_code import evidence
from rocmlock.threads import gather
from rocmlock.wheel.artifact import Artifact


@dataclass(frozen=True, kw_only=True)
class WheelBuilder:
    """Builds the sources of one target. `previous` is the lock whose pins are to stay."""

    target: Target
    previous: Lock | None
    upgrades: UpgradePolicy
    store: ArtifactStore
    runner: BuildRunner
    provider_for: Callable[[Target], Provider]

    def build(
        self, candidate: Candidate, against: Mapping[str, Artifact]
    ) -> tuple[Record, BuildInputs]:
        """Return the wheel of a source, and its inputs. `against` are the lock's other wheels."""
        entry = self.target.builds.get(candidate.name)
        package = self.previous.package(candidate.name) if self.previous else None
        old = package.build if package else None
        source = (
            self._git_source(entry, old) if entry and entry.git else self.store.acquire(candidate)
        )
        inputs = self._inputs(entry, source, self._tools(source, old, against))
        built = self._existing_build(inputs, package) or self._run(entry, inputs, old)
        inputs = msgspec.structs.replace(inputs, compiler=built.compiler, glibc=built.glibc)
        return self.store.acquire(Candidate.locked(built.wheel)), inputs

    def _git_source(self, entry: BuildEntry, old: BuildInputs | None) -> Record:
        """Return the archive of the locked commit, or of `rev` if that may move."""
        before = self.previous.inputs.builds.get(entry.name, {}) if self.previous else {}
        is_unchanged = all(
            before.get(key) == normalised_entry(entry)[key] for key in ("git", "rev")
        )
        rev = entry.rev or "HEAD"
        if old and old.commit and is_unchanged and not self.upgrades.upgrades(entry.name):
            if record := self.store.find(Candidate.locked(old.source)):
                return record
            rev = old.commit
        with disk.scratch_folder() as scratch:
            return self.store.add_built(self.runner.archive_git(entry, rev, scratch), entry.name)

    def _tools(
        self, source: Record, old: BuildInputs | None, against: Mapping[str, Artifact]
    ) -> list[Artifact]:
        pinned = old.tools if old and not self.upgrades.upgrade_all else ()
        request = tools_request(self.target, source, pinned, against)
        resolution = resolve(request, self.provider_for(request.target))
        return [record.file for record in gather(self.store.acquire, resolution.files)]

    def _inputs(
        self, entry: BuildEntry | None, source: Record, tools: list[Artifact]
    ) -> BuildInputs:
        target = self.target
        machine: list[object] = []
        if entry:
            env, archs = dict(sorted(entry.env.items())), entry.archs if entry.is_native else ()
            provided = {root.name: str(target.provided.get(root.name)) for root in entry.requires}
            machine = [
                target.python_version.release[:2],
                target.platform,
                entry.toolchain,
                provided,
            ]
        else:
            env = {selector.FAMILY_VARIABLE: selector.family(target.index, target.archs)}
            archs = target.device_archs
        # A git archive's hash covers the commit's submodules, and its name the commit.
        files = [[file.filename, file.sha256] for file in (source.file, *tools)]
        keyed = json.dumps([repack.RECIPE, files, env, archs, machine], sort_keys=True)
        return BuildInputs(
            key=hashlib.sha256(keyed.encode()).hexdigest(),
            source=source.file,
            tools=tuple(tools),
            env=env,
            archs=archs,
            commit=checkout.commit_of(source.file.filename) if entry and entry.git else None,
        )

    def _existing_build(
        self, inputs: BuildInputs, package: Package | None
    ) -> BuildCacheEntry | None:
        """Return the old lock's wheel for these inputs, or else the mirror's."""
        mirror, old = self.store.mirror, package.build if package else None
        if package and old and old.key == inputs.key and not mirror.lacks([package.file]):
            return BuildCacheEntry(wheel=package.file, compiler=old.compiler, glibc=old.glibc)
        return mirror.cached_build(inputs.key)

    def _run(
        self, entry: BuildEntry | None, inputs: BuildInputs, old: BuildInputs | None
    ) -> BuildCacheEntry:
        name, target, mirror = inputs.source.name, self.target, self.store.mirror
        if entry and entry.is_native and not self.upgrades.may_compile:
            flags = " ".join(replace(self.upgrades, may_compile=True).flags)
            raise Error(
                f"{name} has to be compiled for {target.name}; the lock is left as it was",
                _what_changed(inputs, old, target.stack.core),
                hint=f"where the compiler is, run `rocmlock lock {target.name} {flags}`",
            )
        mirror.transaction()  # a read-only mirror must fail before the build, not after
        with disk.scratch_folder() as scratch:
            wheel = self.runner.build(target, inputs, self.store.local_copy, scratch)
            record = self.store.add_built(wheel, name)
        self._check(record, inputs)
        compiler, glibc = (None, None) if record.file.is_pure else self.runner.toolchain(inputs)
        built = BuildCacheEntry(wheel=record.file, compiler=compiler, glibc=glibc)
        return mirror.transaction().add_build(inputs.key, built)

    def _check(self, record: Record, inputs: BuildInputs) -> None:
        """Refuse a wheel that does not suit the target, before it takes the build key for good."""
        file, target = record.file, self.target
        if Candidate.locked(file).tags.isdisjoint(target.tag_ranks):
            cause = f"the build made {file.filename}, which {target.name} cannot install"
            raise Error(cause, hint=f"build on {target.machine} Linux with Python {target.python}")
        if file.name in target.allow_missing_arch:
            return
        for arch in inputs.archs:
            if evidence.verdict(record.libraries, arch) == "missing":
                raise Error(
                    f"the build of {file} has no code for {arch}",
                    f"it has {', '.join(evidence.archs_in(record.libraries))}",
                    f"the wheel is kept in the mirror as {self.store.mirror.place_of(file)}",
                    hint='pass the archs to the build, as in env = { GPU_ARCHS = "{archs}" }',
                )


def _what_changed(inputs: BuildInputs, old: BuildInputs | None, core: str) -> str:
    """Say why the last build no longer serves."""
    if old is None or old.key == inputs.key:
        return "the mirror has no build of it for these inputs"
    before = {tool.sha256 for tool in old.tools}
    moved = [tool for tool in inputs.tools if tool.sha256 not in before]
    moved.sort(key=lambda tool: tool.name != core)
    changes = [f"{tool.name} is now {tool.version}" for tool in moved[:1]]
    for part in ("source", "env", "archs"):
        if getattr(old, part) != getattr(inputs, part):
            changes.append(f"its {part} changed")
    return "; ".join(changes) or "its Python, platform or toolchain changed"
