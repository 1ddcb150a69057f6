"""The files that a wheel would have in an environment."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

from packaging.utils import canonicalize_name

from rocmlock.wheel.archive import open_zip


def files_of_wheel(wheel: Path, site: Path) -> set[str]:
    """Return the paths that installing a wheel creates, relative to site-packages.

    Those of folders, which only some wheels list, end in a slash.
    """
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
            if not member.partition("/")[0].endswith((".data", ".dist-info")):
                continue
            if data := re.fullmatch(r"[^/]+\.data/(\w+)/(.+)", member):
                paths += [f"{folder}/{data[2]}" for folder in schemes.get(data[1], ())]
            elif re.fullmatch(r"[^/]+\.dist-info/entry_points\.txt", member):
                paths += [f"../../../bin/{name}" for name in _scripts(archive, member)]
    return {os.path.normpath(path) + ("/" if path.endswith("/") else "") for path in paths}


def _scripts(archive: ZipFile, member: str) -> Iterator[str]:
    """Yield the names of the scripts that an entry_points.txt declares."""
    section = ""
    for line in map(str.strip, archive.read(member).decode(errors="replace").splitlines()):
        if line.startswith("["):
            section = line
        elif section in ("[console_scripts]", "[gui_scripts]") and "=" in line:
            yield line.partition("=")[0].strip()
