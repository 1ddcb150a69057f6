"""The wheels that uv has unpacked on this machine, kept by hash for the next environment.

    uv/           uv's cache, which has one archive folder for each wheel that it has unpacked
    entries.json  the archive of each sha256, from the least recently used to the most
    find-links    a link to the wheel folder of the current install

uv finds an archive through a pointer file, whose path comes from the `--find-links` address and the
wheel's name. Hence the one address for every project. uv never looks at the unpacked files again,
and environments hold hard links to them. So each install starts without pointers, and gets back
those of its own wheels whose files are as uv left them. One file lock covers all of this.
"""

import hashlib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from rocmlock import disk
from rocmlock.environment.removal import remove_path
from rocmlock.errors import Error
from rocmlock.progress import Reporter
from rocmlock.wheel.artifact import Artifact

#: The parts of uv's cache that hold no pointer. Any other part is deleted before an install.
_LASTING = ("archive-v", "interpreter-v", "sdists-v", ".lock", ".gitignore", "CACHEDIR.TAG")


class UvCache(msgspec.Struct, frozen=True):
    """What to give uv for one install."""

    folder: Path
    find_links: Path
    #: File locks that uv must keep, should it outlive rocmlock.
    held: tuple[int, ...] = ()


class _Entry(msgspec.Struct, frozen=True):
    #: Both paths are relative to uv's cache.
    archive: str
    pointer: str
    pointer_bytes: bytes
    #: A hard link has the mode that its file was created with.
    umask: int
    size: int
    fingerprint: str


