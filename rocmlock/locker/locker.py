"""The steps that lead to new locks: resolve, acquire the wheels, compose."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path

from rocmlock.build.builder import WheelBuilder
from rocmlock.build.runner import BuildRunner
from rocmlock.errors import Error, UsageError
from rocmlock.index.candidate import Candidate
from rocmlock.locker.acquire import (
    Acquired,
    MetadataChanged,
    acquire_alias,
    acquire_wheels,
    preview_lock,
)
from rocmlock.locker.checks import wheel_warnings
from rocmlock.locker.compose import compose
from rocmlock.locker.direct import read_direct_sources
from rocmlock.locker.moving_addresses import require_locked_bytes
from rocmlock.locker.provider import IndexProvider
from rocmlock.lockfile.lock import Lock, LockInputs
from rocmlock.lockfile.staleness import relabelling
from rocmlock.progress import Reporter
from rocmlock.project.other_tools import earlier_pins
from rocmlock.project.remote_files import with_remote_files
from rocmlock.project.target import Target
from rocmlock.project.unhonoured import refuse
from rocmlock.resolver.check import check
from rocmlock.resolver.explain import report
from rocmlock.resolver.explain.blockers import resolve_or_list_blockers
from rocmlock.resolver.request import Request
from rocmlock.resolver.resolve import Resolution
from rocmlock.resolver.siblings import Sibling, align
from rocmlock.resolver.twins import Twin
from rocmlock.resolver.upgrades import UpgradePolicy
from rocmlock.store.store import ArtifactStore

_MOST_CHANGES_OF_ONE_FILE = 5


def relock(
    targets: Sequence[tuple[Target, Lock | None]],
    upgrades: UpgradePolicy,
    *,
    root: Path,
    lock_of: Callable[[str], Lock | None],
    provider_for: Callable[[WheelBuilder], IndexProvider],
    store: ArtifactStore,
    runner: BuildRunner,
    reporter: Reporter,
    preview: bool = False,
) -> list[Lock]:
    """Return new locks whose files are all in the mirror. Nothing is written to `locks/`.

    Each target comes with its old lock, or with the nearest one if it is new. `lock_of` reads a
    target's lock from the working tree. With `preview`, the wheels are not acquired, and the locks
    are fit only to be compared.
    """
    locks: dict[str, Lock] = {}

    def start(target: Target, base: Lock | None) -> _Job:
        base = base and base.with_labels(relabelling(target))
        twin = _as_twin(target, base, upgrades, locks, lock_of)
        builder = WheelBuilder(
            target=target,
            previous=twin.base if twin else base,
            upgrades=upgrades,
            store=store,
            runner=runner,
            provider_for=provider_for,
        )
        return _Job(builder, twin, root, provider_for, reporter)

    reporter.say(f"resolving {f'{len(targets)} targets' if targets[1:] else targets[0][0].name}")
    # All GPU targets are resolved before anything large is downloaded, so that they can agree on a
    # night. The twins then follow their locks.
    for are_twins in (False, True):
        jobs = [start(*pair) for pair in targets if bool(pair[0].twin_of) == are_twins]
        if not are_twins:
            align([job.sibling for job in jobs])
        for job in jobs:
            lock = job.preview() if preview else job.finish()
            locks[lock.target] = lock
    return [locks[target.name] for target, _ in targets]


def _as_twin(
    target: Target,
    base: Lock | None,
    upgrades: UpgradePolicy,
    new: Mapping[str, Lock],
    lock_of: Callable[[str], Lock | None],
) -> Twin | None:
    """Return how a target follows its sibling, or None if it chooses for itself."""
    if not target.twin_of:
        return None
    before = lock_of(target.twin_of)
    sibling = new.get(target.twin_of)
    if not sibling and upgrades.night in (None, date.max):  # a date for the twin alone stands
        sibling = before
    if not sibling:
        return None
    has_moved = not before or (before.stack, before.inputs) != (sibling.stack, sibling.inputs)
    return Twin(
        target=target,
        old=base if base and base.target == target.name else None,
        sibling=sibling,
        may_move=has_moved or bool(upgrades.night) or upgrades.upgrades(target.stack.core),
    )


class _Job:
    """One target on its way to a lock. Creating it reads its direct sources and resolves it."""

    def __init__(
        self,
        builder: WheelBuilder,
        twin: Twin | None,
        root: Path,
        provider_for: Callable[[WheelBuilder], IndexProvider],
        reporter: Reporter,
    ) -> None:
        self._inputs, self._base = LockInputs.of(builder.target), builder.previous
        self._twin, self._reporter = twin, reporter
        provider = provider_for(builder)
        target, notices = with_remote_files(builder.target, root, provider.document)
        for notice in notices:
            reporter.warn(notice)
        refuse(target.refused_settings({root.name: False for root in target.requirements}))
        if self._base:
            require_locked_bytes(target, self._base, builder.upgrades, provider)
        self._direct = read_direct_sources(target, root, builder.for_target, reporter)
        self._target = target = self._direct.target
        self._builder = builder.for_target(target)
        self._provider = provider_for(self._builder)
        for source in self._direct.found.values():
            if source.metadata:
                self._provider.tell(source.candidate, source.metadata)

        first_versions = {} if self._base else earlier_pins(target).versions
        request = builder.upgrades.request(target, self._base, first_versions)
        if twin:
            request = twin.request(request)
        held = {name: source.candidate for name, source in self._direct.found.items()}
        self.sibling = Sibling(replace(request, held=held), self._resolve)

    def preview(self) -> Lock:
        """Return what the lock would hold, as far as that shows without the wheels."""
        resolution = self.sibling.resolution
        metadata = {file: self._provider.metadata(file) for file in resolution.chosen.values()}
        closure, warnings = check(self._target, metadata)
        lock = preview_lock(
            resolution, closure, self._inputs, self._direct.found, self._builder, self._provider
        )
        self._report(lock, resolution, warnings)
        return lock

    def finish(self) -> Lock:
        """Acquire the wheels, check the set against their real metadata, and compose the lock."""
        target, (resolution, acquired) = self._target, self._acquire()
        wheels, final = acquired.wheels, {}
        for file in resolution.chosen.values():
            # A source's wheel may have another version than the resolver assumed.
            real = Candidate.locked(wheels[file.name].file) if file.name in wheels else file
            final[real] = self._provider.metadata(file)
        closure, warnings = check(target, final)
        warnings += wheel_warnings(target, wheels, closure)

        alias = target.stack.alias(resolution.chosen)
        if alias and alias.name not in target.exclude:
            wheels[alias.name] = acquire_alias(alias, self._builder.store)
            closure.edges[alias.name] = {alias.real}
            closure.groups[alias.name] = closure.groups[alias.real]

        tools, platform = acquired.folder_tools, resolution.platform
        lock = compose(target, self._inputs, wheels, tools, closure, platform, self._base)
        self._report(lock, resolution, warnings)
        return lock

    def _report(self, lock: Lock, resolution: Resolution, warnings: list[str]) -> None:
        if own_night := self.sibling.own_night:
            self._reporter.note(f"took {lock.night}, not {own_night}, so that the targets agree")
        if unbound := [p.name for p in lock.packages if p.rocm and p.name in self._target.hashes]:
            self._reporter.note(f"--hash does not bind the ROCm builds of {', '.join(unbound)}")
        report.tell(self.sibling.request, resolution, self._reporter)
        for warning in (*warnings, *(self._twin.warnings(lock) if self._twin else ())):
            self._reporter.warn(warning)

    def _resolve(self, request: Request) -> Resolution:
        resolution = resolve_or_list_blockers(request, self._provider, self._direct.blockers)
        refuse(self._target.refused_settings({f.name: not f.is_wheel for f in resolution.files}))
        if self._builder.upgrades.night and not (resolution.night or self._twin):
            cause = f"{self._target.name} has no nightly package for --night to move"
            raise UsageError(cause, hint="use --upgrade or --upgrade-package instead")
        return resolution

    def _acquire(self) -> tuple[Resolution, Acquired]:
        """Acquire the wheels, and resolve again whenever one's real metadata is a surprise."""
        resolution, changes = self.sibling.resolution, Counter[Candidate]()
        while max(changes.values(), default=0) < _MOST_CHANGES_OF_ONE_FILE:
            try:
                return resolution, acquire_wheels(
                    resolution, self._direct.found, self._builder, self._provider
                )
            except MetadataChanged as changed:
                changes.update(changed.files)
            resolution = self._resolve(self.sibling.request)
        [(unsteady, _)] = changes.most_common(1)
        cause = f"the dependencies of {unsteady} change each time that it is built"
        raise Error(cause, hint="pin what it is built against, with `constraints`")
