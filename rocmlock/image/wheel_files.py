"""The files that pip would install from a wheel, as the entries of a layer."""

import csv
import io
import os
import posixpath
import re
import stat
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterator
from functools import cached_property

from installer.scripts import Script

from rocmlock import limits
from rocmlock.image.layer_stream import Deflated, Entry
from rocmlock.image.places import VENV, VENV_PYTHON, site_packages
from rocmlock.wheel.archive import DamagedArchive, member_chunks, script_entry_points
from rocmlock.wheel.artifact import Artifact
from rocmlock.wheel.edit import record_hash

_LOCAL_HEADER = struct.Struct("<4s22x2H")
_SHEBANG = b"#!python"
_CALLABLE = re.compile(r"(?P<module>[\w.]+)\s*:\s*(?P<name>[\w.]+)\s*(\[.*\])?")
_IS_ENCRYPTED = 1


class WheelFiles:
    """An open wheel in the venv of a Python like 3.13t. Paths are absolute ones in the image.

    Every method raises DamagedArchive for a wheel that could write outside the venv.
    """

    def __init__(self, archive: zipfile.ZipFile, wheel: Artifact, python: str) -> None:
        self._archive, self._wheel, self._python = archive, wheel, python
        self._site = site_packages(python)

    def fingerprints(self) -> dict[str, int]:
        """Return, for each file, a number that differs if its bytes or its mode do."""
        found = {path: m.CRC * 2 + _is_executable(m) for path, m in self.copied.items()}
        return found | {e.path: zlib.crc32(data) * 2 + e.is_executable for e, data in self._made}

    def entries(self, part: int, parts: int, without: Collection[str]) -> Iterator[Entry]:
        """Yield the files of one of several parts, which are about equal in size."""
        for path, member in self.copied.items():
            if member.header_offset * parts // self._wheel.size == part and path not in without:
                yield Entry(path, member.file_size, self._content(member), _is_executable(member))
        if part == parts - 1:
            yield from (entry for entry, _ in self._made if entry.path not in without)
            yield Entry.of(f"{self._site}/{self._dist_info}/RECORD", self._record())

    def modules(self) -> dict[str, zipfile.ZipInfo]:
        """Return the members that pip would compile."""
        in_site = f"{self._site}/"
        return {p: m for p, m in self.copied.items() if p.endswith(".py") and p.startswith(in_site)}

    @cached_property
    def copied(self) -> dict[str, zipfile.ZipInfo]:
        """The members that are installed as they are, in the order of their bytes."""
        made = {entry.path for entry, _ in self._made} | {f"{self._site}/{self._dist_info}/RECORD"}
        return {path: member for path, member in self._members.items() if path not in made}

    @cached_property
    def _members(self) -> dict[str, zipfile.ZipInfo]:
        files = [member for member in self._archive.filelist if not member.is_dir()]
        if sum(member.compress_size for member in files) > self._wheel.size:
            raise self._damaged("its members overlap")
        placed = {self._place(member.filename): member for member in files}
        folders = {path.rpartition("/")[0] for path in placed}
        for path, member in placed.items():
            limits.UNPACKED.check(member.file_size, f"{member.filename} in {self._wheel.filename}")
            is_outside = not 0 <= member.header_offset < self._wheel.size
            if path in folders or member.flag_bits & _IS_ENCRYPTED or is_outside:
                raise self._damaged(f"{member.filename!r} cannot be unpacked")
        return dict(sorted(placed.items(), key=lambda pair: pair[1].header_offset))

    def _place(self, name: str) -> str:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        folder: str | None = self._site
        if parts and parts[0].endswith(".data"):
            folder, parts = self._schemes.get("".join(parts[1:2])), parts[2:]
        # In a layer, a name that starts with `.wh.` deletes a file of the layers below.
        is_unsafe = name.startswith("/") or ".." in parts or "/.wh." in f"/{name}"
        if is_unsafe or not (folder and parts):
            raise self._damaged(f"{name!r} would land outside its folder")
        if folder == VENV and parts[0] == "lib64":  # in a venv, that is a link
            parts[0] = "lib"
        return "/".join([folder, *parts])

    @cached_property
    def _schemes(self) -> dict[str, str]:
        headers = f"{VENV}/include/site/python{self._python.removesuffix('t')}/{self._wheel.name}"
        places = {"scripts": f"{VENV}/bin", "data": VENV, "headers": headers}
        return places | dict.fromkeys(("purelib", "platlib"), self._site)

    @cached_property
    def _dist_info(self) -> str:
        names = self._archive.namelist()
        found = {name for name in names if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)}
        if len(found) != 1:
            raise self._damaged(f"it has {len(found)} METADATA files")
        return found.pop().partition("/")[0]

    @cached_property
    def _made(self) -> list[tuple[Entry, bytes]]:
        """The files that the installer writes itself, but for RECORD."""
        files = {f"{self._site}/{self._dist_info}/INSTALLER": (b"rocmlock\n", False)}
        for path, member in self._members.items():
            if re.match(r"[^/]+\.data/scripts/", member.filename) and self._has_shebang(member):
                body = self._read(member).partition(b"\n")[2]
                files[path] = f"#!{VENV_PYTHON}\n".encode() + body, _is_executable(member)
        files |= {f"{VENV}/bin/{name}": (data, True) for name, data in self._scripts()}
        return [(Entry.of(p, data, is_executable=x), data) for p, (data, x) in files.items()]

    def _has_shebang(self, member: zipfile.ZipInfo) -> bool:
        with self._archive.open(member) as file:
            return file.read(len(_SHEBANG)) == _SHEBANG

    def _scripts(self) -> Iterator[tuple[str, bytes]]:
        if not (member := self._archive.NameToInfo.get(f"{self._dist_info}/entry_points.txt")):
            return
        for name, value in script_entry_points(self._read(member)):
            call = _CALLABLE.fullmatch(value)
            if not call or "/" in name or name.startswith("."):
                raise self._damaged(f"the script {name!r} cannot be made")
            script = Script(name, call["module"], call["name"], "console")
            yield name, (data := script.generate(VENV_PYTHON, "posix")[1])
            if name == "pip":
                yield f"pip{self._python.removesuffix('t')}", data

    def _record(self) -> bytes:
        """Return RECORD with the installed paths. As in pip, the wheel's own hashes are kept."""
        name = f"{self._dist_info}/RECORD"
        member = self._archive.NameToInfo.get(name)
        lines = self._read(member).decode(errors="replace").splitlines() if member else []
        try:
            listed = {row[0]: row[1] for row in csv.reader(lines) if len(row) > 1}
        except csv.Error:
            raise self._damaged("its RECORD cannot be read") from None
        rows = [(p, listed.get(m.filename, ""), m.file_size) for p, m in self.copied.items()]
        rows += [(entry.path, record_hash([data]), entry.size) for entry, data in self._made]
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerows(sorted((self._from_site(path), *rest) for path, *rest in rows))
        writer.writerow([name, "", ""])
        return text.getvalue().encode()

    def _from_site(self, path: str) -> str:
        inside = path.removeprefix(f"{self._site}/")
        return inside if inside != path else posixpath.relpath(path, self._site)

    def _read(self, member: zipfile.ZipInfo) -> bytes:
        limits.DOCUMENT.check(member.file_size, f"{member.filename} in {self._wheel.filename}")
        return b"".join(member_chunks(self._archive, member))

    def _content(self, member: zipfile.ZipInfo) -> Iterator[bytes] | Deflated:
        if member.compress_type == zipfile.ZIP_DEFLATED and member.file_size:
            return Deflated(self._wheel.filename, member.CRC, self._packed(member))
        return self._unpacked(member)

    def _unpacked(self, member: zipfile.ZipInfo) -> Iterator[bytes]:
        size = 0
        try:
            for chunk in member_chunks(self._archive, member):
                size += len(chunk)
                yield chunk
        except (zipfile.BadZipFile, EOFError, NotImplementedError) as failure:
            raise self._damaged(str(failure)) from None
        if size != member.file_size:
            raise self._damaged(f"{member.filename} has another size than is listed")

    def _packed(self, member: zipfile.ZipInfo) -> Iterator[bytes]:
        """Yield a member's deflate stream. Going through zipfile would double the time."""
        assert self._archive.fp
        descriptor = self._archive.fp.fileno()
        header = os.pread(descriptor, _LOCAL_HEADER.size, member.header_offset)
        magic, *lengths = _LOCAL_HEADER.unpack(header.ljust(_LOCAL_HEADER.size))
        if magic != b"PK\3\4":
            raise self._damaged(f"{member.filename} is not where it is listed")
        start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        end = start + member.compress_size
        for position in range(start, end, limits.MIB):
            yield os.pread(descriptor, min(limits.MIB, end - position), position)

    def _damaged(self, why: str) -> DamagedArchive:
        return DamagedArchive(self._wheel.filename, why)


def _is_executable(member: zipfile.ZipInfo) -> bool:
    mode = member.external_attr >> 16
    return stat.S_ISREG(mode) and bool(mode & 0o111)
