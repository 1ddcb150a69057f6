"""A file before and after its bytes are known."""

import re
from dataclasses import dataclass, replace
from datetime import date
from typing import Annotated, Literal

import msgspec
from packaging.tags import Tag
from packaging.utils import BuildTag, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from rocmlock.rocm.stamps import Stamp, stamp_of

# Text of these shapes is safe in a path, a requirements file, a page and a shell command.
_FILENAME = r"\A[A-Za-z0-9][A-Za-z0-9_.+!-]{0,240}\Z"
Filename = Annotated[str, msgspec.Meta(pattern=_FILENAME)]
Name = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9]+(-[a-z0-9]+)*\Z")]
VersionText = Annotated[str, msgspec.Meta(pattern=r"\A[0-9][a-z0-9.+!]*\Z")]
Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]

#: The source label of wheels that rocmlock made.
BUILT = "built"

Found = Literal["index", "lock", "mirror", "rescued", "provided", "git"]


class Artifact(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Exact bytes, and where they were seen."""

    name: Name
    version: VersionText
    filename: Filename
    sha256: Sha256
    size: Annotated[int, msgspec.Meta(ge=0)]
    source: str
    url: str | None = None

    def __post_init__(self) -> None:
        Version(self.version)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def night(self) -> date | None:
        return stamp_of(self.name, Version(self.version)).night

    def link(self, found: Found) -> "Link":
        link = Link.parse(self.filename, self.source) or Link(
            name=self.name,
            version=Version(self.version),
            filename=self.filename,
            source=self.source,
        )
        return replace(link, url=self.url, sha256=self.sha256, size=self.size, found=found)


@dataclass(frozen=True, kw_only=True)
class Link:
    """A file on offer, with whatever its index says about it."""

    name: str
    version: Version
    filename: str
    source: str
    tags: frozenset[Tag] = frozenset()
    build_tag: BuildTag = ()
    found: Found = "index"
    url: str | None = None
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    yanked: bool = False
    has_sidecar: bool = False
    sidecar_sha256: str | None = None

    @classmethod
    def parse(cls, filename: str, source: str) -> "Link | None":
        """None for anything but a safely named wheel or sdist."""
        if not re.match(_FILENAME, filename):
            return None
        try:
            if filename.endswith(".whl"):
                name, version, build_tag, tags = parse_wheel_filename(filename)
            else:
                (name, version), build_tag, tags = parse_sdist_filename(filename), (), frozenset()
        except ValueError:
            return None
        if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
            return None
        return cls(
            name=name,
            version=version,
            filename=filename,
            source=source,
            tags=tags,
            build_tag=build_tag,
        )

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def __hash__(self) -> int:
        return hash((self.filename, self.source))

    @property
    def is_wheel(self) -> bool:
        return bool(self.tags)

    @property
    def is_pure(self) -> bool:
        return any(tag.platform == "any" for tag in self.tags)

    @property
    def stamp(self) -> Stamp:
        return stamp_of(self.name, self.version)
