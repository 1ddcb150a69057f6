"""The general index that pip would use."""

import os
import subprocess
import sys

from rocmlock.errors import Error
from rocmlock.threads import Once

# Loading pip is slow and reconfigures logging, so it gets a process of its own.
_ASK_PIP = """
import gc, os, tempfile
gc.disable()
from piptools.repositories import PyPIRepository
print(PyPIRepository([], tempfile.gettempdir()).options.index_url, flush=True)
os._exit(0)
"""
_answer: Once[str] = Once()


def pip_index_url() -> str:
    url = os.environ.get("PIP_INDEX_URL") or _answer.get(None, _ask_pip)
    return url.strip().rstrip("/") + "/"


def _ask_pip() -> str:
    done = subprocess.run([sys.executable, "-P", "-c", _ASK_PIP], capture_output=True, text=True)
    if done.returncode:
        raise Error(
            "cannot read pip's configuration",
            *(done.stdout + done.stderr).splitlines()[-1:],
            hint="name the general index with the `pypi` key or PIP_INDEX_URL",
        )
    return done.stdout.splitlines()[-1]
