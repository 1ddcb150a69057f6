"""Requirement lines and pip's requirements files."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from rocmlock import disk, limits, urls
from rocmlock.errors import UsageError, suggest
from rocmlock.index.candidate import Candidate
from rocmlock.project.document import parse_toml
from rocmlock.project.target import RootRequirement
from rocmlock.project.values import invalid
from rocmlock.wheel.metadata import name_of

_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)", re.S)
LONG_NAMES = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-i": "--index-url",
    "-f": "--find-links",
}
INDEX_OPTIONS = ("--index-url", "--extra-index-url", "--find-links")
_WITHOUT_EFFECT = (
    "--no-binary",
    "--no-index",
    "--only-binary",
    "--pre",
    "--prefer-binary",
    "--require-hashes",
    "--trusted-host",
    "--use-feature",
)
_OWN_PROJECT = re.compile(r"\./?(?:\[(.*)\])?")
_LOCATED = re.compile(
    r"(?:(?P<name>[\w.-]+\s*(?:\[[^\]]*\])?)\s*@\s*)?(?P<where>.+?)(?:\s*;\s+(?P<marker>.+))?"
)


@dataclass(frozen=True)
class Located:
    """The address or path in `name @ where`. A path starts at `base`."""

    where: str
    base: Path


@dataclass(frozen=True)
class Line:
    root: RootRequirement
    located: Located | None = None


@dataclass(frozen=True)
class IndexOption:
    option: str
    value: str
    place: str


@dataclass
class Requirements:
    """Collects what lines ask for, following `-r`, `-c` and `.`."""

    root: Path
    lines: list[Line] = field(default_factory=list)
    constraints: list[Line] = field(default_factory=list)
    index_options: list[IndexOption] = field(default_factory=list)
    _open_files: list[Path] = field(default_factory=list)

    def add(self, text: str, place: str, base: Path, *, constraint: bool = False) -> None:
        text = re.sub(r"\s+--hash[\s=]+\S+", "", re.sub(r"(^|\s)#.*", "", text)).strip()
        if option := _OPTION.fullmatch(text):
            name = LONG_NAMES.get(option[1], option[1])
            self._add_option(name, option[2], place, base, constraint)
        elif own := _OWN_PROJECT.fullmatch(text):
            self.add_project(set(re.findall(r"[\w.-]+", own[1] or "")), place)
        elif text:
            (self.constraints if constraint else self.lines).append(parse_line(text, place, base))

    def add_file(self, path: Path, place: str, *, constraint: bool = False) -> None:
        path = Path(os.path.normpath(path))
        shown = os.path.relpath(path, self.root)
        if path in self._open_files:
            raise invalid(place, f"{shown} includes itself", "remove this `-r` line")
        limits.INCLUDE_DEPTH.check(len(self._open_files) + 1, f"{place}: `-r` nesting", UsageError)
        if not path.is_file():
            raise invalid(place, f"there is no file {shown}", "paths start at the naming file")
        self._open_files.append(path)
        for number, text in logical_lines(disk.read_text(path)):
            self.add(text, f"{shown}, line {number}", path.parent, constraint=constraint)
        self._open_files.pop()

    def _add_option(self, name: str, rest: str, place: str, base: Path, constraint: bool) -> None:
        value = rest.strip("\"'")
        if name in ("--requirement", "--constraint"):
            as_constraint = constraint or name == "--constraint"
            self.add_file(base / value.replace("\\", "/"), place, constraint=as_constraint)
        elif name == "--editable":
            self.add(value, place, base, constraint=constraint)
        elif name in INDEX_OPTIONS or name in _WITHOUT_EFFECT:
            takes_value = name in INDEX_OPTIONS or not rest.startswith("-")
            value, _, more = rest.partition(" ") if takes_value else ("", "", rest)
            if name in INDEX_OPTIONS:
                self.index_options.append(IndexOption(name, value.strip("\"'"), place))
            self.add(more, place, base, constraint=constraint)
        else:
            known = [*LONG_NAMES.values(), *INDEX_OPTIONS, *_WITHOUT_EFFECT]
            raise invalid(place, f"unknown option {name}", suggest(name, known))

    def add_project(self, extras: set[str], place: str) -> None:
        path = self.root / "pyproject.toml"
        project: dict[str, Any] = parse_toml(disk.read_text(path), path.name).get("project", {})
        if not project or {"dependencies", "optional-dependencies"} & {*project.get("dynamic", [])}:
            cause = "`.` needs static dependencies under [project] in pyproject.toml"
            raise invalid(place, cause, "name the requirements file with `-r FILE` instead")
        optional = project.get("optional-dependencies", {})
        groups = {"": project.get("dependencies", [])}
        groups |= {canonicalize_name(extra): lines for extra, lines in optional.items()}
        pending = ["", *sorted(map(canonicalize_name, extras))]
        for extra in pending:
            if extra not in groups:
                raise invalid(
                    place, f"the project has no extra `{extra}`", suggest(extra, optional)
                )
            for text in groups[extra]:
                line = parse_line(str(text), f"pyproject.toml, [project] via {place}", self.root)
                if line.root.name == canonicalize_name(project.get("name", "")):
                    more = map(canonicalize_name, line.root.requirement.extras)
                    pending += sorted(set(more) - set(pending))
                else:
                    self.lines.append(line)


def logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Lines without comments, joined at backslashes, each with the number of its first."""
    start, parts = 0, []
    for number, raw in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", raw).strip()
        start = start or number
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            yield start, "".join(parts) if len(parts) == 1 else " ".join(parts)
            start, parts = 0, []


def parse_line(text: str, place: str, base: Path) -> Line:
    head = text.partition(";")[0].strip()
    if not ("@" in head or "/" in head or head.endswith(".whl")):
        return Line(RootRequirement(_requirement(text, place), place))
    parts = _LOCATED.fullmatch(re.sub(r"\s+;\s*", "; ", text))
    where = parts["where"] if parts else text
    wheel = Candidate.parse(urls.last_part(where) if "://" in where else Path(where).name, "")
    egg = re.search(r"#egg=([\w.-]+)", where)
    name = (parts and parts["name"]) or (wheel and wheel.name) or (egg and egg[1])
    if not name and where.startswith("git+"):
        name = re.sub(r"(\.git)?(@.*)?$", "", urls.last_part(where))
    if not parts or not name or not (where.startswith("git+") or (wheel and wheel.is_wheel)):
        hint = "name a wheel; for an sdist or a git repository, add a [[build]] entry"
        raise invalid(place, f"`{urls.public(where)}` is not a wheel", hint)
    requirement = _requirement(f"{name}; {parts['marker']}" if parts["marker"] else name, place)
    if wheel and wheel.name != name_of(requirement):
        raise invalid(place, f"{wheel.filename} is not {requirement.name}", "correct the name")
    return Line(RootRequirement(requirement, place), Located(where, base))


def _requirement(text: str, place: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as failure:
        raise UsageError(
            f"{place}: {shlex.quote(text)} is not a requirement",
            str(failure).splitlines()[0],
            hint="write one to a line, like `torch`, `numpy>=2` or `name @ URL`",
        ) from None


def git_build_entry(name: str, url: str) -> list[str]:
    """The settings that replace a `git+…` requirement."""
    address, rev = re.findall(r"^git\+(.+?)(?:@([^/@:]+))?$", url.partition("#")[0])[0]
    return [
        "[[tool.rocmlock.build]]",
        f'name = "{name}"',
        f'git = "{urls.public(address) if urls.is_web(address) else address}"',
        f'rev = "{rev or "HEAD"}"',
    ]
