"""`.rocmlock/TARGET/wheels/`: exactly the locked wheels."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from rocmlock import disk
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
        self.path.mkdir(parents=True, exist_ok=True)
        for stray in set(os.listdir(self.path)) - {wheel.filename for wheel in wheels}:
            path = self.path / stray
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        state = json.dumps([self._fingerprint(wheel) for wheel in checked]).encode()
        if not self._state.exists() or self._state.read_bytes() != state:
            disk.write_atomically(self._state, state, durable=False)

    def _holds(self, wheel: Artifact, known: set[str]) -> bool:
        path = self.path / wheel.filename
        if not path.is_file():
            return False
        return self._fingerprint(wheel) in known or disk.sha256_of(path) == wheel.sha256

    def _fingerprint(self, wheel: Artifact) -> str:
        found = (self.path / wheel.filename).stat()
        return f"{wheel.sha256} {found.st_ino} {found.st_size} {found.st_mtime_ns}"
