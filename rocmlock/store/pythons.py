"""A lock's Python, from the mirror to a program that can run."""

import platform
from pathlib import Path

from rocmlock.build.host import BuildHost
from rocmlock.environment import pythons
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.lockfile.interpreter import LockedPython
from rocmlock.store.files import FileStore


def unpacked(
    python: LockedPython, files: FileStore, host: BuildHost, fetched: WheelFolder | None = None
) -> Path:
    """Return its program. Only this user's first call needs the archive, `fetched` or mirrored."""
    if not pythons.is_unpacked(python):
        archive = (fetched and fetched.find(python.file)) or files.local_copy(python.file)
        pythons.unpack(python, archive, host.installer, host.reporter)
    return pythons.program_of(python)


def python_for_builds(
    python: LockedPython | None, files: FileStore, host: BuildHost
) -> Path | None:
    """Return the program of a locked Python, unless it is for another kind of machine.

    Such a machine can still build a pure wheel, with a Python of its own.
    """
    if python and (platform.system(), platform.machine()) == ("Linux", python.platform.machine):
        return unpacked(python, files, host)
    return None
