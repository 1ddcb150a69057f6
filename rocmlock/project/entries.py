"""One entry of a list of requirements, as `add` and `remove` compare and rewrite it."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rocmlock.errors import UsageError
from rocmlock.project.addresses import source_of
from rocmlock.project.lines import Line, Located
from rocmlock.project.pyproject import PyProject
from rocmlock.project.requirements import Requirements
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
