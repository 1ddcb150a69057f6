"""`init`: write the settings, and keep the working folder out of git and Docker."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path

import tomlkit

from rocmlock import disk
from rocmlock.errors import UsageError
from rocmlock.logins import without_logins
from rocmlock.progress import Reporter
from rocmlock.project.document import OWN_FILE, PYPROJECT, Table, parse_toml, settings_in
from rocmlock.project.project import WORK, Project
from rocmlock.project.toml_file import TomlFile, TomlTable

Values = Mapping[str, str | list[str]]

_PLACEHOLDER = "to be set by rocmlock init"
#: A new key that parts a comment from the table's header below it.
_BELOW_A_COMMENT = re.compile(
    rf"""(?P<comment>(?:^\n)*(?:^[ \t]*#.*\n)+\n*)(?P<key>.*"{_PLACEHOLDER}"\n)\n*(?=[ \t]*\[)""",
    re.M,
)


def existing_keys(folder: Path) -> set[str]:
    """Return the keys that the settings in a folder already have."""
    table = settings_in(folder)
    return set(table.data) if table else set()


def storable(value: str, reporter: Reporter) -> str:
    """Return a value without its login, since settings are committed, and say where that goes."""
    public = without_logins(value)
    if public != value:
        is_bucket = public.lower().startswith("s3:")
        place = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY" if is_bucket else "~/.netrc"
        reporter.warn(f"the login in {public} was left out; put it in {place}")
    return public


def settings_file(folder: Path, name: str | None) -> Path:
    """Return the file to write: the one named, else the one with settings, else the usual one."""
    existing = settings_in(folder)
    if existing and name and existing.path.name != name:
        raise UsageError(
            f"the settings are in {existing.path.name} already, and only one file may hold them",
            hint=f"leave out --settings, or remove them from {existing.path.name}",
        )
    if existing:
        return existing.path
    return folder / (name or (PYPROJECT if (folder / PYPROJECT).exists() else OWN_FILE))


def init(path: Path, values: Values, environ: Mapping[str, str]) -> Project:
    """Set these keys and leave the rest of the file as it was. Nothing invalid is written."""
    file = TomlFile(path)
    items = {key: _item(value) for key, value in values.items()}
    if path.name == PYPROJECT:
        # At the end, the table comes between no comment and the table that this is about.
        before = disk.read_text(path) if path.exists() else ""
        added = _gap_after(before) + tomlkit.dumps({"tool": {"rocmlock": items}})
        if _is_toml(before + added):
            project = _project_in(path, before + added, environ)
            _append(path, added)
            return project
    for key, rival in (("index", "find-links"), ("find-links", "index")):
        if key in values:
            _settings_table(file).pop(rival, None)
    for key, item in items.items():
        if key not in _settings_table(file):
            _make_room(file, key)
        _settings_table(file)[key] = item
    project = _project_in(path, tomlkit.dumps(file.document), environ)
    file.save()
    return project


def _item(value: str | list[str]) -> object:
    is_long = isinstance(value, list) and len(str(value)) > 60
    return tomlkit.item(value).multiline(True) if isinstance(value, list) and is_long else value


def _gap_after(text: str) -> str:
    """Return the blank line that is still needed between a text and a new table."""
    return "\n" if text.strip() and not text.endswith("\n\n") else ""


def _is_toml(text: str) -> bool:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return False
    return True


def _project_in(path: Path, text: str, environ: Mapping[str, str]) -> Project:
    data = parse_toml(text, path.name)
    settings = data["tool"]["rocmlock"] if path.name == PYPROJECT else data
    return Project.of(Table(path, text, settings), environ)


def _settings_table(file: TomlFile) -> TomlTable:
    table: TomlTable = file.document
    if file.path.name == PYPROJECT:
        table = table["tool"].setdefault("rocmlock", {})
    return table


def _make_room(file: TomlFile, key: str) -> None:
    """Add a key above the comment on the next table. tomlkit would put it below."""
    _settings_table(file)[key] = _PLACEHOLDER
    text = _BELOW_A_COMMENT.sub(r"\g<key>\g<comment>", tomlkit.dumps(file.document))
    file.document = tomlkit.parse(text)


def ignore_work_folder(root: Path, *, may_edit: bool) -> None:
    """Keep the work folder out of git and Docker. Without `may_edit`, no existing file changes."""
    for path in (root / ".gitignore", root / ".dockerignore"):
        if may_edit or not path.exists():
            _add_work_folder_to(path)
    if not may_edit:
        disk.write_atomically(root / WORK / ".gitignore", b"*\n")


def _add_work_folder_to(path: Path) -> None:
    old = path.read_bytes() if path.exists() else b""
    if not re.search(rb"^(\xef\xbb\xbf)?/?%b/?\s*$" % re.escape(WORK.encode()), old, re.M):
        _append(path, f"{WORK}\n")


def _append(path: Path, lines: str) -> None:
    """Add lines to a file, with the line ends that it has."""
    old = path.read_bytes() if path.exists() else b""
    newline = b"\r\n" if b"\r\n" in old else b"\n"
    gap = newline if old and not old.endswith(b"\n") else b""
    disk.write_atomically(path, old + gap + lines.encode().replace(b"\n", newline))
