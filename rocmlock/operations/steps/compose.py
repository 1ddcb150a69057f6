"""From mirrored wheels to a lock: evidence, provenance, and what later installs must respect."""

from collections import Counter
from collections.abc import Iterator, Mapping

from rocmlock.errors import Error
from rocmlock.lockfile.lock import Asked, Lock, Package
from rocmlock.operations.steps.builds import Made
from rocmlock.progress import plural
from rocmlock.rocm import routing
from rocmlock.target import Target
from rocmlock.wheel import evidence
from rocmlock.wheel.evidence import Library, Verdict
from rocmlock.wheel.files import BUILT


def compose(
    target: Target, wheels: Mapping[str, Made], edges: Mapping[str, set[str]], previous: Lock | None
) -> Lock:
    libraries = evidence.join_kernel_packs({n: w.record.libraries for n, w in wheels.items()})
    direct = {wanted.name for wanted in target.requirements}
    packages = []
    for name, made in sorted(wheels.items()):
        file = made.record.file
        old = previous.package(name) if previous else None
        old = old if old and old.file.sha256 == file.sha256 else None
        if old and (old.file.source, old.file.filename) == (file.source, file.filename):
            file = old.file  # its url is written once per hash
        is_rocm = target.is_rocm(name, file.source)
        is_alias = name == routing.TRITON and file.source == BUILT and not made.build
        dependencies = sorted(edges.get(name, set()) & wheels.keys())
        packages.append(
            Package(
                file=file,
                rocm=is_rocm,
                direct=name in direct,
                dependencies=tuple(dependencies),
                archs=_verdicts(target, made, libraries[name])
                if libraries[name] or is_rocm
                else {},
                build=made.build,
                alias_of=dependencies[0] if is_alias else None,
                torch=(old and old.torch) or _compiled_against(target, name, wheels, dependencies),
            )
        )
    overridden = {wanted.name for wanted in target.overrides}
    has_triton = not wheels.keys().isdisjoint(routing.TRITONS)
    tritons = set(routing.TRITONS) if has_triton or routing.TORCH in wheels else set()
    companions = {*routing.FRAMEWORKS, *routing.COMPANIONS} if routing.TORCH in wheels else set()
    return Lock(
        target=target.name,
        asked=Asked.of(target),
        packages=tuple(packages),
        pinned=tuple(p.name for p in packages if p.archs or p.build or p.name in overridden),
        barred=tuple(sorted((tritons | target.exclude) - wheels.keys() - target.provided.keys())),
        remove=tuple(sorted((tritons | (companions - wheels.keys())) - target.provided.keys())),
    )


def _verdicts(target: Target, made: Made, libraries: list[Library]) -> dict[str, Verdict]:
    file = made.record.file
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
    target: Target, name: str, wheels: Mapping[str, Made], dependencies: list[str]
) -> str | None:
    source, torch = target.sources.get(name), wheels.get(routing.TORCH)
    if not source or source.layout != "file" or not torch or name == routing.TORCH:
        return None
    is_tied = routing.TORCH in dependencies or not wheels[name].record.file.link("lock").is_pure
    return torch.record.file.version if is_tied and name not in routing.TRITONS else None


def wheel_warnings(wheels: Mapping[str, Made]) -> Iterator[str]:
    owners: dict[str, tuple[str, int]] = {}
    clashes: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], str] = {}
    for name, made in sorted(wheels.items()):
        for library in made.record.libraries:
            if library.problem:
                yield f"{made.record.file}: cannot read {library.path}: {library.problem}"
        for path, crc in made.record.members.items():
            owner, owners_crc = owners.setdefault(path, (name, crc))
            if owners_crc != crc:
                clashes[owner, name] += 1
                examples.setdefault((owner, name), path)
    for (first, second), count in clashes.items():
        more = f" and {plural(count - 1, 'other file')}" if count > 1 else ""
        yield f"{first} and {second} overwrite each other's {examples[first, second]}{more}"
