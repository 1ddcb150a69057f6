"""`.rocmlock/TARGET/wheels/`: exactly the locked wheels, in files of its own."""

import filecmp
import os
import shutil
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from rocmlock import disk
from rocmlock.environment.site_packages import remove_path
from rocmlock.lockfile.interpreter import LAYER
from rocmlock.project.interpreter import INTERPRETER
from rocmlock.project.project import LAYERS, TOOLS
from rocmlock.wheel.artifact import Artifact


class WheelFolder:
    """A flat folder of wheels for pip. Only `rehash` hashes an untouched file a second time."""

    def __init__(self, parent: Path, *, rehash: bool = False) -> None:
        self.path = parent / "wheels"
        self._state = parent / "wheels.json"
        self._rehash = rehash

    @property
    def tools(self) -> "WheelFolder":
        """The subfolder for the build tools of the project's folders. An image can mount it."""
        return self._subfolder(TOOLS)

    @property
    def python(self) -> "WheelFolder":
        """The subfolder for the archive of a locked Python. An image can mount it."""
        return self._subfolder(LAYER)

    def _subfolder(self, name: str) -> "WheelFolder":
        folder = WheelFolder(self.path.parent, rehash=self._rehash)
        folder.path, folder._state = self.path / LAYERS / name, self._state.with_stem(name)
        return folder

    def lacks(self, wheels: Sequence[Artifact]) -> list[Artifact]:
        """Return those of the wheels that are missing or have other bytes."""
        known = self._known_fingerprints()
        return [wheel for wheel in wheels if not self._holds(wheel, known)]

    def find(self, wheel: Artifact) -> Path | None:
        """Return a wheel's file, if it is here with the right bytes."""
        folder = self.python if wheel.is_asset and wheel.name == INTERPRETER else self
        return None if folder.lacks([wheel]) else folder.path / wheel.filename

    def put(self, wheel: Artifact, checked_copy: Path) -> None:
        """Add a copy of a wheel."""
        self._copy_in(checked_copy, wheel.filename)

    def unshare(self) -> None:
        """Replace each wheel that has a hard link outside this folder with a copy.

        Release 0.1 linked them to the mirror, so that a write to one destroyed the other. It did so
        with the build tools too, which it kept beside this folder.
        """
        shutil.rmtree(self._state.with_name(TOOLS), ignore_errors=True)
        wheels = {path: path.stat() for path in self.path.glob("*.whl") if path.is_file()}
        in_layers = Counter(path.lstat().st_ino for path in self.path.glob(f"{LAYERS}/*/*"))
        for path, found in wheels.items():
            if found.st_nlink > 1 + in_layers[found.st_ino]:
                self._copy_in(path, path.name)

    def keep_only(self, wheels: Sequence[Artifact], *, needed: Sequence[Artifact]) -> None:
        """Delete every file but `wheels`, and remember that `needed` have the right bytes."""
        _empty_but_for(self.path, {LAYERS, *(wheel.filename for wheel in wheels)})
        state = msgspec.json.encode([_fingerprint(w, f"{self.path}/{w.filename}") for w in needed])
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
        _empty_but_for(parent, {*layers, TOOLS, LAYER})
        _set_mode(parent, 0o755)
        present = {entry.name for entry in os.scandir(self.path) if entry.is_file()}
        for name, wheels in layers.items():
            folder = parent / name
            _empty_but_for(folder, present.intersection(wheel.filename for wheel in wheels))
            _set_mode(folder, 0o755)
            for wheel in wheels:
                if wheel.filename in present:
                    _link(f"{self.path}/{wheel.filename}", f"{folder}/{wheel.filename}")

    def open_to_all(self) -> None:
        """Let any user of an image read this folder, whatever the umask was."""
        _set_mode(self.path, 0o755)
        for wheel in self.path.iterdir():
            _set_mode(wheel, 0o444)

    def _copy_in(self, source: Path, filename: str) -> None:
        with disk.draft_in(self.path) as draft:
            shutil.copyfile(source, draft)
            # A size and a time cannot always tell the old file's links from the new file.
            for layer in set(self.path.glob(f"{LAYERS}/*/")) - {self.tools.path}:
                remove_path(layer / filename)
            draft.replace(self.path / filename)

    def _known_fingerprints(self) -> set[str]:
        """Return the fingerprints of the files whose hash an earlier run has checked."""
        with suppress(OSError, msgspec.DecodeError):
            if not self._rehash:
                return msgspec.json.decode(self._state.read_bytes(), type=set[str])
        return set()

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


def _link(wheel: str, link: str) -> None:
    """Give a wheel a second name or, on a file system without hard links, a copy."""
    if not _stands_for(link, wheel):
        with disk.draft_of(Path(link)) as draft:
            disk.link_or_copy(Path(wheel), draft)
            if not draft.samefile(wheel):
                shutil.copystat(wheel, draft)  # so that `filecmp` need not read it
            draft.replace(link)
    _set_mode(link, 0o444)


def _stands_for(link: str, wheel: str) -> bool:
    """Whether a file is a link to the wheel, or a copy of it that is linked to nothing else."""
    if not os.path.isfile(link):
        return False
    return os.path.samefile(link, wheel) or (
        os.stat(link).st_nlink == 1 and filecmp.cmp(link, wheel)
    )


def _set_mode(path: str | Path, mode: int) -> None:
    """Set a mode, unless that is not ours to do. A wrong one only costs Docker's cache."""
    with suppress(PermissionError):
        if os.stat(path).st_mode & 0o777 != mode:
            os.chmod(path, mode)
