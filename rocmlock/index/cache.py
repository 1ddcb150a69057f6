"""Documents that are kept between runs, such as index pages. Any of them can be had again."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from rocmlock import disk

Kind = Literal["pages", "metadata", "bytecode", "notes"]
_DIGEST_SIZE = 32


class DocumentCache:
    """Small files, held to `limit` bytes together by dropping the least recently used."""

    def __init__(self, root: Path, limit: float) -> None:
        self._root, self._limit = root, limit
        self._has_grown = False

    def get(self, kind: Kind, key: str) -> bytes | None:
        """Return a document, unless it is missing or was cut short by a crash."""
        path, content = self._path(kind, key), b""
        with suppress(OSError):
            content = path.read_bytes()
            os.utime(path)
        digest, data = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
        return data if hashlib.sha256(data).digest() == digest else None

    def put(self, kind: Kind, key: str, data: bytes) -> None:
        with suppress(OSError):
            content = hashlib.sha256(data).digest() + data
            disk.write_atomically(self._path(kind, key), content, durable=False)
            self._has_grown = True

    def trim(self) -> None:
        """Drop the least recently used documents beyond the limit."""
        if not self._has_grown:
            return
        with suppress(OSError):  # another run is trimming too
            paths = (path for kind in get_args(Kind) for path in self._root.glob(f"{kind}/*"))
            found, total = {path: path.stat() for path in paths}, 0
            for path in sorted(found, key=lambda path: -found[path].st_mtime_ns):
                total += found[path].st_size
                if total > self._limit:
                    path.unlink()

    def _path(self, kind: Kind, key: str) -> Path:
        return self._root / kind / hashlib.sha256(key.encode()).hexdigest()
