"""Running git."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from rocmlock import urls
from rocmlock.errors import Error

# `git rev-parse --local-env-vars`, less the two that carry `git -c` settings such as logins, and
# with two more that a server's hooks get. In a hook, they aim git at the user's repository.
_REPOSITORY_VARIABLES = {
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_NAMESPACE",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
}


class GitError(Error):
    pass


def without_repository(environ: Mapping[str, str]) -> dict[str, str]:
    """Return environment variables under which git finds its repository from its working folder."""
    return {name: value for name, value in environ.items() if name not in _REPOSITORY_VARIABLES}


def git(
    folder: Path,
    *arguments: str,
    stdin: str = "",
    environ: Mapping[str, str] | None = None,
    hint: str = "run this inside a git repository",
) -> str:
    """Run git in a folder and return its output. Raise GitError, with `hint`, if it fails.

    Without `environ`, it acts on the repository that the folder is in. Only for a folder that is in
    none does GIT_DIR count: a hook's would make git take a subfolder for the top of the work tree.
    """
    if environ is None and any(os.path.exists(f"{up}/.git") for up in (folder, *folder.parents)):
        environ = without_repository(os.environ)  # noqa: TID251  # git would inherit it anyway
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
