"""Where glibc's dynamic linker would find a library, worked out without running anything.

The order is that of ld.so(8). The subfolders for processor levels are left out, since a library
there has a plain copy too.
"""

import os
import posixpath
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

from rocmlock.wheel import elf

_CACHE_MAGIC = b"glibc-ld.so.cache1.1"
_CACHE_HEADER, _CACHE_ENTRY = struct.Struct("<20xI24x"), struct.Struct("<4xII12x")
GPU_SECTIONS = (".hip_fatbin", ".rocm_kpack_ref")


class Binary(NamedTuple):
    """A shared library or a program."""

    #: Without symbolic links.
    path: str
    #: What `$ORIGIN` stands for: the folder that it was found in, even if as a link.
    origin: str
    linking: elf.Linking


class Files(Protocol):
    """A file system with an environment in it: this machine's, or an image's."""

    def real_path(self, path: str) -> str:
        """Return a path without its symbolic links and `..`."""

    def read(self, path: str) -> bytes:
        """Return a small file's contents, or nothing if it cannot be read."""

    def linking(self, path: str) -> elf.Linking | None:
        """Return what the linker reads in a file, or None if it is absent or no sound binary."""

    def has_gpu_code(self, path: str) -> bool:
        """Whether a binary has code for AMD's GPUs, in itself or in kernel packs."""


class LocalFiles:
    """This machine's `Files`."""

    def __init__(self) -> None:
        self._linking: dict[str, elf.Linking | None] = {}

    def real_path(self, path: str) -> str:
        return os.path.realpath(path)

    def read(self, path: str) -> bytes:
        with suppress(OSError):
            return Path(path).read_bytes()
        return b""

    def linking(self, path: str) -> elf.Linking | None:
        if not os.path.isfile(path):
            return None
        if (real := self.real_path(path)) not in self._linking:
            self._linking[real] = None
            with suppress(OSError, elf.DamagedElf), open(real, "rb") as file:
                self._linking[real] = elf.read_linking(file)
        return self._linking[real]

    def has_gpu_code(self, path: str) -> bool:
        with suppress(OSError, elf.DamagedElf), open(path, "rb") as file:
            return bool(elf.find_sections(file, GPU_SECTIONS))
        return False


class Found(NamedTuple):
    binary: Binary
    #: The entry of LD_LIBRARY_PATH that it was found through, if any.
    through: str | None


class Loader:
    """The dynamic linker of a process with these variables, on a processor like x86_64."""

    def __init__(self, files: Files, environ: Mapping[str, str], processor: str) -> None:
        self._files, self._environ, self._processor = files, environ, processor

    def open(self, path: str) -> Binary | None:
        if not (linking := self._files.linking(path)):
            return None
        origin = self._files.real_path(posixpath.dirname(path))
        return Binary(self._files.real_path(path), origin, linking)

    def find(self, name: str, chain: Sequence[Binary]) -> Found | None:
        """Find a library for the first of `chain`, each of which was loaded for the next."""
        for path, through in self._candidates(name, chain):
            binary = self.open(path)
            if binary and binary.linking.kind == chain[0].linking.kind:
                return Found(binary, through)
        return None

    def preloaded(self, program: Binary) -> list[Binary]:
        """Return the libraries of LD_PRELOAD."""
        names = re.findall(r"[^\s:]+", self._environ.get("LD_PRELOAD", ""))
        return [found.binary for name in names if (found := self.find(name, [program]))]

    def _candidates(self, name: str, chain: Sequence[Binary]) -> Iterator[tuple[str, str | None]]:
        needer = chain[0]
        if "/" in name:
            yield from ((path, None) for path in _expanded(name, needer))
            return
        # An RPATH also serves what its binary loads, and a RUNPATH only the binary itself.
        for binary in chain if needer.linking.runpath is None else ():
            if binary.linking.runpath is None:
                for folder in _expanded(binary.linking.rpath, binary):
                    yield f"{folder}/{name}", None
        for folder in _expanded(self._environ.get("LD_LIBRARY_PATH"), chain[-1], "[:;]"):
            yield f"{folder}/{name}", folder
        for folder in _expanded(needer.linking.runpath, needer):
            yield f"{folder}/{name}", None
        for path in self._cache.get(name, ()):
            yield path, None
        for folder in self._default_folders:
            yield f"{folder}/{name}", None

    @cached_property
    def _cache(self) -> dict[str, list[str]]:
        """The paths that `ldconfig` has noted for each name."""
        # Before glibc 2.32, a table in an older format comes first.
        _, magic, rest = self._files.read("/etc/ld.so.cache").partition(_CACHE_MAGIC)
        data, paths = magic + rest, dict[str, list[str]]()
        with suppress(struct.error, ValueError):
            for number in range(_CACHE_HEADER.unpack_from(data)[0]):
                at = _CACHE_HEADER.size + number * _CACHE_ENTRY.size
                starts = _CACHE_ENTRY.unpack_from(data, at)
                name, path = (os.fsdecode(data[s : data.index(0, s)]) for s in starts)
                paths.setdefault(name, []).append(path)
        return paths

    @cached_property
    def _default_folders(self) -> list[str]:
        """The folders that are built into the linker, which differ between distributions."""
        triplet = f"{self._processor.replace('ppc', 'powerpc')}-linux-gnu"
        if self._files.linking(f"/lib/{triplet}/libc.so.6"):
            return [f"/lib/{triplet}", f"/usr/lib/{triplet}", "/lib", "/usr/lib"]
        return ["/lib64", "/usr/lib64"]


def _expanded(search_path: str | None, owner: Binary, separator: str = ":") -> list[str]:
    """Return the folders of a search path. An empty entry is the working folder."""
    entries = re.split(separator, search_path) if search_path else []
    return [re.sub(r"\$(ORIGIN\b|\{ORIGIN\})", lambda _: owner.origin, e) or "." for e in entries]
