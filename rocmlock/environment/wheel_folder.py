"""`.rocmlock/TARGET/wheels/`: exactly the locked wheels."""

import filecmp
import json
import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rocmlock import disk
from rocmlock.environment.removal import remove_path
from rocmlock.project.project import LAYERS
from rocmlock.wheel.artifact import Artifact


class WheelFolder:
    """A flat folder of wheels for pip. A file that is untouched is never hashed again."""

    def __init__(self, parent: Path) -> None:
        self.path = parent / "wheels"
        self._state = parent / "wheels.json"

    def lacks(self, wheels: Sequence[Artifact]) -> list[Artifact]:
        """Return those of the wheels that are missing or have other bytes."""
        try:
            checked = json.loads(self._state.read_bytes())
        except (OSError, ValueError):
            checked = []
        known = set(checked)
        return [wheel for wheel in wheels if not self._holds(wheel, known)]

    def find(self, wheel: Artifact) -> Path | None:
        """Return the file that has this wheel's name, unchecked."""
        path = self.path / wheel.filename
        return path if path.is_file() else None

    def put(self, wheel: Artifact, checked_copy: Path, *, link: bool) -> None:
        """Add a wheel. With `link`, it is a hard link where that is possible."""
        with disk.draft_of(self.path / wheel.filename) as draft:
            if link:
                disk.link_or_copy(checked_copy, draft)
            else:
                shutil.copyfile(checked_copy, draft)
            draft.replace(self.path / wheel.filename)

    def keep_only(self, wheels: Sequence[Artifact], *, checked: Sequence[Artifact]) -> None:
        """Delete every file but `wheels`, and remember that `checked` have the right bytes."""
        _empty_but_for(self.path, {LAYERS, *(wheel.filename for wheel in wheels)})
        state = json.dumps([self._fingerprint(wheel) for wheel in checked]).encode()
        if not self._state.exists() or self._state.read_bytes() != state:
            disk.write_atomically(self._state, state, durable=False)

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
        for name, wheels in layers.items():
            paths = list(filter(None, map(self.find, wheels)))
            _empty_but_for(parent / name, {path.name for path in paths})
            _set_mode(parent / name, 0o755)
            for path in paths:
                _link(path, parent / name / path.name)

    def _holds(self, wheel: Artifact, known: set[str]) -> bool:
        path = self.path / wheel.filename
        if not path.is_file():
            return False
        return self._fingerprint(wheel) in known or disk.sha256_of(path) == wheel.sha256

    def _fingerprint(self, wheel: Artifact) -> str:
        found = (self.path / wheel.filename).stat()
        return f"{wheel.sha256} {found.st_ino} {found.st_size} {found.st_mtime_ns}"


def _empty_but_for(folder: Path, names: Collection[str]) -> None:
    """Make sure that a folder exists, and that it holds nothing under another name."""
    folder.mkdir(parents=True, exist_ok=True)
    for stray in set(os.listdir(folder)).difference(names):
        remove_path(folder / stray)


def _link(wheel: Path, link: Path) -> None:
    if not (link.is_file() and filecmp.cmp(wheel, link)):
        with disk.draft_of(link) as draft:
            disk.link_or_copy(wheel, draft)
            if not draft.samefile(wheel):
                shutil.copystat(wheel, draft)  # so that `filecmp` need not read it
            draft.replace(link)
    _set_mode(link, 0o444)


def _set_mode(path: Path, mode: int) -> None:
    """Set a mode, unless that is not ours to do. A wrong one only costs Docker's cache."""
    with suppress(PermissionError):
        if path.stat().st_mode & 0o777 != mode:
            path.chmod(mode)
