"""Storage in a folder."""

import errno
import os
import stat
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.limits import MIB
from rocmlock.mirror.backends.base import (
    INCOMING,
    Backend,
    Capabilities,
    Entry,
    Missing,
    ReadOnly,
    Write,
)
from rocmlock.progress import Advance


def _is_shared(root: Path) -> bool:
    """Whether a mirror's folder is writable by its group."""
    return root.is_dir() and bool(root.stat().st_mode & stat.S_IWGRP)


def _make_folder(root: Path, folder: Path) -> None:
    """Create a folder of a mirror. In a shared one it has the root's mode, whatever the umask.

    It has that mode from its first moment. A chmod afterwards would shut other users out until
    then, and for good if this process died in between.
    """
    if not _is_shared(root):
        folder.mkdir(parents=True, exist_ok=True)
        return
    mode = root.stat().st_mode
    existing = next(path for path in (folder, *folder.parents) if path.is_dir())
    # The mirror may have been opened to its group after this user first wrote to it.
    for path in (existing, *existing.parents)[: len(existing.parts) - len(root.parts)]:
        if not _is_shared(path) and path.stat().st_uid == os.getuid():
            path.chmod(mode)
    if existing == folder:
        return
    # All threads share one umask, so only another process can safely have a wider one.
    command = ["mkdir", "-p", "--", str(folder)]
    done = subprocess.run(command, umask=~mode & 0o077, capture_output=True, text=True)
    if done.returncode:
        if not os.access(existing, os.W_OK):
            raise ReadOnly(str(root), done.stderr.strip())
        hint = "check the free space and the permissions there"
        raise Error(f"cannot write to the mirror {root}", done.stderr.strip(), hint=hint)


class FolderBackend(Backend):
    """A Backend whose keys are files under `root`."""

    capabilities = Capabilities(reads_in_place=True, links_uploads=True)

    def __init__(self, root: Path) -> None:
        self.location = str(root)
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

    def path_of(self, key: str) -> Path:
        return self._root / key

    def incoming(self) -> Path:
        _make_folder(self._root, self._root / INCOMING)
        return self._root / INCOMING

    def _commit(self, draft: Path, key: str, replace: bool) -> bool:
        """Put a finished draft at its key, durably. Return False if it may not replace one."""
        path = self._root / key
        if _is_shared(self._root):
            draft.chmod(draft.stat().st_mode | self._root.stat().st_mode & 0o044)
        disk.flush(draft)
        _make_folder(self._root, path.parent)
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

    @contextmanager
    def _draft(self) -> Iterator[Path]:
        with self._translate_errors(), disk.draft_in(self.incoming()) as draft:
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
