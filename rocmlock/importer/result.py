"""What an import is asked for, and what it collects, each item with its file and line."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from rocmlock.accelerators import packages
from rocmlock.logins import without_logins
from rocmlock.project.lines import Line
from rocmlock.project.options import Option


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """What `init` was told besides the file."""

    #: The values of --build-arg. For a script, they are its variables.
    arguments: Mapping[str, str] = field(default_factory=dict)
    #: The Dockerfile's stage, by default the last.
    stage: str | None = None
    #: Picks among branches that test the ROCm version, and among indexes.
    rocm: str | None = None
    #: The requirements that `init` was given, which may name a project's extra.
    requirements: Sequence[str] = ()


class Confidence(IntEnum):
    """How far a fact can be relied on. Among facts for one setting, the highest wins.

    An index address is certain, because wheels were installed from it. The ROCm version in an
    image's tag is only a hint, because the wheels may be built for another.
    """

    HINTED = 0
    LIKELY = 1
    CERTAIN = 2


@dataclass(frozen=True)
class Fact:
    """A value, or the reason why something was skipped, with the file and line it is from."""

    value: str
    place: str
    confidence: Confidence = Confidence.CERTAIN


@dataclass(eq=False)
class Step:
    """One RUN instruction, or a whole script or requirements file."""

    place: str
    #: It may install something that the settings will not hold.
    installs_more: bool = False
    uninstalls: bool = False
    has_dropped_entries: bool = False
    has_other_commands: bool = False


@dataclass(eq=False, kw_only=True)
class Install:
    """One `pip install` that runs."""

    step: Step
    place: str
    index_options: list[Option] = field(default_factory=list)
    #: Every option in its requirements files, with the file if the settings can name it.
    file_options: dict[Option, "FileReference | None"] = field(default_factory=dict)
    #: One of its words cannot be known, and may name an index.
    may_have_other_index: bool = False
    has_unknown_index: bool = False
    #: It replaces a package that is installed already, even if that would do.
    upgrades: bool = False


@dataclass(eq=False)
class FileReference:
    """A `-r` or `-c` file that the settings can name, unless there is a reason to copy it."""

    path: str
    place: str
    why_copied: str | None = None


@dataclass(eq=False, kw_only=True)
class Entry:
    """One requirement or constraint. A path in `line` starts at the project's folder."""

    line: Line
    install: Install
    file: FileReference | None = None
    is_constraint: bool = False
    #: The place of the `pip uninstall` that removes it.
    uninstalled_at: str | None = None

    @property
    def name(self) -> str:
        return self.line.root.name

    @property
    def place(self) -> str:
        return self.line.root.place

    @property
    def is_folder(self) -> bool:
        return self.line.located is not None and self.line.located.layout == "folder"


@dataclass
class ImportResult:
    """Collects what a file installs and says about its target. `root` is the project's folder."""

    root: Path
    steps: list[Step] = field(default_factory=list)
    installs: list[Install] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    #: What the required folders declare as their dependencies.
    declared: list[Line] = field(default_factory=list)
    #: For each settings key, every value that the file suggests.
    facts: dict[str, list[Fact]] = field(default_factory=dict)
    #: The index that has the companions of the base image's torch, if that is known.
    index_of_image: Fact | None = None
    skipped: list[Fact] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def replaced_runs(self) -> list[str]:
        """Where the RUN instructions that install torch or the SDK are."""
        entries = [e for e in self.entries if packages.is_rocm_only(e.name) and not e.is_constraint]
        return list(dict.fromkeys(entry.install.step.place for entry in entries))

    def shown(self, path: Path) -> str:
        """Return a path as messages and the settings give it."""
        return os.path.relpath(path, self.root)

    def skip(self, why: str, place: str) -> None:
        """Record something that was left out, to be shown to the user."""
        self.skipped.append(Fact(without_secrets(why), place))

    def drop(self, entry: Entry, why: str) -> None:
        """Leave out an entry. Its file then says more than the settings may, so it is copied."""
        self.entries.remove(entry)
        self.skip(why, entry.place)
        # A newer pip does no harm to a lock.
        entry.install.step.has_dropped_entries |= entry.name != "pip"
        if entry.file and not entry.file.why_copied:
            entry.file.why_copied = f"{entry.place} is skipped"

    def add_fact(
        self, key: str, value: str, place: str, confidence: Confidence = Confidence.CERTAIN
    ) -> None:
        """Record a possible value for the setting `key`."""
        self.facts.setdefault(key, []).append(Fact(value, place, confidence))

    def best(self, key: str) -> Fact | None:
        """Return the fact for `key` with the highest confidence, and among equals the last."""
        return max(
            reversed(self.facts.get(key, [])), key=lambda fact: fact.confidence, default=None
        )


def without_secrets(text: str) -> str:
    """Return text without the logins and queries of its addresses. A query may hold a token."""
    return re.sub(r"""(://[^\s?#]*)\?[^\s#'"`]*""", r"\1", without_logins(text))
