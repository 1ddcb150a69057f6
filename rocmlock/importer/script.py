"""Shell text with its places, and the commands that are found in it."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rocmlock.importer.expansion import Variables

#: Text that looks like a pip install, be it in a shell, a JSON array or Python.
PIP_INSTALL = re.compile(
    r"""(?:(?<!\w-)\b|_|-m)pip[\w.}]*["',)\s\\]+"""
    r"""(?:-\S+[\s\\]+(?:[^\s-]\S*[\s\\]+)?)*?["']?install\b""",
    re.I,
)


@dataclass
class Script:
    """Shell text, and which parts of it have been accounted for."""

    text: str
    #: Names the file and line of a byte offset.
    place_at: Callable[[int], str]
    accounted: list[range] = field(default_factory=list)

    @classmethod
    def of_file(cls, text: str, shown: str, first_line: int = 1) -> "Script":
        """Return the script that fills the file `shown` from `first_line` on."""
        data = text.encode()

        def place_at(offset: int) -> str:
            line = first_line + data.count(b"\n", 0, offset)
            return f"{shown}, line {line}"

        return cls(text, place_at)

    def unaccounted_installs(self) -> Iterator[str]:
        """Yield the place of everything else that looks like a pip install."""
        for found in PIP_INSTALL.finditer(self.text):
            offset = len(self.text[: found.start()].encode())
            if not any(offset in part for part in self.accounted):
                yield self.place_at(offset)


@dataclass(frozen=True)
class Word:
    """One word of a command after expansion. `text` may be an `Unknown`."""

    text: str
    place: str


@dataclass(frozen=True)
class Unreached:
    """Why a command does not run or, if `may_run` is set, why that is in doubt."""

    reason: str
    may_run: bool = False


@dataclass(frozen=True, kw_only=True)
class Command:
    """One simple command."""

    words: list[Word]
    #: Its text before expansion.
    source: str
    variables: Variables
    #: The names that are assigned in front of it, as in `NAME=value command`.
    own_variables: list[str]
    #: The files that its output is redirected to.
    writes: list[str]
    is_piped: bool
    unreached: Unreached | None

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]

    @property
    def program(self) -> str:
        return program_name(self.words[0].text)

    @property
    def place(self) -> str:
        return self.words[0].place


def program_name(word: str) -> str:
    """Return a program's name without its folder, which may be unknown, as in "$VENV/bin/pip"."""
    return posixpath.basename(word).strip("\"'").removesuffix(".exe")


def is_referenced(variable: str, text: str) -> bool:
    """Return whether shell or Dockerfile text expands a variable."""
    return re.search(rf"\$\{{?{re.escape(variable)}\b", text) is not None
