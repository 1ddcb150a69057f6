"""A target: one ROCm version, set of GPUs, Python and platform, and what to lock for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from packaging import tags
from packaging.requirements import Requirement
from packaging.version import Version

from rocmlock.index.source import Source
from rocmlock.rocm import packages
from rocmlock.rocm.policy import StackPolicy
from rocmlock.rocm.stack import RocmStack
from rocmlock.wheel.metadata import name_of

DEFAULT_PLATFORM = "manylinux_2_28_x86_64"
LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True)
class RootRequirement:
    """A requirement, and where the user wrote it."""

    requirement: Requirement
    place: str

    @property
    def name(self) -> str:
        return name_of(self.requirement)


@dataclass(frozen=True, kw_only=True)
class BuildEntry:
    """One [[build]] table, with its archs and `{archs}` filled in for a target."""

    name: str
    git: str | None = None
    rev: str | None = None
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
    index: Source | None
    pypi: Source
    requirements: tuple[RootRequirement, ...]
    constraints: tuple[RootRequirement, ...] = ()
    overrides: tuple[RootRequirement, ...] = ()
    exclude: frozenset[str] = frozenset()
    sources: Mapping[str, Source] = field(default_factory=dict)
    provided: Mapping[str, Version | None] = field(default_factory=dict)
    allow_missing_arch: frozenset[str] = frozenset()
    all_devices: bool = False
    builds: Mapping[str, BuildEntry] = field(default_factory=dict)

    @property
    def all_roots(self) -> tuple[RootRequirement, ...]:
        """The requirements, constraints and overrides together."""
        return self.requirements + self.constraints + self.overrides

    @property
    def python_version(self) -> Version:
        return Version(self.python)

    @property
    def machine(self) -> str:
        """The CPU architecture, such as x86_64."""
        return self.platform.split("_", 3)[3]

    @cached_property
    def tag_ranks(self) -> dict[tags.Tag, int]:
        """Every tag that the target can install; lower is better."""
        newest_glibc = int(self.platform.split("_")[2])
        platforms = []
        for minor in range(newest_glibc, 4, -1):
            platforms.append(f"manylinux_2_{minor}_{self.machine}")
            if minor in LEGACY_MANYLINUX:
                platforms.append(f"{LEGACY_MANYLINUX[minor]}_{self.machine}")
        platforms.append(f"linux_{self.machine}")
        python = self.python_version.release[:2]
        abi = f"cp{python[0]}{python[1]}"
        ordered = [
            *tags.cpython_tags(python, [abi], platforms),
            *tags.compatible_tags(python, abi, platforms),
        ]
        return {tag: rank for rank, tag in enumerate(dict.fromkeys(ordered))}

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
        marker = requirement.marker
        return marker is None or marker.evaluate({**self._markers, "extra": extra})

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
        return RocmStack(
            rocm=self.rocm,
            archs=self.archs,
            all_devices=self.all_devices,
            index=self.index,
            pypi=self.pypi,
            sources=self.sources,
            built=self.builds.keys(),
            provided=self.provided.keys(),
        )
