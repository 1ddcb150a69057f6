"""Turning a source into a mirrored wheel, by a build only if the mirror has none for its key."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import msgspec
from packaging.version import Version

from rocmlock.build.environment import BuildEnvironment, BuildFailed, SourceTree, runs_on_any_python
from rocmlock.build.exposure import steering_variables
from rocmlock.build.key import Scope, SourceArchive, build_inputs
from rocmlock.build.rules import BuildRules, missing_modules
from rocmlock.build.tools import (
    OLDEST_HOST_PYTHON,
    NeedsTheLock,
    ToolsRequest,
    build_requirements,
    split_off_stack,
)
from rocmlock.errors import Blocker
from rocmlock.index.candidate import Candidate
from rocmlock.locker.provider import IndexProvider, Resources
from rocmlock.locker.sources import SourceFetcher, direct_source
from rocmlock.lockfile.interpreter import LockedPython
from rocmlock.lockfile.lock import BuildInputs, Lock, Package, normalised_entry
from rocmlock.mirror.records import BuildCacheEntry, Record
from rocmlock.project.target import Target
from rocmlock.resolver.explain.conflict import Unsatisfiable
from rocmlock.resolver.resolve import resolve
from rocmlock.resolver.upgrades import UpgradePolicy
from rocmlock.store.files import FileStore
from rocmlock.store.pythons import python_for_builds
from rocmlock.threads import Once, gather
from rocmlock.wheel.archive import source_file, unpack_source
from rocmlock.wheel.artifact import Artifact


class Build(NamedTuple):
    """A mirrored wheel, and what it was built from."""

    record: Record
    inputs: BuildInputs


class _AsksForStack(Exception):
    """A source without an entry has turned out to need these packages of the stack."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names


class _NeedsTargetsPython(Exception):
    """A build tool works with one Python only, so the tools cannot serve every target."""


