"""The twin for NVIDIA's GPUs. `Accelerator` documents each member.

A wheel's NVIDIA code is noticed and not read, so nothing here tells which of those GPUs it runs on.
"""

import re
from collections.abc import Collection
from pathlib import Path
from typing import ClassVar

from packaging.version import Version

from rocmlock.accelerators import packages, presets, stamps
from rocmlock.accelerators.twin import BUILT_FOR, Applies, TwinBase, always_required
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import PYPI, Source
from rocmlock.wheel.metadata import Metadata, name_of

_ARCH = re.compile(r"cuda[ _-]?([1-9]\d)(?:\.(\d))?|cu([1-9]\d)(\d)")
#: The packages whose version is CUDA's own.
_RUNTIME = re.compile(r"cuda-toolkit|nvidia-cuda-runtime(-cu\d+)?")
#: PyTorch's nightlies required this one until they took the name `triton`. PyPI has a placeholder.
_NIGHTLY_TRITON = "pytorch-triton"


class Cuda(TwinBase):
    """One CUDA version. Its runtime comes in ordinary `nvidia-*` packages, which torch pins."""

    name: ClassVar[str] = "CUDA"
    gpu_maker: ClassVar[str | None] = "NVIDIA"
    index_key: ClassVar[str] = "cuda-index"
    default_platform: ClassVar[str] = "manylinux_2_28_x86_64"
    driver_libraries: ClassVar[tuple[str, ...]] = ("libcuda.so", "libnvidia-*")
    tritons: ClassVar[tuple[str, ...]] = (packages.TRITON, _NIGHTLY_TRITON)

    @staticmethod
    def arch_named(word: str) -> str | None:
        """Return the arch that a value of `arch`, in lower case, asks for, if it is this twin's."""
        match = _ARCH.fullmatch(word)
        return f"cuda{match[1] or match[3]}.{match[2] or match[4] or 0}" if match else None

    @property
    def runtime(self) -> str:
        return self.archs[0]

    def suits_machine(self, gpus: Collection[str]) -> bool:
        return host_has_gpu()

    def index_beside(self, rocm_index: str) -> str | None:
        return presets.index_beside(rocm_index, self._label)

    def is_own_label(self, label: str) -> bool:
        return label in (self._label, self._label[:-1])

    def is_exclusive(self, name: str) -> bool:
        return name in (*packages.FRAMEWORKS, _NIGHTLY_TRITON)

    def is_foreign(self, name: str) -> bool:
        return packages.needs_rocm(name)

    def is_needed(self, name: str) -> bool:
        return packages.is_cuda(name) or name in self.tritons

    def is_own_build(self, version: Version) -> bool:
        return any(map(self.is_own_label, stamps.cuda_labels(version.local or "")))

    def is_other_build(self, version: Version) -> bool:
        return stamps.is_labelled(version) and not self.is_own_build(version)

    def suits(self, candidate: Candidate, source: Source | None, *, in_stack: bool) -> bool:
        if in_stack:
            return not self.is_other_build(candidate.version)
        return not stamps.is_for_rocm(candidate.version)

    def wrong_version(self, name: str, version: Version, source: Source) -> str | None:
        return f"is not a build for CUDA {self._version}" if self.is_other_build(version) else None

    def foreign_code(self, *, has_cuda: bool, has_amd: bool) -> str | None:
        if has_amd and not has_cuda:
            return "is a ROCm build: it has code for AMD GPUs and none for NVIDIA's"
        return None

    def unfit(self, candidate: Candidate, metadata: Metadata, applies: Applies) -> str | None:
        # PyPI's torch has no label. The runtime that it pins tells which CUDA it is for.
        if candidate.name != packages.TORCH or self.is_own_build(candidate.version):
            return None
        pinned = [
            ".".join(specifier.version.split(".")[:2])
            for requirement in always_required(metadata, applies)
            if _RUNTIME.fullmatch(name_of(requirement))
            for specifier in requirement.specifier
            if specifier.operator == "=="
        ]
        if self._version in pinned or not (pinned or candidate.source == PYPI):
            return None
        built_for = f"CUDA {pinned[0]}" if pinned else "no CUDA that it names"
        return f"{BUILT_FOR} {built_for}, and the target has {self._version}"

    @property
    def _version(self) -> str:
        return self.archs[0].removeprefix("cuda")

    @property
    def _label(self) -> str:
        """As in PyTorch's folders and local versions."""
        return f"cu{self._version.replace('.', '')}"


def host_has_gpu(root: Path = Path("/")) -> bool:
    """Whether this machine or container has an NVIDIA device, or WSL passes a driver through."""
    return any(root.glob("dev/nvidia[0-9]*")) or (root / "usr/lib/wsl/lib/libcuda.so.1").exists()
