"""What uv's and Poetry's settings add to a target, beside their sources for single packages."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote

from msgspec import structs
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from rocmlock.errors import UsageError
from rocmlock.logins import without_logins
from rocmlock.project import poetry, uv
from rocmlock.project.cutoff import Cutoff
from rocmlock.project.earlier_locks import earlier_lock_in
from rocmlock.project.folders import Expansion
from rocmlock.project.lines import Line, parse_line
from rocmlock.project.options import LOGIN, Option
from rocmlock.project.pyproject import PyProject
from rocmlock.project.roots import Lists
from rocmlock.project.target import Target
from rocmlock.project.unhonoured import Unhonoured
from rocmlock.project.variables import expand

_LATE_PATCH = 99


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
