"""What `lock` warns about each time, for as long as it is true of a lock."""

from collections.abc import Iterator

from rocmlock import disk, urls
from rocmlock.lockfile.lock import Lock
from rocmlock.project.target import Target


def standing_warnings(target: Target, lock: Lock) -> Iterator[str]:
    """Yield the warnings that follow from a lock and the files in the working tree."""
    stack = target.stack
    core = lock.package(stack.core)
    if lock.night in target.skip_nights:
        yield f"{target.name} has {lock.night}, which is in `skip-nights`; move on with --night"
    for package in lock.packages:
        for arch, verdict in package.archs.items():
            if verdict == "partial":
                yield f"only some GPU libraries of {package.file} have code for {arch}"
        if core and package.torch not in (None, core.file.version):
            yield (
                f"{package.name} was first locked with torch {package.torch}, and torch is now "
                f"{core.file.version}; compile it again and run "
                f"`rocmlock lock --upgrade-package {package.name}`"
            )
    for name in lock.inputs.provided:
        if core and stack.is_companion(name):
            yield f"the image's {name} is `provided`, but the torch it was built for is replaced"
    for name in lock.inputs.builds:
        if not lock.package(name):
            yield f"nothing requires {name}, so its [[build]] entry is unused"
    yield from _changed_local_files(target, lock)


def _changed_local_files(target: Target, lock: Lock) -> Iterator[str]:
    for name, source in target.sources.items():
        path = urls.local_path(source.url or "")
        package = lock.built_from(source.label) or lock.package(name)
        if package and path and path.is_file():
            if disk.sha256_of(path) != package.upstream_file.sha256:
                yield (
                    f"{path.name} has changed since it was locked; "
                    f"take it with `rocmlock lock --upgrade-package {package.name}`"
                )
