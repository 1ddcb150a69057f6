"""What is recorded of a base image's files: enough to find its glibc, Pythons and libraries."""

import posixpath
import re
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from rocmlock.image.manifest import decode
from rocmlock.project.platform import Linux
from rocmlock.wheel import elf

_MOST_LINKS = 40
_PYTHON = re.compile(r"(?P<prefix>.*)/bin/python(?P<version>3\.\d+t?)")
_PROCESSORS = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64", "ppc64le": "EM_PPC64"}


class Binary(msgspec.Struct, frozen=True, omit_defaults=True):
    """An `elf.Linking` in a fixed order."""

    kind: tuple[str, int]
    soname: str | None = None
    needed: dict[str, list[str]] = {}
    versions: list[str] = []
    rpath: str | None = None
    runpath: str | None = None
    #: For glibc itself, its minor version.
    glibc: int | None = None

    @classmethod
    def of(cls, linking: elf.Linking, glibc: int | None) -> "Binary":
        needed = {name: sorted(versions) for name, versions in linking.needed.items()}
        kind, versions = (str(linking.kind[0]), linking.kind[1]), sorted(linking.versions)
        return cls(kind, linking.soname, needed, versions, linking.rpath, linking.runpath, glibc)

    @property
    def linking(self) -> elf.Linking:
        needed = {name: set(versions) for name, versions in self.needed.items()}
        versions = set(self.versions)
        return elf.Linking(self.kind, self.soname, needed, versions, self.rpath, self.runpath)


class Python(NamedTuple):
    #: Like `3.12` or `3.13t`.
    version: str
    path: str


class BaseContents(msgspec.Struct, frozen=True):
    """A base's files after all of its layers, by absolute paths that go through no link.

    It offers what the check of shared libraries asks of a file system. Its encoding is a locked
    file, so the same layers must always give the same bytes.
    """

    links: dict[str, str]
    #: The shared libraries and Pythons.
    binaries: dict[str, Binary]
    #: A few small files, such as the linker's cache. Those that only mark a Python are empty.
    texts: dict[str, bytes]

    @classmethod
    def decode(cls, data: bytes, subject: str) -> "BaseContents":
        return decode(data, cls, subject)

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    def real_path(self, path: str) -> str:
        return follow_links(path, self.links.get)

    def read(self, path: str) -> bytes:
        return self.texts.get(self.real_path(path), b"")

    def linking(self, path: str) -> elf.Linking | None:
        found = self.binaries.get(self.real_path(path))
        return found.linking if found else None

    def has_gpu_code(self, path: str) -> bool:
        """Always False: only a wheel's binaries are asked about."""
        return False

    def platform(self, machine: str) -> Linux | None:
        """Return the platform of the system's glibc for a processor like x86_64, if it has one."""
        triplet = f"{machine.replace('ppc', 'powerpc')}-linux-gnu"
        for folder in (f"lib/{triplet}", "lib64", "lib"):
            for root in ("", "/usr"):
                libc = self.binaries.get(self.real_path(f"{root}/{folder}/libc.so.6"))
                if libc and libc.glibc and libc.kind == (_PROCESSORS.get(machine), 64):
                    return Linux(libc.glibc, machine)
        return None

    def pythons(self, search_path: str) -> list[Python]:
        """Return the Pythons that have a standard library, with those on a PATH first."""
        folders = filter(posixpath.isabs, search_path.split(":"))
        named = [f"{folder}/{name}" for folder in folders for name in ("python3", "python")]
        found = []
        for path in dict.fromkeys([*map(self.real_path, named), *self.binaries]):
            if path in self.binaries and (match := _PYTHON.fullmatch(path)):
                prefix, version = match.groups()
                marks = (f"{prefix}/{lib}/python{version}/os.py" for lib in ("lib", "lib64"))
                if any(self.real_path(mark) in self.texts for mark in marks):
                    found.append(Python(version, path))
        return found


def follow_links(path: str, link_at: Callable[[str], str | None]) -> str:
    """Return a path without its links and `..`, as in a container: nothing is above the root."""
    waiting, real, followed = path.split("/")[::-1], "", 0
    while waiting:
        if (part := waiting.pop()) == "..":
            real = real.rpartition("/")[0]
        elif part not in ("", "."):
            target = link_at(f"{real}/{part}") if followed < _MOST_LINKS else None
            if target is None:
                real = f"{real}/{part}"
            else:
                waiting += target.split("/")[::-1]
                real, followed = "" if target.startswith("/") else real, followed + 1
    return real or "/"
