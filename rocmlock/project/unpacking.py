"""Comparing a bundle's settings with those in a folder, and writing them there."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.project.document import OWN_FILE, PYPROJECT
from rocmlock.project.portable import (
    PortableSettings,
    is_in_project,
    lines_of,
    with_mirror,
    without_secrets,
)
from rocmlock.project.project import LOCKS, WORK, Project

_KEEP = "give --keep-settings to write none of the bundle's settings"


@dataclass(frozen=True)
class Comparison:
    """The names of a bundle's files that a folder does not have, and of those that differ there."""

    absent: list[str]
    different: list[str]


def compare(settings: PortableSettings, root: Path, project: Project | None) -> Comparison:
    """Compare the files with those under `root`. Logins and the `mirror` key do not count."""
    if settings.name not in (OWN_FILE, PYPROJECT):
        raise Error(f"the bundle's settings are in {settings.name!r}", hint=_KEEP)
    own = project.settings.name if project else None
    absent, different = [], []
    for name, data in settings.files.items():
        if not is_in_project(name):
            raise Error(f"the bundle would write {name!r}, outside the project's files", hint=_KEEP)
        if not os.path.lexists(root / name):
            absent.append(name)
        elif not _holds(root / name, data, is_settings=name == own):
            different.append(name)
    if own and own not in settings.files:
        different.append(own)
    return Comparison(absent, different)


def _holds(path: Path, expected: bytes, *, is_settings: bool) -> bool:
    if not path.is_file():
        return False
    data = with_mirror(path.name, path.read_bytes(), None) if is_settings else path.read_bytes()
    found, wanted = lines_of(without_secrets(path.name, data)), lines_of(expected)
    if is_settings:  # the `mirror` key may have left a blank line behind
        return list(filter(None, found)) == list(filter(None, wanted))
    return found == wanted


def is_vacant(root: Path, settings: PortableSettings, mirror: str) -> bool:
    """Whether a folder is writable, and holds only bundles, the mirror and what imports leave."""
    expected = {".git", WORK, LOCKS, *(name.split("/")[0] for name in settings.files)}
    return os.access(root, os.W_OK) and all(
        path.name in expected or ".tar" in path.suffixes or Path(mirror).is_relative_to(path)
        for path in root.iterdir()
    )


def to_write(
    settings: PortableSettings, names: list[str], root: Path, project: Project | None
) -> dict[Path, bytes]:
    """Return the new content of these files, or raise Error if one cannot be written safely."""
    contents = {}
    # The settings file comes last, so that it never names a file which is not there yet.
    for name in sorted(names, key=lambda name: name == settings.name):
        if name not in settings.files:
            cause = f"the settings are in {name} here, and in {settings.name} in the bundle"
            raise Error(cause, hint=f"take them out of {name}, or\n{_KEEP}")
        _check_path(root, name)
        contents[root / name] = settings.files[name]
        if name == settings.name and project and project.mirror:
            contents[root / name] = with_mirror(name, settings.files[name], project.mirror)
    return contents


def _check_path(root: Path, name: str) -> None:
    path = root
    for part in name.split("/"):
        path /= part
        is_right_kind = path.is_file() if path == root / name else path.is_dir()
        if path.is_symlink() or (path.exists() and not is_right_kind):
            obstacle = "a symlink" if path.is_symlink() else "in the way"
            cause = f"cannot write {name}: {path.relative_to(root)} is {obstacle}"
            raise Error(cause, hint=f"remove it, or {_KEEP}")


@contextmanager
def written(contents: Mapping[Path, bytes]) -> Iterator[None]:
    """Write the files. If that or the block fails, put back what was there, even on a full disk."""
    with ExitStack() as backups, ExitStack() as undo:
        for path, data in contents.items():
            for folder in reversed(path.parents):
                if not folder.exists():
                    folder.mkdir()
                    undo.callback(_remove_if_empty, folder)
            undo.callback(backups.enter_context(disk.backup(path)))
            disk.write_atomically(path, data)
        yield
        undo.pop_all()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
