"""`init`: write the settings, and keep the working folder out of git and Docker."""

import re
from collections.abc import Mapping
from pathlib import Path

import tomlkit

from rocmlock import disk
from rocmlock.errors import UsageError
from rocmlock.logins import without_logins
from rocmlock.progress import Reporter
from rocmlock.project.document import OWN_FILE, PYPROJECT, Table, parse_toml, settings_in
from rocmlock.project.project import WORK, Project
from rocmlock.project.toml_file import TomlFile

Values = Mapping[str, str | list[str]]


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
    table: dict[str, object] = file.document
    if path.name == PYPROJECT:
        tools = file.document.setdefault("tool", tomlkit.table(True))
        table = tools.setdefault("rocmlock", tomlkit.table())
    for key, rival in (("index", "find-links"), ("find-links", "index")):
        if key in values:
            table.pop(rival, None)
    for key, value in values.items():
        is_long = isinstance(value, list) and len(str(value)) > 60
        table[key] = (
            tomlkit.item(value).multiline(True) if isinstance(value, list) and is_long else value
        )
    text = tomlkit.dumps(file.document)
    data = parse_toml(text, path.name)
    project = Project.of(
        Table(path, text, data["tool"]["rocmlock"] if path.name == PYPROJECT else data), environ
    )
    file.save()
    return project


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
        newline = b"\r\n" if b"\r\n" in old else b"\n"
        gap = newline if old and not old.endswith(b"\n") else b""
        disk.write_atomically(path, old + gap + WORK.encode() + newline)
