"""A project's settings, and the files that they read, on their way to another site.

They travel without logins and without the `mirror` key, because each site has its own.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import tomlkit

from rocmlock import disk, limits, urls
from rocmlock.errors import Error, UsageError
from rocmlock.logins import without_logins
from rocmlock.progress import Reporter
from rocmlock.project.document import OWN_FILE, PYPROJECT, parse_toml
from rocmlock.project.lines import chooser
from rocmlock.project.project import LOCKS, WORK, Project
from rocmlock.project.pyproject import BUILD_FILES, PyProject
from rocmlock.project.requirements import logical_lines

#: A login whose secret comes from the environment.
_VARIABLE_LOGIN = re.compile(r"(?<=://)(?:(?:[\w.%-]+|\$\{\w+\}):)?\$\{\w+\}@")
_QUERY = re.compile(r"""(https?://[^\s"'?#]+)\?([^\s"'#;]*)""")
_KEEP = "give --keep-settings to write none of the bundle's settings"


@dataclass(frozen=True, kw_only=True)
class PortableSettings:
    """The files that decide whether a project's locks are current."""

    #: Which of the files holds the settings.
    name: str
    #: By their paths from the project's folder.
    files: Mapping[str, bytes]
    #: What else `sync` needs, in words.
    not_carried: tuple[str, ...]


def pack(project: Project, reporter: Reporter) -> PortableSettings:
    """Read a project's files, and tell the user what stays behind."""
    files, not_carried = {}, []
    for name in files_read(project):
        if not is_in_project(name):
            not_carried.append(f"{name}, which is not one of the project's own files")
            continue
        limits.TEXT_FILE.check((project.root / name).stat().st_size, name, UsageError)
        data = (project.root / name).read_bytes()
        if name == project.settings.name and project.mirror:
            data = with_mirror(name, data, None)
        files[name] = without_secrets(name, data)
        if files[name] != data:
            reporter.warn(f"{name} is bundled without the logins and queries of its addresses")
            if _changes_a_digest(project, project.root / name, files[name]):
                not_carried.append(f"the original {name}, without which the lock is stale")
    not_carried += [f"the value of ${{{name}}}" for name in sorted(set(_variables(project)))]
    for path in sorted(_source_folders(project, installed_only=True)):
        not_carried.append(f"the source code in `{os.path.relpath(path, project.root)}`")
    return PortableSettings(name=project.settings.name, files=files, not_carried=tuple(not_carried))


def files_read(project: Project) -> list[str]:
    """Return the settings file and every file that it leads to, from the project's folder."""
    paths = {project.settings, *project.requirement_files}
    for folder in project.folders | _source_folders(project):
        paths.update(PyProject.read(folder).files)
    if project.folders and (project.root / PYPROJECT).is_file():
        paths.add(project.root / PYPROJECT)  # its [tool.uv] applies to every folder
    return sorted({os.path.relpath(path, project.root) for path in paths})


def is_in_project(name: str) -> bool:
    """Whether a path stays inside the project's folder, and out of git's."""
    return "\0" not in name and {"", ".", "..", ".git"}.isdisjoint(name.lower().split("/"))


def without_secrets(name: str, data: bytes) -> bytes:
    """Return a file without the logins and queries of its addresses. `${NAME}` is no secret."""
    # A query in these is seldom an index's, and any change to them makes a lock stale.
    keeps_queries = PurePosixPath(name).name in BUILD_FILES[1:]

    def cleaned(line: str) -> str:
        literal = _VARIABLE_LOGIN.sub("", line)
        if without_logins(literal) != literal:
            line = without_logins(line)
        return line if keeps_queries else _QUERY.sub(_without_query, line)

    text, encoding = _decoded(data)
    clean = "\n".join(map(cleaned, text.split("\n")))
    return data if clean == text else clean.encode(encoding)


def _without_query(address: re.Match[str]) -> str:
    """Put in a query's place the digest that locks know it by. One of variables alone can stay."""
    values = (pair.partition("=")[2] for pair in address[2].split("&"))
    if all(map(urls.VARIABLE.fullmatch, values)):
        return address[0]
    digest = urls.query_digest(address[2])
    return address[1] + (f"?{urls.QUERY_DIGEST}={digest}" if digest else "")


def with_mirror(name: str, data: bytes, mirror: str | None) -> bytes:
    """Return a settings file with this `mirror` key, or with none."""
    document = tomlkit.parse(_decoded(data)[0])
    table: MutableMapping[str, Any] = document
    if name == PYPROJECT:
        table = table["tool"]["rocmlock"]
    if mirror:
        table["mirror"] = mirror
    else:
        table.pop("mirror", None)
    return document.as_string().encode()


def lines_of(data: bytes) -> list[str]:
    """Return a file's lines, whatever its encoding and line ends."""
    return _decoded(data)[0].splitlines()


def _decoded(data: bytes) -> tuple[str, str]:
    """Return a file's text and encoding. Latin-1 stands in for any that is not Unicode."""
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding), encoding
    except UnicodeDecodeError:
        return data.decode("latin-1"), "latin-1"


def _source_folders(project: Project, *, installed_only: bool = False) -> set[Path]:
    return {
        path
        for target in project.targets
        for source in target.sources.values()
        if source.layout == "folder" and not (installed_only and source.install == "none")
        if (path := urls.local_path(source.url or ""))
    }


def _changes_a_digest(project: Project, path: Path, data: bytes) -> bool:
    """Whether other content in this file would change a hash that the lock has of a folder."""
    for folder in map(PyProject.read, _source_folders(project)):
        if path == folder.folder / PYPROJECT:
            changed = replace(folder, data=parse_toml(_decoded(data)[0], folder.shown))
            if changed.digest != folder.digest:
                return True
        elif path in folder.files:
            return True
    return False


def _variables(project: Project) -> Iterator[str]:
    """Yield the variables in requirements files without which those cannot be read."""
    for path in project.requirement_files:
        for _, line in logical_lines("\n".join(lines_of(path.read_bytes()))):
            if not re.match(r"-i|-f|--(extra-)?index-url|--find-links", line):
                needed = re.sub(r"\S+://\S+", lambda address: chooser(address[0]), line)
                yield from set(urls.VARIABLE.findall(needed)) - {"PROJECT_ROOT"}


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
