"""A wheel or source archive: what its name says, and the file once its bytes are known."""

import re
import sys
from functools import lru_cache
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from packaging.tags import Tag
from packaging.utils import BuildTag, canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from rocmlock import disk

# Text of these shapes is safe in a path, a requirements file, a page and a shell command.
SAFE_FILENAME = r"\A[A-Za-z0-9][A-Za-z0-9_.+!-]{0,240}\Z"
SAFE_NAME = r"\A[a-z0-9]+(-[a-z0-9]+)*\Z"
_is_safe_filename, _is_safe_name = re.compile(SAFE_FILENAME).match, re.compile(SAFE_NAME).match

Filename = Annotated[str, msgspec.Meta(pattern=SAFE_FILENAME)]
Name = Annotated[str, msgspec.Meta(pattern=SAFE_NAME)]
VersionText = Annotated[str, msgspec.Meta(pattern=r"\A[0-9][a-z0-9.+!]*\Z")]
Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]

#: The source label of files that rocmlock made.
BUILT = "built"


class Artifact(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A wheel, source archive or asset's file with its hash, and the source where it was seen."""

    name: Name
    version: VersionText
    filename: Filename
    sha256: Sha256
    size: Annotated[int, msgspec.Meta(ge=0)]
    source: str
    url: str | None = None
    #: It is no package, but a file of the lock's `Asset` that has this `name`.
    is_asset: bool = False

    def __post_init__(self) -> None:
        Version(self.version)

    @classmethod
    def built(cls, path: Path, name: str) -> "Artifact":
        """Describe a file that was made here."""
        parsed = parse_filename(path.name)
        return cls(
            name=name,
            version=str(parsed.version) if parsed else "0",
            filename=path.name,
            sha256=disk.sha256_of(path),
            size=path.stat().st_size,
            source=BUILT,
        )

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def is_pure(self) -> bool:
        """Whether this is a wheel for any platform."""
        return self.filename.endswith("-any.whl")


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
    parts = filename.split("-", 2)
    if len(parts) < 3 or parts[2].count("-") != 2:
        return _parse_whole_name(filename)
    # Each part repeats, on one page and across pages, so each is parsed once.
    name, version, tags = _name_in(parts[0]), _version_in(parts[1]), tags_in(parts[2])
    return ParsedFilename(name, version, (), tags) if name and version and tags else None


@lru_cache(maxsize=4096)
def tags_in(tag_text: str) -> frozenset[Tag]:
    """Parse the end of a wheel's name, such as `py3-none-any.whl`. Empty if it is malformed."""
    try:
        return parse_wheel_filename(f"x-0-{tag_text}")[3]
    except ValueError:
        return frozenset()


@lru_cache(maxsize=256)
def _name_in(text: str) -> str | None:
    name = canonicalize_name(text)
    return name if "__" not in text and _is_safe_name(name) else None


@lru_cache(maxsize=4096)
def _version_in(text: str) -> Version | None:
    try:
        return Version(text)
    except ValueError:
        return None


def _parse_whole_name(filename: str) -> ParsedFilename | None:
    try:
        name, version, build_tag, tags = parse_wheel_filename(filename)
    except ValueError:
        return None
    return ParsedFilename(name, version, build_tag, tags) if _is_safe_name(name) else None


def _parse_sdist(filename: str) -> ParsedFilename | None:
    try:
        name, version = parse_sdist_filename(filename)
    except ValueError:
        return None
    return ParsedFilename(sys.intern(name), version) if _is_safe_name(name) else None


def safe_filename(text: str) -> str:
    """Return a file name with every unsafe character replaced, for an archive of any name."""
    return re.sub(r"[^A-Za-z0-9_.+!-]", "_", text)[-200:].lstrip("_.+!-")
