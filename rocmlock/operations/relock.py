"""The steps that `lock` and `bisect` share: resolve, acquire the wheels, compose the lock."""

from collections.abc import Callable
from contextlib import suppress

from rocmlock.artifacts.acquire import MetadataChanged, acquire_alias, acquire_wheels
from rocmlock.artifacts.build_runner import BuildRunner
from rocmlock.artifacts.builder import WheelBuilder
from rocmlock.artifacts.provider import IndexProvider
from rocmlock.artifacts.store import ArtifactStore
from rocmlock.errors import Error, UsageError
from rocmlock.index.candidate import Candidate
from rocmlock.lockfile.compose import MirroredWheel, compose, wheel_warnings
from rocmlock.lockfile.lock import Lock
from rocmlock.progress import Reporter
from rocmlock.project.target import Target
from rocmlock.resolver import report
from rocmlock.resolver.check import check, refuse_unlockable
from rocmlock.resolver.request import Request
from rocmlock.resolver.resolve import Resolution, resolve
from rocmlock.resolver.upgrades import UpgradePolicy

_MOST_ROUNDS = 20


def relock(
    target: Target,
    base: Lock | None,
    upgrades: UpgradePolicy,
    *,
    provider_for: Callable[[Target], IndexProvider],
    store: ArtifactStore,
    runner: BuildRunner,
    reporter: Reporter,
) -> Lock:
    """Return a new lock whose files are all in the mirror. Nothing is written to `locks/`.

    `base` is the target's old lock, or the nearest one for a new target.
    """
    provider, request = provider_for(target), upgrades.request(target, base)
    builder = WheelBuilder(
        target=target,
        previous=base,
        upgrades=upgrades,
        store=store,
        runner=runner,
        provider_for=provider_for,
    )
    resolution, wheels = _resolve_and_acquire(request, provider, store, builder)

    # A source's wheel may have another version than the resolver assumed, so check the wheels.
    final = {file: Candidate.locked(wheels[file.name].file) for file in resolution.files}
    chosen = resolution.chosen.values()
    closure = check(target, {final.get(file, file): provider.metadata(file) for file in chosen})

    alias = target.stack.alias(resolution.chosen)
    if alias and alias.name not in target.exclude:
        wheels[alias.name] = acquire_alias(alias, store)
        closure.edges[alias.name].add(alias.real)

    lock = compose(target, wheels, closure.edges, base)
    for warning in (
        *closure.warnings,
        *report.warnings(request, resolution),
        *wheel_warnings(wheels),
    ):
        reporter.warn(warning)
    for note in report.night_notes(request, resolution):
        reporter.say(note)
    return lock


def _resolve_and_acquire(
    request: Request, provider: IndexProvider, store: ArtifactStore, builder: WheelBuilder
) -> tuple[Resolution, dict[str, MirroredWheel]]:
    """Resolve and acquire, and again whenever a wheel's real metadata is a surprise."""
    target = request.target
    for _ in range(_MOST_ROUNDS):
        resolution = resolve(request, provider)
        if request.night and not resolution.night:
            cause = f"{target.name} has no nightly package for --night to move"
            raise UsageError(cause, hint="use --upgrade or --upgrade-package instead")
        refuse_unlockable(target, {f: provider.metadata(f) for f in resolution.chosen.values()})
        with suppress(MetadataChanged):
            return resolution, acquire_wheels(resolution, store, builder, provider)
    cause = "wheels keep differing from the metadata that their index gave for them"
    raise Error(cause, hint="the index may be in the middle of an upload; try again later")
