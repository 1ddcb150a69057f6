"""Reading and replacing `locks/TARGET/`."""

import shutil
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import tomli

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import Lock

PYLOCK = "pylock.toml"
_PREFLIGHT = "preflight.py"
_LAYER_FILES = "layer-*.txt"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def lock_names(locks: Path) -> list[str]:
    """Return the names of the folders that hold a lock."""
    return sorted(path.parent.name for path in locks.glob(f"[!.]*/{PYLOCK}"))


def read_lock(folder: Path) -> Lock | None:
    """Return the lock in a target's folder, or None if it has none."""
    if not (folder / PYLOCK).exists():
        return None
    text = disk.read_text(folder / PYLOCK, Error)
    return formats.parse(text, f"{folder.parent.name}/{folder.name}/{PYLOCK}")


def readable_lock(folder: Path) -> Lock | None:
    """Return the lock in a target's folder, or None if it has none or that is damaged."""
    with suppress(Error):
        return read_lock(folder)
    return None


def read_locks(locks: Path) -> dict[str, Lock]:
    """Return every lock in the working tree, by the name of its folder."""
    found = ((name, read_lock(locks / name)) for name in lock_names(locks))
    return {name: lock for name, lock in found if lock}


def contents(lock: Lock) -> dict[str, str]:
    """Return the text of each file in a lock's folder."""
    text = formats.render(lock)
    exports = formats.exports(lock, formats.id_of_text(text))
    return {PYLOCK: text, **exports, _PREFLIGHT: formats.preflight(lock)}


def altered_files(folder: Path, lock: Lock) -> list[str]:
    """Return the files that are missing or edited."""
    return [name for name, text in contents(lock).items() if not _holds(folder / name, text)]


def _holds(path: Path, expected: str) -> bool:
    """Whether a file says what it should. A formatter may have laid out the TOML anew."""
    if not path.is_file():
        return False
    if path.name == _PREFLIGHT:  # any release's will do
        return True
    text = disk.read_text(path, Error)
    if text == expected:
        return True
    return path.name == PYLOCK and tomli.loads(text) == tomli.loads(expected)


def write_locks(locks: Path, changed: Iterable[Lock]) -> None:
    """Write lock folders. All are drafted first, and then each is replaced in one step."""
    for abandoned in locks.glob(f"{disk.TEMPORARY}*"):
        shutil.rmtree(abandoned)
    with ExitStack() as drafts:
        swaps = []
        for lock in changed:
            folder = locks / lock.target
            draft = drafts.enter_context(disk.draft_of(folder))
            if folder.exists():
                shutil.copytree(folder, draft, ignore=shutil.ignore_patterns(_LAYER_FILES))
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
