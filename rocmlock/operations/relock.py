"""The steps that `lock` and `bisect` share: resolve, acquire the wheels, compose the lock."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rocmlock.artifacts.acquire import Acquired, MetadataChanged, acquire_alias, acquire_wheels
from rocmlock.artifacts.build_runner import BuildRunner
from rocmlock.artifacts.builder import WheelBuilder
from rocmlock.artifacts.direct import DirectSources, read_direct_sources
from rocmlock.artifacts.provider import IndexProvider
from rocmlock.artifacts.store import ArtifactStore
from rocmlock.errors import Error, UsageError
from rocmlock.index.candidate import Candidate
from rocmlock.lockfile.compose import compose, wheel_warnings
from rocmlock.lockfile.lock import Lock, LockInputs
from rocmlock.progress import Reporter
from rocmlock.project import uv
from rocmlock.project.target import Target
from rocmlock.resolver import report
from rocmlock.resolver.blockers import resolve_or_list_blockers
from rocmlock.resolver.check import check
from rocmlock.resolver.held_back import held_back
from rocmlock.resolver.request import Request
from rocmlock.resolver.resolve import Resolution
from rocmlock.resolver.upgrades import UpgradePolicy

_MOST_CHANGES_OF_ONE_FILE = 5


def relock(
    settings: Target,
    base: Lock | None,
    upgrades: UpgradePolicy,
    *,
    root: Path,
    provider_for: Callable[[WheelBuilder], IndexProvider],
    store: ArtifactStore,
    runner: BuildRunner,
    reporter: Reporter,
) -> Lock:
    """Return a new lock whose files are all in the mirror. Nothing is written to `locks/`.

    `base` is the target's old lock, or the nearest one for a new target.
    """

    def builder_for(target: Target) -> WheelBuilder:
        return WheelBuilder(
            target=target,
            previous=base,
            upgrades=upgrades,
            store=store,
            runner=runner,
            provider_for=provider_for,
        )

    direct = read_direct_sources(settings, root, builder_for, reporter)
    target, builder = direct.target, builder_for(direct.target)
    provider = provider_for(builder)
    for source in direct.found.values():
        if source.metadata:
            provider.tell(source.candidate, source.metadata)

    from_uv = uv.locked_versions(target.uv_lock, target) if target.uv_lock and not base else {}
    request = upgrades.request(target, base, from_uv)
    request = replace(request, held={name: one.candidate for name, one in direct.found.items()})
    resolution, acquired = _resolve_and_acquire(request, direct, builder, provider)

    # A source's wheel may have another version than the resolver assumed, so check the wheels.
    wheels = acquired.wheels
    final = {
        Candidate.locked(wheels[file.name].file)
        if file.name in wheels
        else file: provider.metadata(file)
        for file in resolution.chosen.values()
    }
    closure, warnings = check(target, final)

    alias = target.stack.alias(resolution.chosen)
    if alias and alias.name not in target.exclude:
        wheels[alias.name] = acquire_alias(alias, store)
        closure.edges[alias.name], closure.groups[alias.name] = (
            {alias.real},
            closure.groups[alias.real],
        )

    inputs = LockInputs.of(settings)
    lock = compose(target, inputs, wheels, acquired.folder_tools, closure, resolution.glibc, base)
    _report(request, resolution, [*warnings, *wheel_warnings(wheels)], reporter)
    return lock


def _resolve_and_acquire(
    request: Request, direct: DirectSources, builder: WheelBuilder, provider: IndexProvider
) -> tuple[Resolution, Acquired]:
    """Resolve and acquire, and again whenever a wheel's real metadata is a surprise."""
    changes: Counter[Candidate] = Counter()
    while max(changes.values(), default=0) < _MOST_CHANGES_OF_ONE_FILE:
        resolution = resolve_or_list_blockers(request, provider, direct.blockers)
        if request.night and not resolution.night:
            cause = f"{request.target.name} has no nightly package for --night to move"
            raise UsageError(cause, hint="use --upgrade or --upgrade-package instead")
        try:
            return resolution, acquire_wheels(resolution, direct.found, builder, provider)
        except MetadataChanged as changed:
            changes.update(changed.files)
    [(unsteady, _)] = changes.most_common(1)
    cause = f"the dependencies of {unsteady} change each time that it is built"
    raise Error(cause, hint="pin what it is built against, with `constraints`")


def _report(
    request: Request, resolution: Resolution, warnings: list[str], reporter: Reporter
) -> None:
    for note in report.night_notes(request, resolution):
        reporter.say(note)
    for line in sorted(held_back(resolution), key=lambda line: line.is_surprising):
        if line.is_surprising:
            reporter.warn(line.text)
        else:
            reporter.say(line.text)
    for warning in (*warnings, *report.warnings(request, resolution)):
        reporter.warn(warning)
