"""The line in an environment's pip.conf that holds pip to the lock without `rocmlock run`.

A notebook's `%pip` starts the environment's Python directly, and so has none of our variables.
"""

import configparser
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

#: The body of the [install] section, and in it a key with its continuation lines.
_INSTALL = re.compile(r"^[ \t]*\[install\].*\n(?P<body>(?:(?!\[).*\n)*)", re.M)
_CONSTRAINT = re.compile(r"^(?:--)?constraint[ \t]*[=:].*\n(?:\s*\n|[ \t]+.*\n)*", re.M | re.I)
_KEYS = ("install", "global")


def with_constraint(text: str, file: Path, *, is_wanted: bool) -> str:
    """Return the text of a pip.conf whose install section names `file`, or no longer does.

    The user's own entries, keys and comments stay. A text that pip cannot read stays whole.
    """
    before = _constraints_in(text)
    if before is None:
        return text
    listed = before.get("install", [])
    wanted = _without(file, listed) + ([file.as_uri()] if is_wanted else [])
    if wanted == listed:
        return text
    line = f"constraint = {' '.join(wanted)}\n" if wanted else ""
    text += "\n" if text and not text.endswith("\n") else ""
    if not (section := _INSTALL.search(text)):
        return f"{text}[install]\n{line}"
    body, count = _CONSTRAINT.subn(lambda _: line, section["body"])
    body = body if count else body + line
    return text[: section.start("body")] + body + text[section.end() :]


def users_constraints(own: Path, file: Path, environ: Mapping[str, str]) -> list[str]:
    """Return the constraints that pip obeys in the environment of `own`, apart from `file`."""
    named = environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    return _obeyed([*_machine_files(environ), own, *([Path(named)] if named else [])], file)


def hidden_constraints(own: Path, file: Path, environ: Mapping[str, str]) -> list[str]:
    """Return the constraints that the pip.conf `own` hides only because it names `file`."""
    if _sections(own, file).get("install"):
        return []  # the user's own line hides them already
    return _obeyed([*_machine_files(environ), own], file)


def _obeyed(paths: list[Path], ours: Path) -> list[str]:
    settings: dict[str, list[str]] = {}
    for path in paths:
        settings |= _sections(path, ours)
    return settings.get("install", settings.get("global", []))


def _sections(path: Path, ours: Path) -> dict[str, list[str]]:
    """Return by section the constraints that a pip.conf names, apart from our own file."""
    if not (os.access(path, os.R_OK) and path.is_file()):
        return {}
    found = _constraints_in(path.read_text("utf-8", "replace")) or {}
    return {name: rest for name, values in found.items() if (rest := _without(ours, values))}


def _without(file: Path, values: list[str]) -> list[str]:
    """Drop our file from a list, wherever the environment lay when it was written."""
    return [value for value in values if not value.endswith(f"/{file.parent.name}/{file.name}")]


def _constraints_in(text: str) -> dict[str, list[str]] | None:
    """Return the values of `constraint` by section, or None if the text is no configuration."""
    parser = configparser.RawConfigParser()
    try:
        parser.read_string(text)
    except configparser.Error:
        return None
    return {
        section: value.split()
        for section in filter(parser.has_section, _KEYS)
        for key, value in parser.items(section)
        if key.removeprefix("--") == "constraint" and value.strip()
    }


def _machine_files(environ: Mapping[str, str]) -> Iterator[Path]:
    """Yield the files that pip reads before an environment's own, the weakest first."""
    home = Path(environ.get("HOME") or Path.home())
    for folder in (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep):
        yield Path(folder, "pip/pip.conf")
    yield Path("/etc/pip.conf")
    yield home / ".pip/pip.conf"
    yield Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "pip/pip.conf")
