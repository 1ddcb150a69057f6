"""Following folder requirements and dependency groups into the requirements that they declare."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from rocmlock.project import uv, values
from rocmlock.project.lines import Line, Located, parse_line
from rocmlock.project.pyproject import PyProject
from rocmlock.project.target import RootRequirement
from rocmlock.project.values import invalid


@dataclass
class Expansion:
    """A list of requirements in which every project with static metadata is followed.

    Its dependencies then count as the user's own, so a pin there works as one in the settings does.
    """

    root: Path
    #: The values of `${NAME}`.
    environ: Mapping[str, str] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    #: Every project that was read, by folder.
    projects: dict[Path, PyProject] = field(default_factory=dict)
    _followed: set[object] = field(default_factory=set)

    @cached_property
    def top(self) -> PyProject:
        """The project beside the settings."""
        return PyProject.read(self.root)

    @cached_property
    def workspace(self) -> PyProject:
        """The root of that project's uv workspace, whose settings hold for all members."""
        return uv.workspace_of(self.top)

    def add(self, line: Line) -> None:
        """Take a line and, if it names a folder, what that folder requires."""
        located, root = line.located, line.root
        if not located or located.layout != "folder":
            self.lines.append(line)
            return
        project = self._project_at(located, root.place)
        requirement = Requirement(str(root.requirement))
        if project.name and located.is_named and project.name != root.name:
            raise invalid(root.place, f"{project.shown} is not {root.name}", "correct the name")
        requirement.name = project.name or requirement.name
        if located.install != "none" or not project.is_static:
            is_named = located.is_named or project.name is not None
            located = replace(located, where=str(project.folder), is_named=is_named)
            named = replace(root, requirement=requirement, is_own=False)
            self.lines.append(replace(line, root=named, located=located))
        if project.is_static:
            self._add_extras(project, ["", *requirement.extras], line)
        else:
            self._add_possible(project, line)

    def add_group(self, name: str, place: str) -> None:
        """Take the requirements of one of the project's dependency groups."""
        self.projects[self.root] = self.top
        where = f"{self.top.shown}, group {name}"
        when = frozenset(filter(None, [uv.group_marker(self.top, name)]))
        via = Line(RootRequirement(Requirement("group"), where, group=name), when=when)
        for text in self.top.group(name, place):
            self._add_declared(self.top, text, name, where, via)

    def _project_at(self, located: Located, place: str) -> PyProject:
        """Read a folder. As with pip, its path starts at the project, else at the naming file."""
        folders = [values.local_path(located.where, base) for base in (self.root, located.base)]
        for folder in folders:
            if folder not in self.projects:
                project = PyProject.read(folder, os.path.relpath(folder, self.root))
                if project.exists:
                    self.projects[folder] = project
            if folder in self.projects:
                return self.projects[folder]
        shown = os.path.relpath(folders[0], self.root)
        if not folders[0].is_dir():
            raise invalid(place, f"there is no folder {shown}", "paths start at the settings file")
        cause = f"`{shown}` has no pyproject.toml or setup.py"
        raise invalid(place, cause, "name a project's folder, or a requirements file with `-r`")

    def _add_extras(self, project: PyProject, extras: list[str], via: Line) -> None:
        marker = via.root.requirement.marker
        via = replace(via, when=via.when | {marker} if marker else via.when)
        for extra in sorted(map(canonicalize_name, extras)):
            key = project.folder, extra, via.root.group, via.when, via.unless, via.is_required
            if key not in self._followed:
                self._followed.add(key)
                place = f"{project.shown}, {f'extra {extra}' if extra else '[project]'}"
                for text in project.dependencies(extra, via.root.place):
                    self._add_declared(project, text, extra, place, via)

    def _add_possible(self, project: PyProject, via: Line) -> None:
        """Take the sources that may apply to a project whose dependencies are dynamic."""
        names = {*uv.settings_of(project).sources, *uv.settings_of(self.workspace).sources}
        names |= {*uv.settings_of(self.top).sources, *project.poetry.names}
        place = f"{project.shown}, [tool.uv.sources]"
        for name in sorted(set(map(canonicalize_name, names)) - {project.name}):
            if (
                key := (project.folder, name, str(via.root.requirement), via.when, via.unless)
            ) not in self._followed:
                self._followed.add(key)
                extra = _extra_with_source(project, name, via.root.requirement.extras)
                self._add_declared(project, name, extra, place, replace(via, is_required=False))

    def _add_declared(
        self, project: PyProject, text: str, section: str, place: str, via: Line
    ) -> None:
        """Take one requirement from a project's extra or group, which `section` names."""
        parsed = parse_line(text, place, project.folder, environ=self.environ)
        root = replace(parsed.root, group=via.root.group)
        line = replace(via, root=root, located=parsed.located)
        if root.name == project.name and not line.located and project.is_static:
            self._add_extras(project, ["", *root.requirement.extras], line)
            return
        markers: set[Marker] = set()
        for located, marker in (
            *self._uv_sources(project, root.name, section),
            *self._poetry_sources(project, root.name, section),
        ):
            self.add(_from_source(line, located, marker))
            if marker is None:
                return
            markers.add(marker)
        self.add(replace(line, unless=line.unless | markers))

    def _uv_sources(
        self, project: PyProject, name: str, section: str
    ) -> Iterator[tuple[Located, Marker | None]]:
        """Yield uv's sources for a dependency: the project's own, or else inherited ones."""
        for owner in (project, self.top, self.workspace):
            if sources := uv.sources_of(owner, name, section):
                place = f"{owner.shown}, [tool.uv.sources]"
                for source in sources:
                    located = uv.locate(source, name, owner, self.workspace, place, self.environ)
                    yield located, uv.marker_of(source, place)
                return

    def _poetry_sources(
        self, project: PyProject, name: str, section: str
    ) -> Iterator[tuple[Located, Marker | None]]:
        """Yield Poetry's sources for a dependency, as far as its backend would not report them."""
        poetry = project.poetry
        for declared in poetry.declarations_of(name, section):
            located = None
            if declared.index:
                located = Located.index(declared.index, poetry.folder, "simple", self.environ)
            elif declared.is_editable or (declared.address and project.is_static):
                located = parse_line(
                    declared.requirement,
                    poetry.place,
                    poetry.folder,
                    editable=declared.is_editable,
                    environ=self.environ,
                ).located
            if located:
                yield located, Marker(declared.marker) if declared.marker else None


def _extra_with_source(project: PyProject, name: str, extras: set[str]) -> str:
    """Return the first of these extras that has a uv source of its own for a package, or ""."""
    for extra in sorted(map(canonicalize_name, extras)):
        if any(source.extra for source in uv.sources_of(project, name, extra)):
            return extra
    return ""


def _from_source(line: Line, located: Located, marker: Marker | None) -> Line:
    """Return a line with its source. As in uv, one that is not an index drops the specifier."""
    requirement = Requirement(str(line.root.requirement))
    if located.layout not in ("simple", "flat"):
        requirement.specifier = SpecifierSet()
    when = line.when | {marker} if marker else line.when
    return replace(
        line, root=replace(line.root, requirement=requirement), located=located, when=when
    )
