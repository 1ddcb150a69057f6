"""What the resolver is given, and what it may ask."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Protocol

from packaging.version import Version

from rocmlock.target import Source, Target
from rocmlock.wheel.files import Link
from rocmlock.wheel.metadata import Metadata


class Catalogue(Protocol):
    """Must be safe to call from several threads, and cheap to ask twice."""

    offline: bool

    def listed(self, source: Source, name: str) -> Sequence[Link]: ...

    def mirrored(self, source: Source, name: str) -> Sequence[Link]: ...

    def rescued(self, siblings: Sequence[Link], wanted: Version | date) -> Sequence[Link]: ...

    def root_links(self, source: Source) -> Sequence[Link] | None: ...

    def rocm_versions(self, channel: str) -> list[str]: ...

    def metadata(self, link: Link) -> Metadata: ...

    def peek(self, link: Link) -> Metadata | None:
        """The metadata, if it can be had without downloading the file."""

    def soon(self, work: Callable[[], object]) -> None:
        """Run this in the background to warm the answers above. Its failures are ignored."""


@dataclass(frozen=True, kw_only=True)
class Request:
    target: Target
    #: Files of the old lock. They stay on offer after their index drops them.
    locked: Mapping[str, Link] = field(default_factory=dict)
    #: Versions to try first. Where one is locked, the locked bytes beat the index's.
    preferred: Mapping[str, Version] = field(default_factory=dict)
    #: Packages that can only be this file.
    held: Mapping[str, Link] = field(default_factory=dict)
    #: Packages that are decided first, so that others give way to their newest version.
    upgraded: frozenset[str] = frozenset()
    #: Fail rather than move the locked torch.
    keep_torch: bool = False
    #: The last night that ROCm packages may come from.
    night: date | None = None
    #: ROCm packages take the night nearest to this one instead of the newest.
    anchor: date | None = None
    use_mirror: bool = False
    #: Take the bytes that were seen before over a new upload under the same name.
    prefer_mirrored: bool = False
    #: Probe for files that the index has stopped listing.
    rescue: bool = False
    #: Ignore every package that does not come from the ROCm index.
    rocm_only: bool = False
