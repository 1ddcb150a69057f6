"""Deleting packages' files, in a way that can be repeated after an interruption.

pip and uv cannot do that: once a package's RECORD is gone, they no longer know its files.
"""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_UV_DRAFT = re.compile(r"\.tmp[A-Za-z0-9]{6}")


def remove_files(site: Path, files: Iterable[str]) -> None:
    """Delete files with their bytecode, uv's drafts beside them, and the folders that this empties.

    `files` are relative to site-packages. Nothing outside the environment is deleted, whether a
    path or a symbolic link leads there.
    """
    venv = site.parents[2]
    roots = [folder.resolve() for folder in (venv, venv / "bin", site)]
    names_in = defaultdict(set)
    for file in files:
        parent, name = os.path.split(os.path.normpath(os.path.join(site, file)))
        names_in[parent].add(name)
    for parent, names in names_in.items():
        folder = Path(parent).resolve()
        if any(map(folder.is_relative_to, roots)):
            _remove_from(folder, names, roots)
            while folder not in roots and _remove_if_empty(folder):
                folder = folder.parent


def remove_path(path: Path) -> None:
    """Delete a file, link or folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _remove_from(folder: Path, names: set[str], roots: list[Path]) -> None:
    for name in _entries(folder):
        if name in names:
            try:
                os.unlink(os.path.join(folder, name))
            except IsADirectoryError:
                if folder / name not in roots:
                    _remove_if_empty(folder / name)
        elif _UV_DRAFT.fullmatch(name):
            remove_path(folder / name)
    cache = folder / "__pycache__"
    for name in _entries(cache):
        if name.partition(".cpython-")[0] + ".py" in names:
            (cache / name).unlink()
    _remove_if_empty(cache)


def _entries(folder: Path) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)
    return []


def _remove_if_empty(folder: Path) -> bool:
    """Return whether the folder is gone."""
    with suppress(OSError):
        folder.rmdir()
    return not folder.exists()
