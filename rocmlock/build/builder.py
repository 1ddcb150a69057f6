"""Turning a source into a mirrored wheel, by a build only if the mirror has none for its key."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec
from packaging.version import Version

from rocmlock.build.frontend import BuildFailed
from rocmlock.build.key import Scope, SourceArchive, build_inputs
from rocmlock.build.rules import BuildRules
from rocmlock.build.runner import BuildRunner, MoreTools, runs_on_any_python
from rocmlock.build.sources import SourceFetcher, direct_source
from rocmlock.build.tools import OLDEST_HOST_PYTHON, build_requirements, tools_request
from rocmlock.errors import Blocker
from rocmlock.index.candidate import Candidate
from rocmlock.lockfile.lock import BuildInputs, Lock, Package, normalised_entry
from rocmlock.mirror.records import BuildCacheEntry, Record
from rocmlock.project.target import RootRequirement, Target
from rocmlock.resolver.explain.conflict import Unsatisfiable
from rocmlock.resolver.request import Provider
from rocmlock.resolver.resolve import resolve
from rocmlock.resolver.upgrades import UpgradePolicy
from rocmlock.store.store import ArtifactStore
from rocmlock.threads import Once, gather
from rocmlock.wheel.artifact import Artifact


class Build(NamedTuple):
    """A mirrored wheel, and what it was built from."""

    record: Record
    inputs: BuildInputs


class _NeedsTargetsPython(Exception):
    """A build tool works with one Python only, so the tools cannot serve every target."""


@dataclass(frozen=True, kw_only=True)
class WheelBuilder:
    """Builds the sources of one target. `previous` is the lock whose pins are to stay."""

    target: Target
    previous: Lock | None
    upgrades: UpgradePolicy
    store: ArtifactStore
    runner: BuildRunner
    provider_for: Callable[["WheelBuilder"], Provider]
    #: The packages that are waiting for this builder's wheels as their build tools.
    waiting: tuple[str, ...] = ()
    _builds: Once[Build] = field(default_factory=Once)

    def for_target(self, target: Target) -> "WheelBuilder":
        """Return a builder for this target after its direct sources have changed it."""
        return replace(self, target=target, _builds=Once())

    def needs_the_lock(self, name: str) -> bool:
        """Whether a package is built against the lock's other wheels, and so after them."""
        entry = self.target.builds.get(name)
        return entry is not None and (entry.is_native or bool(entry.requires))

    def build(self, candidate: Candidate, against: Mapping[str, Artifact] | None = None) -> Build:
        """Return the wheel of an sdist or direct candidate. Raises Blocker.

        `against` are the lock's other wheels, for a package that `needs_the_lock`.
        """
        name, locked = candidate.name, against or {}
        if name in self.waiting:
            cause = f"{name} is needed to build itself, and has no wheel"
            raise Blocker(cause, hint="ask for a version that has one").of(name)
        if not self.target.may_build(name):
            cause = f"{name} has to be built from source, and `no-build` is set"
            hint = "add the entry above to let this one be built"
            if (source := direct_source(self.target, name)) and source.layout == "git":
                hint += ", and run `rocmlock lock --build`"
            raise Blocker(cause, *self.target.entry_to_paste(name), hint=hint).of(name)
        identity = name, candidate.origin == "direct" or candidate, *locked.values()
        try:
            return self._builds.get(identity, lambda: self._find_or_build(candidate, locked))
        except Blocker as blocker:
            raise Blocker(blocker.cause, *blocker.facts, hint=blocker.hint).of(name) from None

    def resolve_tools(
        self,
        name: str,
        python: str,
        requirements: Sequence[RootRequirement],
        pinned: Sequence[Artifact],
        against: Mapping[str, Artifact],
        *,
        portable: bool = False,
    ) -> list[Artifact]:
        """Resolve and stage a build environment. A tool that has only an sdist is built too."""
        request = tools_request(self.target, python, name, requirements, pinned, against)
        builder = replace(
            self,
            target=request.target,
            previous=None,
            waiting=(*self.waiting, name),
            _builds=Once(),
        )
        files = resolve(request, self.provider_for(builder)).files
        if portable and not all(map(runs_on_any_python, files)):
            raise _NeedsTargetsPython

        def stage(file: Candidate) -> Artifact:
            return (self.store.stage(file) if file.is_wheel else builder.build(file).record).file

        return gather(stage, files)

    @property
    def _fetcher(self) -> SourceFetcher:
        return SourceFetcher(
            target=self.target,
            previous=self.previous,
            upgrades=self.upgrades,
            store=self.store,
            runner=self.runner,
        )

    def _find_or_build(self, candidate: Candidate, against: Mapping[str, Artifact]) -> Build:
        """Try tools that serve every target first, so that a pure wheel is built once for all."""
        target, name = self.target, candidate.name
        job = _Job(
            self, self._fetcher.fetch(candidate), self._fetcher.previous_package(name), against
        )
        if name not in target.builds and target.accelerator.is_always_built(name):
            return job.find_or_build(OLDEST_HOST_PYTHON, portable=True)
        if name not in target.builds and job.may_be_portable:
            try:
                return job.find_or_build(job.portable_python, portable=True)
            except (_NeedsTargetsPython, Unsatisfiable):
                pass
        return job.find_or_build(target.python, portable=False)


