"""What `lock` warns about each time, for as long as it is true of a lock."""

from collections.abc import Iterator

from packaging.version import Version

from rocmlock.errors import Error
from rocmlock.lockfile.lock import Lock, Package
from rocmlock.project.target import Target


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
    if not target.gpus or not (core := lock.package(target.stack.core)):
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
