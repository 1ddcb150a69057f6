"""torch's own rules, which hold for every accelerator.

A *stack* is the set of packages that are built for one accelerator and must match each other: for
ROCm, torch with its companions, a Triton and the SDK. All other packages are *ordinary*. The
resolver asks a `Stack`, and so it knows no package's name.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from rocmlock.accelerators import packages, stamps
from rocmlock.accelerators.accelerator import Accelerator
from rocmlock.accelerators.packages import TORCH, TRITON, TRITONS
from rocmlock.accelerators.pairing import Pairing, are_prereleases_of_one_build, lines_match
from rocmlock.accelerators.stamps import stamp_of
from rocmlock.accelerators.twin import Applies
from rocmlock.errors import Error
from rocmlock.index.candidate import UNKNOWN_VERSION, Candidate
from rocmlock.index.source import PYPI, Source
from rocmlock.wheel.artifact import BUILT
from rocmlock.wheel.metadata import Metadata, exact_pin, name_of

#: Returns the files that a source lists for a package.
Listing = Callable[[Source, str], Sequence[Candidate]]


class Alias(NamedTuple):
    """A generated wheel with no code, which lets `real` satisfy requirements on `name`."""

    name: str
    version: Version
    real: str
    real_version: Version


@dataclass(frozen=True, kw_only=True)
class Stack:
    """Where one target's packages come from, and which belong together."""

    #: The package that the rest of the stack is compiled against.
    core: str = TORCH
    accelerator: Accelerator
    #: The rest are the target's settings of the same names.
    index: Source | None
    is_from_pypi: bool
    pypi: Source
    sources: Mapping[str, Source]
    built: Collection[str]
    provided: Collection[str]

    # Where packages come from.

    def sources_of(self, name: str) -> Sequence[Source]:
        """Return the sources that a package may come from, with the stack's index first."""
        if name in self.sources:
            return [self.sources[name]]
        index = [self.index] if self.index else []
        if self.is_exclusive(name):
            return [self.pypi] if self.is_from_pypi and name in packages.FRAMEWORKS else index
        if name == TRITON and not self.accelerator.tritons:
            return [self.pypi]
        if name in self.built:  # an entry builds the sdist, and a ROCm index has none but `rocm`
            return [self.pypi]
        has_builds = self.index or self.is_from_pypi
        return index if has_builds and name in packages.NAMESAKES else [*index, self.pypi]

    def files_of(self, name: str, locked: Candidate | None, listed: Listing) -> list[Candidate]:
        """Return the files of those sources that count, leaving out the stack index's copies."""
        sources = self.sources_of(name)
        if len(sources) < 2:
            return [file for source in sources for file in listed(source, name)]
        index, general = sources
        on_index = listed(index, name)
        ours = [file for file in on_index if not self.accelerator.is_other_build(file.version)]
        if name in packages.OTHER_COMPANIONS:
            if _own_builds(ours, ()) or (locked and locked.source == index.label):
                return list(on_index)
        on_general = listed(general, name)
        if not ours:
            return list(on_general)
        return [*_own_builds(ours, on_general), *on_general]

    def displaces(self, own: Candidate, general: Candidate) -> bool:
        """Whether a build on the stack's index goes before the general index's best version."""
        if _is_stamped(own) or self.accelerator.is_own_build(own.version):
            return True
        if own.version.is_prerelease:
            return False
        # A pure wheel without a label has no GPU code, so an old one is only a forgotten copy.
        is_plain = own.filename.endswith("-any.whl") and not own.version.local
        return not is_plain or own.version > general.version

    def forbids_fallback(self, own: Sequence[Candidate]) -> bool:
        """Whether these builds, none of which suits the target, show that no general one will."""
        # AMD's later plugins use PyPI's jaxlib, which has no GPU code of its own.
        return any(_is_stamped(file) and file.name != packages.JAXLIB for file in own)

    def includes(self, name: str, source: str) -> bool:
        """Whether a package, taken from the source with this label, is part of the stack."""
        return (
            self.is_exclusive(name)
            or name in self.accelerator.tritons
            or (self.is_from_pypi and self.is_companion(name) and name not in self.built)
            or (self.index is not None and source == self.index.label)
            or (
                packages.is_often_rocm(name)
                and name in self.sources
                and source not in (PYPI, BUILT)
                and name not in self.built
            )
        )

    def may_include(self, name: str) -> bool:
        """Whether a package is known by its name to be part of the stack, if its index has it."""
        is_triton = name in self.accelerator.tritons
        return self.is_exclusive(name) or is_triton or packages.is_often_rocm(name)

    def is_exclusive(self, name: str) -> bool:
        """Whether a package of this name may come only from the stack's index."""
        return self.accelerator.is_exclusive(name)

    def is_foreign(self, name: str) -> bool:
        """Whether a package belongs to another accelerator, and the settings do not allow it."""
        is_allowed = name in self.sources or name in self.provided
        return self.accelerator.is_foreign(name) and not is_allowed

    def whose(self, name: str) -> str:
        """Say what a foreign package is, as in "nvidia-nccl is part of CUDA"."""
        return "part of CUDA" if packages.is_cuda(name) else "for another accelerator"

    # Which builds suit the target.

    def is_for_target(self, candidate: Candidate) -> bool:
        """Whether a file is built for the target's accelerator and its version, or for any."""
        in_stack = self.includes(candidate.name, candidate.source)
        source = self._sources_by_label.get(candidate.source)
        return self.accelerator.suits(candidate, source, in_stack=in_stack)

    @cached_property
    def _sources_by_label(self) -> dict[str, Source]:
        known = filter(None, (*reversed(list(self.sources.values())), self.index))
        return {source.label: source for source in known}

    def unfit(self, candidate: Candidate, metadata: Metadata, applies: Applies) -> str | None:
        """Say why a candidate is not for the target's GPUs, if its metadata shows that."""
        if not self.includes(candidate.name, candidate.source):
            return None
        return self.accelerator.unfit(candidate, metadata, applies)

    def extras_for(self, candidate: Candidate, metadata: Metadata, extra: str) -> list[str]:
        """Return the extras that this one stands for, with GPU code for the target's GPUs only."""
        if not self.includes(candidate.name, candidate.source):
            return [extra]
        return self.accelerator.extras_for(candidate.name, metadata, extra)

    def night(self, name: str, version: Version) -> date | None:
        """Return the night on which a version of a stack package was built, if it says."""
        return stamp_of(name, version).night

    def night_of_set(self, nights: Mapping[str, date | None]) -> date | None:
        """Return the night that stands for a set of packages, given the night of each."""
        # The newest night wins. The SDK's counts only where nothing else has one.
        dated = {name: night for name, night in nights.items() if night}
        others = [night for name, night in dated.items() if not packages.is_sdk(name)]
        return max(others or dated.values(), default=None)

    def newest_first(self, files: Sequence[Candidate]) -> list[Candidate]:
        """Sort one package's files from the best build to the worst."""
        versions = stamps.newest_first(files[0].name, {f.version for f in files}) if files else []
        if self.is_from_pypi:  # which has pre-releases among its releases
            versions.sort(key=lambda version: version.is_prerelease)
        rank = {version: position for position, version in enumerate(versions)}
        return sorted(files, key=lambda file: rank[file.version])

    def are_tied(self, first: Candidate, second: Candidate) -> bool:
        """Whether two builds of a package differ in nothing that tells which one is better."""
        return (
            first.version != second.version
            and first.version.public == second.version.public
            and stamp_of(first.name, first.version) == stamp_of(second.name, second.version)
        )

    # Which builds belong together.

    def is_companion(self, name: str) -> bool:
        """Whether a package is compiled against one build of the core."""
        return packages.follows_torch(name)

    def is_runtime(self, name: str) -> bool:
        """Whether a package is part of the accelerator's runtime, which the core runs on."""
        return packages.is_sdk(name)

    def has_framework(self, names: Collection[str]) -> bool:
        """Whether these packages include one that decides which runtime is needed."""
        return any(name in names for name in packages.FRAMEWORKS)

    def build_id(self, candidate: Candidate) -> str | None:
        """Return a label on which all the stack's packages that have one must agree."""
        return stamp_of(candidate.name, candidate.version).build

    def leads(self, name: str) -> bool:
        """Whether a package of the stack is chosen before those that it is built against."""
        is_led = packages.is_rocm_only(name) or name in (packages.JAXLIB, *self.accelerator.tritons)
        return packages.follows_torch(name) or not is_led

    def implied_requirements(self, candidate: Candidate, metadata: Metadata) -> list[Requirement]:
        """Return what a package needs although its metadata does not say so.

        `metadata` holds only the requirements that apply to the target without an extra.
        """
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
        """Return a test of whether a candidate that meets a parent's requirement belongs with it.

        `usable` returns a package's files for the target.
        """
        if name_of(requirement) != TORCH or requirement.specifier:
            return lambda _: True
        return Pairing(parent, usable).accepts

    def likely_partners(
        self,
        parent: Candidate,
        requirement: Requirement,
        usable: Callable[[str], Sequence[Candidate]],
    ) -> Callable[[Candidate], bool]:
        """Like `partners`, but only a preference: it is dropped if no set can meet it."""
        if name_of(requirement) != TORCH or exact_pin(requirement):
            return lambda _: True
        return Pairing(parent, usable).prefers

    # Packages that install the same files under different names.

    def identifier(self, name: str) -> str:
        """Return the name under which a package competes: a lock holds one per identifier."""
        return TRITON if name in self.accelerator.tritons else name

    def names_for(self, identifier: str) -> Sequence[str]:
        """Return the packages that compete under an identifier, best first."""
        tritons = self.accelerator.tritons
        return tritons if identifier in tritons else (identifier,)

    def is_named_by_core(self, name: str) -> bool:
        """Whether each build of the core chooses this package itself, whatever its sibling has."""
        return name in TRITONS

    def is_former_name(self, name: str) -> bool:
        """Whether upstream has given up this name for another of the same identifier."""
        return name == packages.FORMER_TRITON

    def version_as(self, candidate: Candidate, name: str, parent: str | None) -> Version | None:
        """Return the version with which a candidate answers a requirement on `name`, if it can."""
        if candidate.name == name:
            return candidate.version
        # Any Triton can stand for `triton`, except to torch, which names the one that it needs.
        if name == TRITON and parent != TORCH:
            return packages.alias_version(candidate.version)
        return None

    def alias(self, chosen: Mapping[str, Candidate]) -> Alias | None:
        """Return the generated wheel that a set of candidates, keyed by identifier, needs."""
        real = chosen.get(TRITON)
        if not real or real.name == TRITON or real.origin == "provided":
            return None
        return Alias(TRITON, packages.alias_version(real.version), real.name, real.version)

    def comes_with_image(self, name: str) -> bool:
        """Whether the base image has this package because of another that it provides."""
        # The image's torch has a Triton of its own, which any other would overwrite.
        if name not in TRITONS or name in self.provided:
            return False
        return any(other in self.provided for other in (TORCH, *TRITONS))

    # Judging a finished set.

    def check(self, chosen: Mapping[str, Candidate], edges: Mapping[str, Collection[str]]) -> None:
        """Raise Error if a set holds a package that may be another accelerator's."""
        # PyTorch's ROCm indexes also list its CUDA `triton`. AMD's build has a local label, and
        # vLLM's is required by another build of its index.
        triton = chosen.get(TRITON)
        if not (triton and triton.name == TRITON and self.is_exclusive(TRITON)):
            return
        if triton.origin in ("provided", "direct"):
            return
        stack = (file.name for file in chosen.values() if self.includes(file.name, file.source))
        is_required = any(TRITON in edges.get(name, ()) for name in stack)
        if not (triton.version.local or is_required or TRITON in self.sources):
            hint = 'if you know that it is one, set sources.triton = "rocm"'
            if TORCH not in chosen:
                hint = f"require `torch` too, so that its own Triton is taken; or,\n{hint}"
            raise Error(f"{triton} has no sign of being a {self.accelerator.name} build", hint=hint)

    def warnings(self, chosen: Mapping[str, Candidate]) -> Iterator[str]:
        """Yield what the user should know about a newly chosen set."""
        torch = chosen.get(TORCH)
        for name, file in chosen.items():
            from_pypi = file.origin == "index" and file.source == PYPI
            if (
                from_pypi
                and self.index
                and self.accelerator.gpus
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
        """Return what to use instead of another accelerator's package, if that is known."""
        return packages.COUNTERPARTS.get(name) if self.accelerator.gpus else None

    def must_be_native(self, name: str) -> bool:
        """Whether another accelerator's build of a package would make the whole lock useless."""
        return name in packages.FRAMEWORKS

    def is_gpu_build(self, name: str, source: str) -> bool:
        """Whether a package's name or source shows that it is built for the accelerator."""
        return self.includes(name, source) or packages.is_named_for_rocm(name)

    def rivals(self, locked: Collection[str]) -> set[str]:
        """Return the packages that would overwrite files of these locked ones."""
        tritons = self.accelerator.tritons
        has_triton = tritons and any(name in locked for name in (TORCH, *tritons))
        return {*tritons, *TRITONS} if has_triton else set()

    def stale_companions(self, locked: Collection[str]) -> set[str]:
        """Return the unlocked packages that cannot work beside these locked ones."""
        if TORCH not in locked:
            return set()
        return {*packages.FRAMEWORKS, *packages.OTHER_COMPANIONS}.difference(locked)


def _own_builds(listed: Sequence[Candidate], general: Sequence[Candidate]) -> list[Candidate]:
    """Return those of the stack index's files for one package that are not copies.

    No list of names could keep up with what these indexes publish, so the evidence decides: a
    version that the general index has no wheel of is the other index's own build.
    """
    copied = {file.version for file in general if file.is_wheel}
    return [
        file
        for file in listed
        if file.is_wheel
        # AMD publishes JAX's parts under the same versions as PyPI's, with other code.
        if file.version not in copied or packages.is_jax_build(file.name)
    ]


def _is_stamped(file: Candidate) -> bool:
    """Whether a version says that it was built for ROCm."""
    stamp = stamp_of(file.name, file.version)
    return bool(stamp.rocm or stamp.build)
