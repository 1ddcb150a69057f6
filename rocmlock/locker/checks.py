"""What a lock's wheels show that their metadata does not: GPU code, shared files, their torch."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations

from packaging.version import Version

from rocmlock.accelerators.gpu_code.evidence import loaded_under, named_versions
from rocmlock.errors import Error
from rocmlock.locker.compose import MirroredWheel
from rocmlock.lockfile.lock import Lock, Package
from rocmlock.progress import plural
from rocmlock.project.target import Target
from rocmlock.resolver.check import Closure

#: What wheels put into site-packages by mistake: a repository's side folders, and loose documents.
_STRAY = re.compile(
    r"(tests?|testing|docs?|examples?|samples|demos?|benchmarks?|scripts|tools|utils|src|build"
    r"|licen[cs]es|__pycache__)/.+|(__init__|setup|conftest)\.py|[^/]+(?<!\.py)(?<!\.so)",
    re.I,
)
_CRC_OF_EMPTY_FILE = 0


def wheel_warnings(
    target: Target, wheels: Mapping[str, MirroredWheel], closure: Closure
) -> Iterator[str]:
    """Yield warnings about the wheels' GPU code and files.

    Raise Error for a CUDA framework, and for a GPU build that another wheel would overwrite.
    """
    accelerator = target.accelerator
    for name, wheel in sorted(wheels.items()):
        for library in wheel.libraries:
            if library.problem:
                yield f"{wheel.file}: cannot read {library.path}: {library.problem}"
        if name in target.allow_missing_arch:
            continue
        if kind := accelerator.foreign_code(has_cuda=wheel.has_cuda, has_amd=bool(wheel.libraries)):
            yield from _foreign_build(target, wheel, kind, closure.chains[name])
        if accelerator.gpus and wheel.libraries:
            if loaded_under(wheel.file, wheel.libraries, accelerator.rocm) == []:
                has = ", ".join(
                    f"{major}.{minor}" for major, minor in named_versions(wheel.libraries)
                )
                yield f"{wheel.file} has libraries for ROCm {has}, and none for {accelerator.rocm}"
    for (first, second), paths in _overlaps(wheels).items():
        _protect_gpu_build(target, wheels[first], wheels[second], paths, closure)
        yield _overwriting(first, second, paths)


def _foreign_build(
    target: Target, wheel: MirroredWheel, kind: str, chain: list[str]
) -> Iterator[str]:
    stack, name = target.stack, wheel.file.name
    cause, own, tritons = (
        f"{wheel.file} {kind}",
        target.accelerator.name,
        target.accelerator.tritons,
    )
    if stack.must_be_native(name):
        raise Error(cause, *chain, hint=f"name a {own} build of it, or a {own} index")
    # A Triton carries the other maker's tools along.
    if target.accelerator.gpu_maker and not (stack.is_exclusive(name) or name in tritons):
        instead = f"; for ROCm there is {other}" if (other := stack.counterpart(name)) else ""
        yield f"{cause} ({'; '.join(chain)}){instead}"


def _overlaps(wheels: Mapping[str, MirroredWheel]) -> dict[tuple[str, str], list[str]]:
    """Return, for each pair of packages, the paths that both install with different bytes."""
    holders = defaultdict(list)
    for name, wheel in sorted(wheels.items()):
        for path in wheel.members:
            holders[path].append(name)
    overlaps = defaultdict(list)
    for path, names in holders.items():
        for first, second in combinations(names, 2):
            if wheels[first].members[path] != wheels[second].members[path]:
                overlaps[first, second].append(path)
    return overlaps


def _protect_gpu_build(
    target: Target, first: MirroredWheel, second: MirroredWheel, paths: list[str], closure: Closure
) -> None:
    """Raise Error if one of two wheels is a GPU build, and would lose files that matter."""
    stack = target.stack
    if stack.is_exclusive(first.file.name) and stack.is_exclusive(second.file.name):
        return  # the SDK and the device wheels are made to be unpacked over each other

    def is_gpu_build(wheel: MirroredWheel) -> bool:
        return bool(wheel.libraries) or stack.is_gpu_build(wheel.file.name, wheel.original.source)

    def claim(wheel: MirroredWheel) -> tuple[bool, bool, int]:
        name = wheel.file.name
        return is_gpu_build(wheel), stack.is_exclusive(name), -len(closure.chains[name])

    kept, other = sorted((first, second), key=claim, reverse=True)
    at_stake = [
        path
        for path in paths
        if not _STRAY.fullmatch(path)
        if any(is_gpu_build(w) and w.members[path] != _CRC_OF_EMPTY_FILE for w in (kept, other))
    ]
    if at_stake:
        name = other.file.name
        hint = (
            f'add exclude = ["{name}"] to the settings, so that {kept.file.name} stands in for it'
        )
        if any(root.name == name and root.is_own for root in target.requirements):
            hint = f"remove {name} from the requirements, and\n{hint}"
        raise Error(
            f"{other.file} would overwrite the GPU build {kept.file}",
            _overwriting(first.file.name, second.file.name, at_stake),
            *closure.chains[name],
            hint=hint,
        )


def _overwriting(first: str, second: str, paths: list[str]) -> str:
    more = f" and {plural(len(paths) - 1, 'other file')}" if paths[1:] else ""
    return f"{first} and {second} overwrite each other's {paths[0]}{more}"


def standing_warnings(target: Target, lock: Lock) -> Iterator[str]:
    """Yield the warnings that follow from a lock.

    Raise Error if a package was built for another torch than the lock's. A lock in an older format
    may have been written that way, and must stay usable, so there it is a warning.
    """
    for error in _built_for_another_core(target, lock):
        if lock.format >= 3:
            raise error
        yield error.cause
    if lock.night in target.skip_nights:
        yield f"{target.name} has {lock.night}, which is in `skip-nights`; move on with --night"
    for package in lock.packages:
        for arch, verdict in package.archs.items():
            if verdict == "partial":
                yield f"only some GPU libraries of {package.file} have code for {arch}"
    for package, sentence in _left_behind(target, lock):
        if target.stack.core not in package.dependencies:
            yield f"{sentence}; it does not require torch, and so it stays"
    for name in lock.inputs.builds:
        if not lock.package(name):
            yield f"nothing requires {name}, so its [[build]] entry is unused"


def _left_behind(target: Target, lock: Lock) -> Iterator[tuple[Package, str]]:
    """Yield each compiled wheel that stayed while torch moved, and a sentence that says so."""
    if not target.accelerator.gpu_maker or not (core := lock.package(target.stack.core)):
        return
    for package in lock.packages:
        is_compiled = bool(package.archs) or not package.file.is_pure
        if is_compiled and package.torch and not _have_one_abi(package.torch, core.file.version):
            first = f"{package.name} was first locked with torch {package.torch}"
            yield package, f"{first}, and torch is now {core.file.version}"


def _built_for_another_core(target: Target, lock: Lock) -> Iterator[Error]:
    stack = target.stack
    if not (core := lock.package(stack.core)):
        return
    for package, cause in _left_behind(target, lock):
        if stack.core in package.dependencies:
            yield Error(
                cause,
                hint=f"compile it for that torch, and add `--upgrade-package {package.name}`; or\n"
                "remove the requirement, move torch, and add it again once it works there",
            )
    if core.groups:  # without its groups, an image keeps its own torch
        return
    for name in filter(stack.is_companion, lock.inputs.provided):
        yield Error(
            f"the image's {name} is `provided`, but the torch it was built for is replaced",
            hint=f"name {name} in `requirements` to replace it too, or take it out of `provided`",
        )


def _have_one_abi(first: str, second: str) -> bool:
    """Whether two builds of torch are the same, or patch releases of one line for one ROCm."""
    old, new = Version(first), Version(second)
    if old.is_prerelease or new.is_prerelease:
        return old == new
    return (old.major, old.minor, old.local) == (new.major, new.minor, new.local)
