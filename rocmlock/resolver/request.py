"""What the resolver is asked to do, and what it may ask of indexes and the mirror."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Protocol

from packaging.version import Version

from rocmlock.index.candidate import Candidate
from rocmlock.index.source import Source
from rocmlock.project.platform import Platform
from rocmlock.project.target import Target
from rocmlock.wheel.metadata import Metadata


@dataclass(frozen=True, kw_only=True)
class Request:
    """A target, and how its old lock and the command's flags bear on the choice."""

    target: Target
    #: Files of the old lock. They stay on offer after their index drops them, but get no favour
    #: unless they are also `preferred` or `held`.
    locked: Mapping[str, Candidate] = field(default_factory=dict)
    #: Versions to try first, and to give up if they conflict. Where one is locked,
    #: the locked bytes beat the index's.
    preferred: Mapping[str, Version] = field(default_factory=dict)
    #: Versions to try next, because the project's other targets have them.
    shared: Mapping[str, Version] = field(default_factory=dict)
    #: Packages that can only be this candidate, even if that means failure.
    held: Mapping[str, Candidate] = field(default_factory=dict)
    #: Packages that are decided first, so that others give way to their newest version.
    upgraded: frozenset[str] = frozenset()
    #: Fail rather than move the locked core of the stack, which is torch.
    keep_core: bool = False
    #: The last night that the stack's packages may come from.
    night: date | None = None
    #: The stack's packages take the night nearest to this one instead of the newest.
    anchor: date | None = None
    #: The stack's packages take the release nearest to these versions instead of the newest.
    like: Mapping[str, Version] = field(default_factory=dict)
    #: Also offer the stack's files that only the mirror still has.
    use_mirror: bool = False
    #: The old lock was made with other indexes, so it does not show which of them has a package.
    has_new_indexes: bool = False
    #: Take the bytes that this project locked before over a new upload under the same name.
    prefer_mirrored: bool = False
    #: Probe for files that the index has stopped listing.
    rescue: bool = False
    #: Returns a package's files, in place of its sources.
    shortlist: Callable[[str], list[Candidate]] | None = None
    #: Ignore every package that is not part of the stack.
    stack_only: bool = False
    #: Packages to do without, because they are already known to block the lock.
    ignored: frozenset[str] = frozenset()
    #: Admit wheels for this platform, which is newer than the target's.
    raised_platform: Platform | None = None

    @property
    def platform(self) -> Platform:
        return self.raised_platform or self.target.platform


class Provider(Protocol):
    """Supplies candidates and their metadata. It is thread-safe, and cheap to ask twice."""

    offline: bool

    def listed(self, source: Source, name: str) -> Sequence[Candidate]:
        """Return the files that a source lists for a package.

        Those that the target would never take may be missing; `files_like` has them.
        """

    def has_project(self, index: Source, name: str) -> bool | None:
        """Whether an index has a page for a package, or None if that cannot be known offline."""

    def sha256_of(self, file: Candidate) -> str:
        """Return a file's hash, by a download if its index gives none."""

    def was_locked(self, file: Candidate) -> bool:
        """Whether this project has ever locked these bytes."""

    def files_like(self, file: Candidate) -> Sequence[Candidate]:
        """Return every file that a candidate's index has of its version."""

    def require_upload_times(self, source: Source, files: Sequence[Candidate]) -> None:
        """Raise Error, naming the index, if none of the files that it listed has such a time."""

    def projects(self, source: Source) -> Collection[str]:
        """Return the projects on an index's root page, or none if it has no such listing."""

    def mirrored(self, source: Source, name: str) -> Sequence[Candidate]:
        """Return a package's files that were once mirrored from a source, newest first."""

    def unlisted(self, listed: Sequence[Candidate], wanted: Version | date) -> Sequence[Candidate]:
        """Look for files of a version or night that the index of `listed` no longer lists."""

    def is_flat_listing(self, source: Source) -> bool:
        """Whether the source's own page links to files rather than to projects."""

    def sibling_versions(self, source: Source) -> list[str] | None:
        """Return the ROCm versions that have an index beside this one, if its address has one."""

    def metadata(self, candidate: Candidate) -> Metadata:
        """Return a candidate's metadata, by a download or a build if there is no other way.

        Raises Blocker if it takes a build that fails or is not allowed.
        """

    def peek(self, candidate: Candidate) -> Metadata | None:
        """Return a candidate's metadata if it can be had without a download or a build."""

    def prefetch(self, work: Callable[[], object]) -> None:
        """Run `work` in the background to warm the answers above. Its failures are ignored."""

    def progress(self, text: str) -> None:
        """Tell a user who has been waiting what the resolver is doing."""
