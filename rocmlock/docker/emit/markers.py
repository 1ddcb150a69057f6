"""Replacing the lines between the two markers, and no other byte."""

import re
from collections.abc import Sequence

from rocmlock.docker.emit.lines import BEGIN, END
from rocmlock.errors import Error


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
