"""Poetry's tables in pyproject.toml. poetry-core translates their versions and markers."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from rocmlock.index.source import PYPI
from rocmlock.project.options import LAST_INDEX, NO_GENERAL_INDEX, Option
from rocmlock.project.values import invalid

MAIN = "main"


class _Source(msgspec.Struct):
    name: str
    url: str | None = None
    priority: str = "primary"
    #: The older spellings of `priority`.
    default: bool = False
    secondary: bool = False


class _Group(msgspec.Struct, rename="kebab"):
    dependencies: dict[str, Any] = {}
    include_groups: list[str] = []


class PoetryTable(msgspec.Struct, rename="kebab"):
    """The part of [tool.poetry] that bears on a lock."""

    package_mode: bool = True
    dependencies: dict[str, Any] = {}
    dev_dependencies: dict[str, Any] = {}
    group: dict[str, _Group] = {}
    extras: dict[str, list[str]] = {}
    source: list[_Source] = []


class Dependency(msgspec.Struct, frozen=True, kw_only=True):
    """One of Poetry's dependencies, in the words of PEP 508."""

    name: str
    #: Its name, extras and versions or address.
    requirement: str
    #: Without any condition on an extra.
    marker: str
    #: The address of a repository, file or folder.
    address: str | None
    is_editable: bool
    #: The address of the index that it names, or `pypi`.
    index: str | None
    is_optional: bool

    @property
    def text(self) -> str:
        return self.requirement + (f" ; {self.marker}" if self.marker else "")


@dataclass(frozen=True)
class Poetry:
    """The [tool.poetry] table of the project in `folder`. `place` names it in errors."""

    table: PoetryTable
    folder: Path
    place: str

    @cached_property
    def _declared(self) -> dict[str, Mapping[str, Any]]:
        """Each group's table of dependencies, with the main one."""
        tables: dict[str, Mapping[str, Any]] = {MAIN: self.table.dependencies}
        for name, group in self.table.group.items():
            name = canonicalize_name(name)
            tables[name] = {**tables.get(name, {}), **group.dependencies}
        if self.table.dev_dependencies:
            tables["dev"] = {**tables.get("dev", {}), **self.table.dev_dependencies}
        return tables

    @property
    def names(self) -> set[str]:
        """The packages of the main group."""
        return {str(canonicalize_name(name)) for name in self._declared[MAIN]} - {"python"}

    def requirements(self, extra: str) -> list[str]:
        """Return the main group's requirements for an extra, or the plain ones for ""."""
        extras = {canonicalize_name(name): names for name, names in self.table.extras.items()}
        listed = set(map(canonicalize_name, extras.get(canonicalize_name(extra), ())))
        found = self.dependencies(MAIN, extra)
        return [one.text for one in found if not one.is_optional or one.name in listed]

    def groups(self) -> dict[str, list[Any]]:
        """Return its groups as [dependency-groups] would hold them."""
        groups: dict[str, list[Any]] = {
            name: [one.text for one in self.dependencies(name)]
            for name in self._declared
            if name != MAIN
        }
        for name, group in self.table.group.items():
            for included in group.include_groups:
                groups[canonicalize_name(name)].append({"include-group": included})
        return groups

    def declarations_of(self, name: str, section: str) -> list[Dependency]:
        """Return what it says of a package in a group or, failing that, for an extra."""
        in_group = section in self._declared and self.dependencies(section, only=name)
        return in_group or self.dependencies(MAIN, section, only=name)

    def dependencies(self, group: str, extra: str = "", only: str = "") -> list[Dependency]:
        """Return a group's dependencies whose markers allow an extra, or `only` one package's."""
        return [
            dependency
            for name, entries in self._declared[group].items()
            if name.lower() != "python" and only in ("", canonicalize_name(name))
            for entry in (entries if isinstance(entries, list) else [entries])
            if (dependency := self._translate(name, entry, extra))
        ]

    def options(self) -> Iterator[Option]:
        """Yield its sources and `allow-prereleases` as pip's options."""
        for source in sorted(self.table.source, key=lambda source: not _is_default(source)):
            is_late = source.secondary or source.priority in ("supplemental", "secondary")
            if source.priority != "explicit":
                option = LAST_INDEX if is_late else "--index-url"
                yield Option(option, source.url or PYPI, self.place, self.folder)
            if not source.url:  # PyPI is named, so it is not implied
                yield Option(NO_GENERAL_INDEX, "", self.place)
        for table in self._declared.values():
            for name, entry in table.items():
                if isinstance(entry, dict) and entry.get("allow-prereleases"):
                    yield Option("--all-releases", name, self.place)

    @property
    def requires_python(self) -> str | None:
        """The Pythons that it admits, if PEP 440 can say that."""
        if entry := self.table.dependencies.get("python"):
            requirement = self._parsed("python", entry).base_pep_508_name
            if "||" not in requirement:
                return str(requirement.removeprefix("python").strip(" ()"))
        return None

    def _translate(self, name: str, entry: Any, extra: str) -> Dependency | None:
        parsed = self._parsed(name, entry)
        if not parsed.marker.validate({"extra": (extra,)}):
            return None
        requirement = parsed.base_pep_508_name
        if parsed.is_vcs() and "://" in entry["git"]:  # poetry-core garbles some addresses
            requirement = requirement.replace(parsed.source, entry["git"].removeprefix("git+"), 1)
        if "||" in requirement:
            cause = f"no PEP 440 specifier says `{parsed.pretty_constraint}` for {name}"
            raise invalid(self.place, cause, "write one range, with `!=` for its gaps")
        return Dependency(
            name=canonicalize_name(name),
            requirement=requirement,
            marker=str(parsed.marker.without_extras()),
            address=requirement.partition(" @ ")[2] or None,
            is_editable=parsed.is_directory() and parsed.develop,
            index=self._index_called(parsed.source_name) if parsed.source_name else None,
            is_optional=parsed.is_optional(),
        )

    def _parsed(self, name: str, entry: Any) -> Any:
        from poetry.core.factory import Factory  # slow to import, and most projects have no need

        logging.getLogger("poetry").setLevel(logging.ERROR)  # we report a missing path ourselves
        try:
            return Factory.create_dependency(name, entry, root_dir=self.folder)
        except (ValueError, TypeError, KeyError, AttributeError) as failure:
            cause = f"cannot read the dependency {name}: {failure}"
            raise invalid(self.place, cause, "correct it; `poetry check` may help") from None

    def _index_called(self, name: str) -> str:
        for source in self.table.source:
            if source.name.lower() == name.lower():
                return source.url or PYPI
        if name.lower() == PYPI:
            return PYPI
        hint = "add it as [[tool.poetry.source]]"
        raise invalid(self.place, f"there is no source `{name}`", hint)


def _is_default(source: _Source) -> bool:
    return source.default or source.priority == "default"
