"""Running uv and pip, without any of this machine's configuration for them."""

import copy
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.git import without_repository
from rocmlock.progress import Reporter
from rocmlock.wheel.artifact import Artifact

Tool = Literal["uv", "pip"]
_DISK_FULL = re.compile("No space left on device|Disk quota exceeded")
# Two months of rocm7.2 nightlies have a ZIP64 field that pip accepts and uv does not.
_UNREADABLE = re.compile(r"zip|failed to (extract|read)|extra field", re.I)


def python_fits(found: str, wanted: str) -> bool:
    """Whether a Python like 3.13.1t has the wanted minor version and build and no older patch."""
    if found.endswith("t") != wanted.endswith("t"):
        return False
    has, needs = (Version(text.removesuffix("t")).release for text in (found, wanted))
    return has[:2] == needs[:2] and has >= needs


class Installer:
    """Finds Pythons, creates environments, and installs wheels into them with uv or pip."""

    def __init__(self, environ: Mapping[str, str], reporter: Reporter, tool: Tool = "uv") -> None:
        self._reporter, self._tool = reporter, tool
        # Before builds call uv from several threads: Python 3.11's `sysconfig` is not thread-safe.
        self._uv_program = find_uv_bin()
        self._environ = {
            name: value
            for name, value in without_repository(environ).items()
            if name == "UV_PYTHON_INSTALL_DIR" or not name.startswith(("PIP_", "UV_", "PYTHONPATH"))
        } | {"PIP_CONFIG_FILE": os.devnull}
        self._held: tuple[int, ...] = ()

    def holding(self, *file_locks: int) -> "Installer":
        """Return an installer whose processes keep file locks, should they outlive rocmlock."""
        installer = copy.copy(self)
        installer._held = (*self._held, *file_locks)
        return installer

    def find_python(self, wanted: str) -> str | None:
        """Return an interpreter of this version or, failing that, of a later patch release."""
        return self.find_exact_python(wanted) or self._search(wanted, is_exact=False)

    def find_exact_python(self, wanted: str) -> str | None:
        """Return an interpreter of this very version, if `wanted` names a patch release."""
        return self._search(wanted, is_exact=True) if wanted.count(".") == 2 else None

    def _search(self, wanted: str, *, is_exact: bool) -> str | None:
        """Look at our own Python, and then on PATH and under uv and pyenv."""

        def fits(found: str) -> bool:
            return found == wanted if is_exact else python_fits(found, wanted)

        if fits(".".join(map(str, sys.version_info[:3])) + ("t" if "t" in sys.abiflags else "")):
            return sys.executable
        version, build = Version(wanted.removesuffix("t")), "t" if wanted.endswith("t") else ""
        bounds = f"=={version}" if is_exact else f">={version},<3.{version.minor + 1}"
        options = "--no-cache", "--system", "--no-project"
        done = self._uv("python", "find", *options, f"cpython{bounds}{build}")
        if not done.returncode:
            return done.stdout.strip()
        # pyenv puts only its active version on PATH.
        versions = Path(self._environ.get("PYENV_ROOT", "~/.pyenv"), "versions").expanduser()
        for python in sorted(versions.glob(f"3.{version.minor}.*/bin/python"), reverse=True):
            with suppress(InvalidVersion):
                if fits(python.parents[1].name):
                    return str(python)
        return None

    def require_python(self, wanted: str) -> str:
        """Return an interpreter of this version, or raise Error."""
        if python := self.find_python(wanted):
            return python
        raise Error(
            f"the target needs Python {wanted}, and this machine has none",
            hint=f"install it, for example with `uv python install {wanted}`, or put it on PATH,\n"
            'or set interpreter = "standalone" and run `rocmlock lock`, which locks a Python too',
        )

    def install_python(self, version: str, downloads: Path, folder: Path) -> None:
        """Unpack a Python into a folder, from the local file that a list of downloads gives."""
        options = "--no-config", "--no-cache", "--offline", "--no-bin", "--install-dir", folder
        listing = "--python-downloads-json-url", downloads
        done = self._run(self._uv_program, "python", "install", *options, *listing, version)
        if done.returncode:
            hint = "check that `interpreter` names an archive of python-build-standalone's layout"
            if _DISK_FULL.search(done.stderr):
                hint = f"free some space in {folder.parent}, or set XDG_DATA_HOME"
            cause = f"unpacking Python {version} failed"
            raise Error(cause, *done.stderr.strip().splitlines()[-10:], hint=hint)

    def create_venv(self, python: str, venv: Path, *, relocatable: bool = False) -> None:
        options = ["--no-cache", "--no-project", "--allow-existing", "--python", python]
        if relocatable:
            options.append("--relocatable")
        _check(self._uv("venv", *options, venv), "uv venv")

    def compile_bytecode(self, venv: Path, site: Path) -> None:
        """Compile what has no bytecode yet. As in pip, a file that does not compile is no fault."""
        done = self._run(venv / "bin/python", "-I", "-m", "compileall", "-q", "-j0", site)
        if done.returncode < 0 or _DISK_FULL.search(done.stdout):
            hint = "check the free space and memory, and run this again"
            raise Error(f"compiling the bytecode in {venv} failed", hint=hint)

    def uninstall(self, venv: Path, names: Collection[str]) -> None:
        if self._tool == "uv":
            done = self._uv("pip", "uninstall", "--no-cache", "--python", venv, *names)
            _check(done, "uv pip uninstall")
        else:
            _check(self._pip(venv, "uninstall", "--yes", *names), "pip uninstall")

    def install(self, venv: Path, folder: Path, wheels: Sequence[Artifact]) -> None:
        """Install exactly these wheels from a folder, by hash."""
        listing = folder.with_name("installing.txt")
        pins = (f"{wheel.name}=={wheel.version} --hash=sha256:{wheel.sha256}\n" for wheel in wheels)
        disk.write_atomically(listing, "".join(pins).encode(), durable=False)
        options = ["--require-hashes", "--no-index", "--no-deps", "-r", str(listing)]
        options += ["--find-links", folder.as_uri()]
        if self._tool == "uv":
            done = self._install_with_uv(venv, folder.with_name("uv-cache"), options)
            if not (done.returncode and _UNREADABLE.search(done.stderr)):
                _check(done, "uv pip install")
                return
            self._reporter.say("uv cannot read one of the wheels; installing with pip")
        _check(self._pip(venv, "install", "--ignore-installed", *options), "pip install")

    def _install_with_uv(
        self, venv: Path, cache: Path, options: Sequence[str]
    ) -> subprocess.CompletedProcess[str]:
        """Install through a cache that is deleted afterwards, since uv hard-links to its files.

        `--no-cache` would unpack gigabytes into the temporary folder, which is often small.
        """
        shutil.rmtree(cache, ignore_errors=True)  # that of an install which was killed
        try:
            return self._uv("pip", "install", "--python", venv, "--cache-dir", cache, *options)
        finally:
            shutil.rmtree(cache, ignore_errors=True)

    def _uv(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        options = "--no-config", "--offline", "--no-python-downloads"
        return self._run(self._uv_program, *options, *arguments)

    def _pip(self, venv: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
        options = "--python", venv, "--no-cache-dir", "--disable-pip-version-check"
        return self._run(sys.executable, "-P", "-m", "pip", *options, *arguments)

    def _run(self, *command: str | Path) -> subprocess.CompletedProcess[str]:
        self._reporter.relay(f"$ {shlex.join(map(str, command))}", is_detail=True)
        return subprocess.run(
            command,
            env=self._environ,
            capture_output=True,
            text=True,
            errors="replace",
            pass_fds=self._held,
        )


def _check(done: subprocess.CompletedProcess[str], what: str) -> None:
    if done.returncode:
        hint = "check that this machine can run the target's platform"
        if _DISK_FULL.search(done.stderr):
            hint = "free some space for the environment and .rocmlock/, and run this again"
        raise Error(f"{what} failed", *done.stderr.strip().splitlines()[-10:], hint=hint)
