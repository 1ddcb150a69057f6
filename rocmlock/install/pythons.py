"""Finding an interpreter for a target's Python."""

import os
import sys
from pathlib import Path

from packaging.version import InvalidVersion, Version

from rocmlock.errors import Error
from rocmlock.install.installers import uv


def fits(found: Version, wanted: Version) -> bool:
    return found.release[:2] == wanted.release[:2] and found.release >= wanted.release


def find_python(wanted: Version) -> str | None:
    if fits(Version(".".join(map(str, sys.version_info[:3]))), wanted):
        return sys.executable
    request = f"cpython>={wanted},<3.{wanted.minor + 1}"
    done = uv("python", "find", "--no-cache", "--system", "--no-project", request)
    if not done.returncode:
        return done.stdout.strip()
    # pyenv puts only its active version on PATH.
    versions = Path(os.environ.get("PYENV_ROOT", "~/.pyenv"), "versions").expanduser()
    for python in sorted(versions.glob(f"3.{wanted.minor}.*/bin/python"), reverse=True):
        try:
            if fits(Version(python.parents[1].name), wanted):
                return str(python)
        except InvalidVersion:
            continue
    return None


def require_python(wanted: Version) -> str:
    if python := find_python(wanted):
        return python
    raise Error(
        f"the target needs Python {wanted}, and this machine has none",
        hint=f"install it, for example with `uv python install {wanted}`, or put it on PATH",
    )
