"""What the resolver needs to know about a stack, without knowing any package's name.

A *stack* is the set of packages that are built for one accelerator and must match each other: for
ROCm, torch with its companions, a Triton and the SDK. All other packages are *ordinary*.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple, Protocol

from packaging.requirements import Requirement
from packaging.version import Version

from rocmlock.index.candidate import Candidate
from rocmlock.index.source import Source
from rocmlock.wheel.metadata import Metadata

#: Returns the files that a source lists for a package.
Listing = Callable[[Source, str], Sequence[Candidate]]


class Alias(NamedTuple):
    """A generated wheel with no code, which lets `real` satisfy requirements on `name`."""

    name: str
    version: Version
    real: str
    real_version: Version


class StackPolicy(Protocol):
    """The rules of one target's stack: where its packages come from, and which belong together."""

    #: The package that the rest of the stack is compiled against.
    core: str

    # Where packages come from.

    def source_of(self, name: str, locked: Candidate | None, listed: Listing) -> Source | None:
        """Return a package's source, or None if it needs a stack index and the target has none."""

    def includes(self, name: str, source: str) -> bool:
        """Whether a package, taken from the source with this label, is part of the stack."""

    def may_include(self, name: str) -> bool:
        """Whether a package of this name is part of the stack when the stack's index has it."""

    def is_exclusive(self, name: str) -> bool:
        """Whether the general index's package of this name must never be taken."""

    def is_foreign(self, name: str) -> bool:
        """Whether a package belongs to another accelerator, and the settings do not allow it."""

    def is_always_built(self, name: str) -> bool:
        """Whether a package is published only as an sdist that the stack cannot do without."""

    # Which builds suit the target.

    def is_for_target(self, candidate: Candidate) -> bool:
        """Whether a file of the stack is built for the target's accelerator and its version."""

    def wrong_version(self, name: str, version: Version, source: Source) -> str | None:
        """Say why a version cannot be a build for the target, if its text shows that."""

    def missing_device(self, candidate: Candidate, metadata: Metadata) -> str | None:
        """Say which of the target's GPUs a candidate offers no device package for."""

    def device_extras(self, candidate: Candidate, metadata: Metadata, extra: str) -> list[str]:
        """Return the extras that bring the target's GPU code along with this extra."""

    def night(self, name: str, version: Version) -> date | None:
        """Return the night on which a version of a stack package was built, if it says."""

    def night_of_set(self, nights: Mapping[str, date | None]) -> date | None:
        """Return the night that stands for a set of packages, given the night of each."""

    def recency(self, candidate: Candidate) -> Any:
        """Return a key that sorts one package's builds from oldest to newest."""

    # Which builds belong together.

    def is_companion(self, name: str) -> bool:
        """Whether a package is compiled against one build of the core."""

    def is_runtime(self, name: str) -> bool:
        """Whether a package is part of the accelerator's runtime, which the core runs on."""

    def has_framework(self, names: Collection[str]) -> bool:
        """Whether these packages include one that decides which runtime is needed."""

    def build_id(self, candidate: Candidate) -> str | None:
        """Return a label on which all the stack's packages that have one must agree."""

    def pairs(self, parent: Candidate, requirement: Requirement, candidate: Candidate) -> bool:
        """Whether a candidate belongs with a parent whose requirement it already satisfies."""

    # Packages that install the same files under different names.

    def identifier(self, name: str) -> str:
        """Return the name under which a package competes: a lock holds one per identifier."""

    def names_for(self, identifier: str) -> Sequence[str]:
        """Return the packages that compete under an identifier, best first."""

    def version_as(self, candidate: Candidate, name: str, parent: str | None) -> Version | None:
        """Return the version with which a candidate answers a requirement on `name`, if it can."""

    def alias(self, chosen: Mapping[str, Candidate]) -> Alias | None:
        """Return the generated wheel that a set of candidates, keyed by identifier, needs."""

    def comes_with_image(self, name: str) -> bool:
        """Whether the base image has this package because of another that it provides."""

    # Judging a finished set.

    def check(self, chosen: Mapping[str, Candidate], core_requires: Collection[str]) -> None:
        """Raise Error if a set holds a package that may be another accelerator's."""

    def warnings(self, chosen: Iterable[Candidate]) -> Iterator[str]:
        """Yield what the user should know about newly chosen packages."""

    def rivals(self, locked: Collection[str]) -> set[str]:
        """Return the packages that would overwrite files of these locked ones."""

    def stale_companions(self, locked: Collection[str]) -> set[str]:
        """Return the unlocked packages that cannot work beside these locked ones."""
