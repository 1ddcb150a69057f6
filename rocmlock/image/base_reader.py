"""Reading a base image's layers once, for its `BaseContents`. Nothing is unpacked.

Memory grows only with what is recorded, which has a limit. One library at a time is copied to a
temporary file, because its tables are at its end.
"""

import posixpath
import re
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import msgspec

from rocmlock import disk, limits
from rocmlock.image import tars
from rocmlock.image.contents import BaseContents, Binary, follow_links
from rocmlock.image.manifest import check_digest
from rocmlock.limits import MIB
from rocmlock.wheel import elf

_BINARY = re.compile(r"(\.so(\.[^/]*)?|/bin/python[\d.t]*)$")
_TEXT = re.compile(r"/etc/ld\.so\.cache|(/etc|/usr/lib)/os-release|/opt/rocm.*/\.info/version")
#: That these exist shows a standard library, and a pip.
_LANDMARK = re.compile(r"/(python3\.\d+t?/os\.py|pip/__main__\.py|pip-[^/]*\.whl)$")
_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_LARGEST_TEXT, _LARGEST_IN_MEMORY = 4 * MIB, 8 * MIB
#: About what an entry takes in memory, beside its text.
_ENTRY_COST = 200

#: A link's target, a binary, or a small file's bytes.
_Recorded = str | Binary | bytes


@dataclass(slots=True)
class _Node:
    """A recorded file, or a folder that leads to one."""

    #: The last layer that wrote it, or anything in it.
    layer: int
    value: _Recorded | None = None
    children: dict[str, "_Node"] = field(default_factory=dict)


class BaseReader:
    """Give it each layer in order, and then ask for the `contents`."""

    def __init__(self, scratch: Path, subject: str) -> None:
        self._scratch, self._subject = scratch, subject
        self._root = _Node(0)
        self._layer = self._members = self._unpacked = self._recorded = 0

    def add_layer(self, path: Path, diff_id: str) -> None:
        """Apply a layer, and check it against the digest that the image's config gives."""
        self._layer += 1
        subject = f"layer {self._layer} of {self._subject}"
        with tars.decompressed(path, subject) as unpacked, disk.writing_in(self._scratch):
            stream = tars.HashingReader(unpacked, self._unpacked, self._subject)
            for member in tars.members(stream, subject):
                self._members += 1
                limits.IMAGE_MEMBERS.check(self._members, self._subject)
                self._apply(member, stream, subject)
            check_digest(stream.digest(), diff_id, subject)
        self._unpacked += stream.tell()

    def contents(self) -> BaseContents:
        found = dict(_walk(self._root, ""))
        return BaseContents(
            links={path: value for path, value in found.items() if isinstance(value, str)},
            binaries={path: value for path, value in found.items() if isinstance(value, Binary)},
            texts={path: value for path, value in found.items() if isinstance(value, bytes)},
        )

    def _apply(self, member: tarfile.TarInfo, stream: tars.HashingReader, subject: str) -> None:
        if not (written := tars.inside(member.name, subject)):
            return
        path = self._locate(written, subject)
        folder, name = posixpath.split(path)
        parent = self._find(folder)
        if name.startswith(_WHITEOUT):
            if parent:
                hidden = list(parent.children) if name == _OPAQUE else [name[len(_WHITEOUT) :]]
                self._hide(parent, hidden)
            return
        value = self._value_of(member, path, stream, subject)
        # Anything replaces what had its name, except that two folders are merged.
        if parent and (old := parent.children.get(name)):
            if old.value is not None or not member.isdir():
                del parent.children[name]
        if value is not None and _is_text(path) and (not member.issym() or _is_text(value)):
            self._record(path, value)

    def _locate(self, written: str, subject: str) -> str:
        """Return where a member lands, which may be through links among its folders."""
        limits.PATH_DEPTH.check(written.count("/"), f"a path in {subject}")
        folder, name = posixpath.split(written)
        path = posixpath.join(follow_links(folder, self._link_at), name)
        limits.PATH_DEPTH.check(path.count("/"), f"a path in {subject}")
        return path

    def _link_at(self, path: str) -> str | None:
        node = self._find(path)
        return node.value if node and isinstance(node.value, str) else None

    def _find(self, path: str) -> _Node | None:
        node: _Node | None = self._root
        for part in filter(None, path.split("/")):
            if not (node := node and node.children.get(part)):
                break
        return node

    def _hide(self, folder: _Node, names: list[str]) -> None:
        """Remove what lower layers have under these names. A whiteout spares its own layer."""
        for name in names:
            if node := folder.children.get(name):
                if node.layer < self._layer:
                    del folder.children[name]
                else:
                    self._hide(node, list(node.children))

    def _record(self, path: str, value: _Recorded) -> None:
        node = self._root
        for part in path[1:].split("/"):
            if part not in node.children:
                node.children[part] = _Node(self._layer)
                self._recorded += _ENTRY_COST
            node.value, node = None, node.children[part]
            node.layer = self._layer
        node.value = value
        self._recorded += len(path) + len(msgspec.json.encode(value))
        subject = f"the list of links and libraries in {self._subject}"
        limits.IMAGE_CONTENTS.check(self._recorded, subject)

    def _value_of(
        self, member: tarfile.TarInfo, path: str, stream: tars.HashingReader, subject: str
    ) -> _Recorded | None:
        if member.issym():
            return member.linkname
        if member.islnk():
            original = self._find(self._locate(tars.inside(member.linkname, subject), subject))
            return original.value if original else None
        if not member.isfile() or member.issparse():
            return None
        if _LANDMARK.search(path):
            return b""
        if _TEXT.fullmatch(path) and member.size <= _LARGEST_TEXT:
            return b"".join(tars.read_chunks(stream, member.size, subject))
        if _BINARY.search(path) and member.size > len(elf.MAGIC):
            return self._read_binary(member.size, stream, subject)
        return None

    def _read_binary(self, size: int, stream: tars.HashingReader, subject: str) -> Binary | None:
        if stream.read(len(elf.MAGIC)) != elf.MAGIC:
            return None
        limits.UNPACKED.check(size, f"a library in {subject}")
        with tempfile.SpooledTemporaryFile(_LARGEST_IN_MEMORY, dir=str(self._scratch)) as file:
            file.write(elf.MAGIC)
            for chunk in tars.read_chunks(stream, size - len(elf.MAGIC), subject):
                file.write(chunk)
            try:
                linking = elf.read_linking(file)
            except elf.DamagedElf:
                return None
            return Binary.of(linking, _glibc(file, linking))


def _glibc(file: IO[bytes], linking: elf.Linking) -> int | None:
    """Return the minor version if a library is glibc. Not every release adds a symbol version."""
    if linking.soname != "libc.so.6":
        return None
    file.seek(0)
    if stated := re.search(rb"release version 2\.(\d{1,2})\b", file.read(_LARGEST_IN_MEMORY)):
        return int(stated[1])
    defined = (re.fullmatch(r"GLIBC_2\.([0-9]{1,2})", version) for version in linking.versions)
    return max((int(match[1]) for match in defined if match), default=None)


def _is_text(name: object) -> bool:
    """Whether a name is UTF-8. No library is looked for under any other."""
    return not re.search("[\ud800-\udfff]", str(name))


def _walk(node: _Node, path: str) -> Iterator[tuple[str, _Recorded]]:
    if node.value is not None:
        yield path, node.value
    for name in sorted(node.children):
        yield from _walk(node.children[name], f"{path}/{name}")
