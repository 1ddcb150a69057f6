"""File operations that survive being interrupted."""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from rocmlock import limits
from rocmlock.errors import Error, UsageError
from rocmlock.progress import Reporter

TEMPORARY = ".tmp-"
#: The errno values of a disk that is full, or over the user's quota.
FULL = (errno.ENOSPC, errno.EDQUOT)


def read_text(path: Path, error: type[Error] = UsageError, *, any_unicode: bool = False) -> str:
    """Read a file that a person edits, without its BOM and with plain newlines.

    It must be UTF-8. With `any_unicode`, the UTF-16 that PowerShell writes will do too.
    """
    try:
        limits.TEXT_FILE.check(path.stat().st_size, str(path), error)
        return path.read_text(
            json.detect_encoding(path.read_bytes()) if any_unicode else "utf-8-sig"
        )
    except UnicodeDecodeError as failure:
        line = failure.object.count(b"\n", 0, failure.start) + 1
        raise error(f"{path} is not UTF-8 text (line {line})", hint="save it as UTF-8") from None
    except OSError as failure:
        raise error(f"cannot read {path}: {failure.strerror}", hint="check the path") from None


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def can_write(path: Path) -> bool:
    """Whether a path may be written to or, if it does not exist, created."""
    return os.access(next(filter(os.path.exists, (path, *path.absolute().parents))), os.W_OK)


def flush(path: Path) -> None:
    """Make a file's bytes, or a folder's entries, durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Name `folder` in the error if the disk fills up. A failed write() names no path itself."""
    try:
        yield
    except OSError as failure:
        if failure.errno in FULL and not failure.filename:
            failure.filename = str(folder)
        raise


def draft_of(path: Path) -> AbstractContextManager[Path]:
    """Yield an unused name that can be renamed to `path`."""
    return draft_in(path.parent)


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """Yield an unused name in `folder`. Whatever still has that name afterwards is removed."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / (TEMPORARY + os.urandom(8).hex())
    try:
        with writing_in(folder):
            yield draft
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        else:
            draft.unlink(missing_ok=True)


def drafts_in(folder: Path) -> list[Path]:
    """Return the drafts in a folder, such as those of a command that was killed."""
    return list(folder.glob(TEMPORARY + "[0-9a-f]" * 16))


@contextmanager
def backup(path: Path, folder: Path | None = None) -> Iterator[Callable[[], object]]:
    """Yield a function that makes a file what it is now, or absent, and needs no free space.

    The file must be replaced meanwhile, and not written in place. It is kept under a second name in
    `folder`, which must be on its file system, or else beside it.
    """
    path = path.resolve()
    if not path.exists():
        yield lambda: path.unlink(missing_ok=True)
        return
    with draft_in(folder or path.parent) as kept:
        link_or_copy(path, kept)
        if not kept.samefile(path):
            shutil.copymode(path, kept)
        yield lambda: kept.replace(path)


@contextmanager
def output_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that the user named, as `tar -f` would, but replace a regular one in one step.

    It follows a symbolic link, keeps the mode, writes into a pipe or device, and makes no folder.
    """
    real = Path(os.path.realpath(path))
    is_descriptor = path.parent.resolve().is_relative_to("/proc")
    is_regular = os.access(path, os.W_OK) and path.is_file()
    is_new = not path.exists() and not real.is_symlink()
    if is_descriptor or not (is_regular or is_new) or not os.access(real.parent, os.W_OK):
        with path.open("wb") as stream:
            yield stream
        return
    with draft_of(real) as draft:
        with draft.open("wb") as stream:
            if is_regular:
                shutil.copymode(real, draft)
            yield stream
        flush(draft)
        draft.replace(real)


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Replace a file in one step, keeping its mode. `durable` also flushes it to disk."""
    path = path.resolve()
    with draft_of(path) as draft:
        draft.write_bytes(data)
        if path.exists():
            shutil.copymode(path, draft)
        if durable:
            flush(draft)
        os.replace(draft, path)


def link_or_copy(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination)
    except OSError:
        shutil.copyfile(source, destination)


@contextmanager
def exclusive(path: Path, waiting: Callable[[], None] = lambda: None) -> Iterator[int]:
    """Hold a file lock against other processes and threads, and yield its descriptor.

    If the holder dies, the lock ends with the last child that was given the descriptor.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        if not _lock(descriptor, path, fcntl.LOCK_NB):
            waiting()
            _lock(descriptor, path)
        try:
            yield descriptor
        finally:
            # Closing would leave it to any daemon that a child started, such as a compiler cache.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        os.close(descriptor)


def _lock(descriptor: int, path: Path, flags: int = 0) -> bool:
    """Take a file lock. Return False if another holder has it and `flags` say not to wait."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
    except BlockingIOError:
        return False
    except OSError as failure:
        raise Error(
            f"file locking does not work in {path.parent}: {failure.strerror}",
            hint="use a folder on another file system, or mount this one with locks:\n"
            "`flock` on Lustre, and without `nolock` on NFS",
        ) from None
    return True


def taking_turns(path: Path, reporter: Reporter) -> AbstractContextManager[int]:
    """Hold a project's lock file, and tell the user if another command has it."""
    return exclusive(path, lambda: reporter.say("waiting for another rocmlock here"))


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[Path]:
    """Yield a temporary folder, and remove it afterwards."""
    with (
        tempfile.TemporaryDirectory(
            prefix="rocmlock-", dir=parent, ignore_cleanup_errors=True
        ) as folder,
        writing_in(Path(folder)),
    ):
        yield Path(folder)


class Scratch:
    """One command's temporary folder. It is created when it is first needed."""

    def __init__(self) -> None:
        self._root: tempfile.TemporaryDirectory[str] | None = None
        self._creating = threading.Lock()

    def close(self) -> None:
        if self._root:
            self._root.cleanup()

    def lasting_folder(self) -> Path:
        """Return an empty folder that lasts until `close`."""
        return Path(tempfile.mkdtemp(dir=self._parent()))

    def folder(self) -> AbstractContextManager[Path]:
        """Yield an empty folder, and remove it afterwards."""
        return scratch_folder(self._parent())

    def _parent(self) -> str:
        with self._creating:
            if self._root is None:
                self._root = tempfile.TemporaryDirectory(
                    prefix="rocmlock-", ignore_cleanup_errors=True
                )
            return self._root.name
