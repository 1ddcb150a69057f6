"""This machine's copies of a remote mirror's files. Anything here can be fetched again."""

import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from rocmlock.errors import UsageError
from rocmlock.mirror.folder import INCOMING
from rocmlock.mirror.layout import FileId

SIZE_VARIABLE = "ROCMLOCK_CACHE_SIZE"
_DEFAULT_SIZE = "50GB"
_ABANDONED_AFTER = 7 * 86400


class Cache:
    def __init__(self, root: Path) -> None:
        self.incoming = root / INCOMING
        self._root = root
        self._limit = _parse_size(os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE)
        self._has_grown = False

    def find(self, file: FileId) -> Path | None:
        path = self._root / file.key
        if not path.is_file():
            return None
        with suppress(OSError):
            os.utime(path.parent)  # the file's own time belongs to its hard links too
        return path

    def keep(self, path: Path, file: FileId) -> Path:
        """Takes over a file in `incoming`."""
        kept = self._root / file.key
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
            files = list(self._root.glob("files/*/*"))
            total = 0
            for file in sorted(files, key=lambda file: -file.parent.stat().st_mtime):
                total += file.stat().st_size
                if total > self._limit:
                    shutil.rmtree(file.parent)


def _parse_size(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt]?)(i?)b?", text.strip().lower())):
        raise UsageError(f"{SIZE_VARIABLE}={text} is not a size", hint="write it like 50GB")
    base: int = 1024 if match[3] else 1000
    return float(match[1]) * float(base ** " kmgt".index(match[2] or " "))
