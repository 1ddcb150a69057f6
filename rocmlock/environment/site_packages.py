"""The files in site-packages: whose they are, which a wheel would add, and deleting them.

A deletion can be repeated after an interruption. pip and uv cannot do that: once a package's
RECORD is gone, they no longer know its files.
"""

import csv
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

_UV_DRAFT = re.compile(r"\.tmp[A-Za-z0-9]{6}")


@dataclass(frozen=True)
class Distribution:
    """One .dist-info or .egg-info entry, which may be incomplete."""

    name: str
    info: Path

    @property
    def version(self) -> str:
        """The version in its name. An egg may have none."""
        return self.info.stem.partition("-")[2].partition("-")[0]

    @property
    def is_egg(self) -> bool:
        return self.info.suffix == ".egg-info"

    @property
    def is_hard_linked(self) -> bool:
        """Whether its files have other names too. uv and `cp -l` link METADATA like the rest."""
        try:
            return os.stat(f"{self.info}/METADATA").st_nlink > 1
        except (FileNotFoundError, NotADirectoryError):
            return False

    @cached_property
    def record(self) -> bytes:
        """Its RECORD, or nothing if it has none."""
        try:
            # pip ends lines with CRLF, and `rocm-sdk init` writes them back with LF.
            with open(f"{self.info}/RECORD", "rb", buffering=0) as file:
                return file.read().replace(b"\r\n", b"\n")
        except (FileNotFoundError, NotADirectoryError):
            return b""

    @cached_property
    def files(self) -> set[str]:
        """The paths in its RECORD, relative to site-packages."""
        rows = csv.reader(self.record.decode(errors="replace").splitlines())
        return {os.path.normpath(row[0]) for row in rows if row}


def distributions_in(site: Path) -> Iterator[Distribution]:
    for entry in sorted(os.listdir(site)):
        # pip renames what it is about to delete to `~…`.
        if entry.endswith((".dist-info", ".egg-info")) and not entry.startswith("~"):
            name = canonicalize_name(entry.rpartition(".")[0].partition("-")[0])
            yield Distribution(name, site / entry)


def files_of_wheel(wheel: Path, site: Path) -> dict[str, int | None]:
    """Return the paths that installing a wheel creates, relative to site-packages, with their CRCs.

    Those of folders, which only some wheels list, end in a slash. A file that the installer may
    write in its own way has no CRC.
    """
    from rocmlock.wheel.archive import open_zip, script_entry_points  # slow to import

    project = wheel.name.partition("-")[0]
    headers = f"../../../include/site/{site.parent.name}"
    # Installers differ in how they spell the project's folder of headers.
    spellings = {project, project.replace("_", "-"), canonicalize_name(project)}
    schemes = {
        "purelib": ["."],
        "platlib": ["."],
        "scripts": ["../../../bin"],
        "data": ["../../.."],
        "headers": [f"{headers}/{spelling}" for spelling in spellings],
    }
    crcs: dict[str, int | None] = {}
    with open_zip(wheel, wheel.name) as archive:
        for member in archive.filelist:
            # uv puts the members of `.data` in site-packages too, before it moves them.
            name, top = member.filename, member.filename.partition("/")[0]
            crcs[name] = None if top.endswith(".dist-info") else member.CRC
            if top.endswith(".data") and (data := re.fullmatch(r"[^/]+/(\w+)/(.+)", name)):
                for folder in schemes.get(data[1], ()):
                    crcs[f"{folder}/{data[2]}"] = None if data[1] == "scripts" else member.CRC
            elif top.endswith(".dist-info") and name == f"{top}/entry_points.txt":
                scripts = script_entry_points(archive.read(member))
                crcs |= {f"../../../bin/{script}": None for script, _ in scripts}
    return {os.path.normpath(p) + ("/" if p.endswith("/") else ""): c for p, c in crcs.items()}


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
