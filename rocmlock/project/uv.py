"""uv's settings, in pyproject.toml and uv.toml.

Each one is honoured, has no bearing on a lock, or is refused. So is a key that is not known here.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from glob import glob
from pathlib import Path
from types import MappingProxyType
from typing import Any
from urllib.parse import quote

import msgspec
from packaging.markers import InvalidMarker, Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from rocmlock.index.source import Layout
from rocmlock.project.lines import Located, parse_line
from rocmlock.project.options import ALL, NO_GENERAL_INDEX, Option
from rocmlock.project.pyproject import PyProject
from rocmlock.project.unhonoured import Unhonoured
from rocmlock.project.values import invalid

LOCK = "uv.lock"

#: These are about uv itself, its cache, network and Pythons, or about what the targets, `groups`,
#: `index` and the flags of `lock` decide here.
_WITHOUT_BEARING = frozenset(
    """
    add-bounds audit build-backend cache-dir cache-keys check-url compile-bytecode concurrent-builds
    concurrent-downloads concurrent-installs conflicts default-groups environments fork-strategy
    http-proxy https-proxy keyring-provider link-mode managed native-tls no-cache no-proxy offline
    preview preview-features publish-url pypy-install-mirror python-downloads
    python-downloads-json-url python-install-mirror python-preference reinstall reinstall-package
    require-build-hashes required-environments required-version system-certs torch-backend
    trusted-publishing upgrade upgrade-package
    """.split()  # noqa: SIM905
)
#: These bear on every build, or on that of each package that they name. The values do that job.
_ABOUT_BUILDS = {
    "build-constraint-dependencies": "`requires` in a [[build]] entry",
    "extra-build-dependencies": "`requires` in a [[build]] entry",
    "extra-build-variables": "`env` in a [[build]] entry",
    "no-build-isolation": "`requires` in a [[build]] entry",
    "no-build-isolation-package": "`requires` in a [[build]] entry",
}
_FOR_EVERY_BUILD = ("build-constraint-dependencies", "no-build-isolation")
#: pip's option for each of uv's modes for pre-releases. The others are like our default.
_PRERELEASES = {"allow": "--all-releases", "disallow": "--only-final"}


class UvSource(msgspec.Struct):
    """One entry of `tool.uv.sources`."""

    git: str | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    url: str | None = None
    subdirectory: str | None = None
    path: str | None = None
    editable: bool | None = None
    package: bool | None = None
    workspace: bool | str = False
    lfs: bool = False
    index: str | None = None
    marker: str | None = None
    extra: str | None = None
    group: str | None = None


class UvIndex(msgspec.Struct, rename="kebab"):
    url: str
    name: str | None = None
    explicit: bool = False
    default: bool = False
    format: str = "simple"
    exclude_newer: Any = None


class _Workspace(msgspec.Struct):
    members: list[str] = []
    exclude: list[str] = []


class _Named(msgspec.Struct):
    name: str


class _ForOnePackage(msgspec.Struct):
    """An override or exclusion that holds only for the dependencies of one package."""

    package: _Named


class _Group(msgspec.Struct, rename="kebab"):
    requires_python: str | None = None


class _Indexes(msgspec.Struct, rename="kebab"):
    """The keys that name indexes, which [tool.uv.pip] has too."""

    index_url: str | None = None
    extra_index_url: list[str] = []
    find_links: list[str] = []
    no_index: bool = False


class UvTable(_Indexes, rename="kebab"):
    """The settings that rocmlock honours, at least in their usual forms."""

    sources: dict[str, UvSource | list[UvSource]] = {}
    no_sources: bool = False
    no_sources_package: list[str] = []
    index: list[UvIndex] = []
    index_strategy: str = "first-index"
    allow_insecure_host: list[str] = []
    pip: _Indexes = msgspec.field(default_factory=_Indexes)
    constraint_dependencies: list[str] = []
    override_dependencies: list[str | _ForOnePackage] = []
    exclude_dependencies: list[str | _ForOnePackage] = []
    dependency_metadata: list[_Named] = []
    dependency_groups: dict[str, _Group] = {}
    dev_dependencies: list[str] = []
    package: bool | None = None
    workspace: _Workspace = msgspec.field(default_factory=_Workspace)
    resolution: str = "highest"
    prerelease: str = ""
    prerelease_package: dict[str, str] = {}
    exclude_newer: Any = None
    exclude_newer_package: dict[str, Any] = {}
    no_binary: bool = False
    no_binary_package: list[str] = []
    no_build: bool = False
    no_build_package: list[str] = []
    config_settings: dict[str, str | list[str]] = {}
    config_settings_package: dict[str, dict[str, str | list[str]]] = {}


def settings_of(project: PyProject) -> UvTable:
    try:
        return msgspec.convert(project.uv, UvTable)
    except msgspec.ValidationError as failure:
        raise invalid(project.uv_place, str(failure), "correct that table") from None


def workspace_of(project: PyProject) -> PyProject:
    """Return the root of the workspace that a project is a member of, or else the project."""
    for folder in () if "workspace" in project.uv else project.folder.parents:
        root = PyProject.read(folder, os.path.relpath(folder, project.folder))
        if "workspace" in root.uv:
            return root if project.folder in _members(root) else project
    return project


def _members(root: PyProject) -> list[Path]:
    def matches(patterns: list[str]) -> list[Path]:
        found = (path for pattern in patterns for path in glob(pattern, root_dir=root.folder))
        return sorted(Path(os.path.normpath(root.folder / path)) for path in found)

    workspace = settings_of(root).workspace
    return [path for path in matches(workspace.members) if path not in matches(workspace.exclude)]


def sources_of(project: PyProject, name: str, section: str) -> list[UvSource]:
    """Return a project's sources for a dependency. `section` is its extra or group, if any."""
    settings = settings_of(project)
    if settings.no_sources or name in set(map(canonicalize_name, settings.no_sources_package)):
        return []
    for key, entries in settings.sources.items():
        if canonicalize_name(key) == name:
            return [
                entry
                for entry in (entries if isinstance(entries, list) else [entries])
                if canonicalize_name(entry.extra or entry.group or section) == section
            ]
    return []


