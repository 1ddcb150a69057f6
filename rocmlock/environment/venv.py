"""A virtual environment, and which bytes are in it."""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from packaging.utils import canonicalize_name

from rocmlock import disk
from rocmlock.environment.installer import Installer, python_fits
from rocmlock.errors import Error

_OURS = "rocmlock-created"
_STATE = "rocmlock-installed.json"


class Environment:
    """A virtual environment that knows which wheel each of its packages came from.

    Installers record no hash, so we keep each beside the inode and time of the package's RECORD.
    Anything else that reinstalls the package rewrites RECORD, and our hash stops counting.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def is_ours(self) -> bool:
        """Whether rocmlock created it."""
        return (self.path / _OURS).exists()

    @contextmanager
    def preparing(self, python: str, installer: Installer, *, afresh: bool) -> Iterator[None]:
        """Make sure that it exists with this Python, creating it while the caller does other work.

        One that rocmlock created is replaced if it does not fit, or if `afresh` is set.
        """
        found = self._python()
        usable = found is not None and python_fits(found, python)
        if usable and not (afresh and self.is_ours):
            yield
            return
        if not self.is_ours and self.path.exists() and any(self.path.iterdir()):
            problem = f"has Python {found}" if found else "is not a working virtual environment"
            cause = f"{self.path} {problem}, and the target needs one with Python {python}"
            raise Error(cause, hint="give --venv a new folder")
        interpreter = installer.require_python(python)
        if self.is_ours:
            shutil.rmtree(self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / _OURS).touch()
        with ThreadPoolExecutor(1) as pool:
            creation = pool.submit(installer.create_venv, interpreter, self.path)
            yield
            creation.result()

    def installed(self) -> dict[str, str | None]:
        """Return each installed package, with the hash that we recorded if we put it there."""
        try:
            noted = json.loads((self.path / _STATE).read_bytes())
        except (OSError, ValueError):
            noted = {}
        return {name: noted.get(identity) for name, identity in self._identities().items()}

    def record_installed(self, hashes: Mapping[str, str]) -> None:
        """Remember the wheel's sha256, or the folder's fingerprint, of each installed package."""
        identities = self._identities()
        noted = {identities[name]: hashes[name] for name in hashes if name in identities}
        disk.write_atomically(self.path / _STATE, json.dumps(noted).encode(), durable=False)

    def sharing_files_with(self, names: Collection[str]) -> set[str]:
        """Return the packages that would lose a file if these were uninstalled."""
        files: dict[str, set[str]] = {}
        for name, info in self._info_folders():
            if (info / "RECORD").is_file():
                lines = (info / "RECORD").read_text("utf-8", "replace").splitlines()
                files.setdefault(name, set()).update(line.partition(",")[0] for line in lines)
        lost = {path for name in names for path in files.get(name, ())}
        return {name for name, paths in files.items() if not lost.isdisjoint(paths)}

    def activated(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Return environment variables as `activate` would leave them."""
        path = os.pathsep.join([str(self.path / "bin"), environ.get("PATH", os.defpath)])
        inherited = {name: value for name, value in environ.items() if name != "PYTHONHOME"}
        return {**inherited, "VIRTUAL_ENV": str(self.path), "PATH": path}

    def _info_folders(self) -> Iterator[tuple[str, Path]]:
        for site in self.path.glob("lib/python*/site-packages"):
            for entry in sorted(os.listdir(site)):
                if entry.endswith((".dist-info", ".egg-info")):
                    yield (
                        canonicalize_name(entry.rpartition(".")[0].partition("-")[0]),
                        site / entry,
                    )

    def _identities(self) -> dict[str, str]:
        identities: dict[str, str] = {}
        for name, info in self._info_folders():
            record = f"{info}/RECORD"
            found = os.stat(record if os.path.isfile(record) else info)
            identity = f"{info.name} {found.st_ino} {found.st_mtime_ns};"
            identities[name] = identities.get(name, "") + identity
        return identities

    def _python(self) -> str | None:
        config = self.path / "pyvenv.cfg"
        if not config.is_file() or not (self.path / "bin/python").exists():
            return None
        found = re.search(r"^version(?:_info)? *= *(\d+(\.\d+){1,2})", config.read_text(), re.M)
        is_free_threaded = any(self.path.glob("lib/python3.*t"))
        return found[1] + ("t" if is_free_threaded else "") if found else None
