"""Running uv and pip, deaf to whatever configuration this machine has."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

from rocmlock.errors import Error
from rocmlock.progress import Reporter
from rocmlock.wheel.files import Artifact

Installer = Literal["uv", "pip"]
# Two months of rocm7.2 nightlies have a ZIP64 field that pip accepts and uv does not.
_UNREADABLE = re.compile(r"zip|failed to (extract|read)|extra field", re.I)


def uv(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    from uv import find_uv_bin

    return _run(find_uv_bin(), "--no-config", "--offline", "--no-python-downloads", *arguments)


def create_venv(python: str, venv: Path) -> None:
    _check(
        uv("venv", "--no-cache", "--no-project", "--allow-existing", "--python", python, venv),
        "uv venv",
    )


def uninstall(venv: Path, names: Collection[str], installer: Installer) -> None:
    if installer == "uv":
        _check(uv("pip", "uninstall", "--no-cache", "--python", venv, *names), "uv pip uninstall")
    else:
        _check(_pip(venv, "uninstall", "--yes", *names), "pip uninstall")


def install(
    venv: Path, folder: Path, wheels: Sequence[Artifact], installer: Installer, reporter: Reporter
) -> None:
    """uv's cache lies beside the wheel folder."""
    # uv hard-links from its cache. If that lasted, an edit in one environment would reach the next
    # and every night's torch would stay on disk. So it is emptied before each use.
    cache = folder.with_name("uv-cache")
    shutil.rmtree(cache, ignore_errors=True)
    listing = folder.with_name("installing.txt")
    listing.write_text("".join(f"{w.name}=={w.version} --hash=sha256:{w.sha256}\n" for w in wheels))
    options = ["--require-hashes", "--no-index", "--no-deps"]
    options += ["--find-links", folder.as_uri(), "-r", str(listing)]
    if installer == "uv":
        done = uv("pip", "install", "--cache-dir", cache, "--python", venv, *options)
        if not done.returncode or not _UNREADABLE.search(done.stderr):
            _check(done, "uv pip install")
            return
        reporter.say("uv cannot read one of the wheels; installing with pip")
    _check(_pip(venv, "install", "--ignore-installed", *options), "pip install")


def _pip(venv: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    options = ["--python", str(venv), "--no-cache-dir", "--disable-pip-version-check"]
    return _run(sys.executable, "-P", "-m", "pip", *options, *arguments)


def _run(*command: str | Path) -> subprocess.CompletedProcess[str]:
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PIP_", "UV_", "PYTHONPATH"))}
    env |= {k: v for k, v in os.environ.items() if k == "UV_PYTHON_INSTALL_DIR"}
    env["PIP_CONFIG_FILE"] = os.devnull
    return subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")


def _check(done: subprocess.CompletedProcess[str], what: str) -> None:
    if done.returncode:
        hint = "check that this machine can run the target's platform; --reinstall starts afresh"
        raise Error(f"{what} failed", *done.stderr.strip().splitlines()[-10:], hint=hint)
