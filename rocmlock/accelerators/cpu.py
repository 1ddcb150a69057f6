"""The twin without a GPU, on PyTorch's CPU builds. `Accelerator` documents each member."""

from collections.abc import Collection
from typing import ClassVar

from packaging.version import Version

from rocmlock.accelerators import packages, presets, stamps
from rocmlock.accelerators.twin import BUILT_FOR, Applies, TwinBase, always_required
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import PYPI, Source
from rocmlock.wheel.metadata import Metadata, name_of


class Cpu(TwinBase):
    """The processor, on Linux. Its torch brings no Triton."""

    name: ClassVar[str] = "CPU"
    gpu_maker: ClassVar[str | None] = None
    index_key: ClassVar[str] = "cpu-index"
    default_platform: ClassVar[str] = "manylinux_2_28_x86_64"
    driver_libraries: ClassVar[tuple[str, ...]] = ()
    tritons: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    def arch_named(word: str) -> str | None:
        """Return the arch that a value of `arch`, in lower case, asks for, if it is this twin's."""
        return word if word == "cpu" else None

    @property
    def runtime(self) -> str:
        return f"rocm{self.rocm}"  # as in the build keys of released locks

    def suits_machine(self, gpus: Collection[str]) -> bool:
        return not gpus

    def index_beside(self, rocm_index: str) -> str | None:
        return presets.index_beside(rocm_index, "cpu")

    def is_own_label(self, label: str) -> bool:
        return False

    def is_exclusive(self, name: str) -> bool:
        return name != packages.TRITON and packages.is_rocm_only(name)

    def is_foreign(self, name: str) -> bool:
        return packages.is_cuda(name)

    def is_needed(self, name: str) -> bool:
        return False

    def is_own_build(self, version: Version) -> bool:
        return stamps.is_for_cpu(version)

    def is_other_build(self, version: Version) -> bool:
        return stamps.is_labelled(version) and not self.is_own_build(version)

    def suits(self, candidate: Candidate, source: Source | None, *, in_stack: bool) -> bool:
        # On some platforms, PyTorch's CPU builds have no label at all.
        return not (in_stack and self.is_other_build(candidate.version))

    def wrong_version(self, name: str, version: Version, source: Source) -> str | None:
        return "is not a CPU build" if self.is_other_build(version) else None

    def foreign_code(self, *, has_cuda: bool, has_amd: bool) -> str | None:
        return "is a CUDA build: it has code for NVIDIA GPUs" if has_cuda and not has_amd else None

    def unfit(self, candidate: Candidate, metadata: Metadata, applies: Applies) -> str | None:
        if candidate.name != packages.TORCH or candidate.source != PYPI:
            return None
        needs_cuda = any(map(packages.is_cuda, map(name_of, always_required(metadata, applies))))
        return f"{BUILT_FOR} CUDA on this platform" if needs_cuda else None
