"""What the resolver needs to know about a stack, without knowing any package's name.

A *stack* is the set of packages that are built for one accelerator and must match each other: for
ROCm, torch with its companions, a Triton and the SDK. All other packages are *ordinary*.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import date
from typing import NamedTuple, Protocol

from packaging.requirements import Requirement
from packaging.version import Version

from rocmlock.index.candidate import Candidate
from rocmlock.index.source import Source
from rocmlock.wheel.metadata import Metadata

#: Returns the files that a source lists for a package.
Listing = Callable[[Source, str], Sequence[Candidate]]
#: Whether a requirement's marker holds on the target, with an extra.
Applies = Callable[[Requirement, str], bool]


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

    def sources_of(self, name: str) -> Sequence[Source]:
        """Return the sources that a package may come from, with the stack's index first."""

    def files_of(self, name: str, locked: Candidate | None, listed: Listing) -> list[Candidate]:
        """Return the files of those sources that count, leaving out the stack index's copies."""

    def displaces(self, own: Candidate, general: Candidate) -> bool:
        """Whether a build on the stack's index goes before the general index's best version."""

    def forbids_fallback(self, own: Sequence[Candidate]) -> bool:
        """Whether these builds, none of which suits the target, show that no general one will."""

    def includes(self, name: str, source: str) -> bool:
        """Whether a package, taken from the source with this label, is part of the stack."""

    def may_include(self, name: str) -> bool:
        """Whether a package is known by its name to be part of the stack, if its index has it."""

    def is_exclusive(self, name: str) -> bool:
        """Whether the general index's package of this name must never be taken."""

    def is_foreign(self, name: str) -> bool:
        """Whether a package belongs to another accelerator, and the settings do not allow it."""

    def is_always_built(self, name: str) -> bool:
        """Whether a package is published only as an sdist that the stack cannot do without."""

    # Which builds suit the target.

    def is_for_target(self, candidate: Candidate) -> bool:
        """Whether a file is built for the target's accelerator and its version, or for any."""

    def wrong_version(self, name: str, version: Version, source: Source) -> str | None:
        """Say why a version cannot be a build for the target, if its text shows that."""

    def missing_device(
        self, candidate: Candidate, metadata: Metadata, applies: Applies
    ) -> str | None:
        """Say which of the target's GPUs a candidate offers no device package for."""

    def extras_for(self, candidate: Candidate, metadata: Metadata, extra: str) -> list[str]:
        """Return the extras that this one stands for, with GPU code for the target's GPUs only."""

    def night(self, name: str, version: Version) -> date | None:
        """Return the night on which a version of a stack package was built, if it says."""

    def night_of_set(self, nights: Mapping[str, date | None]) -> date | None:
        """Return the night that stands for a set of packages, given the night of each."""

    def newest_first(self, files: Sequence[Candidate]) -> list[Candidate]:
        """Sort one package's files from the best build to the worst."""

    def are_tied(self, first: Candidate, second: Candidate) -> bool:
        """Whether two builds of a package differ in nothing that tells which one is better."""

    # Which builds belong together.

    def is_companion(self, name: str) -> bool:
        """Whether a package is compiled against one build of the core."""

    def is_runtime(self, name: str) -> bool:
        """Whether a package is part of the accelerator's runtime, which the core runs on."""

    def has_framework(self, names: Collection[str]) -> bool:
        """Whether these packages include one that decides which runtime is needed."""

    def build_id(self, candidate: Candidate) -> str | None:
        """Return a label on which all the stack's packages that have one must agree."""

    def leads(self, name: str) -> bool:
        """Whether a package of the stack is chosen before those that it is built against."""

    def implied_requirements(self, candidate: Candidate, metadata: Metadata) -> list[Requirement]:
        """Return what a package needs although its metadata does not say so.

        `metadata` holds only the requirements that apply to the target without an extra.
        """

    def partners(
        self,
        parent: Candidate,
        requirement: Requirement,
        usable: Callable[[str], Sequence[Candidate]],
    ) -> Callable[[Candidate], bool]:
        """Return a test of whether a candidate that meets a parent's requirement belongs with it.

        `usable` returns a package's files for the target.
        """

    def likely_partners(
        self,
        parent: Candidate,
        requirement: Requirement,
        usable: Callable[[str], Sequence[Candidate]],
    ) -> Callable[[Candidate], bool]:
        """Like `partners`, but only a preference: it is dropped if no set can meet it."""

    # Packages that install the same files under different names.

    def identifier(self, name: str) -> str:
        """Return the name under which a package competes: a lock holds one per identifier."""

    def names_for(self, identifier: str) -> Sequence[str]:
        """Return the packages that compete under an identifier, best first."""

    def is_former_name(self, name: str) -> bool:
        """Whether upstream has given up this name for another of the same identifier."""

    def version_as(self, candidate: Candidate, name: str, parent: str | None) -> Version | None:
        """Return the version with which a candidate answers a requirement on `name`, if it can."""

    def alias(self, chosen: Mapping[str, Candidate]) -> Alias | None:
        """Return the generated wheel that a set of candidates, keyed by identifier, needs."""

    def comes_with_image(self, name: str) -> bool:
        """Whether the base image has this package because of another that it provides."""

    # Judging a finished set.

    def check(self, chosen: Mapping[str, Candidate], edges: Mapping[str, Collection[str]]) -> None:
        """Raise Error if a set holds a package that may be another accelerator's."""

    def warnings(self, chosen: Mapping[str, Candidate]) -> Iterator[str]:
        """Yield what the user should know about a newly chosen set."""

    def counterpart(self, name: str) -> str | None:
        """Return what to use instead of another accelerator's package, if that is known."""

    def must_be_native(self, name: str) -> bool:
        """Whether another accelerator's build of a package would make the whole lock useless."""

    def is_gpu_build(self, name: str, source: str) -> bool:
        """Whether a package's name or source shows that it is built for the accelerator."""

    def rivals(self, locked: Collection[str]) -> set[str]:
        """Return the packages that would overwrite files of these locked ones."""

    def stale_companions(self, locked: Collection[str]) -> set[str]:
        """Return the unlocked packages that cannot work beside these locked ones."""
