"""pip's requirements files, and the lists in the settings that take the same lines."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from rocmlock import disk, limits
from rocmlock.errors import UsageError, suggest
from rocmlock.project.lines import Line, parse_line
from rocmlock.project.values import invalid

_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)", re.S)
LONG_NAMES = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
INDEX_OPTIONS = ("--index-url", "--extra-index-url", "--find-links")
#: Options that would change what pip chooses, and what to do instead.
_NOT_HONOURED = {
    "--no-binary": "a [[build]] entry builds a package that has wheels",
    "--only-binary": "see the `no-build` key",
    "--prefer-binary": "see the `no-build` key",
    "--pre": "a specifier such as >=2.0a1 admits one package's pre-releases",
}
_WITHOUT_EFFECT = (
    *_NOT_HONOURED,
    "--no-index",
    "--require-hashes",
    "--trusted-host",
    "--use-feature",
)


class IndexOption(msgspec.Struct, frozen=True):
    option: str
    value: str
    place: str


@dataclass
class Requirements:
    """Collects requirement lines, following `-r` and `-c`. `root` is the project's folder."""

    root: Path
    #: The values of `${NAME}` in files.
    environ: Mapping[str, str] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    constraints: list[Line] = field(default_factory=list)
    index_options: list[IndexOption] = field(default_factory=list)
    #: Every file that was read.
    files: set[Path] = field(default_factory=set)
    _other_notices: list[str] = field(default_factory=list)
    _open_files: list[Path] = field(default_factory=list)
    _taken: set[tuple[Path, bool]] = field(default_factory=set)

    @property
    def notices(self) -> list[str]:
        """Warnings about the options that have no effect."""
        why = "has no effect; the settings choose the indexes"
        return [f"{o.place}: {o.option} {why}" for o in self.index_options] + self._other_notices

    def add(self, text: str, place: str, base: Path, *, constraint: bool = False) -> None:
        """Take one line. Paths in it start at `base`."""
        text = re.sub(r"\s+--hash[\s=]+\S+", "", re.sub(r"(^|\s)#.*", "", text)).strip()
        if option := _OPTION.fullmatch(text):
            name = LONG_NAMES.get(option[1], option[1])
            self._add_option(name, option[2], place, base, constraint)
        elif text:
            self.add_line(parse_line(text, place, base), constraint=constraint)

    def add_line(self, line: Line, *, constraint: bool) -> None:
        (self.constraints if constraint else self.lines).append(line)

    def add_file(self, path: Path, place: str, *, constraint: bool = False) -> None:
        """Take every line of a requirements file. `place` is where it was named."""
        path = Path(os.path.normpath(path))
        shown = os.path.relpath(path, self.root)
        if path in self._open_files:
            raise invalid(place, f"{shown} includes itself", "remove this `-r` line")
        limits.INCLUDE_DEPTH.check(len(self._open_files) + 1, f"{place}: `-r` nesting", UsageError)
        if not path.is_file():
            raise invalid(place, f"there is no file {shown}", "paths start at the naming file")
        self.files.add(path)
        if (path.resolve(), constraint) in self._taken:
            return
        self._open_files.append(path)
        for number, text in logical_lines(disk.read_text(path, any_unicode=True)):
            text = self._expanded(text)
            self.add(text, f"{shown}, line {number}", path.parent, constraint=constraint)
        self._open_files.pop()
        self._taken.add((path.resolve(), constraint))

    def _expanded(self, text: str) -> str:
        """Fill in `${NAME}`. As with pip, an unset one stays: a login may not be needed."""
        values = {"PROJECT_ROOT": str(self.root), **self.environ}
        return re.sub(r"\$\{([A-Z0-9_]+)\}", lambda name: values.get(name[1]) or name[0], text)

    def _add_option(self, name: str, rest: str, place: str, base: Path, constraint: bool) -> None:
        value = rest.strip("\"'")
        if name in ("--requirement", "--constraint"):
            for path in _files_named(value.replace("\\", "/"), base, place):
                self.add_file(path, place, constraint=constraint or name == "--constraint")
        elif name == "--editable":
            text = rest if ";" in rest else value
            self.add_line(parse_line(text, place, base, editable=True), constraint=constraint)
        elif name in INDEX_OPTIONS or name in _WITHOUT_EFFECT:
            takes_value = name in INDEX_OPTIONS or not rest.startswith("-")
            value, _, more = rest.partition(" ") if takes_value else ("", "", rest)
            if name in INDEX_OPTIONS:
                self.index_options.append(IndexOption(name, value.strip("\"'"), place))
            elif name in _NOT_HONOURED:
                self._other_notices.append(f"{place}: {name} has no effect; {_NOT_HONOURED[name]}")
            self.add(more, place, base, constraint=constraint)
        else:
            known = [*LONG_NAMES.values(), *INDEX_OPTIONS, *_WITHOUT_EFFECT]
            raise invalid(place, f"unknown option {name}", suggest(name, known))


def _files_named(pattern: str, base: Path, place: str) -> list[Path]:
    """Return the file with this path or, if it is a glob, the files that match, in name order."""
    if (base / pattern).is_file() or not re.search(r"[*?\[]", pattern):
        return [base / pattern]
    matches = [base / match for match in sorted(glob.glob(pattern, root_dir=base, recursive=True))]
    if not (files := [match for match in matches if match.is_file()]):
        hint = "paths start at the naming file; leave a glob out until something matches it"
        raise invalid(place, f"no file matches {pattern}", hint)
    return files


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield lines without comments, joined at backslashes, each with the number of its first."""
    start, parts = 0, []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        start = start or number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield start, "".join(parts) if len(parts) == 1 else " ".join(parts)
            start, parts = 0, []
