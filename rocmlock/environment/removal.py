"""Deleting packages' files, in a way that can be repeated after an interruption.

pip and uv cannot do that: once a package's RECORD is gone, they no longer know its files.
"""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

_UV_DRAFT = re.compile(r"\.tmp[A-Za-z0-9]{6}")


def remove_files(site: Path, files: Iterable[str], *, with_drafts: bool) -> None:
    """Delete files with their bytecode, and the folders that this empties.

    `with_drafts` also deletes what a uv that was killed has left beside them.
    `files` are relative to site-packages. Nothing outside the environment is deleted, whether a
    path or a symbolic link leads there.
    """
    # Paths are plain strings here: with pathlib, this took longer than the install.
    venv = site.parents[2]
    roots = [os.path.realpath(folder) for folder in (venv, venv / "bin", site)]
    inside = tuple(f"{root}/" for root in roots)
    names_in = defaultdict(set)
    for file in files:
        path = file if file.startswith("/") else f"{site}/{file}"
        parent, _, name = os.path.normpath(path).rpartition("/")
        names_in[parent].add(name)

    @cache
    def resolve(path: str) -> str:
        parent, _, name = path.rpartition("/")
        if not parent or os.path.islink(path):
            return os.path.realpath(path or "/")
        return os.path.join(resolve(parent), name)

    for parent in sorted(names_in, reverse=True):  # a folder's subfolders come before it
        folder = resolve(parent)
        if f"{folder}/".startswith(inside):
            _remove_from(folder, names_in[parent], roots, with_drafts)
            while folder not in roots and _remove_if_empty(folder):
                folder = os.path.dirname(folder)


def remove_path(path: Path) -> None:
    """Delete a file, link or folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _remove_from(folder: str, names: set[str], roots: list[str], with_drafts: bool) -> None:
    entries = _entries(folder)
    for name in entries:
        path = f"{folder}/{name}"
        if name in names:
            try:
                os.unlink(path)
            except IsADirectoryError:
                if path not in roots:
                    _remove_if_empty(path)
        elif with_drafts and _UV_DRAFT.fullmatch(name):
            remove_path(Path(path))
    if "__pycache__" in entries:
        bytecode = f"{folder}/__pycache__"
        for name in _entries(bytecode):
            if name.partition(".cpython-")[0] + ".py" in names:
                os.unlink(f"{bytecode}/{name}")
        _remove_if_empty(bytecode)


def _entries(folder: str) -> list[str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return os.listdir(folder)
    return []


def _remove_if_empty(folder: str) -> bool:
    """Return whether the folder is gone."""
    try:
        os.rmdir(folder)
    except OSError:
        return not os.path.exists(folder)
    return True
