"""The twin without a GPU, on PyTorch's CPU builds. `Accelerator` documents each member."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import ClassVar

from packaging.requirements import Requirement
from packaging.version import Version

from rocmlock.accelerators import packages, presets, stamps
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import Source
from rocmlock.wheel.metadata import Metadata


@dataclass(frozen=True)
class Cpu:
    """The processor. Its torch brings no Triton, no SDK and no device packages."""

    name: ClassVar[str] = "CPU"
    is_twin: ClassVar[bool] = True
    index_key: ClassVar[str] = "cpu-index"
    tritons: ClassVar[tuple[str, ...]] = ()

    rocm: str
    archs: tuple[str, ...]
    all_devices: bool = False

    @staticmethod
    def is_named_by(arch: str) -> bool:
        """Whether a value of `arch`, in lower case, asks for this twin."""
        return arch == "cpu"

    @property
    def gpus(self) -> tuple[str, ...]:
        return ()

    def suits_machine(self, gpus: Collection[str]) -> bool:
        return not gpus

    def index_beside(self, rocm_index: str) -> str | None:
        return presets.cpu_index_for(rocm_index)

    def is_exclusive(self, name: str) -> bool:
        return name != packages.TRITON and packages.is_rocm_only(name)

    def is_foreign(self, name: str) -> bool:
        return packages.is_cuda(name)

    def is_own_build(self, version: Version) -> bool:
        return stamps.is_for_cpu(version)

    def is_other_build(self, version: Version) -> bool:
        if self.is_own_build(version):
            return False
        return "rocm" in (version.local or "") or stamps.is_for_other_accelerator(version)

    def suits(self, candidate: Candidate, source: Source | None, *, in_stack: bool) -> bool:
        # On some platforms, PyTorch's CPU builds have no label at all.
        return not (in_stack and self.is_other_build(candidate.version))

    def wrong_version(self, name: str, version: Version, source: Source) -> str | None:
        return "is not a CPU build" if self.is_other_build(version) else None

    def foreign_code(self, *, has_cuda: bool, has_amd: bool) -> str | None:
        return "is a CUDA build: it has code for NVIDIA GPUs" if has_cuda and not has_amd else None

    def missing_device(
        self, metadata: Metadata, applies: Callable[[Requirement, str], bool]
    ) -> str | None:
        return None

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
