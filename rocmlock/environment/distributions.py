"""The packages in site-packages, and the files that they have or would have there."""

import csv
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from zipfile import ZipFile

from packaging.utils import canonicalize_name

from rocmlock.wheel.archive import open_zip


@dataclass(frozen=True)
class Distribution:
    """One .dist-info or .egg-info entry, which may be incomplete."""

    name: str
    info: Path

    @property
    def is_egg(self) -> bool:
        return self.info.suffix == ".egg-info"

    @cached_property
    def record(self) -> bytes:
        """Its RECORD, or nothing if it has none."""
        try:
            # pip ends lines with CRLF, and `rocm-sdk init` writes them back with LF.
            return (self.info / "RECORD").read_bytes().replace(b"\r\n", b"\n")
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


def files_of_wheel(wheel: Path, site: Path) -> set[str]:
    """Return the paths that installing a wheel creates, relative to site-packages."""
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
    with open_zip(wheel, wheel.name) as archive:
        # uv puts the members of `.data` in site-packages too, before it moves them.
        paths = archive.namelist()
        for member in archive.namelist():
            if data := re.fullmatch(r"[^/]+\.data/(\w+)/(.+)", member):
                paths += [f"{folder}/{data[2]}" for folder in schemes.get(data[1], ())]
            elif re.fullmatch(r"[^/]+\.dist-info/entry_points\.txt", member):
                paths += [f"../../../bin/{name}" for name in _scripts(archive, member)]
    return set(map(os.path.normpath, paths))


def _scripts(archive: ZipFile, member: str) -> Iterator[str]:
    """Yield the names of the scripts that an entry_points.txt declares."""
    section = ""
    for line in map(str.strip, archive.read(member).decode(errors="replace").splitlines()):
        if line.startswith("["):
            section = line
        elif section in ("[console_scripts]", "[gui_scripts]") and "=" in line:
            yield line.partition("=")[0].strip()
