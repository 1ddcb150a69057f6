"""A file that could be locked."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from packaging.tags import Tag
from packaging.utils import BuildTag
from packaging.version import Version

from rocmlock import urls
from rocmlock.index.source import PYPI
from rocmlock.wheel.artifact import BUILT, Artifact, parse_filename

#: How a candidate came to be known.
Origin = Literal[
    "index",
    "lock",
    "mirror",
    "rescued",  # its index serves it, and no longer lists it
    "provided",  # no file: a package of the base image
    "direct",  # no file: the repository, archive or folder that a requirement names
]
#: The version of a direct candidate whose real one only a later build can tell.
UNKNOWN_VERSION = Version("0.dev0+unknown")


class Candidate(Struct, frozen=True, kw_only=True, gc=False):
    """A wheel or sdist on offer, with whatever its index says about it."""

    name: str
    version: Version
    filename: str
    #: The label of its source.
    source: str
    tags: frozenset[Tag] = frozenset()
    build_tag: BuildTag = ()
    origin: Origin = "index"
    url: str | None = None
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    yanked: bool = False
    #: Why it was yanked, if its index says (PEP 592).
    yank_reason: str | None = None
    #: When it was uploaded, as its index wrote that (PEP 700).
    uploaded: str | None = None
    #: The index serves its METADATA as a file of its own (PEP 658).
    has_sidecar: bool = False
    sidecar_sha256: str | None = None
    #: As in `Artifact`. No index lists such a file, and no resolver meets it.
    is_asset: bool = False

    @classmethod
    def parse(cls, filename: str, source: str) -> "Candidate | None":
        """Return the candidate that a file name describes, unless it is no wheel or sdist."""
        if not (parsed := parse_filename(filename)):
            return None
        return cls(
            name=parsed.name,
            version=parsed.version,
            filename=filename,
            source=source,
            tags=parsed.tags,
            build_tag=parsed.build_tag,
        )

    @classmethod
    def direct(cls, name: str, version: Version = UNKNOWN_VERSION) -> "Candidate":
        """Return the candidate for a package that is built from a source of its own."""
        return cls(name=name, version=version, filename=name, source=BUILT, origin="direct")

    @classmethod
    def locked(cls, file: Artifact) -> "Candidate":
        """Return the candidate that stands for exactly these bytes."""
        parsed = None if file.is_asset else cls.parse(file.filename, file.source)
        candidate = parsed or cls(
            name=file.name,
            version=Version(file.version),
            filename=file.filename,
            source=file.source,
        )
        return replace(
            candidate,
            name=file.name,
            url=file.url,
            sha256=file.sha256,
            size=file.size,
            origin="lock",
            is_asset=file.is_asset,
        )

    def __str__(self) -> str:
        return self.name if self.version == UNKNOWN_VERSION else f"{self.name} {self.version}"

    def __hash__(self) -> int:
        return hash((self.filename, self.source))

    @property
    def is_wheel(self) -> bool:
        return bool(self.tags)

    def artifact(self, sha256: str, size: int, url: str | None) -> Artifact:
        """Return this file as a lock records it, once its bytes have come from `url`."""
        # A general index's addresses differ from site to site, and those behind a variable hold
        # its value. Such files are found again by name.
        is_found_by_name = self.source == PYPI or urls.VARIABLE.search(self.source)
        keeps_url = url and urls.is_web(url) and not is_found_by_name
        return Artifact(
            name=self.name,
            version=str(self.version),
            filename=self.filename,
            sha256=sha256,
            size=size,
            source=self.source,
            url=urls.public(url) if url and keeps_url else None,
            is_asset=self.is_asset,
        )
