"""AMD's GPUs. `Accelerator` documents each member."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from packaging.version import Version

from rocmlock.accelerators import packages, sdk, stamps
from rocmlock.accelerators.gpus import arch_order
from rocmlock.accelerators.stamps import stamp_of
from rocmlock.accelerators.twin import Applies
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import PYPI, Source
from rocmlock.wheel.metadata import Metadata, name_of

_ALL_DEVICES = "device-all"


@dataclass(frozen=True)
class Rocm:
    """One ROCm version on some GPUs."""

    name: ClassVar[str] = "ROCm"
    is_twin: ClassVar[bool] = False
    gpu_maker: ClassVar[str | None] = "AMD"
    index_key: ClassVar[str] = "index"
    default_platform: ClassVar[str] = "manylinux_2_28_x86_64"
    driver_libraries: ClassVar[tuple[str, ...]] = ()
    tritons: ClassVar[tuple[str, ...]] = packages.TRITONS

    rocm: str
    archs: tuple[str, ...]
    all_devices: bool = False

    @property
    def gpus(self) -> tuple[str, ...]:
        return self.archs

    @property
    def runtime(self) -> str:
        return f"rocm{self.rocm}"

    def suits_machine(self, gpus: Collection[str]) -> bool:
        return any(gpu in self.archs for gpu in gpus)

    def index_beside(self, rocm_index: str) -> str | None:
        return rocm_index

    def is_own_label(self, label: str) -> bool:
        return False

    def is_exclusive(self, name: str) -> bool:
        return packages.is_rocm_only(name)

    def is_foreign(self, name: str) -> bool:
        return packages.is_cuda(name)

    def is_needed(self, name: str) -> bool:
        return False

    def is_own_build(self, version: Version) -> bool:
        return stamps.is_for_rocm(version)

    def is_other_build(self, version: Version) -> bool:
        return stamps.is_for_other_accelerator(version)

    def suits(self, candidate: Candidate, source: Source | None, *, in_stack: bool) -> bool:
        name, version = candidate.name, candidate.version
        if candidate.source == PYPI and not version.local:
            return not in_stack
        stamp, is_named_file = stamp_of(name, version), bool(source and source.layout == "file")
        if not in_stack:
            # Only a ROCm stamp can rule out an ordinary package, and never a file that was named.
            return is_named_file or stamp.fits(self.rocm, exactly=False)
        if self.is_other_build(version):
            return False
        if name in packages.FRAMEWORKS and not version.local:
            # On an index, a framework without a local label is a copy of PyPI's CUDA build.
            return is_named_file
        if source and source.rocm and not packages.is_sdk(name):
            return stamp.fits(source.rocm, exactly=True)
        return stamp.fits(self.rocm, exactly=False)

    def wrong_version(self, name: str, version: Version, source: Source) -> str | None:
        if stamp_of(name, version).fits(self.rocm, exactly=source.rocm is not None):
            return None
        return f"is not a build for ROCm {self.rocm}"

    def foreign_code(self, *, has_cuda: bool, has_amd: bool) -> str | None:
        if has_cuda and not has_amd:
            return "is a CUDA build: it has code for NVIDIA GPUs and none for AMD's"
        return None

    def unfit(self, candidate: Candidate, metadata: Metadata, applies: Applies) -> str | None:
        declared = _device_archs(metadata)
        for arch in self.archs if declared else ():
            if arch not in declared or not _brings_device(metadata, arch, applies):
                offered = [one for one in declared if _brings_device(metadata, one, applies)]
                where = " on this platform" if arch in declared else ""
                return (
                    f"has no device extra for {arch}{where}; it has {', '.join(offered) or 'none'}"
                )
        return None

    def extras_for(self, name: str, metadata: Metadata, extra: str) -> list[str]:
        # The SDK needs kernels only with its libraries. A framework always needs its own.
        with_kernels = ("libraries", "device") if name == packages.SDK_SELECTOR else ("",)
        if extra not in (*with_kernels, _ALL_DEVICES) or not (offered := _device_archs(metadata)):
            return [extra]
        devices = [f"device-{arch}" for arch in (offered if self.all_devices else self.archs)]
        return devices if extra == _ALL_DEVICES and not self.all_devices else [extra, *devices]

    def is_always_built(self, name: str) -> bool:
        return name == packages.SDK_SELECTOR

    def build_settings(self, index: Source | None) -> tuple[dict[str, str], tuple[str, ...]]:
        return {sdk.FAMILY_VARIABLE: sdk.family(index, self.archs)}, self._narrowed_to

    def narrowed(self, metadata: str, archs: Collection[str]) -> str:
        return sdk.narrow(metadata, archs)

    def predicted(self, pkg_info: str, index: Source | None) -> str:
        return sdk.predict(pkg_info, sdk.family(index, self.archs), self._narrowed_to)

    @property
    def _narrowed_to(self) -> tuple[str, ...]:
        """The GPUs whose device wheels are locked. Empty stands for all."""
        return () if self.all_devices else self.archs


def _device_archs(metadata: Metadata) -> list[str]:
    """Return the archs for which a package has a `device-…` extra."""
    found = (re.fullmatch(r"device-(gfx[\w-]+)", extra) for extra in metadata.extras)
    return sorted((match[1] for match in found if match), key=arch_order)


def _brings_device(metadata: Metadata, arch: str, applies: Applies) -> bool:
    """Whether a GPU's extra brings its device wheel, which a marker may keep to other platforms."""
    extra = f"device-{arch}"
    listed = [one for one in metadata.requires if f'"{extra}"' in str(one.marker)]
    own = [one for one in listed if name_of(one).endswith(arch)] or listed
    return not own or any(applies(one, extra) for one in own)
