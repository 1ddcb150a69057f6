"""The file locks by which commands share one environment: a turn to change it, and holds on it.

Both files lie in the environment, since several checkouts and targets may use the same one. Where
the file system has no locks, every command goes ahead.
"""

import fcntl
import os
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rocmlock import disk
from rocmlock.errors import Error, abridged
from rocmlock.progress import Reporter

TURN = "rocmlock-turn"
_HELD = "rocmlock-held"
#: Lists the bytes that the enclosing `run` commands have locked.
_VARIABLE = "ROCMLOCK_HOLDS"
#: NFS servers may take no larger offset.
_BYTES = 2**31 - 1
#: Shell scripts reuse the low descriptors, and closing ours would end the hold.
_LOWEST_DESCRIPTOR = 200


@contextmanager
def turn(venv: Path, reporter: Reporter) -> Iterator[int]:
    """Wait until no other command is changing an environment, and yield the lock's descriptor."""
    venv.mkdir(parents=True, exist_ok=True)
    with _opened(venv / TURN) as descriptor:
        if not _take(descriptor, fcntl.LOCK_NB):
            reporter.say(f"waiting for another rocmlock in {venv}")
            _take(descriptor)
        try:
            yield descriptor
        finally:
            if not (venv / "pyvenv.cfg").exists():  # no environment came of it
                with suppress(OSError):
                    (venv / TURN).unlink()
                    venv.rmdir()


@contextmanager
def turn_if_free(venv: Path) -> Iterator[bool]:
    """Take the turn unless that means waiting, and yield whether it was taken."""
    if not all(map(disk.can_write, (venv, venv / TURN))):
        yield False
        return
    with _opened(venv / TURN) as descriptor:
        yield _take(descriptor, fcntl.LOCK_NB)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        yield descriptor
    finally:
        with suppress(OSError):  # closing would leave a lock to any daemon that a child started
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _take(descriptor: int, flags: int = 0) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
    except OSError as failure:
        return not isinstance(failure, BlockingIOError)
    return True


class Holds:
    """The claims of running commands on an environment's packages.

    Each `run` has a shared lock on one byte of a file, for which it needs no right to write. The
    lock survives `exec`, and ends with that process. Whoever replaces a package locks every byte
    but those of the commands that it was itself started from.
    """

    def __init__(self, venv: Path, environ: Mapping[str, str]) -> None:
        self._path = venv / _HELD
        words = environ.get(_VARIABLE, "").split()
        self._enclosing = sorted({int(word) % _BYTES for word in words if word.isdecimal()})
        self._byte = random.SystemRandom().randrange(_BYTES)
        self._descriptor: int | None = None

    def prepare(self) -> None:
        """Create the file, so that commands which may not write here can hold it too."""
        if not self._path.exists():
            self._path.touch()

    def take(self) -> None:
        """Hold the environment for this process. This waits while a package is being replaced."""
        with suppress(OSError):
            with self._path.open("rb") as file:
                self._descriptor = fcntl.fcntl(file, fcntl.F_DUPFD, _LOWEST_DESCRIPTOR)
            fcntl.lockf(self._descriptor, fcntl.LOCK_SH, 1, self._byte)

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    @property
    def variables(self) -> dict[str, str]:
        """What tells a rocmlock inside the command that this hold is its own."""
        if self._descriptor is None:
            return {}
        return {_VARIABLE: " ".join(map(str, [*self._enclosing, self._byte]))}

    @contextmanager
    def kept_out(self, replaced: Sequence[str]) -> Iterator[None]:
        """Keep commands out while these packages are replaced. Raises Error if one is running."""
        if not replaced or not self._path.exists():
            yield
            return
        with self._path.open("r+b") as file:
            starts = [0, *(byte + 1 for byte in self._enclosing)]
            try:
                for start, end in zip(starts, [*self._enclosing, _BYTES], strict=True):
                    if start < end:
                        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, end - start, start)
            except (BlockingIOError, PermissionError):
                raise self._in_use(replaced) from None
            except OSError:
                pass  # this file system has no locks
            yield

    def _in_use(self, replaced: Sequence[str]) -> Error:
        return Error(
            f"a command is still running in {self._path.parent}",
            f"it would lose its {', '.join(abridged(replaced, 5))}",
            f"`fuser -v {self._path}` lists those on this machine",
            hint="wait for it or, to give each lock an environment of its own, set\n"
            'venv = ".rocmlock/{target}/{lock}"',
        )
