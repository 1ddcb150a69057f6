"""The ROCm stack's rules. `StackPolicy` documents each method."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from rocmlock.errors import Error
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import PYPI, Source
from rocmlock.rocm import packages, stamps
from rocmlock.rocm.gpus import arch_order
from rocmlock.rocm.packages import TORCH, TRITON, TRITONS
from rocmlock.rocm.policy import Alias, Listing
from rocmlock.rocm.stamps import stamp_of
from rocmlock.wheel.artifact import BUILT
from rocmlock.wheel.metadata import Metadata, exact_pin


@dataclass(kw_only=True)
class RocmStack:
    """The `StackPolicy` of a target with AMD GPUs. The fields are that target's settings."""

    core: str = TORCH
    rocm: str
    archs: Sequence[str]
    all_devices: bool
    index: Source | None
    pypi: Source
    sources: Mapping[str, Source]
    built: Collection[str]
    provided: Collection[str]

    def source_of(self, name: str, locked: Candidate | None, listed: Listing) -> Source | None:
        if name in self.sources:
            return self.sources[name]
        if packages.is_rocm_only(name):
            return self.index
        if self.index and packages.prefers_rocm(name):
            if locked and locked.source == self.index.label:
                return self.index
            # A ROCm wheel for any Python settles it. Going to PyPI because one Python has none
            # would pick the CUDA build.
            wheels = (file for file in listed(self.index, name) if file.is_wheel)
            if any(not stamps.is_for_other_accelerator(wheel.version) for wheel in wheels):
                return self.index
        return self.pypi

    def includes(self, name: str, source: str) -> bool:
        return (
            packages.is_rocm_only(name)
            or (self.index is not None and source == self.index.label)
            or (
                packages.prefers_rocm(name)
                and source not in (PYPI, BUILT)
                and name not in self.built
            )
        )

    def may_include(self, name: str) -> bool:
        return packages.is_rocm_only(name) or packages.prefers_rocm(name)

    def is_exclusive(self, name: str) -> bool:
        return packages.is_rocm_only(name)

    def is_foreign(self, name: str) -> bool:
        return packages.is_cuda(name) and name not in self.sources and name not in self.provided

    def is_always_built(self, name: str) -> bool:
        return name == packages.SDK_SELECTOR

    def is_for_target(self, candidate: Candidate) -> bool:
        known = (self.index, *self.sources.values())
        source = next((s for s in known if s and s.label == candidate.source), None)
        if stamps.is_for_other_accelerator(candidate.version):
            return False
        if candidate.name in packages.FRAMEWORKS and not candidate.version.local:
            # On an index, a framework without a local label is a copy of PyPI's CUDA build.
            return source is not None and source.layout == "file"
        stamp = stamp_of(candidate.name, candidate.version)
        if source and source.rocm and not packages.is_sdk(candidate.name):
            return stamp.fits(source.rocm, exactly=True)
        return stamp.fits(self.rocm, exactly=False)

    def wrong_version(self, name: str, version: Version, source: Source) -> str | None:
        if stamp_of(name, version).fits(self.rocm, exactly=source.rocm is not None):
            return None
        return f"is not a build for ROCm {self.rocm}"

    def missing_device(self, candidate: Candidate, metadata: Metadata) -> str | None:
        offered = _device_archs(candidate, metadata)
        for arch in self.archs:
            if offered and arch not in offered:
                return f"has no device extra for {arch}; it has {', '.join(offered)}"
        return None

    def device_extras(self, candidate: Candidate, metadata: Metadata, extra: str) -> list[str]:
        # The SDK needs kernels only with its libraries. A framework always needs its own.
        if candidate.name == packages.SDK_SELECTOR:
            needs_kernels = extra in ("libraries", "device")
        else:
            needs_kernels = extra == ""
        if not needs_kernels or not (offered := _device_archs(candidate, metadata)):
            return []
        return [f"device-{arch}" for arch in (offered if self.all_devices else self.archs)]

    def night(self, name: str, version: Version) -> date | None:
        return stamp_of(name, version).night

    def night_of_set(self, nights: Mapping[str, date | None]) -> date | None:
        """The newest night wins. The SDK's counts only where nothing else has one."""
        dated = {name: night for name, night in nights.items() if night}
        others = [night for name, night in dated.items() if not packages.is_sdk(name)]
        return max(others or dated.values(), default=None)

    def recency(self, candidate: Candidate) -> Any:
        return stamps.age_order(candidate.name, candidate.version)

    def is_companion(self, name: str) -> bool:
        return packages.follows_torch(name)

    def is_runtime(self, name: str) -> bool:
        return packages.is_sdk(name)

    def has_framework(self, names: Collection[str]) -> bool:
        return any(name in names for name in packages.FRAMEWORKS)

    def build_id(self, candidate: Candidate) -> str | None:
        return stamp_of(candidate.name, candidate.version).build

    def pairs(self, parent: Candidate, requirement: Requirement, candidate: Candidate) -> bool:
        """AMD's companions ask for a bare `torch`, so a table of release lines pairs them."""
        if candidate.name != TORCH or exact_pin(requirement) or not self.build_id(parent):
            return True
        return packages.pairs_with_torch(parent.name, parent.version, candidate.version)

    def identifier(self, name: str) -> str:
        return TRITON if name in TRITONS else name

    def names_for(self, identifier: str) -> Sequence[str]:
        return TRITONS if identifier == TRITON else (identifier,)

    def version_as(self, candidate: Candidate, name: str, parent: str | None) -> Version | None:
        if candidate.name == name:
            return candidate.version
        # Any Triton can stand for `triton`, except to torch, which names the one that it needs.
        if name == TRITON and parent != TORCH:
            return packages.alias_version(candidate.version)
        return None

    def alias(self, chosen: Mapping[str, Candidate]) -> Alias | None:
        real = chosen.get(TRITON)
        if not real or real.name == TRITON or real.origin == "provided":
            return None
        return Alias(TRITON, packages.alias_version(real.version), real.name, real.version)

    def comes_with_image(self, name: str) -> bool:
        """The image's torch has a Triton of its own, which any other would overwrite."""
        if name not in TRITONS or name in self.provided:
            return False
        return any(other in self.provided for other in (TORCH, *TRITONS))

    def check(self, chosen: Mapping[str, Candidate], core_requires: Collection[str]) -> None:
        # PyTorch's ROCm indexes also list its CUDA `triton`. AMD's build has a local label.
        triton = chosen.get(TRITON)
        if not triton or triton.name != TRITON or triton.origin == "provided":
            return
        if not (triton.version.local or TRITON in core_requires or TRITON in self.sources):
            cause = f"{triton} has no sign of being a ROCm build"
            raise Error(cause, hint="require `torch` too, so that its own Triton is taken")

    def warnings(self, chosen: Iterable[Candidate]) -> Iterator[str]:
        for candidate in chosen:
            name = candidate.name
            from_pypi = candidate.origin == "index" and candidate.source == PYPI
            if from_pypi and self.index and name in packages.COMPANIONS:
                if name not in self.sources:
                    yield (
                        f"the ROCm index has no {name}, and PyPI's may be for CUDA or unrelated; "
                        f'to accept it, set sources.{name} = "pypi"'
                    )

    def rivals(self, locked: Collection[str]) -> set[str]:
        return set(TRITONS) if any(name in locked for name in (TORCH, *TRITONS)) else set()

    def stale_companions(self, locked: Collection[str]) -> set[str]:
        if TORCH not in locked:
            return set()
        return {*packages.FRAMEWORKS, *packages.COMPANIONS}.difference(locked)


def _device_archs(candidate: Candidate, metadata: Metadata) -> list[str]:
    """Return the archs for which a ROCm package has a `device-…` extra."""
    if not packages.is_rocm_only(candidate.name):
        return []
    found = (re.fullmatch(r"device-(gfx\w+)", extra) for extra in metadata.extras)
    return sorted((match[1] for match in found if match), key=arch_order)
