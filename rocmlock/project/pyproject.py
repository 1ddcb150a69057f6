"""What a Python project's folder declares, read without running anything."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rocmlock import disk
from rocmlock.errors import UsageError, suggest
from rocmlock.project.document import PYPROJECT, parse_toml
from rocmlock.project.poetry import Poetry, PoetryTable
from rocmlock.project.values import invalid, package_name
from rocmlock.wheel.metadata import DEFAULT_BUILD_REQUIRES

BUILD_FILES = (PYPROJECT, "setup.py", "setup.cfg")
UV_FILE = "uv.toml"
#: The keys of [tool.uv] that count even beside a uv.toml, which replaces the others.
_UV_PROJECT_KEYS = (
    "sources",
    "workspace",
    "package",
    "dependency-groups",
    "dev-dependencies",
    "constraint-dependencies",
    "override-dependencies",
    "exclude-dependencies",
    "build-constraint-dependencies",
)
#: Where a backend usually finds dependencies that [project] does not list.
_DYNAMIC_SOURCES = (
    *BUILD_FILES[1:],
    "*requirements*.txt",
    "*requirements*.in",
    "requirements/**/*",
)

Table = TypeVar("Table")


class ProjectTable(msgspec.Struct, rename="kebab"):
    name: str | None = None
    version: str | None = None
    requires_python: str | None = None
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class BuildSystem(msgspec.Struct, rename="kebab"):
    requires: list[str] = msgspec.field(default_factory=lambda: list(DEFAULT_BUILD_REQUIRES))
    build_backend: str = "setuptools.build_meta:__legacy__"
    backend_path: list[str] = []


@dataclass(frozen=True)
class PyProject:
    """A folder with a pyproject.toml or a setup.py. `shown` names its pyproject.toml in errors."""

    folder: Path
    shown: str
    data: dict[str, Any]

    @classmethod
    def read(cls, folder: Path, shown_folder: str = ".") -> "PyProject":
        """Read a folder's pyproject.toml, which need not exist."""
        path, shown = folder / PYPROJECT, Path(shown_folder, PYPROJECT).as_posix()
        return cls(folder, shown, parse_toml(disk.read_text(path), shown) if path.is_file() else {})

    @property
    def exists(self) -> bool:
        return any((self.folder / name).is_file() for name in (PYPROJECT, "setup.py"))

    def table(self, kind: type[Table], *keys: str) -> Table:
        """Return the table under these keys, checked against a type. A missing one is empty."""
        found: Any = self.data
        for key in keys:
            found = found.get(key, {}) if isinstance(found, dict) else found
        try:
            return msgspec.convert(found, kind)
        except msgspec.ValidationError as failure:
            place = f"{self.shown}, [{'.'.join(keys)}]"
            raise invalid(place, str(failure), "correct that table") from None

    @property
    def project(self) -> ProjectTable:
        return self.table(ProjectTable, "project")

    @cached_property
    def poetry(self) -> Poetry:
        table = self.table(PoetryTable, "tool", "poetry")
        return Poetry(table, self.folder, f"{self.shown}, [tool.poetry]")

    @cached_property
    def uv(self) -> dict[str, Any]:
        """uv's settings for it, from [tool.uv] and uv.toml."""
        table = self.table(dict[str, Any], "tool", "uv")
        if not (path := self.folder / UV_FILE).is_file():
            return table
        own = {key: table[key] for key in _UV_PROJECT_KEYS if key in table}
        return parse_toml(disk.read_text(path), self.uv_place) | own

    @property
    def uv_place(self) -> str:
        """What messages call uv's settings."""
        if (self.folder / UV_FILE).is_file():
            return Path(self.shown).with_name(UV_FILE).as_posix()
        return f"{self.shown}, [tool.uv]"

    @property
    def name(self) -> str | None:
        name = self.project.name
        return package_name(name, f"{self.shown}, project.name") if name else None

    @property
    def version(self) -> Version | None:
        """Its version, if [project] states a valid one."""
        with suppress(InvalidVersion):
            return Version(self.project.version or "")
        return None

    @property
    def is_static(self) -> bool:
        """Whether pyproject.toml lists all dependencies, so that no backend has to be asked."""
        dynamic = set(self.project.dynamic) & {"dependencies", "optional-dependencies"}
        return self._is_for_poetry_alone or ("project" in self.data and not dynamic)

    @cached_property
    def _is_for_poetry_alone(self) -> bool:
        """Whether its dependencies stand in Poetry's table, and no backend would report them."""
        if not self.poetry.names or self.project.dependencies:
            return False
        has_backend = "build-system" in self.data or (self.folder / "setup.py").is_file()
        is_unlisted = "project" in self.data and "dependencies" not in self.project.dynamic
        return is_unlisted or not (self.poetry.table.package_mode and has_backend)

    @property
    def requires_python(self) -> str | None:
        return self.project.requires_python or self.poetry.requires_python

    @property
    def build_system(self) -> BuildSystem:
        return self.table(BuildSystem, "build-system")

    @property
    def extras(self) -> dict[str, list[str]]:
        """The requirements of each extra, by its normalised name."""
        optional = self.project.optional_dependencies
        if self._is_for_poetry_alone and not optional:
            optional = {name: self.poetry.requirements(name) for name in self.poetry.table.extras}
        return {canonicalize_name(extra): lines for extra, lines in optional.items()}

    def dependencies(self, extra: str, place: str) -> list[str]:
        """Return the requirements of an extra, or the plain ones if `extra` is empty."""
        if extra and extra not in self.extras:
            cause = f"{self.shown} has no extra `{extra}`"
            raise invalid(place, cause, suggest(extra, self.extras) if self.extras else "remove it")
        if extra:
            return self.extras[extra]
        if self._is_for_poetry_alone:
            return self.poetry.requirements("")
        return self.project.dependencies

    @property
    def group_names(self) -> list[str]:
        """The dependency groups, with Poetry's, and with uv's older `dev-dependencies`."""
        return sorted(set(map(canonicalize_name, self._groups)))

    def group(self, name: str, place: str) -> list[str]:
        """Return the requirements of a dependency group, with those that it includes."""
        from packaging.dependency_groups import resolve_dependency_groups

        if name not in self.group_names:
            known = self.group_names
            hint = suggest(name, known) if known else "define it under [dependency-groups]"
            raise invalid(place, f"{self.shown} has no dependency group `{name}`", hint)
        try:
            return list(resolve_dependency_groups(self._groups, name))
        except ExceptionGroup as failures:
            why = str(failures.exceptions[0]).splitlines()[0]
            cause = f"{self.shown}, [dependency-groups]: {why}"
            raise UsageError(cause, hint="correct that table") from None

    @property
    def _groups(self) -> dict[str, list[Any]]:
        groups = self.table(dict[str, list[Any]], "dependency-groups")
        if legacy := self.table(dict[str, Any], "tool", "uv").get("dev-dependencies"):
            groups["dev"] = [*groups.get("dev", []), *legacy]
        for name, entries in self.poetry.groups().items():
            key = next((key for key in groups if canonicalize_name(key) == name), name)
            groups[key] = [*groups.get(key, []), *entries]
        return groups

    @property
    def own_requirement(self) -> Literal["-e .", "."] | None:
        """The requirement that stands for this project, or None if it declares no dependencies."""
        project, has_setup_py = self.project, (self.folder / "setup.py").is_file()
        is_poetry = "poetry" in self.table(dict[str, Any], "tool") and "build-system" in self.data
        if self._is_for_poetry_alone or (is_poetry and not self.poetry.table.package_mode):
            return "."
        if not (project.dependencies or "dependencies" in project.dynamic):
            if "project" in self.data or not (has_setup_py or is_poetry):
                return None
        is_package = self.table(dict[str, Any], "tool", "uv").get("package")
        if is_package is None:
            is_package = "build-system" in self.data or has_setup_py or not self._is_application
        return "-e ." if is_package else "."

    @property
    def _is_application(self) -> bool:
        """Whether its code lies loose in its folder, to be run from there and not installed."""
        if (self.folder / "src").is_dir():
            return False
        modules = (*self.folder.glob("*.py"), *self.folder.glob("[!.]*/*.py"))
        return any(module.parent.name != "tests" for module in modules)

    @property
    def digest(self) -> str:
        """A hash of what decides its dependencies and build tools, and of none of its code."""
        project = self.project
        declared: list[object] = [self.data.get("build-system"), project.dependencies, self.extras]
        if not self.is_static:
            tools = self.table(dict[str, Any], "tool")
            declared += [tools.get(name) for name in ("setuptools", "hatch", "poetry", "pdm")]
            declared += [_lines_of(path) for path in self._dynamic_sources()]
        text = json.dumps(declared, sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @property
    def files(self) -> list[Path]:
        """The files that its requirements and its digest are read from."""
        own = [path for name in (PYPROJECT, UV_FILE) if (path := self.folder / name).is_file()]
        return own if self.is_static else own + self._dynamic_sources()

    def _dynamic_sources(self) -> list[Path]:
        paths = {path for pattern in _DYNAMIC_SOURCES for path in self.folder.glob(pattern)}
        dynamic = self.table(dict[str, Any], "tool", "setuptools", "dynamic")
        for entry in (
            dynamic.get("dependencies"),
            *dynamic.get("optional-dependencies", {}).values(),
        ):
            files = entry.get("file", []) if isinstance(entry, dict) else []
            paths.update(
                self.folder / file for file in ([files] if isinstance(files, str) else files)
            )
        return sorted(path for path in paths if path.is_file())


def _lines_of(path: Path) -> list[bytes]:
    """Return a file's lines without their ends, which git may convert."""
    return path.read_bytes().splitlines()
