"""Downloading or building every file of a resolution."""

from collections.abc import Iterable

from rocmlock import disk
from rocmlock.artifacts.alias import write_alias
from rocmlock.artifacts.builder import WheelBuilder
from rocmlock.artifacts.provider import IndexProvider
from rocmlock.artifacts.store import ArtifactStore
from rocmlock.index.candidate import Candidate
from rocmlock.lockfile.compose import MirroredWheel
from rocmlock.lockfile.lock import BuildInputs
from rocmlock.mirror.records import Record
from rocmlock.project.target import Target
from rocmlock.resolver.resolve import Resolution
from rocmlock.rocm.policy import Alias
from rocmlock.threads import gather


class MetadataChanged(Exception):
    """A wheel's real metadata differs from what the resolver used. The provider now has it."""


def acquire_wheels(
    resolution: Resolution, store: ArtifactStore, builder: WheelBuilder, provider: IndexProvider
) -> dict[str, MirroredWheel]:
    """Put a wheel for every chosen file into the mirror. Raises MetadataChanged."""
    target = builder.target
    downloads = [file for file in resolution.files if file.is_wheel]
    sources = [file for file in resolution.files if not file.is_wheel]
    wheels: dict[str, MirroredWheel] = {}

    def build_each(candidates: Iterable[Candidate]) -> None:
        for source in candidates:
            against = {name: wheel.file for name, wheel in wheels.items()}
            wheels[source.name] = _mirrored(*builder.build(source, against))
            if provider.correct(source, wheels[source.name].metadata):
                raise MetadataChanged

    # `rocm` is tiny, and its metadata decides which gigabytes of SDK are needed.
    build_each(source for source in sources if source.name not in target.builds)

    records = dict(zip(downloads, gather(store.acquire, downloads), strict=True))
    corrected = [file for file in downloads if provider.correct(file, records[file].metadata)]
    if corrected:
        raise MetadataChanged
    wheels |= {file.name: _mirrored(record) for file, record in records.items()}

    # [[build]] entries come last, because they may compile against the downloads.
    build_each(_in_build_order(target, [s for s in sources if s.name in target.builds]))
    return wheels


def acquire_alias(alias: Alias, store: ArtifactStore) -> MirroredWheel:
    """Generate an alias wheel and put it into the mirror."""
    with disk.scratch_folder() as scratch:
        record = store.add_built(write_alias(alias, scratch), alias.name)
    return _mirrored(record, alias_of=alias.real)


def _in_build_order(target: Target, sources: list[Candidate]) -> list[Candidate]:
    """Sort entries so that those which need another entry's wheel, then the slow ones, go last."""

    def order(source: Candidate) -> tuple[bool, bool]:
        entry = target.builds[source.name]
        return any(root.name in target.builds for root in entry.requires), entry.is_native

    return sorted(sources, key=order)


def _mirrored(
    record: Record, build: BuildInputs | None = None, *, alias_of: str | None = None
) -> MirroredWheel:
    return MirroredWheel(
        file=record.file,
        metadata=record.metadata,
        libraries=record.libraries,
        members=record.members,
        build=build,
        alias_of=alias_of,
    )
