"""What uv's and Poetry's settings and locks add to a target, beside single packages' sources."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

import msgspec
from msgspec import structs
from packaging.markers import Marker
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocmlock import disk, urls
from rocmlock.errors import UsageError
from rocmlock.index.source import Source
from rocmlock.logins import without_logins
from rocmlock.project import poetry, uv
from rocmlock.project.document import parse_toml
from rocmlock.project.folders import Expansion
from rocmlock.project.lines import Line, parse_line
from rocmlock.project.options import LOGIN, Option
from rocmlock.project.pyproject import PyProject
from rocmlock.project.roots import Lists
from rocmlock.project.target import Target
from rocmlock.project.unhonoured import Unhonoured
from rocmlock.project.values import Cutoff, expand

_LATE_PATCH = 99
#: Each file, with the command that writes it.
FILES = {"uv.lock": "uv lock", "poetry.lock": "poetry lock"}


def projects_read(expansion: Expansion) -> list[PyProject]:
    """Return the projects whose indexes count.

    The one beside the settings is among them even if it is not required, as for `uv pip install`.
    """
    near = [expansion.top, *([expansion.workspace] if _is_required(expansion) else [])]
    projects = {project.folder: project for project in near if any(_index_options(project))}
    if _is_required(expansion):
        projects[expansion.workspace.folder] = expansion.workspace
    return list((projects | expansion.projects).values())


def with_their_lines(lists: Lists) -> Lists:
    """Add the projects' indexes, and the top one's constraints, overrides and other options."""
    expansion = lists.requirements
    options = [option for project in projects_read(expansion) for option in _index_options(project)]
    options = [*_filled_in(options, expansion.environ), *_logins(expansion)]
    lists = replace(lists, options=(*lists.options, *options))
    if not _is_required(expansion):
        return lists
    top, settings = expansion.workspace, uv.settings_of(expansion.workspace)

    def lines(entries: list[str]) -> list[Line]:
        return [parse_line(t, top.uv_place, top.folder, environ=expansion.environ) for t in entries]

    constraints = lines(settings.constraint_dependencies) + _poetry_constraints(expansion.top)
    overrides = lines([text for text in settings.override_dependencies if isinstance(text, str)])
    excluded = (name for name in settings.exclude_dependencies if isinstance(name, str))
    return replace(
        lists,
        constraints=(*lists.constraints, *constraints),
        overrides=(*lists.overrides, *overrides),
        exclude=set(map(canonicalize_name, excluded)),
        options=(*uv.other_options(top), *lists.options),
    )


def with_their_settings(target: Target, expansion: Expansion) -> Target:
    """Add uv's `exclude-newer`, the other tool's lock, and all that is not honoured."""
    unhonoured = [*target.unhonoured, *_other_pythons(target, expansion)]
    if _is_required(expansion):
        top = expansion.workspace
        unhonoured += uv.unhonoured(top, searches_several=len(target.general_indexes) > 1)
        target = replace(target, earlier_lock=earlier_lock_in(expansion.root, top.folder))
        if (given := uv.settings_of(top).exclude_newer) and not target.exclude_newer:
            try:
                cutoff = structs.replace(Cutoff.parse(str(given), top.uv_place), is_from_uv=True)
                target = replace(target, exclude_newer=cutoff)
            except UsageError:
                key, instead = "tool.uv.exclude-newer", "rocmlock's own `exclude-newer`"
                unhonoured.append(Unhonoured(key=key, place=top.uv_place, instead=instead))
    return replace(target, unhonoured=tuple(unhonoured))


def _is_required(expansion: Expansion) -> bool:
    """Whether the settings take the requirements or groups of the project beside them."""
    return expansion.root in expansion.projects


def _index_options(project: PyProject) -> Iterator[Option]:
    yield from uv.index_options(project)
    yield from project.poetry.options()


def _filled_in(options: list[Option], environ: Mapping[str, str]) -> list[Option]:
    return [structs.replace(o, value=expand(o.value, environ), written=o.value) for o in options]


def _logins(expansion: Expansion) -> Iterator[Option]:
    """Yield the logins that uv and Poetry take from variables which are named after an index."""
    for project in projects_read(expansion):
        named = [(f"UV_INDEX_{one.name}", one.url) for one in uv.settings_of(project).index]
        named += [(f"POETRY_HTTP_BASIC_{s.name}", s.url or "") for s in project.poetry.table.source]
        for name, url in named:
            prefix = re.sub(r"\W", "_", name).upper()
            login = [
                expansion.environ.get(f"{prefix}_{key}", "") for key in ("USERNAME", "PASSWORD")
            ]
            if any(login):
                quoted = ":".join(quote(part, safe="") for part in login)
                yield Option(LOGIN, without_logins(url).replace("//", f"//{quoted}@", 1), prefix)


def _poetry_constraints(project: PyProject) -> list[Line]:
    """Return the versions with which Poetry's table narrows those of [project] for locking."""
    if not project.project.dependencies:
        return []
    declared = (one for one in project.poetry.dependencies(poetry.MAIN) if not one.address)
    lines = (parse_line(one.text, project.poetry.place, project.folder) for one in declared)
    return [line for line in lines if line.root.requirement.specifier]


