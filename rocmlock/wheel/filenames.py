"""What the name of a wheel or sdist says about it."""

import re
import sys
from functools import lru_cache
from typing import NamedTuple

from packaging.tags import Tag
from packaging.utils import BuildTag, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

# Text of these shapes is safe in a path, a requirements file, a page and a shell command.
SAFE_FILENAME = r"\A[A-Za-z0-9][A-Za-z0-9_.+!-]{0,240}\Z"
SAFE_NAME = r"\A[a-z0-9]+(-[a-z0-9]+)*\Z"
_is_safe_filename, _is_safe_name = re.compile(SAFE_FILENAME).match, re.compile(SAFE_NAME).match


class ParsedFilename(NamedTuple):
    name: str
    version: Version
    build_tag: BuildTag = ()
    #: Empty for an sdist.
    tags: frozenset[Tag] = frozenset()


def parse_filename(filename: str) -> ParsedFilename | None:
    """Parse the name of a wheel or sdist. Return None for any other or unsafe name."""
    if not _is_safe_filename(filename):
        return None
    if not filename.endswith(".whl"):
        return _parse_sdist(filename)
    release, tag_text = split_wheel_name(filename)
    parsed, tags = _parse_release(release), tags_in(tag_text)
    return parsed._replace(tags=tags) if parsed and tags else None


def split_wheel_name(filename: str) -> tuple[str, str]:
    """Split a wheel's name before its tags. Both halves repeat on a page, so are parsed once."""
    release = filename.rsplit("-", 3)[0]
    return release, filename[len(release) :]


@lru_cache(maxsize=4096)
def tags_in(tag_text: str) -> frozenset[Tag]:
    """Parse the second half of a wheel's name. Return no tags if it is malformed."""
    try:
        return parse_wheel_filename(f"x-0{tag_text}")[3]
    except ValueError:
        return frozenset()


@lru_cache(maxsize=256)
def _parse_release(release: str) -> ParsedFilename | None:
    try:
        name, version, build_tag, _ = parse_wheel_filename(f"{release}-py3-none-any.whl")
    except ValueError:
        return None
    return ParsedFilename(sys.intern(name), version, build_tag) if _is_safe_name(name) else None


def _parse_sdist(filename: str) -> ParsedFilename | None:
    try:
        name, version = parse_sdist_filename(filename)
    except ValueError:
        return None
    return ParsedFilename(sys.intern(name), version) if _is_safe_name(name) else None


def safe_filename(text: str) -> str:
    """Return a file name with every unsafe character replaced, for an archive of any name."""
    return re.sub(r"[^A-Za-z0-9_.+!-]", "_", text)[-200:].lstrip("_.+!-")