@dataclass(frozen=True, kw_only=True)
class WheelBuilder:
    """Builds the sources of one target. `previous` is the lock whose pins are to stay."""

    target: Target
    previous: Lock | None
    #: The Python that the new lock will have.
    python: LockedPython | None = None
    upgrades: UpgradePolicy
    resources: Resources
    #: The packages that are waiting for this builder's wheels as their build tools.
    waiting: tuple[str, ...] = ()
    #: For each source without an entry, the packages of the stack that it is known to need.
    borrowed: dict[str, tuple[str, ...]] = field(default_factory=dict)
    _builds: Once[Build] = field(default_factory=Once)

    @property
    def store(self) -> FileStore:
        return self.resources.files

    def environment(self, tree: SourceTree, folder: Path) -> BuildEnvironment:
        """Return the environment for one build, with the locked Python if there is one."""
        host = self.resources.host
        python = python_for_builds(self.python, self.store, host)
        return BuildEnvironment(host, self.target, tree, folder, python)

    def for_target(self, target: Target) -> "WheelBuilder":
        """Return a builder for this target after its direct sources have changed it."""
        return replace(self, target=target, _builds=Once())

    def needs_the_lock(self, name: str) -> bool:
        """Whether a package is built against the lock's other wheels, and so after them."""
        entry = self.target.builds.get(name)
        return (entry.is_native or bool(entry.requires)) if entry else name in self.borrowed

    def build(self, candidate: Candidate, against: Mapping[str, Artifact] | None = None) -> Build:
        """Return the wheel of an sdist or direct candidate. Raises Blocker.

        `against` are the lock's other wheels, for a package that `needs_the_lock`. Without them,
        this raises NeedsTheLock if the build shows that it is one.
        """
        name = candidate.name
        if name in self.waiting:
            cause = f"{name} is needed to build itself, and has no wheel"
            raise Blocker(cause, hint="ask for a version that has one").of(name)
        if not self.target.may_build(name):
            cause = f"{name} has to be built from source, and `no-build` is set"
            hint = "add the entry above to let this one be built"
            if (source := direct_source(self.target, name)) and source.layout == "git":
                hint += ", and run `rocmlock lock --build`"
            raise Blocker(cause, *self.target.entry_to_paste(name), hint=hint).of(name)
        locked = None if against is None else tuple(against.values())
        identity = name, candidate.origin == "direct" or candidate, locked
        try:
            return self._builds.get(identity, lambda: self._find_or_build(candidate, against))
        except Blocker as blocker:
            raise Blocker(blocker.cause, *blocker.facts, hint=blocker.hint).of(name) from None

    def resolve_tools(self, request: ToolsRequest) -> list[Artifact]:
        """Resolve and stage a build environment. A tool that has only an sdist is built too."""
        resolving = request.for_resolver(self.target)
        builder = replace(
            self,
            target=resolving.target,
            previous=None,
            waiting=(*self.waiting, request.name),
            _builds=Once(),
        )
        files = resolve(resolving, IndexProvider(resolving.target, self.resources, builder)).files
        if request.is_portable and not all(map(runs_on_any_python, files)):
            raise _NeedsTargetsPython

        def stage(file: Candidate) -> Artifact:
            return (self.store.stage(file) if file.is_wheel else builder.build(file).record).file

        return gather(stage, files)

    def equip(
        self, environment: BuildEnvironment, request: ToolsRequest, tools: Sequence[Artifact]
    ) -> tuple[Artifact, ...]:
        """Install a request's tools, and any that the backend then asks for. Return them all.

        What it borrows from the lock is installed too, and is not among them.
        """
        borrowed = self.resolve_tools(request.for_borrowed(self.target)) if request.borrowed else []

        def install(own: Sequence[Artifact]) -> None:
            files = {file.name: file for file in (*borrowed, *own)}
            environment.install({file: self.store.local_copy(file) for file in files.values()})

        install(tools)
        added = build_requirements(request.name, environment.requirements())
        if request.borrowed is not None:
            added, of_stack = split_off_stack(self.target, added)
            if not set(of_stack) <= set(request.borrowed):
                raise _AsksForStack(of_stack)
        complete = self.resolve_tools(request.with_more(added, keeping=tools)) if added else tools
        if set(complete) == set(tools):
            return tuple(tools)
        install(complete)
        return tuple(complete)

    @property
    def _fetcher(self) -> SourceFetcher:
        return SourceFetcher(
            target=self.target,
            previous=self.previous,
            upgrades=self.upgrades,
            store=self.store,
            host=self.resources.host,
        )

    def _find_or_build(self, candidate: Candidate, against: Mapping[str, Artifact] | None) -> Build:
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
        against: Mapping[str, Artifact] | None,
    ) -> None:
        self._builder, self._source, self._old, self._against = builder, source, old, against
        self._target, self._store, self._name = builder.target, builder.store, source.file.name
        self._host = builder.resources.host
        self._entry = self._target.builds.get(self._name)
        self._rules = BuildRules(self._target, self._name, builder.upgrades)
        self._declared = build_requirements(self._name, source.requires)
        self._declared_stack: list[str] = []
        if not self._entry:
            self._declared, self._declared_stack = split_off_stack(self._target, self._declared)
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
        request = ToolsRequest(
            name=self._name,
            python=python,
            requirements=self._declared,
            pinned=self._pinned,
            against=self._against or {},
            is_portable=portable,
        )
        tools = self._builder.resolve_tools(request)
        self._refuse_steering(tools)
        if self._is_unchanged() and set(tools) <= set(self._pinned):
            tools = list(self._pinned)  # with those that its backend added last time
        if kept := self._kept(tools):
            return kept
        scopes = self._scopes(tools, portable)
        for scope in scopes:
            if built := self._existing(self._inputs(tools, scope)):
                return self._result(built, built.tools or tools, scope)
        return self._build(request, tools, scopes)

    def _refuse_steering(self, tools: Sequence[Artifact]) -> None:
        variables = steering_variables(self._host.environ)
        if variables and not self._target.accelerator.is_always_built(self._name):
            self._rules.refuse_steering(variables, tools, self._read("setup.py"))

    def _kept(self, tools: Sequence[Artifact]) -> Build | None:
        """Return the old lock's wheel, if that lock vouches for it under a key of any scope.

        Earlier releases gave some wheels a wider scope than they would get now.
        """
        previous, target = self._builder.previous, self._target
        if not previous or (previous.inputs.rocm, previous.inputs.python) != (
            target.accelerator.rocm,
            target.python,
        ):
            return None
        is_upgraded = self._builder.upgrades.upgrades(self._name)
        for scope in Scope:
            if not (scope is Scope.ANY and is_upgraded):
                if built := self._from_old_lock(self._inputs(tools, scope)):
                    return self._result(built, tools, scope)
        return None

    def _scopes(self, tools: Sequence[Artifact], portable: bool) -> list[Scope]:
        """Return the scopes that this source's wheel may turn out to have, widest first."""
        if any(self._target.stack.is_exclusive(tool.name) for tool in tools):
            return [Scope.MACHINE]
        if self._entry and self._entry.is_native:
            return [Scope.ROCM]
        if portable and self._has_same_requirements_on_any_python():
            return list(Scope)
        return [Scope.MACHINE, Scope.ROCM]

    def _has_same_requirements_on_any_python(self) -> bool:
        """Whether pyproject.toml lists them. A setup.py may ask the Python that runs it."""
        if self._target.accelerator.is_always_built(self._name):
            return True
        project = tomllib.loads(self._read("pyproject.toml")).get("project")
        computed = {"dependencies", "optional-dependencies"}
        return isinstance(project, dict) and computed.isdisjoint(project.get("dynamic", ()))

    def _read(self, name: str) -> str:
        file, subdirectory = self._source.file, self._source.subdirectory
        return source_file(self._store.local_copy(file), file.filename, subdirectory, name)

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
                wheel=old.file,
                borrows=old.build.borrows,
                compiler=old.build.compiler,
                glibc=old.build.glibc,
            )
        return None

    def _result(self, built: BuildCacheEntry, tools: Sequence[Artifact], scope: Scope) -> Build:
        inputs = self._inputs(tools, scope)
        self._store.commit([inputs.source, *inputs.tools])
        inputs = msgspec.structs.replace(
            inputs, borrows=built.borrows, compiler=built.compiler, glibc=built.glibc
        )
        return Build(self._store.acquire(Candidate.locked(built.wheel)), inputs)

    def _build(
        self, request: ToolsRequest, declared_tools: Sequence[Artifact], scopes: Sequence[Scope]
    ) -> Build:
        """Build the wheel, and remember it. No input reaches the mirror unless that succeeds."""
        inputs = self._inputs(declared_tools, scopes[0])
        self._rules.require_permission(inputs, self._old.build if self._old else None)
        self._store.mirror.transaction()  # a read-only mirror must fail before the build, not after
        built = self._run_with_what_it_borrows(request, inputs)
        record = self._store.acquire(Candidate.locked(built.wheel))
        self._rules.check_gpu_code(record, inputs.archs, self._store.mirror.place_of(record.file))
        self._store.commit([inputs.source, *built.tools])
        if not record.file.is_pure:
            compiler, glibc = self._host.toolchain(inputs.env)
            built = msgspec.structs.replace(built, compiler=compiler, glibc=glibc)
        return self._remember(built, declared_tools, _scope_of(record, scopes))

    def _run_with_what_it_borrows(
        self, request: ToolsRequest, inputs: BuildInputs
    ) -> BuildCacheEntry:
        """Run the backend, and again whenever it shows that it needs more of the lock's stack."""
        if self._entry:
            return self._run_backend(request, inputs)
        known = self._builder.borrowed
        borrowed = tuple(sorted({*self._declared_stack, *known.get(self._name, ())}))
        while True:
            if borrowed:
                if self._builder.waiting or not self._target.provided.keys().isdisjoint(borrowed):
                    raise self._rules.needs_entry(f"needs {borrowed[0]} to build", borrowed)
                known[self._name] = borrowed
                if self._against is None:
                    raise NeedsTheLock
            try:
                return self._run_backend(
                    replace(request, borrowed=borrowed),
                    msgspec.structs.replace(inputs, borrows=borrowed),
                )
            except _AsksForStack as asked:
                borrowed = tuple(sorted({*borrowed, *asked.names}))

    def _run_backend(self, request: ToolsRequest, inputs: BuildInputs) -> BuildCacheEntry:
        """Return a new wheel in the mirror, with all that it was built with."""
        with self._host.scratch.folder() as folder:
            root = self._unpack(inputs, folder / "source")
            tree = SourceTree.of(inputs, root, self._source.subdirectory)
            beside = f", with the locked {', '.join(inputs.borrows)}" if inputs.borrows else ""
            self._host.reporter.say(f"building {inputs}{beside}")
            environment = self._builder.environment(tree, folder)
            try:
                tools = self._builder.equip(environment, request, inputs.tools)
                wheel = environment.build_wheel()
            except BuildFailed as failure:
                missed = set(filter(self._target.stack.is_exclusive, missing_modules(failure)))
                if not self._entry and not missed <= set(inputs.borrows):
                    raise _AsksForStack(sorted(missed)) from None
                raise self._rules.with_way_out(failure, inputs.borrows) from None
            self._rules.check_platform(wheel, inputs.borrows)
            is_named = self._source.direct is None or self._source.direct.is_named
            record = self._store.add_built(wheel, self._name if is_named else None)
        return BuildCacheEntry(wheel=record.file, tools=tools, borrows=inputs.borrows)

    def _unpack(self, inputs: BuildInputs, path: Path) -> Path:
        """Return the source's top folder: a checkout, if a requirement names the repository."""
        source = self._source
        if source.direct and inputs.origin and inputs.commit:
            return self._host.checkout(source.direct, inputs.commit).copy_to(path)
        return unpack_source(self._store.local_copy(source.file), source.file.filename, path)

    def _remember(
        self, built: BuildCacheEntry, declared_tools: Sequence[Artifact], scope: Scope
    ) -> Build:
        """Enter a wheel under its keys. If someone else was first, return theirs.

        Others find it by the declared tools, without asking the backend for the rest.
        """
        transaction = self._store.mirror.transaction()
        built = transaction.add_build(self._inputs(declared_tools, scope).key, built)
        tools = built.tools or tuple(declared_tools)
        if tools != tuple(declared_tools):
            built = transaction.add_build(self._inputs(tools, scope).key, built)
        return self._result(built, tools, scope)


def _scope_of(wheel: Record, possible: Sequence[Scope]) -> Scope:
    """Return the widest of these scopes that a finished wheel can serve."""
    if wheel.libraries:
        return possible[-1]
    return next(scope for scope in possible if scope is not Scope.ANY or wheel.file.is_pure)
