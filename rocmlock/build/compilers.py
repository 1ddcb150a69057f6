"""Stand-ins for the compilers, which stop a build at its first call of one.

A source that is built against torch without an entry gets them. Nobody has asked for hours of
compiling, and the result would be tied to one night's torch.
"""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

_PROGRAMS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "hipcc", "nvcc", "rustc", "ninja")
#: Asking for the version is not compiling. `kill 0` ends all of the build's processes.
_SCRIPT = """#!/bin/sh
case "$*" in --version | -V | -dumpversion | -dumpfullversion*) exec {real} "$@" ;; esac
: > {mark}
kill -9 0
"""


def write_stand_ins(folder: Path, mark: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Fill a new folder with them, and return the variables that lead there.

    One that is called creates the file `mark`. No compiler appears that the machine lacks.
    """
    folder.mkdir()
    search_path = variables.get("PATH", os.defpath)
    for name in _PROGRAMS:
        if (real := shutil.which(name, path=search_path)) or name in ("cc", "c++"):
            script = _SCRIPT.format(real=shlex.quote(real or "false"), mark=shlex.quote(str(mark)))
            (folder / name).write_text(script)
            (folder / name).chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{search_path}", "CC": "cc", "CXX": "c++"}
