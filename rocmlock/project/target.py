"""A target: one ROCm version, set of GPUs, Python and platform, and what to lock for it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.version import Version

from rocmlock.index.source import Source
from rocmlock.project.cutoff import Cutoff
from rocmlock.rocm import packages
from rocmlock.rocm.cpu import CpuStack
from rocmlock.rocm.gpus import CPU
from rocmlock.rocm.policy import StackPolicy
from rocmlock.rocm.stack import RocmStack
from rocmlock.wheel.metadata import name_of
from rocmlock.wheel.tags import TagTable, tag_table

DEFAULT_PLATFORM = "manylinux_2_28_x86_64"


@dataclass(frozen=True)
class RootRequirement:
    """A requirement, and where the user wrote it."""

    requirement: Requirement
    place: str
    #: The dependency group that it belongs to, or None if it is always wanted.
    group: str | None = None
    #: It stands in the settings themselves, not in a file or project that they name.
    is_own: bool = False
    #: If not, it is only an address, and its name is a guess until it is built.
    is_named: bool = True

    @cached_property
    def name(self) -> str:
        return name_of(self.requirement)


@dataclass(frozen=True, kw_only=True)
class BuildEntry:
    """One [[build]] table, with its archs and `{archs}` filled in for a target."""

    name: str
    git: str | None = None
    rev: str | None = None
    subdirectory: str = ""
    requires: tuple[RootRequirement, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    archs: tuple[str, ...] = ()
    toolchain: str | None = None

    @property
    def is_native(self) -> bool:
        """Whether it waits for `lock --build`, since it may take hours and need a compiler."""
        return self.git is not None or any(w.name == packages.TORCH for w in self.requires)


@dataclass(frozen=True, kw_only=True)
class Target:
    """The settings of one lock. docs/reference.md describes each."""

    name: str
    rocm: str
    archs: tuple[str, ...]
    python: str
    platform: str = DEFAULT_PLATFORM
    #: If not, a wheel may raise the lock's glibc above that of `platform`.
    platform_is_set: bool = False
    index: Source | None
    pypi: Source
    #: Those of the groups too.
    requirements: tuple[RootRequirement, ...]
    groups: tuple[str, ...] = ()
    constraints: tuple[RootRequirement, ...] = ()
    overrides: tuple[RootRequirement, ...] = ()
    exclude: frozenset[str] = frozenset()
    sources: Mapping[str, Source] = field(default_factory=dict)
    #: Those of `sources` that count only if a folder's backend says that it requires them.
    possible_sources: frozenset[str] = frozenset()
    provided: Mapping[str, Version | None] = field(default_factory=dict)
    allow_missing_arch: frozenset[str] = frozenset()
    all_devices: bool = False
    builds: Mapping[str, BuildEntry] = field(default_factory=dict)
    no_build: bool = False
    exclude_newer: Cutoff | None = None
    prune: bool = True
    skip_nights: frozenset[date] = frozenset()
    #: For a CPU twin, the name of the ROCm target whose versions it follows.
    twin_of: str | None = None
    #: The project's uv.lock, whose pins a first lock prefers.
    uv_lock: Path | None = None
    #: What a table's header starts with in this project's settings file.
    key_prefix: str = ""

    @property
    def all_roots(self) -> tuple[RootRequirement, ...]:
        """The requirements, constraints and overrides together."""
        return self.requirements + self.constraints + self.overrides

    @property
    def gpus(self) -> tuple[str, ...]:
        """The archs, or none for a CPU target."""
        return () if self.archs == (CPU,) else self.archs

    @property
    def python_version(self) -> Version:
        return Version(self.python.removesuffix("t"))

    @property
    def is_free_threaded(self) -> bool:
        return self.python.endswith("t")

    @property
    def machine(self) -> str:
        """The CPU architecture, such as x86_64."""
        return self.platform.split("_", 3)[3]

    @property
    def glibc(self) -> int:
        """The minor version of the platform's glibc, such as 28."""
        return int(self.platform.split("_")[2])

    def platform_with(self, glibc: int) -> str:
        return f"manylinux_2_{glibc}_{self.machine}"

    @cached_property
    def tags(self) -> TagTable:
        return tag_table(self.python, self.glibc, self.machine)

    @cached_property
    def _markers(self) -> dict[str, str]:
        python = self.python_version
        full = f"{python.major}.{python.minor}.{python.micro}"
        return {
            "implementation_name": "cpython",
            "implementation_version": full,
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_release": "",
            "platform_system": "Linux",
            "platform_version": "",
            "python_full_version": full,
            "python_version": f"{python.major}.{python.minor}",
            "sys_platform": "linux",
        }

    def applies(self, requirement: Requirement, extra: str = "") -> bool:
        """Whether a requirement's marker holds on this target."""
        return requirement.marker is None or self.satisfies(requirement.marker, extra)

    def satisfies(self, marker: Marker, extra: str = "") -> bool:
        return marker.evaluate({**self._markers, "extra": extra})

    def admits(self, name: str, version: Version) -> bool:
        """Whether the requirements, constraints and overrides allow a version of a package."""
        specifiers = (root.requirement.specifier for root in self.all_roots if root.name == name)
        return all(specifier.contains(version, prereleases=True) for specifier in specifiers)

    def may_build(self, name: str) -> bool:
        """Whether the settings allow a package's source code to run."""
        return not self.no_build or name in self.builds or self.stack.is_always_built(name)

    def entry_to_paste(self, name: str, **keys: str | list[str]) -> list[str]:
        """Return the lines of a [[build]] entry that fits this project's settings file."""
        values = {"name": name, **keys}.items()
        return [f"[[{self.key_prefix}build]]", *(f"{k} = {json.dumps(v)}" for k, v in values)]

    def source_labelled(self, label: str) -> Source | None:
        sources = (self.pypi, self.index, *self.sources.values())
        return next((source for source in sources if source and source.label == label), None)

    @property
    def device_archs(self) -> tuple[str, ...]:
        """The GPUs whose device wheels are locked. Empty stands for all."""
        return () if self.all_devices else self.archs

    @cached_property
    def stack(self) -> StackPolicy:
        """The rules for this target's accelerator."""
        policy = RocmStack if self.gpus else CpuStack
        return policy(
            rocm=self.rocm,
            archs=self.gpus,
            all_devices=self.all_devices and bool(self.gpus),
            index=self.index,
            pypi=self.pypi,
            sources=self.sources,
            built=self.builds.keys(),
            provided=self.provided.keys(),
        )
