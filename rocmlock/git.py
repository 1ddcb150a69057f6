"""Running git."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from rocmlock import urls
from rocmlock.errors import Error


class GitError(Error):
    pass


def git(
    folder: Path,
    *arguments: str,
    stdin: str = "",
    environ: Mapping[str, str] | None = None,
    hint: str = "run this inside a git repository",
) -> str:
    """Run git in a folder and return its output. Raise GitError, with `hint`, if it fails."""
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *arguments],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=environ,
        )
    except FileNotFoundError:
        raise GitError("git is not installed", hint="install git") from None
    if done.returncode:
        output = re.sub(r"https?://\S+", lambda url: urls.public(url[0]), done.stderr)
        raise GitError(f"git {arguments[0]} failed", *output.splitlines()[-5:], hint=hint)
    return done.stdout.removesuffix("\n")
