"""What the resolver is asked to do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date

from packaging.version import Version

from rocmlock.index.candidate import Candidate
from rocmlock.project.target import Target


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
    #: Admit wheels for this glibc, where it is newer than the target's.
    raised_glibc: int = 0

    @property
    def glibc(self) -> int:
        return max(self.target.glibc, self.raised_glibc)
