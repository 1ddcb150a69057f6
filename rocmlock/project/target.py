"""A target: one accelerator, Python and platform, and what to lock for it."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.version import Version

from rocmlock.accelerators import packages
from rocmlock.accelerators.accelerator import Accelerator
from rocmlock.accelerators.stack import Stack
from rocmlock.index.source import Source
from rocmlock.logins import without_logins
from rocmlock.project.base_image import ImageName
from rocmlock.project.options import ALL, Option, Selection
from rocmlock.project.patches import Patch
from rocmlock.project.platform import DEFAULT_PLATFORM, Platform, TagTable, tag_table
from rocmlock.project.templates import DEFAULT_VENV
from rocmlock.project.unhonoured import Unhonoured
from rocmlock.project.values import Cutoff
from rocmlock.wheel.metadata import name_of

EntryValue = str | bool | list[str] | dict[str, str]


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
    #: The sha256 digests of its `--hash` options.
    hashes: frozenset[str] = frozenset()
    #: Each `KEY=VALUE` of its `--config-settings` options.
    config_settings: tuple[str, ...] = ()

    @cached_property
    def name(self) -> str:
        return name_of(self.requirement)


@dataclass(frozen=True, kw_only=True)
class BuildEntry:
    """One [[build]] table, with its archs and `{archs}` filled in for a target."""

    name: str
    #: Where the user wrote it.
    place: str = ""
    git: str | None = None
    rev: str | None = None
    subdirectory: str = ""
    #: `git` and `rev` as a lock records them: without a login, and with variables as written.
    recorded: tuple[str, str] | None = None
    requires: tuple[RootRequirement, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    archs: tuple[str, ...] = ()
    toolchain: str | None = None
    network: bool = False
    #: Absolute paths, or ones that start with `~`. They are about the machine, so no lock has them.
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()

    @property
    def recorded_env(self) -> dict[str, str]:
        """Its `env` as a lock records it. The build itself gets the logins too."""
        return {name: without_logins(value) for name, value in sorted(self.env.items())}

    @property
    def is_native(self) -> bool:
        """Whether it waits for `lock --build`, since it may take hours and need a compiler."""
        return self.git is not None or any(w.name == packages.TORCH for w in self.requires)


@dataclass(frozen=True, kw_only=True)
class Target:
    """The settings of one lock. docs/reference.md describes each."""

    name: str
    accelerator: Accelerator
    python: str
    #: Where the Python that is to be locked comes from. Without it, the machine's is used.
    interpreter: Source | None = None
    platform: Platform = DEFAULT_PLATFORM
    #: If not, a wheel may raise the lock's platform to a newer one.
    platform_is_set: bool = False
    base_image: ImageName | None = None
    #: The base image's own platform, once it has been read. No wheel may need a newer one.
    base_platform: Platform | None = None
    #: The stack's index. A twin may have none, and take its stack from the general index instead.
    index: Source | None
    is_from_pypi: bool = False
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
    allow_missing_libraries: frozenset[str] = frozenset()
    builds: Mapping[str, BuildEntry] = field(default_factory=dict)
    patches: tuple[Patch, ...] = ()
    #: pip's options in the project's files, and what they add up to.
    options: tuple[Option, ...] = ()
    selection: Selection = field(default_factory=Selection)
    unhonoured: tuple[Unhonoured, ...] = ()
    #: The `ignore` key: those of the unhonoured settings that are not to be refused.
    ignored: frozenset[str] = frozenset()
    no_build: bool = False
    exclude_newer: Cutoff | None = None
    prune: bool = True
    #: These two as they are written, with their placeholders.
    venv: str = DEFAULT_VENV
    env: Mapping[str, str] = field(default_factory=dict)
    skip_nights: frozenset[date] = frozenset()
    #: For a twin, the name of the ROCm target whose versions it follows.
    twin_of: str | None = None
    #: The project's uv.lock or poetry.lock, whose pins a first lock prefers.
    earlier_lock: Path | None = None
    #: What a table's header starts with in this project's settings file.
    key_prefix: str = ""

    @property
    def all_roots(self) -> tuple[RootRequirement, ...]:
        """The requirements, constraints and overrides together."""
        return self.requirements + self.constraints + self.overrides

    @property
    def index_label(self) -> str | None:
        """What a lock calls the place that the stack comes from."""
        index = self.pypi if self.is_from_pypi else self.index
        return index.label if index else None

    @property
    def python_version(self) -> Version:
        return Version(self.python.removesuffix("t"))

    @property
    def is_free_threaded(self) -> bool:
        return self.python.endswith("t")

    @cached_property
    def tags(self) -> TagTable:
        return tag_table(self.python, self.platform)

    @cached_property
    def _markers(self) -> dict[str, str]:
        python = self.python_version
        full = f"{python.major}.{python.minor}.{python.micro}"
        return {
            "implementation_name": "cpython",
            "implementation_version": full,
            "platform_python_implementation": "CPython",
            "python_full_version": full,
            "python_version": f"{python.major}.{python.minor}",
            **self.platform.markers,
        }

    def may_rise_to(self, platform: Platform | None) -> bool:
        """Whether a wheel may raise the lock's platform to this one."""
        if self.platform_is_set or platform is None:
            return False
        return self.base_platform is None or platform <= self.base_platform

    def suits_machine(self, gpus: Collection[str]) -> bool:
        """Whether it may be used on this machine, which has these AMD GPUs."""
        return self.platform.is_system_here and self.accelerator.suits_machine(gpus)

    def applies(self, requirement: Requirement, extra: str = "") -> bool:
        """Whether a requirement's marker holds on this target."""
        return requirement.marker is None or self.satisfies(requirement.marker, extra)

    def satisfies(self, marker: Marker, extra: str = "") -> bool:
        return marker.evaluate({**self._markers, "extra": extra})

    def admits(self, name: str, version: Version) -> bool:
        """Whether the requirements, constraints and overrides allow a version of a package."""
        specifiers = (root.requirement.specifier for root in self.all_roots if root.name == name)
        return all(specifier.contains(version, prereleases=True) for specifier in specifiers)

    @cached_property
    def hashes(self) -> dict[str, frozenset[str]]:
        """The hashes that each package with a `--hash` may have. An override sets them aside."""
        overridden = {root.name for root in self.overrides}
        roots = [r for r in (*self.requirements, *self.constraints) if r.name not in overridden]
        hashes: dict[str, frozenset[str]] = {}
        for root in (*roots, *self.overrides):
            if root.hashes:
                hashes[root.name] = hashes.get(root.name, root.hashes) & root.hashes
        return hashes

    def is_chosen_by_options(self, name: str) -> bool:
        """Whether `selection` has a say in an ordinary package: it has no address and no entry."""
        source = self.sources.get(name)
        return name not in self.builds and (source is None or source.layout in ("simple", "flat"))

    def config_settings(self, name: str) -> list[str]:
        """Return each `KEY=VALUE` for a package's build backend."""
        shared = self.selection.config_settings
        own = (
            pair for root in self.all_roots if root.name == name for pair in root.config_settings
        )
        return list(dict.fromkeys([*shared.get(ALL, ()), *shared.get(name, ()), *own]))

    def refused_settings(self, is_built: Mapping[str, bool]) -> list[Unhonoured]:
        """Return the unhonoured settings that bear on these packages, some of which are built."""
        without_entry = {
            name: built and name not in self.builds and not self.accelerator.is_always_built(name)
            for name, built in is_built.items()
        }
        wanted = (one for one in self.unhonoured if one.key not in self.ignored)
        return [one for one in wanted if one.matters(without_entry)]

    @property
    def remote_files(self) -> list[Option]:
        """Each `-r` and `-c` whose file is on the web. Only `lock` reads those."""
        return [one for one in self.options if one.is_include]

    @property
    def general_indexes(self) -> tuple[Source, ...]:
        """The indexes of the ordinary packages, in the order of the search."""
        return (self.pypi,) if self.selection.indexes is None else self.selection.indexes

    def may_build(self, name: str) -> bool:
        """Whether the settings allow a package's source code to run."""
        return not self.no_build or name in self.builds or self.accelerator.is_always_built(name)

    def entry_to_paste(self, name: str, **keys: EntryValue) -> list[str]:
        """Return the lines of a [[build]] entry that fits this project's settings file.

        If the package has an entry already, they are only those to add to it.
        """
        lines = [f"{key} = {_as_toml(value)}" for key, value in keys.items()]
        if name in self.builds:
            return lines
        return [f"[[{self.key_prefix}build]]", f"name = {_as_toml(name)}", *lines]

    @property
    def all_sources(self) -> list[Source]:
        sources = (self.pypi, self.index, *self.sources.values(), *self.selection.declared)
        return list(filter(None, (*sources, self.interpreter)))

    def source_labelled(self, label: str) -> Source | None:
        """Return the source that a lock calls this. One of an older format has a former label."""
        exact = [source for source in self.all_sources if source.label == label]
        return next(iter(exact or [s for s in self.all_sources if s.former_label == label]), None)

    @cached_property
    def stack(self) -> Stack:
        """The rules for torch and the packages that go with it."""
        return Stack(
            accelerator=self.accelerator,
            index=self.index,
            is_from_pypi=self.is_from_pypi,
            pypi=self.pypi,
            sources=self.sources,
            built=self.builds.keys(),
            provided=self.provided.keys(),
        )


def _as_toml(value: EntryValue) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_as_toml(text)}' for key, text in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)
