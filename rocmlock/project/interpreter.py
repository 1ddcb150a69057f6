"""The `interpreter` setting: where the Python that is to be locked comes from."""

import re
from collections.abc import Mapping
from pathlib import Path

from rocmlock import urls
from rocmlock.index.source import Source
from rocmlock.project.lines import parse_line, source_of
from rocmlock.project.values import expand, invalid

#: The setting, and the name of its asset in a lock.
INTERPRETER = "interpreter"
#: The newest matching build of python-build-standalone.
STANDALONE = Source(label="standalone", url=None, layout="archive")
_SYSTEM = "system"


def interpreter_source(
    text: str, place: str, root: Path, environ: Mapping[str, str]
) -> Source | None:
    """Return the archive that the setting names, or None for the machine's or image's Python."""
    text = text.strip()
    if text.lower() in (STANDALONE.label, _SYSTEM):
        return STANDALONE if text.lower() == STANDALONE.label else None
    if re.search(r"\.(tar\.gz|tgz|\$\{\w+\})$|\}$", re.split(r"[?#]", expand(text, environ))[0]):
        located = parse_line(f"{INTERPRETER} @ {text}", place, root, environ=environ).located
        if located and located.layout == "archive":
            return source_of(located, place, root)
    raise invalid(
        place,
        f"`{urls.public(text)}` is no archive of a Python",
        'use "standalone", or the address or path of a .tar.gz that is laid out like\n'
        "python-build-standalone's `install_only` archives",
    )
