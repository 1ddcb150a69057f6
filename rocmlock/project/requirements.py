"""pip's requirements files, and the lists in the settings that take the same lines."""

import glob
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from msgspec import structs

from rocmlock import disk, limits, urls
from rocmlock.errors import UsageError, suggest
from rocmlock.project.lines import Line, parse_line
from rocmlock.project.options import ALL, Option
from rocmlock.project.values import as_written, expand, invalid

_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)", re.S)
#: An option's value, and the options after it. A path may hold spaces.
_VALUE = re.compile(r"""("[^"]+"|'[^']+'|[^-\s].*?)(?:\s+(-[a-z-].*))?""", re.S)
#: An option that belongs to the requirement before it.
_OWN_OPTION = re.compile(
    r"""\s+(?:(--hash|--config-settings?)[\s=]+|-C\s*)((?:"[^"]*"|'[^']*'|\S)+)"""
)
LONG_NAMES = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
    "--pypi-url": "--index-url",
}
INDEX_OPTIONS = ("--index-url", "--extra-index-url", "--find-links")
_WITH_A_VALUE = (
    *INDEX_OPTIONS,
    "--no-binary",
    "--only-binary",
    "--all-releases",
    "--only-final",
    "--trusted-host",
    "--use-feature",
)
#: The last two have no bearing here, like `--use-feature`: every locked file has a hash.
_FLAGS = ("--no-index", "--prefer-binary", "--pre", "--require-hashes", "--no-require-hashes")
_KNOWN = sorted({*LONG_NAMES.values(), *_WITH_A_VALUE, *_FLAGS})


@dataclass
class Requirements:
    """Collects requirement lines, following `-r` and `-c`. `root` is the project's folder."""

    root: Path
    #: The values of `${NAME}`.
    environ: Mapping[str, str] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    constraints: list[Line] = field(default_factory=list)
    #: The options that stand alone, with each `-r` and `-c` whose file is on the web.
    options: list[Option] = field(default_factory=list)
    #: Every file that was read.
    files: set[Path] = field(default_factory=set)
    _open_files: list[Path] = field(default_factory=list)
    _taken: set[tuple[Path, bool]] = field(default_factory=set)

    @property
    def index_options(self) -> list[Option]:
        return [option for option in self.options if option.option in INDEX_OPTIONS]

    def add(self, text: str, place: str, base: Path, *, constraint: bool = False) -> None:
        """Take one line. Paths in it start at `base`."""
        text = re.sub(r"(^|\s)#.*", "", text).strip()
        option = _OPTION.fullmatch(expand(text, self._variables).strip())
        if option and _long_name(option[1], place) == "--editable":
            rest = (_OPTION.fullmatch(text) or option)[2]
            self._add_requirement(rest, place, base, constraint, editable=True)
        elif option:
            self._add_options(option[0], text, place, base, constraint)
        elif text:
            self._add_requirement(text, place, base, constraint, editable=False)

    def add_line(self, line: Line, *, constraint: bool) -> None:
        (self.constraints if constraint else self.lines).append(line)

    def add_file(self, path: Path, place: str, *, constraint: bool = False) -> None:
        """Take every line of a requirements file, once. `place` is where it was named."""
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
            self.add(text, f"{shown}, line {number}", path.parent, constraint=constraint)
        self._open_files.pop()
        self._taken.add((path.resolve(), constraint))

    def include(self, option: Option) -> None:
        """Take the files that a `-r` or `-c` names. One on the web is left for `lock` to read."""
        if urls.is_web(option.value):
            self.options.append(option)
            return
        pattern = str(urls.local_path(option.value) or option.value).replace("\\", "/")
        for path in _files_named(pattern, option.base or self.root, option.place):
            self.add_file(path, option.place, constraint=option.option == "--constraint")

    @cached_property
    def _variables(self) -> dict[str, str]:
        return {"PROJECT_ROOT": str(self.root), **self.environ}

    def _add_requirement(
        self, text: str, place: str, base: Path, constraint: bool, *, editable: bool
    ) -> None:
        hashes: list[str] = []
        settings: list[str] = []
        for name, value in _OWN_OPTION.findall(text):
            value = expand(_unquoted(value, place), self._variables)
            (hashes if name == "--hash" else settings).append(value)
        text = _OWN_OPTION.sub("", text)
        if editable and ";" not in text:
            text = text.strip("\"'")
        line = parse_line(text, place, base, editable=editable, environ=self._variables)
        if hashes and line.located and line.located.layout in ("git", "folder"):
            cause = "a repository or folder has no file for --hash to check"
            raise invalid(place, cause, "remove the hash; a commit after `@` pins a repository")
        for setting in settings:
            if "=" not in setting:
                raise invalid(place, "--config-settings needs KEY=VALUE", "correct it")
        root = replace(line.root, hashes=_sha256s(hashes, place), config_settings=tuple(settings))
        self.add_line(replace(line, root=root), constraint=constraint)

    def _add_options(
        self, text: str, written: str, place: str, base: Path, constraint: bool
    ) -> None:
        """Take a line of options. `written` is that line before its variables were filled in."""
        while text:
            if not (option := _OPTION.fullmatch(text)):
                cause = "a requirement cannot follow an option"
                raise invalid(place, cause, "put each on a line of its own")
            name, rest = _long_name(option[1], place), option[2]
            if name == "--editable":
                raise invalid(place, "-e cannot follow an option", "put it on a line of its own")
            if name in _FLAGS:
                value, text = "", rest
            elif given := _VALUE.fullmatch(rest):
                value, text = given[1].strip("\"'"), given[2] or ""
            else:
                raise invalid(place, f"{name} needs a value", "give it one, or remove it")
            found = Option(name, value, place, base, as_written(value, written, self._variables))
            if name == "--pre":
                self.options.append(Option("--all-releases", ALL, place))
            elif found.is_include:
                self.include(structs.replace(found, option="--constraint") if constraint else found)
            else:
                self.options.append(found)


def _long_name(name: str, place: str) -> str:
    """Return an option's full name. As in pip, any start that only one has will do."""
    name = LONG_NAMES.get(name, name)
    matches = [known for known in _KNOWN if known.startswith(name)]
    if name not in matches and len(matches) != 1:
        raise invalid(place, f"unknown option {name}", suggest(name, _KNOWN))
    return name if name in matches else matches[0]


def _unquoted(word: str, place: str) -> str:
    try:
        return "".join(shlex.split(word))
    except ValueError:
        raise invalid(place, "a quote is not closed", "close it") from None


def _sha256s(hashes: list[str], place: str) -> frozenset[str]:
    """Return the sha256 digests among the values of `--hash`. A lock knows no other kind."""
    digests = [value[7:].lower() for value in hashes if value.lower().startswith("sha256:")]
    if hashes and not digests:
        raise invalid(place, "--hash gives no sha256", "write it as --hash=sha256:DIGEST")
    return frozenset(digests)


def _files_named(pattern: str, base: Path, place: str) -> list[Path]:
    """Return the file with this path or, if it is a glob, the files that match, in name order."""
    if (base / pattern).is_file() or not re.search(r"[*?\[]", pattern):
        return [base / pattern]
    matches = [base / match for match in sorted(glob.glob(pattern, root_dir=base, recursive=True))]
    files = [match for match in matches if match.is_file()]
    # A folder of plugins may be empty for now. Any other glob without a match is a slip.
    plugins = re.fullmatch(r"([^*?\[]+)/\*+/[^*?\[/]+", pattern)
    if not files and not (plugins and (base / plugins[1]).is_dir()):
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
