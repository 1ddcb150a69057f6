"""The twin for Apple silicon. `Accelerator` documents each member."""

from collections.abc import Collection
from typing import ClassVar

from packaging.version import Version

from rocmlock.accelerators import packages, presets, stamps
from rocmlock.accelerators.twin import Applies, TwinBase
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import Source
from rocmlock.wheel.metadata import Metadata


class Mac(TwinBase):
    """A Mac. PyTorch keeps these builds beside the CPU's, without a label. Triton has none."""

    name: ClassVar[str] = "macOS"
    gpu_maker: ClassVar[str | None] = None
    index_key: ClassVar[str] = "cpu-index"
    default_platform: ClassVar[str] = "macosx_14_0_arm64"
    driver_libraries: ClassVar[tuple[str, ...]] = ()
    tritons: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    def arch_named(word: str) -> str | None:
        """Return the arch that a value of `arch`, in lower case, asks for, if it is this twin's."""
        return word if word == "macos" else None

    @property
    def runtime(self) -> str:
        return self.archs[0]

    def suits_machine(self, gpus: Collection[str]) -> bool:
        return True  # any that its platform runs on

    def index_beside(self, rocm_index: str) -> str | None:
        return presets.index_beside(rocm_index, "cpu")

    def is_own_label(self, label: str) -> bool:
        return False

    def is_exclusive(self, name: str) -> bool:
        return name in packages.FRAMEWORKS

    def is_foreign(self, name: str) -> bool:
        return name == packages.TRITON or packages.needs_rocm(name) or packages.is_cuda(name)

    def is_needed(self, name: str) -> bool:
        return False

    def is_own_build(self, version: Version) -> bool:
        return stamps.is_for_cpu(version)

    def is_other_build(self, version: Version) -> bool:
        return stamps.is_labelled(version) and not self.is_own_build(version)

    def suits(self, candidate: Candidate, source: Source | None, *, in_stack: bool) -> bool:
        return not self.is_other_build(candidate.version)

    def wrong_version(self, name: str, version: Version, source: Source) -> str | None:
        return "is not a macOS build" if self.is_other_build(version) else None

    def foreign_code(self, *, has_cuda: bool, has_amd: bool) -> str | None:
        return None  # its platform rules those wheels out

    def unfit(self, candidate: Candidate, metadata: Metadata, applies: Applies) -> str | None:
        return None
