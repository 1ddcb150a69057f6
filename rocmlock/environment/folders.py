"""Telling whether one of the user's folders must be installed again."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from rocmlock.environment import sharing
from rocmlock.lockfile.lock import FolderPackage
from rocmlock.project.pyproject import BUILD_FILES


def fingerprint(package: FolderPackage, root: Path, config_settings: Sequence[str]) -> str:
    """Return a hash of what an install of a folder depends on. `root` is the project's folder.

    An editable install follows its code by itself, so only its build files count. In any other
    every file does, because a build may read one that git ignores.
    """
    folder = root / package.path
    facts: list[object] = [*config_settings]
    facts += [(folder / name).read_bytes() for name in BUILD_FILES if (folder / name).is_file()]
    if not package.editable:
        for parent, subfolders, names in os.walk(folder):
            subfolders[:] = sorted(name for name in subfolders if _holds_source(parent, name))
            for name in sorted(names):
                found = os.lstat(os.path.join(parent, name))
                facts.append((parent, name, found.st_size, found.st_mtime_ns))
    return locked_part(package, root) + _digest(facts)


def locked_part(package: FolderPackage, root: Path) -> str:
    """Return the start of a folder's fingerprint, which no change within the folder moves."""
    tools = [tool.sha256 for tool in package.tools]
    return _digest([str(root / package.path), package.editable, tools])


def _digest(facts: list[object]) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def _holds_source(parent: str, name: str) -> bool:
    if name.startswith(".") or name.endswith(".egg-info") or name == "__pycache__":
        return False
    marks = ("pyvenv.cfg", sharing.TURN)  # of an environment, and of one that is being made
    return not any(os.path.exists(f"{parent}/{name}/{mark}") for mark in marks)
