"""Reading and replacing `locks/TARGET/`."""

import re
import shutil
import tomllib
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.lockfile import formats
from rocmlock.lockfile.formats import format_1
from rocmlock.lockfile.journal import Journal
from rocmlock.lockfile.lock import Lock

PYLOCK = "pylock.toml"
_PREFLIGHT = "preflight.py"
_LAYER_FILES = "layer-*.txt"
#: Notes, and what git, editors and Python leave behind. No build runs or reads these.
_INERT = re.compile(
    r"(?!layer-).*\.txt|.*\.(md|rst|orig|bak|swp)|.*~|[A-Z]+|\.git\w+|\.DS_Store|__pycache__"
)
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
    """Return the files that are missing, edited or left over, which writing the lock mends.

    Raises Error for a foreign file, which that would not mend.
    """
    expected = contents(lock)
    _refuse_foreign_files(folder, expected)
    altered = [name for name, text in expected.items() if not _holds(folder / name, text)]
    return altered + sorted(_old_layers(folder, expected))


def require_writable(folder: Path, lock: Lock) -> None:
    """Raise Error if a folder holds a file that would stop `write_locks`."""
    _refuse_foreign_files(folder, contents(lock))


def _refuse_foreign_files(folder: Path, own: Collection[str]) -> None:
    """Raise Error for a file that rocmlock did not write, and that could steer a build.

    The Dockerfile lines copy the whole folder, and run Python, pip and uv in it as root. A `re.py`
    there would be imported, and a `uv.toml` obeyed.
    """
    known = {*own, *_old_layers(folder, own)}

    def is_foreign(path: Path) -> bool:
        if path.name in known:
            return path.is_dir() and not path.is_symlink()
        return path.is_symlink() or not _INERT.fullmatch(path.name)

    if foreign := sorted(filter(is_foreign, folder.glob("*"))):
        raise Error(
            "a lock's folder holds foreign files, which a build could run or read",
            *(f"{folder.parent.name}/{folder.name}/{path.name}" for path in foreign),
            hint="move them out of that folder, or delete them",
        )


def _old_layers(folder: Path, own: Collection[str]) -> list[str]:
    """Return the layer files that rocmlock wrote for another lock."""
    header = format_1.export([])
    others = (path for path in folder.glob(_LAYER_FILES) if path.name not in own)
    return [path.name for path in others if (_text_of(path) or "").startswith(header)]


def _holds(path: Path, expected: str) -> bool:
    """Whether a file says what it should. A formatter may have laid out the TOML anew."""
    text = _text_of(path)
    if text is None or text == expected or path.name != PYLOCK:
        return text == expected
    return tomllib.loads(text) == tomllib.loads(expected)


def _text_of(path: Path) -> str | None:
    """Return the text of a plain file. A link may lead elsewhere in a build, so it has none."""
    with suppress(Error):
        if path.is_file() and not path.is_symlink():
            return disk.read_text(path, Error)
    return None


def write_locks(locks: Path, changed: Collection[Lock]) -> None:
    """Write lock folders, and note each change so that `rollback` can undo it."""
    if changed:
        journal = Journal(locks.parent)
        for lock in changed:
            journal.push(readable_lock(locks / lock.target), lock)
        journal.save()
    replace_folders(locks, changed)


def replace_folders(locks: Path, changed: Collection[Lock]) -> None:
    """Draft all the folders first, and then replace each in one step."""
    for abandoned in disk.drafts_in(locks):
        shutil.rmtree(abandoned)
    with ExitStack() as drafts:
        swaps = []
        for lock in changed:
            folder, files = locks / lock.target, contents(lock)
            _refuse_foreign_files(folder, files)
            draft = drafts.enter_context(disk.draft_of(folder))
            if folder.exists():
                replaced = shutil.ignore_patterns(*files, _LAYER_FILES)
                shutil.copytree(folder, draft, symlinks=True, ignore=replaced)
            for name, text in files.items():
                disk.write_atomically(draft / name, text.encode())
                if _text_of(folder / name) is not None:
                    shutil.copymode(folder / name, draft / name)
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
        files = sorted(filter(Path.is_file, draft.iterdir()), key=lambda f: f.name != PYLOCK)
        for file in files:
            file.replace(folder / file.name)
        for name in _old_layers(folder, [file.name for file in files]):
            (folder / name).unlink()
