"""Finding the settings file and reading its tables, with the place of every value."""

import re
import tomllib
from collections.abc import Collection, Iterator
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from rocmlock import disk
from rocmlock.errors import UsageError, suggest

OWN_FILE = "rocmlock.toml"
PYPROJECT = "pyproject.toml"


class NoSettings(UsageError):
    """No folder at or above the working one has a settings file."""


def parse_toml(text: str, shown: str) -> dict[str, Any]:
    """Parse TOML, or raise an error with a hint for the likeliest slip."""
    try:
        # Floats stay text, or `python = 3.10` would be 3.1.
        return tomllib.loads(text, parse_float=str)
    except (tomllib.TOMLDecodeError, RecursionError) as failure:
        hint = 'text and versions go in straight quotes, as in rocm = "6.2.4"'
        if "\xa0" in text:
            hint = "replace its non-breaking spaces with plain ones"
        if re.search(r"^<{7} ", text, re.M):
            hint = "resolve its merge conflict"
        raise UsageError(f"{shown} is not valid TOML: {failure}", hint=hint) from None


class Table(msgspec.Struct, frozen=True):
    """One table of the settings file, whose values know their lines."""

    path: Path
    text: str
    data: dict[str, Any]
    #: Where to start looking for this table's lines.
    start: int = 0

    def place(self, key: str, value: str = "") -> str:
        """Return the file and line of a key, or of one value in its list."""
        if not (found := _find_key(self.text, key, self.start)):
            return f"{self.path.name}, `{key}`"
        quoted = (self.text.find(f"{quote}{value}{quote}", found.end()) for quote in "\"'")
        at = min((at for at in quoted if value and at >= 0), default=found.start(1))
        line = self.text.count("\n", 0, at)
        return f"{self.path.name}, line {line + 1}"

    def check_keys(self, known: Collection[str]) -> None:
        for key in self.data:
            if key not in known:
                cause = f"{self.place(key)}: unknown key `{key}`"
                raise UsageError(cause, hint=suggest(key, known))

    def texts(self, key: str) -> Iterator[tuple[str, str]]:
        """Yield a key's value, or each value of its list, with its place."""
        value = self.data.get(key, [])
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, bool) or not isinstance(item, str | int | date):
                raise self.wrong_type(key, "text or a list of texts", f'{key} = "…"')
            yield str(item), self.place(key, str(item))

    def one(self, key: str) -> tuple[str, str] | None:
        """Return a key's single value with its place, or None if it is not set."""
        if isinstance(self.data.get(key), list):
            raise self.wrong_type(key, "one value", f'{key} = "…"')
        return next(self.texts(key), None)

    def flag(self, key: str, *, default: bool = False) -> bool:
        value = self.data.get(key, default)
        if not isinstance(value, bool):
            raise self.wrong_type(key, "true or false", f"{key} = true")
        return value

    def pairs(self, key: str) -> dict[str, str]:
        value = self.data.get(key, {})
        if not isinstance(value, dict) or any(type(v) not in (str, int) for v in value.values()):
            raise self.wrong_type(key, "a table of texts", f'{key} = {{ NAME = "…" }}')
        return {name: str(text) for name, text in value.items()}

    def tables(self, key: str) -> list["Table"]:
        value = self.data.get(key, [])
        if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
            prefix = "tool.rocmlock." if self.path.name == PYPROJECT else ""
            raise self.wrong_type(key, "a list of tables", f"[[{prefix}{key}]]")
        headers = re.compile(rf"\[\[[\w. ]*\b{key}\s*\]\]").finditer(self.text, self.start)
        starts = [header.end() for header in headers] + [self.start] * len(value)
        return [Table(self.path, self.text, *pair) for pair in zip(value, starts, strict=False)]

    def wrong_type(self, key: str, kind: str, example: str) -> UsageError:
        return UsageError(f"{self.place(key)}: `{key}` must be {kind}", hint=f"write {example}")


def settings_in(folder: Path) -> Table | None:
    """Return the settings in a folder's rocmlock.toml or pyproject.toml, if it has any."""
    found = []
    if (path := folder / OWN_FILE).is_file():
        text = disk.read_text(path)
        data = parse_toml(text, path.name)
        if "tool" in data:
            cause = f"{OWN_FILE} takes its keys at the top level"
            raise UsageError(cause, hint="drop `tool.rocmlock` from its headers")
        found.append(Table(path, text, data))
    if (path := folder / PYPROJECT).is_file() and "rocmlock" in (text := disk.read_text(path)):
        tools = parse_toml(text, path.name).get("tool")
        if isinstance(tools, dict) and isinstance(tools.get("rocmlock"), dict):
            found.append(Table(path, text, tools["rocmlock"], max(text.find("[tool.rocmlock"), 0)))
    if len(found) > 1:
        raise UsageError(f"both {OWN_FILE} and {PYPROJECT} hold settings", hint="keep one")
    return found[0] if found else None


def find_settings(start: Path) -> Table:
    """Return the nearest settings at or above a folder."""
    for folder in (start, *start.parents):
        if table := settings_in(folder):
            return table
    raise NoSettings(
        f"found no {OWN_FILE}, and no {PYPROJECT} with [tool.rocmlock], here or above",
        hint="run `rocmlock init`",
    )


@cache  # each value of a long list asks for its key
def _find_key(text: str, key: str, start: int) -> re.Match[str] | None:
    name = re.compile(rf"""(?:^|[{{,.\[])[ \t]*["']?({re.escape(key)})["']?\s*[=.\]]""", re.M)
    return name.search(text, start)