class _Job:
    """One source on its way to a wheel. `old` is what the last lock had for it."""

    def __init__(
        self,
        builder: WheelBuilder,
        source: SourceArchive,
        old: Package | None,
        against: Mapping[str, Artifact],
    ) -> None:
        self._builder, self._source, self._old, self._against = builder, source, old, against
        self._target, self._store, self._name = builder.target, builder.store, source.file.name
        self._entry = self._target.builds.get(self._name)
        self._rules = BuildRules(self._target, self._name, builder.upgrades)
        self._declared = build_requirements(self._name, source.requires)
        old_build = old.build if old else None
        self._pinned = old_build.tools if old_build and not builder.upgrades.upgrade_all else ()

    @property
    def portable_python(self) -> str:
        return str(min(self._target.python_version, Version(OLDEST_HOST_PYTHON)))

    @property
    def may_be_portable(self) -> bool:
        """Whether nothing shows yet that the build's tools depend on the target's Python."""
        portable = replace(self._target, python=self.portable_python)
        return all(runs_on_any_python(Candidate.locked(tool)) for tool in self._pinned) and all(
            portable.applies(root.requirement) == self._target.applies(root.requirement)
            for root in self._declared
        )

    def find_or_build(self, python: str, *, portable: bool) -> Build:
        """Return the wheel for tools that are resolved for one Python."""

        def resolve_tools(added: Sequence[str], pinned: Sequence[Artifact]) -> list[Artifact]:
            requirements = [*self._declared, *build_requirements(self._name, added)]
            self._rules.refuse_stack_without_entry(requirements)
            return self._builder.resolve_tools(
                self._name, python, requirements, pinned, self._against, portable=portable
            )

        tools = resolve_tools((), self._pinned)
        if self._is_unchanged() and set(tools) <= set(self._pinned):
            tools = list(self._pinned)  # with those that its backend added last time
        for scope in self._scopes(tools, portable):
            if built := self._existing(self._inputs(tools, scope)):
                return self._result(built, built.tools or tools, scope)
        # The first release left the ROCm version out of the key. Its own lock still vouches for it.
        previous = self._builder.previous
        if previous and previous.inputs.rocm == self._target.accelerator.rocm:
            if built := self._from_old_lock(self._inputs(tools, Scope.MACHINE)):
                return self._result(built, tools, Scope.MACHINE)
        return self._run(
            tools, lambda added: resolve_tools(added, [*self._pinned, *tools]), portable
        )

    def _scopes(self, tools: Sequence[Artifact], portable: bool) -> list[Scope]:
        """Return the scopes that this source's wheel may turn out to have, widest first."""
        if any(self._target.stack.is_exclusive(tool.name) for tool in tools):
            return [Scope.MACHINE]
        if self._entry and self._entry.is_native:
            return [Scope.ROCM]
        return list(Scope) if portable else [Scope.MACHINE, Scope.ROCM]

    def _inputs(self, tools: Sequence[Artifact], scope: Scope) -> BuildInputs:
        return build_inputs(self._target, self._source, tools, scope)

    def _is_unchanged(self) -> bool:
        """Whether the old lock built the same source under the same entry."""
        previous, entry = self._builder.previous, self._entry
        if not previous or not self._old or self._old.upstream_file != self._source.file:
            return False
        return previous.inputs.builds.get(self._name) == (
            normalised_entry(entry) if entry else None
        )

    def _existing(self, inputs: BuildInputs) -> BuildCacheEntry | None:
        """Return the old lock's wheel for these inputs, or else the mirror's."""
        return self._from_old_lock(inputs) or self._store.mirror.cached_build(inputs.key)

    def _from_old_lock(self, inputs: BuildInputs) -> BuildCacheEntry | None:
        old = self._old
        if (
            old
            and old.build
            and old.build.key == inputs.key
            and self._store.mirror.has_file(old.file)
        ):
            return BuildCacheEntry(
                wheel=old.file, compiler=old.build.compiler, glibc=old.build.glibc
            )
        return None

    def _result(self, built: BuildCacheEntry, tools: Sequence[Artifact], scope: Scope) -> Build:
        inputs = self._inputs(tools, scope)
        self._store.commit([inputs.source, *inputs.tools])
        inputs = msgspec.structs.replace(inputs, compiler=built.compiler, glibc=built.glibc)
        return Build(self._store.acquire(Candidate.locked(built.wheel)), inputs)

    def _run(self, declared_tools: list[Artifact], more_tools: MoreTools, portable: bool) -> Build:
        """Build the wheel. Nothing reaches the mirror unless that succeeds."""
        store, runner, source = self._store, self._builder.runner, self._source
        scopes, rules = self._scopes(declared_tools, portable), self._rules
        inputs = self._inputs(declared_tools, scopes[0])
        rules.require_permission(inputs, self._old.build if self._old else None)
        store.mirror.transaction()  # a read-only mirror must fail before the build, not after
        with runner.folder() as folder:
            git = source.direct if inputs.origin and source.is_git else None
            tree = runner.unpack(inputs, git, store.local_copy, folder) / source.subdirectory
            try:
                wheel, tools = runner.build(
                    self._target, inputs, tree, store.local_copy, folder, more_tools
                )
            except BuildFailed as failure:
                raise rules.with_way_out(failure) from None
            rules.check_platform(wheel)
            is_named = source.direct is None or source.direct.is_named
            record = store.add_built(wheel, self._name if is_named else None)
        rules.check_gpu_code(record, inputs.archs, store.mirror.place_of(record.file))

        if record.libraries:
            scope = scopes[-1]
        else:
            scope = next(s for s in scopes if s is not Scope.ANY or record.file.is_pure)
        compiler, glibc = (None, None) if record.file.is_pure else runner.toolchain(inputs)
        built = BuildCacheEntry(wheel=record.file, tools=tools, compiler=compiler, glibc=glibc)
        store.commit([source.file, *tools])
        # Others find the wheel by the declared tools, without asking the backend for the rest.
        add_build = store.mirror.transaction().add_build
        built = add_build(self._inputs(declared_tools, scope).key, built)
        tools = built.tools or tuple(declared_tools)
        if list(tools) != declared_tools:
            built = add_build(self._inputs(tools, scope).key, built)
        return self._result(built, tools, scope)
