"""This machine's copies of a remote mirror's files. Anything here can be fetched again."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from rocmlock.mirror.backends.base import INCOMING
from rocmlock.mirror.layout import file_key
from rocmlock.mirror.records import FileId

_ABANDONED_AFTER = 7 * 86400


class Cache:
    """A folder of files, held to `limit` bytes by dropping the least recently used."""

    def __init__(self, root: Path, limit: float) -> None:
        self.incoming = root / INCOMING
        self._root = root
        self._limit = limit
        self._has_grown = False

    def find(self, file: FileId) -> Path | None:
        """Return the cached copy of a file, unchecked, and mark it as used."""
        path = self._root / file_key(file)
        if not path.is_file():
            return None
        with suppress(OSError):
            os.utime(path.parent)
        return path

    def files(self) -> list[Path]:
        """Return all cached files, unchecked."""
        return list(self._root.glob("files/*/*"))

    def keep(self, path: Path, file: FileId) -> Path:
        """Move a file from `incoming` into the cache, and return its new path."""
        kept = self._root / file_key(file)
        kept.parent.mkdir(parents=True, exist_ok=True)
        os.replace(path, kept)
        self._has_grown = True
        return kept

    def trim(self) -> None:
        """Drop the least recently used files beyond the limit."""
        if not self._has_grown:
            return
        with suppress(FileNotFoundError):  # another run is trimming too
            for partial in self.incoming.iterdir():
                if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER:
                    partial.unlink()
            total = 0
            for file in sorted(self.files(), key=lambda file: -file.parent.stat().st_mtime):
                total += file.stat().st_size
                if total > self._limit:
                    shutil.rmtree(file.parent)
