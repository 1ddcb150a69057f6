"""Storage that is read through, and never written."""

from pathlib import Path

from rocmlock.mirror.backends.base import Backend, Entry, Write
from rocmlock.mirror.backends.folder import FolderBackend
from rocmlock.progress import Advance


class OverlayBackend(Backend):
    """A Backend that shows the keys of `lower`, and keeps all writes in a scratch folder."""

    def __init__(self, lower: Backend, scratch: Path) -> None:
        self.location = lower.location
        self._lower, self._upper = lower, FolderBackend(scratch)

    def stat(self, key: str) -> Entry | None:
        return self._upper.stat(key) or self._lower.stat(key)

    def stream(self, key: str, write: Write, start: int = 0, end: int | None = None) -> None:
        layer = self._upper if self._upper.stat(key) else self._lower
        layer.stream(key, write, start, end)

    def stream_range(self, key: str, write: Write, start: int, end: int) -> None:
        layer = self._upper if self._upper.stat(key) else self._lower
        layer.stream_range(key, write, start, end)

    def list(self, prefix: str) -> list[Entry]:
        entries = {e.key: e for layer in (self._lower, self._upper) for e in layer.list(prefix)}
        return [entries[key] for key in sorted(entries)]

    def folders(self, prefix: str) -> set[str]:
        return self._lower.folders(prefix) | self._upper.folders(prefix)

    def write(self, key: str, data: bytes, *, replace: bool = True) -> bool:
        return (replace or not self.stat(key)) and self._upper.write(key, data, replace=replace)

    def upload(self, key: str, path: Path, advance: Advance) -> None:
        self._upper.upload(key, path, advance)

    def delete(self, key: str) -> None:
        self._upper.delete(key)

    def close(self) -> None:
        self._lower.close()
