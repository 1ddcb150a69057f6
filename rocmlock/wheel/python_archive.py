"""Checking an archive of CPython in python-build-standalone's `install_only` layout.

Nothing in it is unpacked or run, so any machine can lock it. The rules are stricter than Python's
own filter, because the Dockerfile lines give the archive to a plain `tar`, as root.
"""

import re
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import IO, NamedTuple

from rocmlock import limits
from rocmlock.errors import Error
from rocmlock.wheel import elf
from rocmlock.wheel.archive import DamagedArchive, open_tar, read_to_the_end, tar_members

_TOP = "python"
_PROGRAM = f"{_TOP}/bin/python3"
_BINARY = re.compile(r"python/(bin/python3[\d.]*t?|lib/libpython3\.\d+t?\.so[\d.]*)")
_HEADER = re.compile(r"python/include/python3\.\d+t?/patchlevel\.h")
_VERSION = re.compile(rb'#define\s+PY_VERSION\s+"(3\.\d+\.\d+(?:(?:a|b|rc)\d+)?)\+?"')
_MOST_LINKS = 40
_HINT = "set `interpreter` to an `install_only` archive of python-build-standalone,\n"
_HINT += "or to one with that layout"


class PythonFacts(NamedTuple):
    """Which Python an archive holds."""

    #: Like 3.13.1, 3.13.1t or 3.15.0rc1.
    version: str
    #: Like x86_64.
    machine: str
    #: The symbol versions that its program and library need, like `GLIBC_2.17`.
    needs: set[str]


class _Unfit(Exception):
    """Why an archive cannot serve."""


def read_python(path: Path, filename: str) -> PythonFacts:
    """Read a whole archive. Raises Error unless it is sound, and holds a CPython for glibc."""
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    try:
        if not is_gzip:
            raise _Unfit("it is not compressed with gzip")
        contents = _Contents()
        with open_tar(path, filename) as tar:
            for member in tar_members(tar, filename):
                contents.add(member, tar)
            read_to_the_end(tar, filename)
        contents.check_links()
        return contents.facts()
    except DamagedArchive as damage:
        raise Error(damage.cause, hint="get it again, or name another in `interpreter`") from None
    except _Unfit as unfit:
        raise Error(f"{filename} cannot be the Python: {unfit}", hint=_HINT) from None


class _Contents:
    """What has been seen of an archive."""

    def __init__(self) -> None:
        self._files: set[str] = set()
        self._folders: set[str] = set()
        self._links: dict[str, str] = {}
        self._binaries: dict[str, tuple[str, elf.Needs]] = {}
        self._version: str | None = None

    def add(self, member: tarfile.TarInfo, tar: tarfile.TarFile) -> None:
        name = _inside(member.name)
        # With no member written over a link or through one, the order of unpacking cannot matter.
        parents = [name[: found.start()] for found in re.finditer("/", name)]
        if any(place in self._links for place in (name, *parents)):
            raise _Unfit(f"{name!r} would be written through a link")
        if member.isdir():
            parents.append(name)
        elif name in self._folders or (member.issym() and name in self._files):
            raise _Unfit(f"it holds {name!r} twice")
        elif member.issym():
            self._links[name] = member.linkname
        elif member.islnk():
            if (original := _inside(member.linkname)) not in self._files:
                raise _Unfit(f"{name!r} is a hard link to no file of its own")
            self._files.add(name)
            if original in self._binaries:
                self._binaries[name] = self._binaries[original]
        elif member.isfile() and (content := tar.extractfile(member)):
            self._files.add(name)
            self._read(name, member.size, content)
        else:
            raise _Unfit(f"{name!r} is a device or a pipe")
        self._folders.update(parents)

    def check_links(self) -> None:
        for name in self._links:
            self._resolve(name)

    def facts(self) -> PythonFacts:
        if (program := self._resolve(_PROGRAM)) not in self._files:
            raise _Unfit(f"it has no {_PROGRAM}")
        if program not in self._binaries:
            raise _Unfit(f"its {_PROGRAM} is no program for Linux")
        if not self._version:
            raise _Unfit("it has no patchlevel.h that gives CPython's version")
        line = f"{_TOP}/lib/python{'.'.join(self._version.split('.')[:2])}"
        suffix = "t" if f"{line}t/os.py" in self._files else ""
        if f"{line}{suffix}/os.py" not in self._files:
            raise _Unfit(f"it has no standard library in {line}")
        if any(name.startswith(f"{_TOP}/rocmlock") for name in (*self._links, *self._folders)):
            raise _Unfit(f"the names {_TOP}/rocmlock* are taken")
        if any(re.search(r"/_sysconfigdata[^/]*musl", name) for name in self._files):
            raise _Unfit("it is built for musl, and the wheels need glibc")
        needs = set[str]().union(*(needs.versions for _, needs in self._binaries.values()))
        return PythonFacts(self._version + suffix, self._binaries[program][0], needs)

    def _read(self, name: str, size: int, content: IO[bytes]) -> None:
        if _HEADER.fullmatch(name):
            limits.METADATA.check(size, name)
            if found := _VERSION.search(content.read()):
                self._version = found[1].decode()
        elif _BINARY.fullmatch(name):
            with tempfile.TemporaryFile() as copy:  # going back in a gzip stream starts it anew
                shutil.copyfileobj(content, copy)
                try:
                    self._binaries[name] = elf.read_machine(copy), elf.read_needs(copy)
                except elf.DamagedElf:
                    self._binaries.pop(name, None)

    def _resolve(self, name: str) -> str:
        """Follow links as the kernel would, and return where a path leads."""
        done: list[str] = []
        waiting, followed = name.split("/"), 0
        while waiting:
            if (part := waiting.pop(0)) == "..":
                done = done[:-1]
            elif part not in ("", "."):
                done.append(part)
            if (target := self._links.get("/".join(done))) is not None:
                done, waiting, followed = done[:-1], target.split("/") + waiting, followed + 1
            if not done or (target or "").startswith("/"):
                raise _Unfit(f"the link {name!r} leads outside its folder")
            if followed > _MOST_LINKS:
                raise _Unfit(f"the link {name!r} leads in a circle")
        return "/".join(done)


def _inside(name: str) -> str:
    """Return a member's path, which must be plain and start with the top folder."""
    parts = name.split("/")
    if ".." in parts or name.startswith("/"):
        raise _Unfit(f"{name!r} would land outside its folder")
    if parts[0] != _TOP or "." in parts or "" in parts:
        raise _Unfit(f"{name!r} is not a plain path in the folder {_TOP}/")
    return name
