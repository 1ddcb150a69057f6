"""Telling whether an installed folder has to be installed again."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from rocmlock.lockfile.lock import FolderPackage
from rocmlock.project.pyproject import BUILD_FILES


def fingerprint(package: FolderPackage, root: Path, config_settings: Sequence[str]) -> str:
    """Return a hash of what an install of a folder depends on. `root` is the project's folder.

    An editable install follows its code by itself, so only its build files count.
    """
    folder = root / package.path
    facts: list[object] = [str(folder), package.editable, [tool.sha256 for tool in package.tools]]
    facts += [(folder / name).read_bytes() for name in BUILD_FILES if (folder / name).is_file()]
    facts += config_settings
    if not package.editable:
        for parent, subfolders, names in os.walk(folder):
            subfolders[:] = sorted(filter(_holds_source, subfolders))
            for name in sorted(names):
                found = os.lstat(os.path.join(parent, name))
                facts.append((parent, name, found.st_size, found.st_mtime_ns))
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _holds_source(name: str) -> bool:
    return not (name.startswith(".") or name.endswith(".egg-info") or name == "__pycache__")