def marker_of(source: UvSource, place: str) -> Marker | None:
    try:
        return Marker(source.marker) if source.marker else None
    except InvalidMarker as failure:
        raise invalid(place, str(failure).splitlines()[0], "correct the marker") from None


def locate(
    source: UvSource,
    name: str,
    owner: PyProject,
    top: PyProject,
    place: str,
    environ: Mapping[str, str] = MappingProxyType({}),
) -> Located:
    """Return the address that a source in `owner` stands for. `top` is the workspace's root."""
    if source.index:
        for project in (owner, top):
            for index in settings_of(project).index:
                if index.name == source.index:
                    layout: Layout = "flat" if index.format == "flat" else "simple"
                    return Located.index(index.url, project.folder, layout, environ)
        raise invalid(place, f"there is no index `{source.index}`", "add it as [[tool.uv.index]]")
    if isinstance(source.workspace, str):
        where = str(_member(PyProject.read(owner.folder / source.workspace), name, place))
    elif source.workspace:
        where = str(_member(workspace_of(owner), name, place))
    elif source.git and (source.lfs or source.path):
        cause = f"the git source of {name} has `{'lfs' if source.lfs else 'path'}`"
        raise invalid(place, f"{cause}, which is not supported", "give it a `url` or `path` alone")
    elif source.git:
        rev = source.rev or source.tag or source.branch
        where = f"git+{source.git.removeprefix('git+')}" + (f"@{quote(rev)}" if rev else "")
    elif source.url:
        where = source.url
    elif source.path:
        where = str(owner.folder / source.path)
    else:
        raise invalid(place, f"the source of {name} is empty", "give it git, url, path or index")
    if source.subdirectory:
        where += f"#subdirectory={quote(source.subdirectory)}"
    editable = bool(source.workspace) if source.editable is None else source.editable
    line = parse_line(f"{name} @ {where}", place, owner.folder, editable=editable, environ=environ)
    located = line.located
    assert located is not None
    if source.package is False:
        return Located(where=where, base=owner.folder, layout=located.layout, install="none")
    return located


def _member(root: PyProject, name: str, place: str) -> Path:
    for folder in (root.folder, *_members(root)):
        if PyProject.read(folder).name == name:
            return folder
    raise invalid(place, f"no workspace member is called {name}", "check [tool.uv.workspace]")


def group_marker(project: PyProject, group: str) -> Marker | None:
    """Return the marker for the Pythons that a dependency group is limited to, if it is."""
    for name, settings in settings_of(project).dependency_groups.items():
        if canonicalize_name(name) == group and settings.requires_python:
            try:
                specifiers = SpecifierSet(settings.requires_python)
            except InvalidSpecifier as failure:
                raise invalid(project.uv_place, str(failure), "correct it") from None
            terms = (f"python_full_version {one.operator} '{one.version}'" for one in specifiers)
            return Marker(" and ".join(terms))
    return None


