"""The steps that `lock` and `bisect` share: resolve, acquire the wheels, compose the locks."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from rocmlock.artifacts.acquire import Acquired, MetadataChanged, acquire_alias, acquire_wheels
from rocmlock.artifacts.build_runner import BuildRunner
from rocmlock.artifacts.builder import WheelBuilder
from rocmlock.artifacts.direct import read_direct_sources
from rocmlock.artifacts.provider import IndexProvider
from rocmlock.artifacts.store import ArtifactStore
from rocmlock.errors import Error, UsageError
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import PYPI
from rocmlock.lockfile.compose import compose
from rocmlock.lockfile.lock import Lock, LockInputs
from rocmlock.lockfile.wheel_checks import wheel_warnings
from rocmlock.progress import Reporter
from rocmlock.project import uv
from rocmlock.project.target import Target
from rocmlock.resolver import report
from rocmlock.resolver.blockers import resolve_or_list_blockers
from rocmlock.resolver.check import check
from rocmlock.resolver.request import Request
from rocmlock.resolver.resolve import Resolution
from rocmlock.resolver.siblings import Sibling, align
from rocmlock.resolver.upgrades import UpgradePolicy
from rocmlock.threads import gather

_MOST_CHANGES_OF_ONE_FILE = 5


def relock(
    targets: Sequence[tuple[Target, Lock | None]],
    upgrades: UpgradePolicy,
    *,
    root: Path,
    provider_for: Callable[[WheelBuilder], IndexProvider],
    store: ArtifactStore,
    runner: BuildRunner,
    reporter: Reporter,
) -> list[Lock]:
    """Return new locks whose files are all in the mirror. Nothing is written to `locks/`.

    Each target comes with its old lock, or with the nearest one if it is new. All are resolved
    before anything large is downloaded, so that they can agree on a night.
    """
    reporter.say(f"resolving {f'{len(targets)} targets' if targets[1:] else targets[0][0].name}")
    jobs = []
    for target, base in targets:
        builder = WheelBuilder(
            target=target,
            previous=base,
            upgrades=upgrades,
            store=store,
            runner=runner,
            provider_for=provider_for,
        )
        jobs.append(_Job(builder, root, provider_for, reporter))
    align([job.sibling for job in jobs])
    return [job.finish() for job in jobs]


class _Job:
    """One target on its way to a lock. Creating it reads its direct sources and resolves it."""

    def __init__(
        self,
        builder: WheelBuilder,
        root: Path,
        provider_for: Callable[[WheelBuilder], IndexProvider],
        reporter: Reporter,
    ) -> None:
        self._inputs, self._base, self._reporter = (
            LockInputs.of(builder.target),
            builder.previous,
            reporter,
        )
        self._direct = read_direct_sources(builder.target, root, builder.for_target, reporter)
        self._target = target = self._direct.target
        self._builder = builder.for_target(target)
        self._provider = provider_for(self._builder)
        for source in self._direct.found.values():
            if source.metadata:
                self._provider.tell(source.candidate, source.metadata)

        from_uv = (
            uv.locked_versions(target.uv_lock, target) if target.uv_lock and not self._base else {}
        )
        request = builder.upgrades.request(target, self._base, from_uv)
        held = {name: source.candidate for name, source in self._direct.found.items()}
        self.sibling = Sibling(replace(request, held=held), self._resolve)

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

        tools, glibc = acquired.folder_tools, resolution.glibc
        lock = compose(target, self._inputs, wheels, tools, closure, glibc, self._base)
        if own_night := self.sibling.own_night:
            self._reporter.say(
                f"{target.name} takes {lock.night}, not {own_night}, as the others do"
            )
        fresh = [f.name for f in resolution.files if f.source == PYPI and f.origin == "index"]
        gather(self._provider.warn_of_namesakes, fresh)
        report.tell(self.sibling.request, resolution, self._reporter)
        for warning in warnings:
            self._reporter.warn(warning)
        return lock

    def _resolve(self, request: Request) -> Resolution:
        resolution = resolve_or_list_blockers(request, self._provider, self._direct.blockers)
        if self._builder.upgrades.night and not resolution.night:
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
