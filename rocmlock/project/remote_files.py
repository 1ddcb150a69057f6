"""Requirements and constraints files on the web, which `lock` reads as it does an index."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urljoin

from msgspec import structs

from rocmlock import limits, urls
from rocmlock.accelerators.packages import needs_rocm
from rocmlock.errors import UsageError
from rocmlock.index.source import Source
from rocmlock.project.folders import Expansion
from rocmlock.project.lines import Line
from rocmlock.project.options import Option
from rocmlock.project.requirements import INDEX_OPTIONS, Requirements, logical_lines
from rocmlock.project.roots import Lists, with_roots
from rocmlock.project.target import Target
from rocmlock.project.values import invalid

#: Returns the content of a file on the web.
Read = Callable[[Source], bytes]


def with_remote_files(target: Target, root: Path, read: Read) -> tuple[Target, list[str]]:
    """Add the lines of a target's remote files to it, as `with_roots` does for local ones."""
    if not target.remote_files:
        return target, []
    listed = _RemoteRequirements(root, read=read)
    for option in target.remote_files:
        listed.include(option)
    expansion = Expansion(root, lines=[line for line in listed.lines if _counts(target, line)])
    constraints = [line for line in listed.constraints if _counts(target, line)]
    lists = Lists(requirements=expansion, constraints=constraints, options=listed.options)
    return with_roots(target, lists)


def _counts(target: Target, line: Line) -> bool:
    """Whether a line is for this target. A twin's stack follows its sibling's, and no pin."""
    name, stack = line.root.name, target.stack
    if target.twin_of and needs_rocm(name) and stack.is_foreign(name):
        return False
    if not target.twin_of or not stack.may_include(name):
        return True
    has_pin = line.root.requirement.specifier or line.located
    return not has_pin and (stack.has_framework([name]) or not stack.is_exclusive(name))


@dataclass(kw_only=True)
class _RemoteRequirements(Requirements):
    """Reads someone else's files, which reach neither this machine's paths nor its variables."""

    read: Read
    _open: list[Source] = field(default_factory=list)
    _seen: set[tuple[str | None, str]] = field(default_factory=set)

    def include(self, option: Option) -> None:
        if self._open:
            parent, path = self._open[-1], option.value
            value, written = urljoin(parent.url or "", path), urljoin(parent.label, path)
            option = structs.replace(option, value=value, written=written)
        _require_web(option.value, option.place)
        source = option.source(self.root)
        if (source.url, option.option) in self._seen:
            return
        self._seen.add((source.url, option.option))
        limits.INCLUDE_DEPTH.check(len(self._open) + 1, f"{option.place}: `-r` nesting", UsageError)
        data = self.read(source)
        self._open.append(source)
        for number, text in logical_lines(data.decode(json.detect_encoding(data), "replace")):
            place = f"{source.label}, line {number}"
            self.add(text, place, self.root, constraint=option.option == "--constraint")
        self._open.pop()
        for index in (one for one in self.options if one.option in INDEX_OPTIONS):
            _require_web(index.value, index.place)

    def add_line(self, line: Line, *, constraint: bool) -> None:
        if line.located:
            _require_web(line.located.where, line.root.place)
        super().add_line(line, constraint=constraint)


def _require_web(address: str, place: str) -> None:
    if not (urls.is_web(address.removeprefix("git+")) or address.startswith("git+ssh://")):
        cause = "a file on the web names a path on this machine"
        raise invalid(place, cause, "if you trust it, copy that file into the project")
