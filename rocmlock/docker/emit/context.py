"""What a project's build context would send to the builder."""

import fnmatch
from pathlib import Path

from rocmlock.project.project import WORK


def ignores_work_folder(root: Path) -> bool:
    """Whether an ignore file keeps the wheels and environments out of `COPY . .`."""
    files = [*root.glob("*.dockerignore"), *root.glob(".containerignore")]
    return any(_ignores(file.read_text("utf-8-sig", "replace"), WORK) for file in files)


def _ignores(patterns: str, name: str) -> bool:
    """Apply Docker's rule to a top-level folder: the last pattern that matches it decides."""
    is_ignored = False
    for line in map(str.strip, patterns.splitlines()):
        pattern = line.removeprefix("!").removeprefix("./").removeprefix("**/")
        if fnmatch.fnmatchcase(name, pattern.removesuffix("/**").removesuffix("/*").strip("/")):
            is_ignored = not line.startswith("!")
    return is_ignored
