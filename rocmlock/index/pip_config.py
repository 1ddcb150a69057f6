"""The general index that pip would use."""

import os
import subprocess
import sys

from rocmlock.errors import Error

# Loading pip is slow and reconfigures logging, so it gets a process of its own.
_ASK_PIP = """
import tempfile
from piptools.repositories import PyPIRepository
print(PyPIRepository([], tempfile.gettempdir()).options.index_url)
"""


def pip_index_url() -> str:
    url = os.environ.get("PIP_INDEX_URL")
    if not url:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _ASK_PIP], capture_output=True, text=True
        )
        if done.returncode:
            raise Error(
                "cannot read pip's configuration",
                *(done.stdout + done.stderr).splitlines()[-1:],
                hint="name the general index with the `pypi` key or PIP_INDEX_URL",
            )
        url = done.stdout.splitlines()[-1]
    return url.strip().rstrip("/") + "/"