def _other_pythons(target: Target, expansion: Expansion) -> Iterator[Unhonoured]:
    """Yield the `requires-python` of each project that no patch of the target's Python meets."""
    python = target.python_version
    patches = range(python.micro, _LATE_PATCH)
    for project in expansion.projects.values():
        with suppress(InvalidSpecifier):  # installing the project will say so
            needed = SpecifierSet(project.requires_python or "")
            if not any(f"{python.major}.{python.minor}.{patch}" in needed for patch in patches):
                instead = f"a `python` that is {needed}, and not {target.python}"
                yield Unhonoured(key="requires-python", place=project.shown, instead=instead)


class _Package(msgspec.Struct, rename="kebab"):
    """A package in either file."""

    name: str
    version: str | None = None
    source: dict[str, Any] = {}
    #: uv's markers, and Poetry's, which may be one for each group.
    resolution_markers: list[str] = []
    markers: str | dict[str, str] = ""

    def is_for(self, target: Target) -> bool:
        own = self.markers.values() if isinstance(self.markers, dict) else [self.markers]
        markers = [Marker(text) for text in (*self.resolution_markers, *own) if text]
        return not markers or any(map(target.satisfies, markers))


@dataclass(frozen=True)
class EarlierPins:
    """What another tool's lock holds for one target."""

    #: Of the ordinary packages from an index.
    versions: dict[str, Version] = field(default_factory=dict)
    #: By repository, and by the branch or tag that was asked for.
    commits: dict[tuple[str, str], str] = field(default_factory=dict)

    def commit_of(self, source: Source) -> str | None:
        """Return the commit that was locked for this very repository and revision."""
        return self.commits.get(_revision(source.url or "", source.rev))


def earlier_lock_in(*folders: Path) -> Path | None:
    """Return the first lock of another tool in these folders."""
    paths = (folder / name for folder in folders for name in FILES)
    return next(filter(Path.is_file, paths), None)


def earlier_pins(target: Target) -> EarlierPins:
    """Read a target's `earlier_lock`, if it has one."""
    pins = EarlierPins()
    for package in _packages(target.earlier_lock) if target.earlier_lock else ():
        name, source = canonicalize_name(package.name), package.source
        if "git" in source:  # uv writes URL?branch=NAME#COMMIT
            address = urlsplit(source["git"])
            asked = parse_qs(address.query)
            rev = next((asked[key][0] for key in ("branch", "tag", "rev") if key in asked), None)
            pins.commits[_revision(source["git"], rev)] = address.fragment
        elif source.get("type") == "git":
            revision = _revision(source.get("url", ""), source.get("reference"))
            pins.commits[revision] = source.get("resolved_reference", "")
        elif not source or "registry" in source or source.get("type") == "legacy":
            with suppress(ValueError):  # it is only a preference
                if not target.stack.may_include(name):
                    # Of several versions, the target's wins. One alone may be for an extra.
                    version = Version(package.version or "")
                    if name not in pins.versions or package.is_for(target):
                        pins.versions[name] = version
    return pins


def _packages(path: Path) -> list[_Package]:
    document = parse_toml(disk.read_text(path), path.name)
    try:
        return msgspec.convert(document.get("package", []), list[_Package])
    except msgspec.ValidationError as failure:
        hint = f"run `{FILES[path.name]}`"
        raise UsageError(f"{path.name} is damaged: {failure}", hint=hint) from None


def _revision(repository: str, rev: str | None) -> tuple[str, str]:
    """Return a key for a revision that is the same however each tool spells the repository."""
    parts = urlsplit(urls.public(repository).replace("git@", "", 1))
    path = f"{parts.netloc}/{parts.path}".replace(":", "/").lower()
    return "/".join(filter(None, path.split("/"))).removesuffix(".git"), rev or "HEAD"
