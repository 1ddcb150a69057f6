"""The general index that pip would use."""

import subprocess
import sys
from collections.abc import Mapping

from rocmlock.errors import Error

# Loading pip is slow and reconfigures logging, so it gets a process of its own.
_ASK_PIP = """
import gc, os, tempfile
gc.disable()
from piptools.repositories import PyPIRepository
print(PyPIRepository([], tempfile.gettempdir()).options.index_url, flush=True)
os._exit(0)
"""


def pip_index_url(environ: Mapping[str, str]) -> str:
    """Return pip's `index-url`, from the environment or from pip's configuration files."""
    url = environ.get("PIP_INDEX_URL") or _ask_pip(environ)
    return url.strip().rstrip("/") + "/"


def _ask_pip(environ: Mapping[str, str]) -> str:
    done = subprocess.run(
        [sys.executable, "-P", "-c", _ASK_PIP], env=environ, capture_output=True, text=True
    )
    if done.returncode:
        raise Error(
            "cannot read pip's configuration",
            *(done.stdout + done.stderr).splitlines()[-1:],
            hint="name the general index with the `pypi` key or PIP_INDEX_URL",
        )
    return done.stdout.splitlines()[-1]
