"""Scripts in `bin/` that keep working when their environment moves."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from rocmlock import disk

#: Starts a script with the Python beside it. sh runs the second line; to Python it is a string.
RELOCATABLE_HEADER = b"""#!/bin/sh
'''exec' "$(dirname -- "$(realpath -- "$0")")/python" "$0" "$@"
' '''
"""
# Installers use the second form for a path that is long or has spaces.
_ABSOLUTE_HEADER = re.compile(
    rb"#!(/.*)/bin/python[\d.t]*\n"
    rb"|#!/bin/sh\n'''exec' [\"']?(/.*)/bin/python[\d.t]*[\"']? \"\$0\" \"\$@\"\n' '''\n"
)


def relocate_scripts(venv: Path, needs_mending: Callable[[Path, Path], bool]) -> None:
    """Mend the scripts that name the Python of a place that `venv` was moved or copied from.

    `needs_mending` is given each script that names an environment, and that environment.
    """
    for script in (venv / "bin").iterdir():
        if script.is_symlink() or not script.is_file() or not os.access(script, os.R_OK):
            continue
        with script.open("rb") as file:
            header = _ABSOLUTE_HEADER.match(file.read(4096))
        if header and needs_mending(script, Path(os.fsdecode(header[1] or header[2]))):
            body = script.read_bytes()[header.end() :]
            disk.write_atomically(script, RELOCATABLE_HEADER + body, durable=False)
