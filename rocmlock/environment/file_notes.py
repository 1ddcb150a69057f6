"""Noticing that an installed file is gone or has changed, without reading those that have not.

The checksum is the CRC in the wheel's own directory. So no file is read at the install, and a
careless RECORD raises no false alarm. This finds accidents. It is no defence against someone who
can write to the environment, and so to these notes.
"""

import os
import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from rocmlock import disk, limits

_FILE = "rocmlock-files.json"


class _Note(NamedTuple):
    size: int
    mtime_ns: int
    crc: int


class FileNotes:
    """Each file that rocmlock installed, by its package and its path from site-packages.

    A file that several wheels hold belongs to the one that was installed last.
    """

    def __init__(self, venv: Path, site: Path) -> None:
        self._path, self._site = venv / _FILE, site
        self._notes: dict[str, dict[str, _Note]] = {}
        self._is_saved = True

    def load(self) -> "FileNotes":
        with suppress(FileNotFoundError, msgspec.DecodeError):
            data = self._path.read_bytes()
            self._notes = msgspec.json.decode(data, type=dict[str, dict[str, _Note]])
        return self

    def save(self) -> None:
        if not self._is_saved:
            disk.write_atomically(self._path, msgspec.json.encode(self._notes), durable=False)

    @property
    def packages(self) -> Collection[str]:
        return self._notes.keys()

    def forget(self, names: Collection[str]) -> None:
        self._notes = {name: notes for name, notes in self._notes.items() if name not in names}
        self._is_saved = False

    def add(self, name: str, crcs: Mapping[str, int | None]) -> None:
        """Note a package's files as they are now. Those without a CRC are read."""
        for others in self._notes.values():
            for path in others.keys() & crcs.keys():
                del others[path]
        notes = ((path, self._note(path, crc)) for path, crc in crcs.items() if _lasts(path))
        self._notes[name] = {path: note for path, note in notes if note}
        self._is_saved = False

    def accept(self, paths: Collection[str]) -> None:
        """Note the new bytes of files that rocmlock itself has changed."""
        for notes in self._notes.values():
            for path in notes.keys() & set(paths):
                notes[path] = self._note(path) or notes[path]
        self._is_saved = False

    def changed(self, name: str) -> list[str]:
        """Return a package's files that are missing or have other bytes.

        A file that only has another time, as after a copy, is noted with that one.
        """
        notes, changed = self._notes.get(name, {}), []
        for path, noted in notes.items():
            now = self._note(path, noted.crc)
            if now == noted:
                continue
            if now and now.size == noted.size and self._note(path) == now:
                notes[path], self._is_saved = now, False
            else:
                changed.append(path)
        return sorted(changed)

    def _note(self, path: str, crc: int | None = None) -> _Note | None:
        file = f"{self._site}/{path}"
        try:
            found = os.stat(file)
            return _Note(found.st_size, found.st_mtime_ns, _crc_of(file) if crc is None else crc)
        except OSError:
            return None


def _lasts(path: str) -> bool:
    """Whether a path is a file that neither Python nor an installer rewrites."""
    return not path.endswith(("/", ".dist-info/RECORD")) and "__pycache__/" not in path


def _crc_of(path: str) -> int:
    crc = 0
    with open(path, "rb") as file:
        while chunk := file.read(limits.MIB):
            crc = zlib.crc32(chunk, crc)
    return crc