class UnpackedWheels:
    """A folder of unpacked wheels, held to `limit` bytes by dropping the least recently used."""

    def __init__(self, root: Path, limit: float, umask: int, reporter: Reporter) -> None:
        self._root, self._limit, self._reporter = root.resolve(), limit, reporter
        self._uv, self._index = self._root / "uv", self._root / "entries.json"
        self._umask = umask

    @contextmanager
    def uv_cache(
        self, venv: Path, folder: Path, wheels: Sequence[Artifact], reusable: Collection[str]
    ) -> Iterator[UvCache | None]:
        """Yield a cache for installing wheels of `folder` by hash, or None if it cannot serve.

        An unpacked wheel is offered only if its sha256 is in `reusable`. Unless the block raises,
        what uv has unpacked is kept.
        """
        with ExitStack() as stack:
            try:
                cache = self._open(stack, folder) if self._suits(venv) else None
                entries = self._read() if cache else {}
                for wheel in wheels:
                    entry = entries.pop(wheel.sha256, None)
                    if entry and wheel.sha256 in reusable and self._offer(wheel, entry):
                        entries[wheel.sha256] = entry
            except (OSError, Error):  # read-only, full, or without file locks
                cache = None
            if not cache:
                stack.close()
                yield None
                return
            try:
                yield cache
                with suppress(OSError):  # the install is done, and needs no cache
                    entries.update(self._new_entries(wheels))
            finally:
                with suppress(OSError):
                    self._save_and_trim(entries)

    def hashes(self) -> set[str]:
        """Return the sha256 of each wheel that is here now. Another install may change that."""
        with suppress(OSError):
            return set(self._read())
        return set()

    def _suits(self, venv: Path) -> bool:
        """Whether it is this user's own, and hard links from it can reach an environment."""
        nearest = next(filter(os.path.exists, (self._root, *self._root.parents))).stat()
        is_near = nearest.st_dev == venv.stat().st_dev
        return self._limit > 0 and is_near and nearest.st_uid == os.geteuid()

    def _open(self, stack: ExitStack, folder: Path) -> UvCache:
        waiting = "waiting for another install on this machine"
        turn = disk.exclusive(self._root / "lock", lambda: self._reporter.say(waiting))
        held = stack.enter_context(turn)
        self._uv.mkdir(exist_ok=True)
        for path in self._uv.iterdir():
            if not path.name.startswith(_LASTING):
                remove_path(path)
        link = self._root / "find-links"
        remove_path(link)
        link.symlink_to(folder.absolute())
        return UvCache(self._uv, link, (held,))

    def _read(self) -> dict[str, _Entry]:
        try:
            return msgspec.json.decode(self._index.read_bytes(), type=dict[str, _Entry])
        except (FileNotFoundError, msgspec.DecodeError):
            return {}

    def _offer(self, wheel: Artifact, entry: _Entry) -> bool:
        """Let uv find an unpacked wheel. Return False if it is not fit for that."""
        archive, pointer = self._uv / entry.archive, self._uv / entry.pointer
        if entry.umask != self._umask or not archive.is_dir():
            return False
        if _measure(archive) != (entry.size, entry.fingerprint):
            self._reporter.warn(
                f"{wheel.name} was edited in another environment; "
                "`sync --reinstall` there undoes that"
            )
            return False
        pointer.parent.mkdir(parents=True, exist_ok=True)
        pointer.write_bytes(entry.pointer_bytes)
        return True

    def _new_entries(self, wheels: Sequence[Artifact]) -> Iterator[tuple[str, _Entry]]:
        """Yield what uv has just unpacked, by hash. That is nothing if its layout has changed."""
        inside = f"{self._uv}/"
        for index in self._uv.glob("wheels-v*/index/*"):
            for wheel in wheels:
                # Beside each pointer that it writes, uv puts a link to the archive.
                for link in _links_in(f"{index}/{wheel.name}"):
                    archive = os.path.normpath(os.path.join(link, "..", os.readlink(link)))
                    with open(f"{link}.rev", "rb") as pointer:
                        paths = archive.removeprefix(inside), pointer.name.removeprefix(inside)
                        entry = _Entry(*paths, pointer.read(), self._umask, *_measure(archive))
                    if re.fullmatch(r"archive-v\d+/[^/]+", entry.archive):
                        yield wheel.sha256, entry

    def _save_and_trim(self, entries: dict[str, _Entry]) -> None:
        """Keep the newest entries that fit, and delete every other archive."""
        kept = {sha256: entry for sha256, entry in entries.items() if entry.size <= self._limit}
        total = sum(entry.size for entry in kept.values())
        while total > self._limit:
            total -= kept.pop(next(iter(kept))).size
        for draft in self._root.glob(f"{disk.TEMPORARY}*"):
            draft.unlink()
        try:
            disk.write_atomically(self._index, msgspec.json.encode(kept), durable=False)
        finally:  # a full disk needs this most
            archives = {entry.archive for entry in kept.values()}
            for bucket in self._uv.glob("archive-v*"):
                for name in os.listdir(bucket):
                    if f"{bucket.name}/{name}" not in archives:
                        remove_path(bucket / name)
            for draft in self._uv.glob(".tmp*"):
                remove_path(draft)


def _links_in(folder: str) -> list[str]:
    with suppress(FileNotFoundError), os.scandir(folder) as children:
        return [child.path for child in children if child.is_symlink()]
    return []


def _measure(folder: str | Path) -> tuple[int, str]:
    """Return the size of a folder's files, and a hash of their names, sizes, times and modes.

    The time is that of the last write. The time of the last change moves with each new hard link.
    """
    total, facts, pending = 0, [], [""]
    while pending:
        parent = pending.pop()
        # Given a descriptor, `stat` need not walk the whole path for each file.
        descriptor = os.open(f"{folder}{parent}", os.O_RDONLY)
        try:
            for child in list(os.scandir(descriptor)):
                if child.is_dir(follow_symlinks=False):
                    pending.append(f"{parent}/{child.name}")
                    continue
                found = child.stat(follow_symlinks=False)
                total += found.st_size
                facts.append(
                    f"{parent}/{child.name} {found.st_size} {found.st_mtime_ns} {found.st_mode}"
                )
        finally:
            os.close(descriptor)
    return total, hashlib.sha256(os.fsencode("\0".join(sorted(facts)))).hexdigest()
