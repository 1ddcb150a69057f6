"""`.rocmlock/TARGET/wheels/`: exactly the locked wheels."""

import filecmp
import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec

from rocmlock import disk
from rocmlock.environment.removal import remove_path
from rocmlock.errors import Error
from rocmlock.project.project import LAYERS
from rocmlock.wheel.artifact import Artifact

Notes = TypeVar("Notes")
#: How many wheels that have left the folder it remembers.
_MOST_REMEMBERED = 1000


class _Origin(msgspec.Struct, frozen=True):
    """The file that a wheel was taken from, as it was when its hash was checked."""

    path: bytes
    fingerprint: str
    link: bool


class NotConfirmed(Exception):
    """An install of unchecked wheels failed, perhaps because one of them is damaged."""


class WheelFolder:
    """A flat folder of wheels for pip. Only `rehash` hashes an untouched file a second time."""

    def __init__(self, parent: Path, *, rehash: bool = False) -> None:
        self.path = parent / "wheels"
        self._state, self._origins_file = parent / "wheels.json", parent / "origins.json"
        self._rehash = rehash
        self._added: dict[str, _Origin] = {}
        self._fingerprints: dict[str, str] = {}
        #: The wheels that were added without being read, by sha256.
        self.unchecked: dict[str, Artifact] = {}

    def lacks(self, wheels: Sequence[Artifact]) -> list[Artifact]:
        """Return those of the wheels that are missing or have other bytes."""
        known = self._recall(self._state, set[str])
        return [wheel for wheel in wheels if not self._holds(wheel, known)]

    def find(self, wheel: Artifact) -> Path | None:
        """Return the file that has this wheel's name, unchecked."""
        path = self.path / wheel.filename
        return path if path.is_file() else None

    def put(self, wheel: Artifact, checked_copy: Path, *, link: bool) -> None:
        """Add a wheel. With `link`, it is a hard link where that is possible."""
        origin = _Origin(bytes(checked_copy), _fingerprint(wheel, checked_copy), link)
        path = self.path / wheel.filename
        self._remove_from_layers(wheel)
        if not (link and _link_if_absent(checked_copy, path)):
            with disk.draft_of(path) as draft:
                (disk.link_or_copy if link else shutil.copyfile)(checked_copy, draft)
                draft.replace(path)
        self._added[wheel.sha256] = origin

    def put_unchecked(self, wheel: Artifact, copy: Path, *, link: bool) -> None:
        """Add a wheel that nobody has hashed. No later run trusts it, unless it is confirmed."""
        self.put(wheel, copy, link=link)
        self.unchecked[wheel.sha256] = wheel

    @contextmanager
    def confirming(self) -> Iterator[None]:
        """Trust the unchecked wheels after a block that hashes them.

        If the block raises Error, they are removed, and NotConfirmed is raised in its place.
        """
        try:
            yield
        except Error:
            if not self.unchecked:
                raise
            for wheel in self.unchecked.values():
                self._remove_from_layers(wheel)
                (self.path / wheel.filename).unlink(missing_ok=True)
            raise NotConfirmed from None
        if self.unchecked:
            # If a `fetch` has replaced a file meanwhile, the block may have read the new one.
            self.unchecked = {
                sha256: wheel
                for sha256, wheel in self.unchecked.items()
                if self._has_changed(wheel)
            }
            self._save_notes()

    def put_back(self, wheel: Artifact) -> bool:
        """Add a wheel from where it came before. Return False if that file is not as it was."""
        if origin := self._origins.get(wheel.sha256):
            path = Path(os.fsdecode(origin.path))
            with suppress(OSError):
                if _fingerprint(wheel, path) == origin.fingerprint:
                    self.put(wheel, path, link=origin.link)
                    return True
        return False

    def keep_only(self, wheels: Sequence[Artifact], *, needed: Sequence[Artifact]) -> None:
        """Delete every file but `wheels`, and remember which of `needed` have the right bytes."""
        _empty_but_for(self.path, {LAYERS, *(wheel.filename for wheel in wheels)})
        self._fingerprints = {
            w.sha256: _fingerprint(w, f"{self.path}/{w.filename}") for w in needed
        }
        self._save_notes()

    def arrange_layers(self, layers: Mapping[str, Sequence[Artifact]]) -> None:
        """Give each image layer a subfolder with links to its wheels, as far as they are here.

        Docker keys a step by the names, bytes and modes in the folder that it mounts. So the modes
        are the same wherever a wheel came from, and whatever the umask.
        """
        parent = self.path / LAYERS
        if not layers:
            shutil.rmtree(parent, ignore_errors=True)
            return
        _empty_but_for(parent, layers.keys())
        _set_mode(parent, 0o755)
        present = {entry.name for entry in os.scandir(self.path) if entry.is_file()}
        for name, wheels in layers.items():
            folder = parent / name
            _empty_but_for(folder, present.intersection(wheel.filename for wheel in wheels))
            _set_mode(folder, 0o755)
            for wheel in wheels:
                if wheel.filename in present:
                    _link(f"{self.path}/{wheel.filename}", f"{folder}/{wheel.filename}")

    def _remove_from_layers(self, wheel: Artifact) -> None:
        """Delete a wheel's links, which a size and a time cannot always tell from a new file."""
        for layer in self.path.glob(f"{LAYERS}/*/"):
            remove_path(layer / wheel.filename)

    def _has_changed(self, wheel: Artifact) -> bool:
        """Whether the file is no longer the one that `keep_only` saw."""
        with suppress(OSError):
            now = _fingerprint(wheel, f"{self.path}/{wheel.filename}")
            return now != self._fingerprints[wheel.sha256]
        return True

    def _save_notes(self) -> None:
        """Write down the fingerprints and origins of the checked wheels."""
        checked = [
            text for sha256, text in self._fingerprints.items() if sha256 not in self.unchecked
        ]
        state = msgspec.json.encode(checked)
        if not self._state.exists() or self._state.read_bytes() != state:
            disk.write_atomically(self._state, state, durable=False)
        if added := {
            sha256: o for sha256, o in self._added.items() if sha256 not in self.unchecked
        }:
            earlier = [item for item in self._origins.items() if item[0] not in added]
            origins = dict(earlier[-_MOST_REMEMBERED:]) | added
            disk.write_atomically(self._origins_file, msgspec.json.encode(origins), durable=False)

    @cached_property
    def _origins(self) -> dict[str, _Origin]:
        return self._recall(self._origins_file, dict[str, _Origin])

    def _recall(self, path: Path, kind: type[Notes]) -> Notes:
        """Return what an earlier run noted, or nothing if that cannot be trusted."""
        with suppress(OSError, msgspec.DecodeError):
            if not self._rehash:
                return msgspec.json.decode(path.read_bytes(), type=kind)
        return kind()

    def _holds(self, wheel: Artifact, known: set[str]) -> bool:
        path = f"{self.path}/{wheel.filename}"
        if not os.path.isfile(path):
            return False
        return _fingerprint(wheel, path) in known or disk.sha256_of(Path(path)) == wheel.sha256


