"""`why`: what requires a package, from the lock and the mirror alone."""

from collections.abc import Callable

from rocmlock.errors import Error, suggest
from rocmlock.lockfile import folder
from rocmlock.lockfile.lock import Lock, Package
from rocmlock.mirror.mirror import Mirror
from rocmlock.mirror.records import FileId
from rocmlock.progress import Reporter, plural
from rocmlock.project.project import Project
from rocmlock.threads import gather
from rocmlock.wheel.metadata import Metadata, parse_metadata


def recorded_metadata(
    lock: Lock, open_mirror: Callable[[], Mirror], reporter: Reporter
) -> dict[str, Metadata]:
    """Return the metadata that the mirror has of a lock's wheels, and warn if it lacks any."""

    def headers_of(package: Package) -> str | None:
        mirror, file = open_mirror(), package.file
        record = mirror.record(file.source, package.name, FileId.of(file))
        return record.metadata if record else mirror.headers_in(file)

    try:
        found = gather(headers_of, lock.packages)
    except Error as failure:
        reporter.warn(f"dependencies are shown by name only: {failure.cause}")
        return {}
    if missing := found.count(None):
        reporter.warn(
            f"the mirror has no record of {plural(missing, 'package')}, whose dependencies are "
            "shown by name only; `rocmlock lock` fills it"
        )
    pairs = zip(lock.packages, found, strict=True)
    return {package.name: parse_metadata(headers) for package, headers in pairs if headers}


def not_locked_error(project: Project, lock: Lock, name: str) -> Error:
    """Return the error for a name that a lock does not know."""
    cause = f"{name} is not in the lock of {lock.target}"
    for target in project.targets:
        other = folder.read_lock(project.locks / target.name)
        if other and name in _names(other):
            return Error(cause, hint=f"try `rocmlock why {name} {target.name}`")
    return Error(cause, hint=suggest(name, _names(lock), f"`rocmlock add {name}` adds it"))


def _names(lock: Lock) -> list[str]:
    return [package.name for package in lock.packages] + [one.name for one in lock.folders]
