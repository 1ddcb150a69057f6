"""A file whose bytes are known."""

from typing import Annotated

import msgspec
from packaging.version import Version

from rocmlock.wheel.filenames import SAFE_FILENAME, SAFE_NAME

Filename = Annotated[str, msgspec.Meta(pattern=SAFE_FILENAME)]
Name = Annotated[str, msgspec.Meta(pattern=SAFE_NAME)]
VersionText = Annotated[str, msgspec.Meta(pattern=r"\A[0-9][a-z0-9.+!]*\Z")]
Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]

#: The source label of files that rocmlock made.
BUILT = "built"


class Artifact(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A wheel or source archive with its hash, and the source where it was seen."""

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
    def is_pure(self) -> bool:
        """Whether this is a wheel for any platform."""
        return self.filename.endswith("-any.whl")
