"""What the name of a wheel or sdist says about it."""

import re
from typing import NamedTuple

from packaging.tags import Tag
from packaging.utils import BuildTag, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

# Text of these shapes is safe in a path, a requirements file, a page and a shell command.
SAFE_FILENAME = r"\A[A-Za-z0-9][A-Za-z0-9_.+!-]{0,240}\Z"
SAFE_NAME = r"\A[a-z0-9]+(-[a-z0-9]+)*\Z"


class ParsedFilename(NamedTuple):
    name: str
    version: Version
    build_tag: BuildTag = ()
    #: Empty for an sdist.
    tags: frozenset[Tag] = frozenset()


def parse_filename(filename: str) -> ParsedFilename | None:
    """Parse the name of a wheel or sdist. Return None for any other or unsafe name."""
    if not re.match(SAFE_FILENAME, filename):
        return None
    try:
        if filename.endswith(".whl"):
            parsed = ParsedFilename(*parse_wheel_filename(filename))
        else:
            parsed = ParsedFilename(*parse_sdist_filename(filename))
    except ValueError:
        return None
    return parsed if re.match(SAFE_NAME, parsed.name) else None


def safe_filename(text: str) -> str:
    """Return a file name with every unsafe character replaced, for an archive of any name."""
    return re.sub(r"[^A-Za-z0-9_.+!-]", "_", text)[-200:].lstrip("_.+!-")
