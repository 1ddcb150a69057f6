"""Reading and replacing `locks/TARGET/`."""

import os
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.lockfile import pylock
from rocmlock.lockfile.lock import Lock
from rocmlock.lockfile.pip_files import pip_files

PYLOCK = "pylock.toml"
_PREFLIGHT = "preflight.py"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def lock_names(locks: Path) -> list[str]:
    return sorted(path.parent.name for path in locks.glob(f"[!.]*/{PYLOCK}"))


def read_lock(folder: Path) -> Lock | None:
    if not (folder / PYLOCK).exists():
        return None
    text = disk.read_text(folder / PYLOCK, Error)
    return pylock.parse(text, os.path.relpath(folder / PYLOCK))


def contents(lock: Lock) -> dict[str, str]:
    preflight = Path(__file__).with_name(_PREFLIGHT).read_text("utf-8")
    return {PYLOCK: pylock.render(lock), **pip_files(lock), _PREFLIGHT: preflight}


def altered_files(folder: Path, lock: Lock) -> list[str]:
    """Files that are missing or do not follow from the lock. Any release's preflight will do."""
    return [
        name
        for name, text in contents(lock).items()
        if not (folder / name).is_file()
        or (name != _PREFLIGHT and disk.read_text(folder / name, Error) != text)
    ]


def write_locks(locks: Path, changed: Iterable[Lock]) -> None:
    """All folders are drafted before any is replaced, and each is replaced in one step."""
    for abandoned in locks.glob(f"{disk.TEMPORARY}*"):
        shutil.rmtree(abandoned)
    with ExitStack() as drafts:
        swaps = []
        for lock in changed:
            folder = locks / lock.target
            draft = drafts.enter_context(disk.draft_of(folder))
            if folder.exists():
                shutil.copytree(folder, draft)
            for name, text in contents(lock).items():
                disk.write_atomically(draft / name, text.encode())
            disk.flush(draft)
            swaps.append((draft, folder))
        for draft, folder in swaps:
            _swap_in(draft, folder)
            disk.flush(locks)


def _swap_in(draft: Path, folder: Path) -> None:
    import ctypes

    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    if not folder.exists():
        draft.rename(folder)
    elif not exchange or exchange(
        _AT_FDCWD, bytes(draft), _AT_FDCWD, bytes(folder), _RENAME_EXCHANGE
    ):
        # Without Linux's exchange, go file by file: `lock` repairs the rest from pylock.toml.
        for file in sorted(filter(Path.is_file, draft.iterdir()), key=lambda f: f.name != PYLOCK):
            file.replace(folder / file.name)
