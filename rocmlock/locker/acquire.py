"""Downloading or building every file of a resolution or, for a dry run, doing without."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import msgspec

from rocmlock.accelerators.stack import Alias
from rocmlock.build.repack import write_alias
from rocmlock.build.tools import NeedsTheLock
from rocmlock.errors import Blocker
from rocmlock.index.candidate import UNKNOWN_VERSION, Candidate
from rocmlock.locker.builder import Build, WheelBuilder
from rocmlock.locker.compose import MirroredWheel
from rocmlock.locker.direct import Direct
from rocmlock.locker.draft import Draft
from rocmlock.locker.provider import IndexProvider
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import BuildInputs, Lock, Package
from rocmlock.mirror.records import Record
from rocmlock.project.target import Target
from rocmlock.resolver.check import Closure
from rocmlock.resolver.explain.blockers import combined
from rocmlock.threads import gather
from rocmlock.wheel.artifact import BUILT, Artifact

#: The sha256 of a file that has been neither downloaded nor built, and whose index gives none.
_UNKNOWN = ""


class MetadataChanged(Exception):
    """These files' real metadata differs from what the resolver used. The provider now has it."""

    def __init__(self, files: list[Candidate]) -> None:
        self.files = files


@dataclass
class Acquired:
    """The mirrored wheels of a resolution, and the build tools of its folders, by package."""

    wheels: dict[str, MirroredWheel] = field(default_factory=dict)
    folder_tools: dict[str, tuple[Artifact, ...]] = field(default_factory=dict)

    @property
    def files(self) -> dict[str, Artifact]:
        return {name: wheel.file for name, wheel in self.wheels.items()}


def acquire_wheels(draft: Draft) -> Acquired:
    """Put a wheel for every chosen file into the mirror. Raises MetadataChanged."""
    resolution, direct = draft.resolution, draft.direct.found
    builder, provider = draft.builder, draft.provider
    acquired = Acquired()
    folders = [f for f in resolution.files if f.name in direct and direct[f.name].folder]
    downloads = [file for file in resolution.files if file.is_wheel]
    # The largest go first, so that none is left to finish alone. ROCm indexes give no sizes.
    downloads.sort(key=lambda file: -(file.size or math.inf))
    sources = [file for file in resolution.files if not file.is_wheel and file not in folders]

    def take(wheels: Mapping[Candidate, MirroredWheel]) -> None:
        acquired.wheels |= {file.name: wheel for file, wheel in wheels.items()}
        if changed := [f for f, wheel in wheels.items() if provider.correct(f, wheel.metadata)]:
            raise MetadataChanged(changed)

    # Small sources come first: one may fail, or change which gigabytes are needed, as `rocm` does.
    early = _build_all([s for s in sources if not builder.needs_the_lock(s.name)], direct, builder)
    take(early)

    records = gather(builder.store.acquire, downloads)
    take({file: _mirrored(record) for file, record in zip(downloads, records, strict=True)})

    # The rest may compile against the downloads, and against each other.
    for source in _in_build_order(builder.target, [s for s in sources if s not in early]):
        take({source: _mirrored(*builder.build(source, acquired.files))})
    for candidate in folders:
        folder, facts = direct[candidate.name].folder, direct[candidate.name].facts
        assert folder is not None
        facts = facts or folder.inspect(acquired.files)
        acquired.folder_tools[candidate.name] = facts.tools
        if provider.tell(candidate, facts.metadata):
            raise MetadataChanged([candidate])
    return acquired


def acquire_alias(alias: Alias, builder: WheelBuilder) -> MirroredWheel:
    """Generate an alias wheel and put it into the mirror."""
    with builder.resources.host.scratch.folder() as scratch:
        record = builder.store.add_built(write_alias(alias, scratch), alias.name)
    return _mirrored(record, alias_of=alias.real)


def _build_all(
    sources: list[Candidate], direct: Mapping[str, Direct], builder: WheelBuilder
) -> dict[Candidate, MirroredWheel]:
    """Build sources side by side, and raise one error for all that fail.

    One that turns out to need the lock is left out.
    """

    def attempt(source: Candidate) -> Build | Blocker | None:
        try:
            return (source.name in direct and direct[source.name].build) or builder.build(source)
        except Blocker as blocker:
            return blocker
        except NeedsTheLock:
            return None

    outcomes = dict(zip(sources, gather(attempt, sources), strict=True))
    if blockers := [outcome for outcome in outcomes.values() if isinstance(outcome, Blocker)]:
        raise combined(blockers)
    return {file: _mirrored(*build) for file, build in outcomes.items() if isinstance(build, Build)}


def _in_build_order(target: Target, sources: list[Candidate]) -> list[Candidate]:
    """Sort entries so that those which need another entry's wheel, then the slow ones, go last."""

    def order(source: Candidate) -> tuple[bool, bool]:
        if not (entry := target.builds.get(source.name)):
            return False, False
        return any(root.name in target.builds for root in entry.requires), entry.is_native

    return sorted(sources, key=order)


def _mirrored(
    record: Record, build: BuildInputs | None = None, *, alias_of: str | None = None
) -> MirroredWheel:
    return MirroredWheel(
        file=record.file,
        metadata=record.metadata,
        libraries=record.libraries,
        has_cuda=record.has_cuda,
        members=record.members,
        build=build,
        alias_of=alias_of,
    )


def preview_lock(draft: Draft, closure: Closure) -> Lock:
    """Return a lock that can be compared with the old one, but never written or installed."""
    resolution, direct = draft.resolution, draft.direct.found
    builder, provider = draft.builder, draft.provider
    target, old = draft.target, builder.previous

    def package(candidate: Candidate) -> Package:
        name = candidate.name
        build = direct[name].build if name in direct else None
        file = build.record.file if build else _wheel_for(candidate, builder, provider)
        in_stack = target.stack.includes(name, file.source)
        return Package(file=file, rocm=in_stack, groups=closure.groups_of(name))

    files = [f for f in resolution.files if not (f.name in direct and direct[f.name].folder)]
    packages = gather(package, files)
    alias = target.stack.alias(resolution.chosen)
    if alias and alias.name not in target.exclude:
        stand_in = Candidate.direct(alias.name, alias.version)
        file = _wheel_for(stand_in, builder, provider)
        packages.append(Package(file=file, rocm=True, groups=closure.groups_of(alias.real)))
    return Lock(
        format=formats.NEWEST,
        target=target.name,
        inputs=draft.inputs,
        packages=tuple(packages),
        folders=old.folders if old else (),
        assets=draft.assets,
        night=resolution.night,
    )


def _wheel_for(candidate: Candidate, builder: WheelBuilder, provider: IndexProvider) -> Artifact:
    """Return what is known of a candidate's wheel, from the old lock, the mirror or its index."""
    old = builder.previous.package(candidate.name) if builder.previous else None
    if not candidate.is_wheel:
        if old and old.file.source == BUILT:
            is_direct = candidate.version == UNKNOWN_VERSION
            if is_direct or old.file.version == str(candidate.version):
                return old.file
        return msgspec.structs.replace(candidate.artifact(_UNKNOWN, 0, None), source=BUILT)
    if old and candidate.sha256 == old.file.sha256:
        return candidate.artifact(old.file.sha256, old.file.size, None)
    if record := builder.store.find(candidate):
        return record.file
    return candidate.artifact(candidate.sha256 or _UNKNOWN, provider.size_of(candidate), None)
