"""What all twins have in common: none has an AMD GPU, device packages or an SDK to build."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import ClassVar

from packaging.requirements import Requirement

from rocmlock.index.source import Source
from rocmlock.wheel.metadata import Metadata

#: How the reason starts for which a torch without a label does not suit a twin.
BUILT_FOR = "is built for"
#: Tells whether a requirement's marker holds on the target, with an extra.
Applies = Callable[[Requirement, str], bool]


@dataclass(frozen=True)
class TwinBase:
    """The members of `Accelerator` that only ROCm has a use for."""

    is_twin: ClassVar[bool] = True

    rocm: str
    archs: tuple[str, ...]
    all_devices: bool = False

    @property
    def gpus(self) -> tuple[str, ...]:
        return ()

    def extras_for(self, name: str, metadata: Metadata, extra: str) -> list[str]:
        return [extra]

    def is_always_built(self, name: str) -> bool:
        return False

    def build_settings(self, index: Source | None) -> tuple[dict[str, str], tuple[str, ...]]:
        return {}, ()

    def narrowed(self, metadata: str, archs: Collection[str]) -> str:
        return metadata

    def predicted(self, pkg_info: str, index: Source | None) -> str:
        return pkg_info


def always_required(metadata: Metadata, applies: Applies) -> Iterator[Requirement]:
    """Yield what a package requires on the target without any extra."""
    return (requirement for requirement in metadata.requires if applies(requirement, ""))
