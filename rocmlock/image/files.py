"""The user's Dockerfile and .dockerignore: the block between our markers, and the work folder."""

import fnmatch
import re
from collections.abc import Sequence
from pathlib import Path

from rocmlock.errors import Error
from rocmlock.image.lines import BASE_ARGUMENT, BEGIN, END
from rocmlock.project.project import WORK


def _marker(text: str) -> re.Pattern[bytes]:
    word = text.removeprefix("# rocmlock:").encode()
    return re.compile(rb"^[ \t]*#[ \t]*rocmlock[ \t]*:[ \t]*%b[ \t]*(\r?\n|\Z)" % word, re.M | re.I)


def replace_block(dockerfile: bytes, lines: Sequence[str], shown: str) -> bytes | None:
    """Return the Dockerfile with `lines` between its markers, or None if it has none.

    `lines` must begin and end with the markers. `shown` is the file's name in messages.
    """
    begins, ends = (list(_marker(text).finditer(dockerfile)) for text in (BEGIN, END))
    if not begins and not ends:
        return None
    if len(begins) != 1 or len(ends) != 1 or ends[0].start() < begins[0].start():
        raise Error(
            f"{shown} has {len(begins)} `{BEGIN}` and {len(ends)} `{END}` markers",
            hint="keep one of each, in that order",
        )
    newline = begins[0][1]
    block = b"".join(line.encode() + newline for line in lines[1:-1])
    return dockerfile[: begins[0].end()] + block + dockerfile[ends[0].start() :]


def is_from_locked_base(dockerfile: bytes) -> bool:
    """Whether any stage starts from the build argument that holds the locked base's tag."""
    return bool(re.search(rb"(?im)^\s*FROM\s.*\$\{?%b\b" % BASE_ARGUMENT.encode(), dockerfile))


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