def index_options(project: PyProject) -> Iterator[Option]:
    """Yield a project's indexes as pip's options, in the order in which uv searches them."""
    settings = settings_of(project)

    def option(name: str, value: str = "") -> Option:
        return Option(name, value, project.uv_place, project.folder)

    for index in settings.index:
        if index.explicit and index.default:
            yield option(NO_GENERAL_INDEX)
        elif not index.explicit and index.format == "flat":
            yield option("--find-links", index.url)
        elif not index.explicit:
            yield option("--index-url" if index.default else "--extra-index-url", index.url)
    for table in (settings, settings.pip):
        yield from (option("--extra-index-url", url) for url in table.extra_index_url)
        yield from (option("--find-links", url) for url in table.find_links)
        if table.index_url:
            yield option("--index-url", table.index_url)
        if table.no_index:
            yield option("--no-index")
    yield from (option("--trusted-host", host) for host in settings.allow_insecure_host)


def other_options(project: PyProject) -> Iterator[Option]:
    """Yield a project's settings for pre-releases, wheels and build backends as pip's options."""
    settings, place = settings_of(project), project.uv_place
    for name, mode in {ALL: settings.prerelease, **settings.prerelease_package}.items():
        if mode in _PRERELEASES:
            yield Option(_PRERELEASES[mode], name, place)
    for option, is_for_all in (
        ("--only-binary", settings.no_build),
        ("--no-binary", settings.no_binary),
    ):
        if is_for_all:
            yield Option(option, ALL, place)
    yield from (Option("--only-binary", name, place) for name in settings.no_build_package)
    yield from (Option("--no-binary", name, place) for name in settings.no_binary_package)
    for name, table in {ALL: settings.config_settings, **settings.config_settings_package}.items():
        for key, values in table.items():
            for value in [values] if isinstance(values, str) else values:
                yield Option("--config-settings", f"{name} {key}={value}", place)


def unhonoured(project: PyProject, *, searches_several: bool) -> Iterator[Unhonoured]:
    """Yield the settings that would change uv's result and not ours.

    `searches_several` says whether an ordinary package has more than one index to come from.
    """
    settings = settings_of(project)

    def setting(key: str, instead: str, names: Iterable[str] | None = None) -> Unhonoured:
        return Unhonoured(
            key=f"tool.uv.{key}",
            place=project.uv_place,
            instead=instead,
            packages=None if names is None else frozenset(map(canonicalize_name, names)),
            is_about_builds=key in _ABOUT_BUILDS,
        )

    known = {field.encode_name for field in msgspec.structs.fields(UvTable)} | _WITHOUT_BEARING
    for key, value in project.uv.items():
        if key in _ABOUT_BUILDS and value:
            is_for_all = key in _FOR_EVERY_BUILD or not isinstance(value, list | dict)
            yield setting(key, _ABOUT_BUILDS[key], None if is_for_all else map(str, value))
        elif key not in known and value:
            yield setting(key, "rocmlock's own settings, if it bears on the lock")
    if settings.resolution != "highest":
        yield setting("resolution", "`constraints`")
    if settings.index_strategy != "first-index" and searches_several:
        yield setting("index-strategy", "`sources` for what is not to come from the first index")
    if any(index.exclude_newer for index in settings.index):
        yield setting("index.exclude-newer", "`exclude-newer`")
    # `false` exempts a package from `exclude-newer`, as `sources` does here.
    cutoffs = settings.exclude_newer_package.items()
    limited = [name for name, cutoff in cutoffs if cutoff or settings.exclude_newer]
    yield setting("exclude-newer-package", "`constraints` or `sources`", limited)
    yield setting(
        "dependency-metadata", "`overrides`", (m.name for m in settings.dependency_metadata)
    )
    for key, entries, instead in (
        ("override-dependencies", settings.override_dependencies, "`overrides`"),
        ("exclude-dependencies", settings.exclude_dependencies, "`exclude`"),
    ):
        scoped = (one.package.name for one in entries if not isinstance(one, str))
        yield setting(f"{key}.package", f"{instead}, which holds for all packages", scoped)
    for name in () if project.is_static else map(canonicalize_name, settings.sources):
        if any(source.package is False for source in sources_of(project, name, "")):
            yield setting("sources.package", "dependencies that [project] lists", [name])
