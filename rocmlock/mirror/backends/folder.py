"""Storage in a folder."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rocmlock import disk
from rocmlock.limits import MIB
from rocmlock.mirror.backends.base import Entry, Missing, ReadOnly, Write
from rocmlock.progress import Advance

#: The folder for unfinished writes, which are moved to their key once they are complete.
INCOMING = "incoming"


def is_shared(root: Path) -> bool:
    """Whether a mirror's folder is writable by its group."""
    return root.is_dir() and bool(root.stat().st_mode & stat.S_IWGRP)


class FolderBackend:
    """A Backend whose keys are files under `root`."""

    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self.folder: Path | None = root
        self._root = root

    def stat(self, key: str) -> Entry | None:
        try:
            found = (self._root / key).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        return Entry(key, found.st_size, found.st_mtime)

    def stream(self, key: str, write: Write, start: int = 0, end: int | None = None) -> None:
        try:
            file = (self._root / key).open("rb")
        except (FileNotFoundError, NotADirectoryError):
            raise Missing from None
        with file:
            file.seek(start)
            while chunk := file.read(MIB if end is None else min(MIB, end - file.tell())):
                write(chunk)

    def stream_range(self, key: str, write: Write, start: int, end: int) -> None:
        self.stream(key, write, start, end)

    def list(self, prefix: str) -> list[Entry]:
        def fail(failure: OSError) -> None:
            # os.walk would skip an unreadable folder, and gc would then delete what it refers to.
            if not isinstance(failure, FileNotFoundError):
                raise failure

        keys = sorted(
            Path(folder, name).relative_to(self._root).as_posix()
            for folder, _, names in os.walk(self._root / prefix, onerror=fail)
            for name in names
        )
        return [entry for key in keys if (entry := self.stat(key))]

    def folders(self, prefix: str) -> set[str]:
        try:
            return {path.name for path in (self._root / prefix).iterdir() if path.is_dir()}
        except FileNotFoundError:
            return set()

    def write(self, key: str, data: bytes, *, replace: bool = True) -> bool:
        with self._draft() as draft:
            draft.write_bytes(data)
            return self._commit(draft, key, replace)

    def upload(self, key: str, path: Path, advance: Advance) -> None:
        with self._draft() as draft:
            disk.link_or_copy(path, draft)
            draft.chmod(draft.stat().st_mode & 0o444)
            advance(draft.stat().st_size)
            self._commit(draft, key, replace=True)

    def delete(self, key: str) -> None:
        path = self._root / key
        with self._translate_errors():
            path.unlink(missing_ok=True)
        # rmdir fails at the first parent that is not empty. The top-level folder always stays.
        with suppress(OSError):
            for _ in range(key.count("/") - 1):
                path = path.parent
                path.rmdir()

    def close(self) -> None:
        pass

    def _commit(self, draft: Path, key: str, replace: bool) -> bool:
        """Put a finished draft at its key, durably. Return False if it may not replace one."""
        path = self._root / key
        if is_shared(self._root):
            draft.chmod(draft.stat().st_mode | self._root.stat().st_mode & 0o044)
        disk.flush(draft)
        self._make_folder(path.parent)
        try:
            if replace:
                os.replace(draft, path)
            else:
                os.link(draft, path)
        except FileExistsError:
            return False
        for folder in path.parents[: key.count("/") + 1]:
            disk.flush(folder)
        return True

    def _make_folder(self, folder: Path) -> None:
        """Create a folder. In a shared mirror it gets the root's mode, whatever the umask."""
        folder.mkdir(parents=True, exist_ok=True)
        if not is_shared(self._root):
            return
        while folder != self._root:
            if not is_shared(folder) and folder.stat().st_uid == os.getuid():
                folder.chmod(self._root.stat().st_mode)
            folder = folder.parent

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        with self._translate_errors():
            self._make_folder(self._root / INCOMING)
            with disk.draft_in(self._root / INCOMING) as draft:
                yield draft

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Turn a permission error or a read-only file system into ReadOnly."""
        try:
            yield
        except OSError as failure:
            if failure.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
                raise ReadOnly(self.location, str(failure.strerror)) from None
            raise
