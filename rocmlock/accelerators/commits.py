"""Which commit of PyTorch a torch was built from."""

import re

VERSION_FILE = "torch/version.py"


def commit_in(version_file: bytes) -> str | None:
    found = re.search(rb"""git_version\b.*?=\s*['"]([0-9a-f]{7,40})['"]""", version_file)
    return found[1].decode() if found else None
