"""From mirrored wheels to a lock: GPU evidence, provenance, and what later installs must keep."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from rocmlock.errors import Error
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import BuildInputs, Lock, LockInputs, Package
from rocmlock.progress import plural
from rocmlock.project.target import Target
from rocmlock.rocm.gpu_code import evidence
from rocmlock.rocm.gpu_code.evidence import Library, Verdict
from rocmlock.wheel.artifact import Artifact


@dataclass(frozen=True, kw_only=True)
class MirroredWheel:
    """A wheel that is in the mirror, with what was read from it on the way."""

    file: Artifact
    #: The headers of its METADATA.
    metadata: str
    libraries: Sequence[Library]
    #: The CRC of each file that it installs.
    members: Mapping[str, int]
    build: BuildInputs | None = None
    alias_of: str | None = None


def compose(
    target: Target,
    wheels: Mapping[str, MirroredWheel],
    edges: Mapping[str, set[str]],
    previous: Lock | None,
) -> Lock:
    """Return the lock of these wheels. Raise Error if one has no code for a target GPU."""
    stack = target.stack
    libraries = evidence.join_kernel_packs({n: wheel.libraries for n, wheel in wheels.items()})
    direct = {root.name for root in target.requirements}
    packages = []
    for name, wheel in sorted(wheels.items()):
        file, old = wheel.file, _with_same_bytes(previous, wheel.file)
        if old and (old.file.source, old.file.filename) == (file.source, file.filename):
            file = old.file  # keep its address, so that a move between hosts changes no lock
        in_stack = stack.includes(name, file.source)
        dependencies = sorted(edges.get(name, set()) & wheels.keys())
        packages.append(
            Package(
                file=file,
                rocm=in_stack,
                direct=name in direct,
                dependencies=tuple(dependencies),
                archs=_verdicts(target, file, libraries[name])
                if libraries[name] or in_stack
                else {},
                build=wheel.build,
                alias_of=wheel.alias_of,
                torch=(old and old.torch) or _compiled_against(target, file, wheels, dependencies),
            )
        )
    overridden = {override.name for override in target.overrides}
    nights = {p.name: stack.night(p.name, Version(p.file.version)) for p in packages if p.rocm}
    rivals, provided = stack.rivals(wheels), target.provided.keys()
    return Lock(
        format=formats.NEWEST,
        target=target.name,
        inputs=LockInputs.of(target),
        packages=tuple(packages),
        night=stack.night_of_set(nights),
        pinned=tuple(p.name for p in packages if p.archs or p.build or p.name in overridden),
        barred=tuple(sorted((rivals | target.exclude) - wheels.keys() - provided)),
        remove=tuple(sorted((rivals | stack.stale_companions(wheels)) - provided)),
    )


def _with_same_bytes(lock: Lock | None, file: Artifact) -> Package | None:
    package = lock.package(file.name) if lock else None
    return package if package and package.file.sha256 == file.sha256 else None


def _verdicts(target: Target, file: Artifact, libraries: list[Library]) -> dict[str, Verdict]:
    verdicts = {arch: evidence.verdict(libraries, arch) for arch in target.archs}
    entry = target.builds.get(file.name)
    for arch in entry.archs if entry else target.archs:
        if verdicts[arch] == "missing" and file.name not in target.allow_missing_arch:
            raise Error(
                f"{file} has no code for {arch}",
                f"it has {', '.join(evidence.archs_in(libraries)) or 'no device wheel'}",
                hint="choose another index, version or --night, or, if that GPU will not run it,\n"
                f'add allow-missing-arch = ["{file.name}"]',
            )
    return verdicts


def _compiled_against(
    target: Target, file: Artifact, wheels: Mapping[str, MirroredWheel], dependencies: list[str]
) -> str | None:
    """Return the locked torch's version, for a wheel by path or address that is tied to it."""
    stack, source = target.stack, target.sources.get(file.name)
    core = wheels.get(stack.core)
    if not source or source.layout != "file" or not core:
        return None
    if file.name == stack.core or file.name in stack.rivals(wheels):
        return None
    return core.file.version if stack.core in dependencies or not file.is_pure else None


def wheel_warnings(wheels: Mapping[str, MirroredWheel]) -> Iterator[str]:
    """Yield a warning for each unreadable GPU library, and each pair of wheels that clash."""
    owners: dict[str, tuple[str, int]] = {}
    clashes: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], str] = {}
    for name, wheel in sorted(wheels.items()):
        for library in wheel.libraries:
            if library.problem:
                yield f"{wheel.file}: cannot read {library.path}: {library.problem}"
        for path, crc in wheel.members.items():
            owner, owners_crc = owners.setdefault(path, (name, crc))
            if owners_crc != crc:
                clashes[owner, name] += 1
                examples.setdefault((owner, name), path)
    for (first, second), count in clashes.items():
        more = f" and {plural(count - 1, 'other file')}" if count > 1 else ""
        yield f"{first} and {second} overwrite each other's {examples[first, second]}{more}"
