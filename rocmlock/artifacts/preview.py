"""What a lock would hold, without downloading its wheels."""

from collections.abc import Mapping

import msgspec

from rocmlock.artifacts.builder import WheelBuilder
from rocmlock.artifacts.direct import Direct
from rocmlock.artifacts.provider import IndexProvider
from rocmlock.index.candidate import UNKNOWN_VERSION, Candidate
from rocmlock.lockfile import formats
from rocmlock.lockfile.compose import Closure
from rocmlock.lockfile.lock import Lock, LockInputs, Package
from rocmlock.resolver.resolve import Resolution
from rocmlock.threads import gather
from rocmlock.wheel.artifact import BUILT, Artifact

#: The sha256 of a file that has been neither downloaded nor built, and whose index gives none.
_UNKNOWN = ""


def preview_lock(
    resolution: Resolution,
    closure: Closure,
    inputs: LockInputs,
    direct: Mapping[str, Direct],
    builder: WheelBuilder,
    provider: IndexProvider,
) -> Lock:
    """Return a lock that can be compared with the old one, but never written or installed."""
    target, old = builder.target, builder.previous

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
        inputs=inputs,
        packages=tuple(packages),
        folders=old.folders if old else (),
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
