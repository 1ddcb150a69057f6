"""What a target's packages are built for, and the list of all accelerators.

To add one, write a class like `Cpu` in a module of its own, and name it in `_TWINS`. What holds for
all of them is in `stack.py`.
"""

from collections.abc import Callable, Collection
from typing import ClassVar, Protocol

from packaging.requirements import Requirement
from packaging.version import Version

from rocmlock.accelerators.cpu import Cpu
from rocmlock.accelerators.gpus import parse_archs
from rocmlock.accelerators.rocm import Rocm
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import Source
from rocmlock.wheel.metadata import Metadata

_TWINS = (Cpu,)
#: The settings keys that name the twins' indexes.
TWIN_INDEX_KEYS = tuple(twin.index_key for twin in _TWINS)


class Accelerator(Protocol):
    """One target's accelerator, with the rules that set it apart from the others."""

    #: As in "a ROCm build".
    name: ClassVar[str]
    #: It follows the versions of a ROCm target, if the project has one for its Python.
    is_twin: ClassVar[bool]
    #: The settings key that names its index.
    index_key: ClassVar[str]
    #: The names of its own Triton, best first. With none, Triton is an ordinary package.
    tritons: ClassVar[tuple[str, ...]]

    @property
    def rocm(self) -> str:
        """The `rocm` setting. For a twin, that is its sibling's."""

    @property
    def archs(self) -> tuple[str, ...]:
        """The `arch` setting, as the target's name and its lock have it."""

    @property
    def all_devices(self) -> bool:
        """The `all-devices` setting."""

    @property
    def gpus(self) -> tuple[str, ...]:
        """The AMD GPUs whose code is looked for in the wheels."""

    def suits_machine(self, gpus: Collection[str]) -> bool:
        """Whether it is the one to use on a machine with these GPUs."""

    def index_beside(self, rocm_index: str) -> str | None:
        """Return its index, given the ROCm index as a preset or an address, if that tells."""

    # Which packages and builds are its own.

    def is_exclusive(self, name: str) -> bool:
        """Whether the general index's package of this name must never be taken."""

    def is_foreign(self, name: str) -> bool:
        """Whether a package belongs to another accelerator."""

    def is_own_build(self, version: Version) -> bool:
        """Whether a version's label says that it is built for this accelerator."""

    def is_other_build(self, version: Version) -> bool:
        """Whether a version's label says that it is built for another accelerator."""

    def suits(self, candidate: Candidate, source: Source | None, *, in_stack: bool) -> bool:
        """Whether a file is built for this accelerator and its version, or for any."""

    def wrong_version(self, name: str, version: Version, source: Source) -> str | None:
        """Say why a version cannot be one of its builds, if its text shows that."""

    def foreign_code(self, *, has_cuda: bool, has_amd: bool) -> str | None:
        """Say that a wheel is another accelerator's build, if its GPU code shows that."""

    # Packages of GPU code, which extras select.

    def missing_device(
        self, metadata: Metadata, applies: Callable[[Requirement, str], bool]
    ) -> str | None:
        """Say which GPU a package offers no device package for.

        `applies` tells whether a requirement's marker holds on the target, with an extra.
        """

    def extras_for(self, name: str, metadata: Metadata, extra: str) -> list[str]:
        """Return the extras that this one stands for, with code for its own GPUs only."""

    # A package that it cannot do without, and that is published only as an sdist.

    def is_always_built(self, name: str) -> bool:
        """Whether a package is that one."""

    def build_settings(self, index: Source | None) -> tuple[dict[str, str], tuple[str, ...]]:
        """Return the variables that it is built with, and the GPUs that it is narrowed to."""

    def narrowed(self, metadata: str, archs: Collection[str]) -> str:
        """Return the METADATA of its wheel, without the device packages of other GPUs."""

    def predicted(self, pkg_info: str, index: Source | None) -> str:
        """Return the METADATA that its wheel will have, so that resolving need not build it."""


def parse_arch(text: str) -> tuple[str, ...]:
    """Return the archs that one value of `arch` stands for. Raises UnknownGpu."""
    word = text.strip().lower()
    return (word,) if any(twin.is_named_by(word) for twin in _TWINS) else parse_archs(text)


def accelerator_for(rocm: str, archs: tuple[str, ...], *, all_devices: bool) -> Accelerator:
    """Return the accelerator of a target with these settings."""
    kind = next((twin for twin in _TWINS if twin.is_named_by(archs[0])), Rocm)
    return kind(rocm, archs, all_devices)
