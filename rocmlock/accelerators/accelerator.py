"""What a target's packages are built for, and the list of all accelerators.

To add one, write a class like `Cpu` in a module of its own, and name it in `_TWINS`. What holds for
all of them is in `stack.py`.
"""

from collections.abc import Collection
from typing import ClassVar, Protocol

from packaging.version import Version

from rocmlock.accelerators.cpu import Cpu
from rocmlock.accelerators.cuda import Cuda
from rocmlock.accelerators.gpus import parse_archs
from rocmlock.accelerators.macos import Mac
from rocmlock.accelerators.rocm import Rocm
from rocmlock.accelerators.twin import Applies
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import Source
from rocmlock.wheel.metadata import Metadata

#: Of those that suit a machine, the first is used. ROCm goes before them all.
_TWINS = (Cuda, Mac, Cpu)
#: The settings keys that name the twins' indexes.
TWIN_INDEX_KEYS = tuple(dict.fromkeys(twin.index_key for twin in _TWINS))


class Accelerator(Protocol):
    """One target's accelerator, with the rules that set it apart from the others."""

    #: As in "a ROCm build".
    name: ClassVar[str]
    #: It follows the versions of a ROCm target, if the project has one for its Python.
    is_twin: ClassVar[bool]
    #: Whose GPUs its packages hold code for, if any. Such code is tied to one build of torch.
    gpu_maker: ClassVar[str | None]
    #: The settings key that names its index.
    index_key: ClassVar[str]
    #: A wheel tag. The `platform` key may name another of the same system.
    default_platform: ClassVar[str]
    #: Libraries that come with its driver, which a container's runtime mounts into an image.
    driver_libraries: ClassVar[tuple[str, ...]]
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

    @property
    def runtime(self) -> str:
        """What GPU code is compiled against, with its version, as a build key has it."""

    def suits_machine(self, gpus: Collection[str]) -> bool:
        """Whether it may be used on this machine, which has these AMD GPUs."""

    def index_beside(self, rocm_index: str) -> str | None:
        """Return its index, given the ROCm index as a preset or an address, if that tells."""

    def is_own_label(self, label: str) -> bool:
        """Whether a label like `cu130`, in a version or an index's address, stands for it."""

    # Which packages and builds are its own.

    def is_exclusive(self, name: str) -> bool:
        """Whether a package of this name may come only from its own index."""

    def is_foreign(self, name: str) -> bool:
        """Whether a package belongs to another accelerator."""

    def is_needed(self, name: str) -> bool:
        """Whether a package is part of its runtime, which a ROCm target may have to exclude."""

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

    def unfit(self, candidate: Candidate, metadata: Metadata, applies: Applies) -> str | None:
        """Say why a package of the stack is not for the target, if only its metadata shows that."""

    # Packages of GPU code, which extras select.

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
    named = (twin.arch_named(text.strip().lower()) for twin in _TWINS)
    return tuple(filter(None, named)) or parse_archs(text)


def preference(accelerator: Accelerator) -> int:
    """Return a key that sorts the accelerators which suit one machine from best to worst."""
    return [kind.name for kind in (Rocm, *_TWINS)].index(accelerator.name)


def accelerator_for(rocm: str, archs: tuple[str, ...], *, all_devices: bool) -> Accelerator:
    """Return the accelerator of a target with these settings."""
    kind = next((twin for twin in _TWINS if twin.arch_named(archs[0])), Rocm)
    return kind(rocm, archs, all_devices)
