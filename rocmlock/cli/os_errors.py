"""Explaining a failure of the operating system that no command handled."""

import os
import shutil
import tempfile
from pathlib import Path

from rocmlock import disk
from rocmlock.errors import Error


def explain_os_error(failure: OSError) -> Error:
    """Return the error to show. For a full disk, it names the folder and its file system."""
    failure = _full_disk_in_tree_copy(failure) or failure
    cause = failure.strerror or str(failure)
    if failure.errno not in disk.FULL:
        where = f": {failure.filename}" if failure.filename else ""
        return Error(cause + where, hint="check the path and its permissions")
    # A copy, link or rename names its source first, and needs the space at its destination.
    written = failure.filename2 or failure.filename
    if not isinstance(written, str | Path):
        # Whatever writes to the mirror, the cache or the project names its folder.
        places = f"in {tempfile.gettempdir()} and wherever the output goes"
        return Error(cause, hint=f"check the free space {places}")
    path = Path(written).absolute()
    # Drafts and scratch folders are gone by now.
    folder = next(place for place in (path, *path.parents) if os.path.isdir(place))
    real = folder.resolve()
    mount = next(place for place in (real, *real.parents) if os.path.ismount(place))
    hint = f"free some space on the file system at {mount}, and run this again"
    return Error(f"{cause}: {folder}", hint=hint)


def _full_disk_in_tree_copy(failure: OSError) -> OSError | None:
    """Recover a full disk from the error of `shutil.copytree`, which keeps only its text."""
    if isinstance(failure, shutil.Error) and failure.args and isinstance(failure.args[0], list):
        for _, destination, why in failure.args[0]:
            for number in disk.FULL:
                if why.startswith(f"[Errno {number}]"):
                    return OSError(number, os.strerror(number), destination)
    return None
