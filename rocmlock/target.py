"""A target: one ROCm version, set of GPUs, Python and platform, and what to lock for it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rocmlock.rocm import routing

PYPI = "pypi"
DEFAULT_PLATFORM = "manylinux_2_28_x86_64"
LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


@dataclass(frozen=True, kw_only=True)
class Source:
    """Where a package's files are listed."""

    #: Its name in locks and mirrors; free of credentials and absolute paths.
    label: str
    #: None stands for the index that pip would use.
    url: str | None
    layout: Literal["simple", "flat", "file"] = "simple"
    #: The one ROCm version that it serves, where its address says so.
    rocm: str | None = None
    #: The one GPU family that it serves, likewise.
    family: str | None = None


@dataclass(frozen=True)
class Wanted:
    """A requirement, and where the user wrote it."""

    requirement: Requirement
    place: str

    @property
    def name(self) -> str:
        return name_of(self.requirement)


@dataclass(frozen=True, kw_only=True)
class BuildEntry:
    name: str
    git: str | None = None
    rev: str | None = None
    requires: tuple[Wanted, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    archs: tuple[str, ...] = ()
    toolchain: str | None = None

    @property
    def is_native(self) -> bool:
        """Such builds may take hours and need a compiler, so they wait for `lock --build`."""
        return self.git is not None or any(w.name == routing.TORCH for w in self.requires)


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    rocm: str
    archs: tuple[str, ...]
    python: str
    platform: str = DEFAULT_PLATFORM
    index: Source | None
    pypi: Source
    requirements: tuple[Wanted, ...]
    constraints: tuple[Wanted, ...] = ()
    overrides: tuple[Wanted, ...] = ()
    exclude: frozenset[str] = frozenset()
    sources: Mapping[str, Source] = field(default_factory=dict)
    provided: Mapping[str, Version | None] = field(default_factory=dict)
    allow_missing_arch: frozenset[str] = frozenset()
    all_devices: bool = False
    builds: Mapping[str, BuildEntry] = field(default_factory=dict)

    @property
    def all_wanted(self) -> tuple[Wanted, ...]:
        return self.requirements + self.constraints + self.overrides

    @property
    def python_version(self) -> Version:
        return Version(self.python)

    @property
    def machine(self) -> str:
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
        marker = requirement.marker
        return marker is None or marker.evaluate({**self._markers, "extra": extra})

    def source_labelled(self, label: str) -> Source | None:
        sources = (self.pypi, self.index, *self.sources.values())
        return next((source for source in sources if source and source.label == label), None)

    def is_rocm(self, name: str, source: str) -> bool:
        """Whether this package, taken from that source, moves with the nights."""
        return (
            routing.is_rocm_only(name)
            or (self.index is not None and source == self.index.label)
            or (routing.prefers_rocm(name) and source != PYPI and name not in self.builds)
        )


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


def exact_pin(requirement: Requirement) -> Version | None:
    for specifier in requirement.specifier:
        if re.fullmatch("===?", specifier.operator):
            try:
                return Version(specifier.version)
            except InvalidVersion:  # a wildcard
                continue
    return None
