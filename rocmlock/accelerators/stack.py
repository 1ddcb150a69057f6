"""The ROCm stack's rules. `StackPolicy` documents each method."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from packaging.requirements import Requirement
from packaging.version import Version

from rocmlock.accelerators import packages, stamps
from rocmlock.accelerators.gpus import arch_order
from rocmlock.accelerators.own_builds import displaces, is_stamped, own_builds
from rocmlock.accelerators.packages import TORCH, TRITON, TRITONS
from rocmlock.accelerators.pairing import Pairing, are_prereleases_of_one_build, lines_match
from rocmlock.accelerators.policy import Alias, Applies, Listing
from rocmlock.accelerators.stamps import stamp_of
from rocmlock.errors import Error
from rocmlock.index.candidate import UNKNOWN_VERSION, Candidate
from rocmlock.index.source import PYPI, Source
from rocmlock.wheel.artifact import BUILT
from rocmlock.wheel.metadata import Metadata, exact_pin, name_of

_ALL_DEVICES = "device-all"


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

    def sources_of(self, name: str) -> Sequence[Source]:
        if name in self.sources:
            return [self.sources[name]]
        index = [self.index] if self.index else []
        if self.is_exclusive(name):
            return index
        if name in self.built:  # an entry builds the sdist, and a ROCm index has none but `rocm`
            return [self.pypi]
        return index if index and name in packages.NAMESAKES else [*index, self.pypi]

    def files_of(self, name: str, locked: Candidate | None, listed: Listing) -> list[Candidate]:
        sources = self.sources_of(name)
        if len(sources) < 2:
            return [file for source in sources for file in listed(source, name)]
        index, general = sources
        on_index = listed(index, name)
        ours = [file for file in on_index if not self.is_for_other_accelerator(file.version)]
        if name in packages.OTHER_COMPANIONS:
            if own_builds(ours, ()) or (locked and locked.source == index.label):
                return list(on_index)
        on_general = listed(general, name)
        if not ours:
            return list(on_general)
        return [*own_builds(ours, on_general), *on_general]

    def displaces(self, own: Candidate, general: Candidate) -> bool:
        return displaces(own, general)

    def forbids_fallback(self, own: Sequence[Candidate]) -> bool:
        # AMD's later plugins use PyPI's jaxlib, which has no GPU code of its own.
        return any(is_stamped(file) and file.name != packages.JAXLIB for file in own)

    def includes(self, name: str, source: str) -> bool:
        return (
            self.is_exclusive(name)
            or (self.index is not None and source == self.index.label)
            or (
                packages.is_often_rocm(name)
                and name in self.sources
                and source not in (PYPI, BUILT)
                and name not in self.built
            )
        )

    def may_include(self, name: str) -> bool:
        return self.is_exclusive(name) or packages.is_often_rocm(name)

    def is_exclusive(self, name: str) -> bool:
        return packages.is_rocm_only(name)

    def is_foreign(self, name: str) -> bool:
        return packages.is_cuda(name) and name not in self.sources and name not in self.provided

    def is_always_built(self, name: str) -> bool:
        return name == packages.SDK_SELECTOR

    def is_for_target(self, candidate: Candidate) -> bool:
        if candidate.source == PYPI and not candidate.version.local:
            return not self.includes(candidate.name, PYPI)
        known = (self.index, *self.sources.values())
        source = next((s for s in known if s and s.label == candidate.source), None)
        stamp = stamp_of(candidate.name, candidate.version)
        if not self.includes(candidate.name, candidate.source):
            # Only a ROCm stamp can rule out an ordinary package, and never a file that was named.
            return (source is not None and source.layout == "file") or stamp.fits(
                self.rocm, exactly=False
            )
        if self.is_for_other_accelerator(candidate.version):
            return False
        if candidate.name in packages.FRAMEWORKS and not candidate.version.local:
            # On an index, a framework without a local label is a copy of PyPI's CUDA build.
            return source is not None and source.layout == "file"
        if source and source.rocm and not packages.is_sdk(candidate.name):
            return stamp.fits(source.rocm, exactly=True)
        return stamp.fits(self.rocm, exactly=False)

    def is_for_other_accelerator(self, version: Version) -> bool:
        return stamps.is_for_other_accelerator(version)

    def wrong_version(self, name: str, version: Version, source: Source) -> str | None:
        if stamp_of(name, version).fits(self.rocm, exactly=source.rocm is not None):
            return None
        return f"is not a build for ROCm {self.rocm}"

    def missing_device(
        self, candidate: Candidate, metadata: Metadata, applies: Applies
    ) -> str | None:
        declared = self._device_archs(candidate, metadata)
        for arch in self.archs if declared else ():
            if arch not in declared or not _brings_device(metadata, arch, applies):
                offered = [one for one in declared if _brings_device(metadata, one, applies)]
                where = " on this platform" if arch in declared else ""
                return (
                    f"has no device extra for {arch}{where}; it has {', '.join(offered) or 'none'}"
                )
        return None

    def extras_for(self, candidate: Candidate, metadata: Metadata, extra: str) -> list[str]:
        # The SDK needs kernels only with its libraries. A framework always needs its own.
        with_kernels = ("libraries", "device") if candidate.name == packages.SDK_SELECTOR else ("",)
        if extra not in (*with_kernels, _ALL_DEVICES):
            return [extra]
        if not (offered := self._device_archs(candidate, metadata)):
            return [extra]
        devices = [f"device-{arch}" for arch in (offered if self.all_devices else self.archs)]
        return devices if extra == _ALL_DEVICES and not self.all_devices else [extra, *devices]

    def _device_archs(self, candidate: Candidate, metadata: Metadata) -> list[str]:
        """Return the archs for which a package of the stack has a `device-…` extra."""
        if not self.includes(candidate.name, candidate.source):
            return []
        found = (re.fullmatch(r"device-(gfx[\w-]+)", extra) for extra in metadata.extras)
        return sorted((match[1] for match in found if match), key=arch_order)

    def night(self, name: str, version: Version) -> date | None:
        return stamp_of(name, version).night

    def night_of_set(self, nights: Mapping[str, date | None]) -> date | None:
        """The newest night wins. The SDK's counts only where nothing else has one."""
        dated = {name: night for name, night in nights.items() if night}
        others = [night for name, night in dated.items() if not packages.is_sdk(name)]
        return max(others or dated.values(), default=None)

    def newest_first(self, files: Sequence[Candidate]) -> list[Candidate]:
        versions = stamps.newest_first(files[0].name, {f.version for f in files}) if files else []
        rank = {version: position for position, version in enumerate(versions)}
        return sorted(files, key=lambda file: rank[file.version])

    def are_tied(self, first: Candidate, second: Candidate) -> bool:
        return (
            first.version != second.version
            and first.version.public == second.version.public
            and stamp_of(first.name, first.version) == stamp_of(second.name, second.version)
        )

    def is_companion(self, name: str) -> bool:
        return packages.follows_torch(name)

    def is_runtime(self, name: str) -> bool:
        return packages.is_sdk(name)

    def has_framework(self, names: Collection[str]) -> bool:
        return any(name in names for name in packages.FRAMEWORKS)

    def build_id(self, candidate: Candidate) -> str | None:
        return stamp_of(candidate.name, candidate.version).build

    def leads(self, name: str) -> bool:
        return packages.follows_torch(name) or not (
            packages.is_rocm_only(name) or name == packages.JAXLIB
        )

    def implied_requirements(self, candidate: Candidate, metadata: Metadata) -> list[Requirement]:
        name = candidate.name
        if packages.is_jax_plugin(name) and candidate.version != UNKNOWN_VERSION:
            # JAX ignores a plugin of any other version than its jaxlib's.
            return [Requirement(f"{packages.JAXLIB}=={candidate.version.base_version}.*")]
        if packages.follows_torch(name) and self.includes(name, candidate.source):
            if not any(name_of(requirement) == TORCH for requirement in metadata.requires):
                return [Requirement(TORCH)]
        return []

    def partners(
        self,
        parent: Candidate,
        requirement: Requirement,
        usable: Callable[[str], Sequence[Candidate]],
    ) -> Callable[[Candidate], bool]:
        if name_of(requirement) != TORCH or requirement.specifier:
            return lambda _: True
        return Pairing(parent, usable).accepts

    def likely_partners(
        self,
        parent: Candidate,
        requirement: Requirement,
        usable: Callable[[str], Sequence[Candidate]],
    ) -> Callable[[Candidate], bool]:
        if name_of(requirement) != TORCH or exact_pin(requirement):
            return lambda _: True
        return Pairing(parent, usable).prefers

    def identifier(self, name: str) -> str:
        return TRITON if name in TRITONS else name

    def names_for(self, identifier: str) -> Sequence[str]:
        return TRITONS if identifier == TRITON else (identifier,)

    def is_former_name(self, name: str) -> bool:
        return name == packages.FORMER_TRITON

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

    def check(self, chosen: Mapping[str, Candidate], edges: Mapping[str, Collection[str]]) -> None:
        # PyTorch's ROCm indexes also list its CUDA `triton`. AMD's build has a local label, and
        # vLLM's is required by another build of its index.
        triton = chosen.get(TRITON)
        if not triton or triton.name != TRITON or triton.origin in ("provided", "direct"):
            return
        stack = (file.name for file in chosen.values() if self.includes(file.name, file.source))
        is_required = any(TRITON in edges.get(name, ()) for name in stack)
        if not (triton.version.local or is_required or TRITON in self.sources):
            hint = 'if you know that it is one, set sources.triton = "rocm"'
            if TORCH not in chosen:
                hint = f"require `torch` too, so that its own Triton is taken; or,\n{hint}"
            raise Error(f"{triton} has no sign of being a ROCm build", hint=hint)

    def warnings(self, chosen: Mapping[str, Candidate]) -> Iterator[str]:
        torch = chosen.get(TORCH)
        for name, file in chosen.items():
            from_pypi = file.origin == "index" and file.source == PYPI
            if (
                from_pypi
                and self.index
                and self.archs
                and name in packages.OTHER_COMPANIONS
                and name not in self.sources
            ):
                yield (
                    f"the ROCm index has no {name}, so it is PyPI's, which is not built for ROCm; "
                    f'to silence this, set sources.{name} = "pypi"'
                )
            if torch and file.origin != "provided" and are_prereleases_of_one_build(file, torch):
                if lines_match(name, file.version, torch.version) is False:
                    yield (
                        f"{file} is not of the release line that usually goes with {torch}, "
                        "but was built with it"
                    )

    def counterpart(self, name: str) -> str | None:
        return packages.COUNTERPARTS.get(name)

    def must_be_native(self, name: str) -> bool:
        return name in packages.FRAMEWORKS

    def is_gpu_build(self, name: str, source: str) -> bool:
        return self.includes(name, source) or packages.is_named_for_rocm(name)

    def rivals(self, locked: Collection[str]) -> set[str]:
        return set(TRITONS) if any(name in locked for name in (TORCH, *TRITONS)) else set()

    def stale_companions(self, locked: Collection[str]) -> set[str]:
        if TORCH not in locked:
            return set()
        return {*packages.FRAMEWORKS, *packages.OTHER_COMPANIONS}.difference(locked)


def _brings_device(metadata: Metadata, arch: str, applies: Applies) -> bool:
    """Whether a GPU's extra brings its device wheel, which a marker may keep to other platforms."""
    extra = f"device-{arch}"
    listed = [one for one in metadata.requires if f'"{extra}"' in str(one.marker)]
    own = [one for one in listed if name_of(one).endswith(arch)] or listed
    return not own or any(applies(one, extra) for one in own)
