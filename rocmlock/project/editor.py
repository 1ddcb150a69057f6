"""Adding and removing requirements, in the list where the project keeps them."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rocmlock.errors import UsageError
from rocmlock.project.document import PYPROJECT, Table
from rocmlock.project.lines import Line, Located, source_of
from rocmlock.project.pyproject import PyProject
from rocmlock.project.requirements import Requirements
from rocmlock.project.toml_file import TomlFile, TomlList, TomlTable
from rocmlock.project.values import local_path

_PLACE = "the command line"
_INCLUDE = re.compile(r"(-[rc]|--requirement|--constraint)[\s=]*(?P<where>.+)")
_OTHER_OPTION = re.compile(r"-(?!e|-editable)")
_NAME_AND_EXTRAS = r"([\w.-]+)(\s*\[[^\]]*\])?"


@dataclass(frozen=True)
class Entry:
    """A line of text. One that is no requirement, such as `-r FILE`, has no `line` and no name."""

    text: str
    line: Line | None = None
    name: str | None = None
    #: The folder that it names, if it names one.
    folder: Path | None = None

    @property
    def located(self) -> Located | None:
        return self.line.located if self.line else None

    @property
    def extras(self) -> set[str]:
        return self.line.root.requirement.extras if self.line else set()

    @property
    def is_bare(self) -> bool:
        """Whether it says nothing about the version or source."""
        return not (self.located or (self.line and self.line.root.requirement.specifier))

    @property
    def is_pep_508(self) -> bool:
        """Whether other tools could read it in `[project]` or `[dependency-groups]`."""
        with suppress(InvalidRequirement):
            url = Requirement(self.text).url
            return not self.located or "://" in (url or "")
        return False

    def is_replaced_by(self, other: "Entry") -> bool:
        """Whether both are for one package under one marker. Lines for other markers coexist."""
        if not self.line or not other.line:
            return self.text == other.text
        markers = {str(line.root.requirement.marker) for line in (self.line, other.line)}
        return self.name == other.name and len(markers) == 1

    def with_extras(self, extras: set[str]) -> str:
        """Return its text with these extras beside its own."""
        spellings = {canonicalize_name(extra): extra for extra in (*extras, *self.extras)}
        if len(spellings) == len(self.extras):
            return self.text
        listed = f"[{','.join(sorted(spellings.values()))}]"
        start = _NAME_AND_EXTRAS
        if self.located and not re.match(rf"{_NAME_AND_EXTRAS}\s*@", self.text):
            start = rf"({re.escape(self.located.where)})(\[[^\]]*\])?"
        return re.sub(start, lambda found: found[1] + listed, self.text, count=1)


@dataclass(frozen=True)
class EntryReader:
    """Reads the entries of the project in `root`."""

    root: Path
    #: What the locks call each repository, archive and folder, by the label of its source.
    locked_names: Mapping[str, str]

    def listed(self, text: str) -> Entry:
        """Read an entry of a list. A faulty one is only its text, so that it can be removed."""
        with suppress(UsageError):
            return self._read(text.strip())
        return Entry(text.strip())

    def typed(self, text: str, cwd: Path) -> Entry:
        """Read an argument. A path in it starts at `cwd`, and is rewritten to start at the root."""
        text = text.strip()
        entry, include = self._read(text), _INCLUDE.fullmatch(text)
        if "\n" in text or not (entry.line or include):
            raise UsageError(
                f"`{text}` is not a requirement",
                hint="give one to an argument, like torch, 'numpy>=2' or 'name @ URL'",
            )
        where = include["where"] if include else entry.located and entry.located.where
        if cwd == self.root or not where or re.match(r"[/~]|[\w+]+:", where):
            return entry
        path = os.path.relpath(cwd / where, self.root)
        before, _, after = text.rpartition(where)
        return self._read(before + (path if path.startswith(".") else f"./{path}") + after)

    def _read(self, text: str) -> Entry:
        if _OTHER_OPTION.match(text):
            return Entry(text)
        parsed = Requirements(self.root)
        parsed.add(text, _PLACE, self.root)
        if not parsed.lines:
            return Entry(text)
        line = parsed.lines[0]
        located, name, folder = line.located, line.root.name, None
        if located and not located.is_named:
            name = self.locked_names.get(source_of(located, _PLACE, self.root).label, name)
        if located and located.layout == "folder":
            folder = local_path(located.where, self.root)
            name = PyProject.read(folder).name or name
        return Entry(text, line, name, folder)


class Editor:
    """Edits the settings and pyproject.toml in memory. The caller saves `files`."""

    def __init__(self, settings: Table, reader: EntryReader) -> None:
        for table in (settings, *settings.tables("target")):
            for key in ("requirements", "groups"):
                list(table.texts(key))  # refuses a value of the wrong type
        self._reader, self._settings_name = reader, settings.path.name
        pyproject = settings.path.with_name(PYPROJECT)
        self.files = {path: TomlFile(path) for path in (settings.path, pyproject)}
        self._pyproject: TomlTable = self.files[pyproject].document
        self._declared = PyProject.read(reader.root)
        self._top: TomlTable = self.files[settings.path].document
        if settings.path == pyproject:
            self._top = self._top["tool"]["rocmlock"]
        #: A line for the user about each edit.
        self.log: list[str] = []

    def add(self, entry: Entry, group: str | None) -> None:
        """Replace the entry for the same package and marker, or else append this one."""
        for listed in self._group_homes(entry, group) if group else self._homes(entry):
            self._put(entry, listed)
        if group:
            self._lock_group(group)

    def remove(self, entry: Entry, group: str | None) -> bool:
        """Remove every entry for a package, and return whether there was any."""
        found = False
        for listed in self._group_lists(group) if group else self._plain_lists():
            for at, old in reversed(self._matches(entry, listed)):
                if listed.key == "requirements" and not group and len(listed.texts) == 1:
                    cause = f"{old.text} is the last requirement in {listed.shown}"
                    raise UsageError(cause, hint="add another one first")
                listed.delete(at)
                self.log.append(f"removed {old.text} from {listed.shown}")
                found = True
        return found

    def groups_with(self, entry: Entry) -> list[str]:
        """Return the dependency groups that list a package themselves."""
        return [
            group
            for group in self._declared.group_names
            if any(self._matches(entry, listed) for listed in self._group_lists(group))
        ]

    def is_outside_groups(self, entry: Entry) -> bool:
        """Whether `remove` would find a package if it were given no group."""
        return any(self._matches(entry, listed) for listed in self._plain_lists())

    def _put(self, new: Entry, listed: TomlList) -> None:
        if not (replaced := self._replaced(new, listed)):
            listed.append(new.text)
            self.log.append(f"added {new.text} to {listed.shown}")
            return
        (at, old), *repeats = replaced
        # As in uv, a name alone keeps the specifier that is there, and extras add up.
        if new.is_bare:
            text, repeats = old.with_extras(new.extras), []
        else:
            text = new.with_extras({extra for _, one in replaced for extra in one.extras})
        if text == old.text:
            self.log.append(f"{text} is in {listed.shown} already")
        else:
            listed.replace(at, text)
            self.log.append(f"replaced {old.text} with {text} in {listed.shown}")
        for at, repeat in reversed(repeats):
            listed.delete(at)
            self.log.append(f"removed {repeat.text} from {listed.shown}")

    def _entries(self, listed: TomlList) -> list[tuple[int, Entry]]:
        return [(at, self._reader.listed(text)) for at, text in listed.texts.items()]

    def _replaced(self, new: Entry, listed: TomlList) -> list[tuple[int, Entry]]:
        return [(at, old) for at, old in self._entries(listed) if old.is_replaced_by(new)]

    def _matches(self, entry: Entry, listed: TomlList) -> list[tuple[int, Entry]]:
        return [
            (at, old)
            for at, old in self._entries(listed)
            if old.text == entry.text or (old.name and old.name == entry.name)
        ]

    def _homes(self, entry: Entry) -> list[TomlList]:
        """Return the lists to put an entry in, so that every target gets it."""
        homes = []
        for own in self._settings_lists("requirements"):
            choices = [own]
            if entry.is_pep_508 and self._requires_project(own):
                choices.insert(0, self._dependencies())
            homes += [one for one in choices if self._replaced(entry, one)] or choices[:1]
        return list({home.shown: home for home in homes}.values())

    def _plain_lists(self) -> Iterator[TomlList]:
        lists = self._settings_lists("requirements")
        if any(map(self._requires_project, lists)):
            yield self._dependencies()
        yield from lists

    def _settings_lists(self, key: str) -> list[TomlList]:
        """Return a key's list in each table that has one, or else the top table's missing one."""
        top = TomlList(self._top, key, self._settings_name)
        targets = [
            TomlList(table, key, f"{self._settings_name}, target {number}")
            for number, table in enumerate(self._top.get("target", []), 1)
        ]
        return [listed for listed in (top, *targets) if key in listed.table] or [top]

    def _requires_project(self, listed: TomlList) -> bool:
        """Whether a list always requires this project, and [project] lists its dependencies."""
        for _, entry in self._entries(listed):
            if entry.line and entry.folder == self._reader.root:
                if not entry.line.root.requirement.marker and "project" in self._declared.data:
                    return "dependencies" not in self._declared.project.dynamic
        return False

    def _dependencies(self) -> TomlList:
        return TomlList(self._pyproject["project"], "dependencies", f"{PYPROJECT}, [project]")

    def _group_lists(self, group: str) -> list[TomlList]:
        """Return the lists that define a group. uv's older `dev-dependencies` may be one."""
        self._declared.table(dict[str, list[Any]], "dependency-groups")  # refuses a wrong type
        groups = self._pyproject.get("dependency-groups", {})
        lists = [
            TomlList(groups, key, f"{PYPROJECT}, group {group}")
            for key in groups
            if canonicalize_name(key) == group
        ]
        if group == "dev" and "dev-dependencies" in self._declared.table(
            dict[str, Any], "tool", "uv"
        ):
            legacy = self._pyproject["tool"]["uv"]
            lists.append(TomlList(legacy, "dev-dependencies", f"{PYPROJECT}, [tool.uv]"))
        return lists

    def _group_homes(self, entry: Entry, group: str) -> list[TomlList]:
        if not entry.is_pep_508:
            raise UsageError(
                f"a dependency group takes only PEP 508 lines, and `{entry.text}` is not one",
                hint="write it as 'NAME @ URL', or leave out --group",
            )
        if lists := self._group_lists(group):
            return [one for one in lists if self._replaced(entry, one)] or lists[:1]
        groups = self._pyproject.setdefault("dependency-groups", tomlkit.table())
        return [TomlList(groups, group, f"{PYPROJECT}, group {group}")]

    def _lock_group(self, group: str) -> None:
        """Add a group to `groups` for every target, unless some table has chosen it already."""
        lists = self._settings_lists("groups")
        if any(group == canonicalize_name(text) for one in lists for text in one.texts.values()):
            return
        if "groups" not in self._top and lists[0].table is not self._top:
            lists.insert(0, TomlList(self._top, "groups", self._settings_name))
        for listed in lists:
            listed.append(group)
            self.log.append(f"added {group} to `groups` in {listed.shown}")
