"""The rules of a target without a GPU."""

from collections.abc import Collection, Mapping, Sequence

from packaging.version import Version

from rocmlock.accelerators import packages, stamps
from rocmlock.accelerators.packages import TRITON
from rocmlock.accelerators.stack import RocmStack
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import Source


class CpuStack(RocmStack):
    """The `StackPolicy` for PyTorch's CPU builds. They pair as the ROCm builds do.

    A CPU torch brings no Triton, so one that another package requires is an ordinary package.
    """

    def sources_of(self, name: str) -> Sequence[Source]:
        if name == TRITON and name not in self.sources:
            return [self.pypi]
        return super().sources_of(name)

    def is_exclusive(self, name: str) -> bool:
        return name != TRITON and packages.is_rocm_only(name)

    def displaces(self, own: Candidate, general: Candidate) -> bool:
        return stamps.is_for_cpu(own.version) or super().displaces(own, general)

    def is_for_target(self, candidate: Candidate) -> bool:
        # On some platforms, PyTorch's CPU builds have no label at all.
        in_stack = self.includes(candidate.name, candidate.source)
        return not (in_stack and self.is_for_other_accelerator(candidate.version))

    def is_for_other_accelerator(self, version: Version) -> bool:
        if stamps.is_for_cpu(version):
            return False
        return "rocm" in (version.local or "") or stamps.is_for_other_accelerator(version)

    def wrong_version(self, name: str, version: Version, source: Source) -> str | None:
        return "is not a CPU build" if self.is_for_other_accelerator(version) else None

    def identifier(self, name: str) -> str:
        return name

    def names_for(self, identifier: str) -> Sequence[str]:
        return (identifier,)

    def check(self, chosen: Mapping[str, Candidate], edges: Mapping[str, Collection[str]]) -> None:
        pass

    def rivals(self, locked: Collection[str]) -> set[str]:
        return set()