def _fingerprint(wheel: Artifact, path: str | Path) -> str:
    found = os.stat(path)
    return f"{wheel.sha256} {found.st_ino} {found.st_size} {found.st_mtime_ns}"


def _empty_but_for(folder: Path, names: Collection[str]) -> None:
    """Make sure that a folder exists, and that it holds nothing under another name."""
    folder.mkdir(parents=True, exist_ok=True)
    for stray in set(os.listdir(folder)).difference(names):
        remove_path(folder / stray)


def _link_if_absent(source: str | Path, link: str | Path) -> bool:
    """Try to make a hard link under a name that is free, which needs no draft."""
    with suppress(OSError):
        os.link(source, link)
        return True
    return False


def _link(wheel: str, link: str) -> None:
    is_there = filecmp.cmp(wheel, link) if os.path.isfile(link) else _link_if_absent(wheel, link)
    if not is_there:
        with disk.draft_of(Path(link)) as draft:
            disk.link_or_copy(Path(wheel), draft)
            if not draft.samefile(wheel):
                shutil.copystat(wheel, draft)  # so that `filecmp` need not read it
            draft.replace(link)
    _set_mode(link, 0o444)


def _set_mode(path: str | Path, mode: int) -> None:
    """Set a mode, unless that is not ours to do. A wrong one only costs Docker's cache."""
    with suppress(PermissionError):
        if os.stat(path).st_mode & 0o777 != mode:
            os.chmod(path, mode)
