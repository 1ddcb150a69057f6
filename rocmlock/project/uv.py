"""uv's settings in pyproject.toml, and the pins of its lock."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
from packaging.markers import InvalidMarker, Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocmlock import disk
from rocmlock.errors import UsageError
from rocmlock.project.document import parse_toml
from rocmlock.project.lines import Located, parse_line
from rocmlock.project.pyproject import PyProject
from rocmlock.project.target import Target
from rocmlock.project.values import invalid

LOCK = "uv.lock"
#: Settings that change what uv would lock, and what to use instead.
_NOT_HONOURED = {
    "build-constraint-dependencies": "`requires` in a [[build]] entry",
    "config-settings": "`env` in a [[build]] entry",
    "config-settings-package": "`env` in a [[build]] entry",
    "conflicts": "a target for each side",
    "dependency-metadata": "`overrides`",
    "exclude-newer": "rocmlock's own `exclude-newer`",
    "exclude-newer-package": "`constraints`",
    "extra-build-dependencies": "`requires` in a [[build]] entry",
    "extra-build-variables": "`env` in a [[build]] entry",
    "extra-index-url": "`sources`",
    "find-links": "`find-links`",
    "index-url": "`pypi`",
    "no-binary": "[[build]] entries",
    "no-binary-package": "[[build]] entries",
    "no-build": "`no-build`",
    "no-build-isolation": "`requires` in a [[build]] entry",
    "no-build-isolation-package": "`requires` in a [[build]] entry",
    "no-build-package": "`no-build`",
    "no-index": "--offline",
    "no-sources": "`sources`",
    "prerelease": "a specifier that names a pre-release",
    "resolution": "`constraints`",
}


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
    workspace: bool = False
    index: str | None = None
    marker: str | None = None
    extra: str | None = None
    group: str | None = None


class UvIndex(msgspec.Struct):
    url: str
    name: str | None = None
    explicit: bool = False
    format: str = "simple"


class _Workspace(msgspec.Struct):
    members: list[str] = []


class UvTable(msgspec.Struct, rename="kebab"):
    """The part of [tool.uv] that rocmlock honours."""

    sources: dict[str, UvSource | list[UvSource]] = {}
    index: list[UvIndex] = []
    constraint_dependencies: list[str] = []
    override_dependencies: list[str] = []
    exclude_dependencies: list[str] = []
    workspace: _Workspace = msgspec.field(default_factory=_Workspace)


def settings_of(project: PyProject) -> UvTable:
    return project.table(UvTable, "tool", "uv")


def sources_of(project: PyProject, name: str, section: str) -> list[UvSource]:
    """Return a project's sources for a dependency. `section` is its extra or group, if any."""
    for key, entries in settings_of(project).sources.items():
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


def locate(source: UvSource, name: str, owner: PyProject, top: PyProject, place: str) -> Located:
    """Return the address that a source in `owner` stands for. `top` may hold its workspace."""
    if source.index:
        for index in (*settings_of(owner).index, *settings_of(top).index):
            if index.name == source.index:
                if index.format == "flat":
                    return Located(where=index.url, base=owner.folder, layout="flat")
                return Located(where=index.url, base=owner.folder, layout="simple")
        raise invalid(place, f"there is no index `{source.index}`", "add it as [[tool.uv.index]]")
    if source.workspace:
        where = str(_workspace_member(top, name, place))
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
    editable = source.workspace if source.editable is None else source.editable
    located = parse_line(f"{name} @ {where}", place, owner.folder, editable=editable).located
    assert located is not None
    if source.package is False:
        return Located(where=where, base=owner.folder, layout=located.layout, install="none")
    return located


def _workspace_member(top: PyProject, name: str, place: str) -> Path:
    """Find a member of the nearest workspace at or above the project."""
    for folder in (top.folder, *top.folder.parents):
        members = settings_of(PyProject.read(folder)).workspace.members
        candidates = [member for pattern in members for member in sorted(folder.glob(pattern))]
        for member in (folder, *candidates) if members or folder == top.folder else ():
            if PyProject.read(member).name == name:
                return member
    raise invalid(place, f"no workspace member is called {name}", "check [tool.uv.workspace]")


def not_honoured(project: PyProject) -> Iterator[str]:
    """Yield a warning for each of uv's settings that would change its result and not ours."""
    for key in project.table(dict[str, Any], "tool", "uv"):
        if key in _NOT_HONOURED:
            yield f"{project.shown}: tool.uv.{key} is not honoured; use {_NOT_HONOURED[key]}"
    for name in () if project.is_static else settings_of(project).sources:
        if any(
            source.package is False for source in sources_of(project, canonicalize_name(name), "")
        ):
            yield (
                f"{project.shown}: the source of {name} has `package = false`, which is not "
                "honoured with dynamic dependencies; list them in [project]"
            )
    if (path := project.folder / "uv.toml").is_file():
        for key in parse_toml(disk.read_text(path), path.name):
            if key in _NOT_HONOURED or key.replace("-", "_") in UvTable.__struct_fields__:
                yield f"uv.toml: {key} is not honoured; rocmlock reads only [tool.uv]"


class _LockedPackage(msgspec.Struct, rename="kebab"):
    name: str
    version: str | None = None
    source: dict[str, Any] = {}
    resolution_markers: list[str] = []


def locked_versions(path: Path, target: Target) -> dict[str, Version]:
    """Return the versions that a uv.lock holds for a target, of ordinary packages from an index."""
    document = parse_toml(disk.read_text(path), path.name)
    try:
        packages = msgspec.convert(document.get("package", []), list[_LockedPackage])
    except msgspec.ValidationError as failure:
        raise UsageError(f"{LOCK} is damaged: {failure}", hint="run `uv lock`") from None
    versions: dict[str, Version] = {}
    for package in packages:
        name = canonicalize_name(package.name)
        if package.version and "registry" in package.source and not target.stack.may_include(name):
            with suppress(ValueError):  # it is only a preference
                markers = list(map(Marker, package.resolution_markers))
                if not markers or any(map(target.satisfies, markers)):
                    versions[name] = Version(package.version)
    return versions
