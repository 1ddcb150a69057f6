"""Tables and JSON on stdout."""

import json
import os
import re
import textwrap
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import click

from rocmlock.cli.terminal import WIDTH, printable
from rocmlock.logins import without_logins

_JSON_STRING = r'"(?:[^"\\]|\\.)*"'


def print_json(data: object) -> None:
    """Print data as JSON, without the logins in any of its strings."""

    def cleaned(string: re.Match[str]) -> str:
        return json.dumps(without_logins(json.loads(string[0])))

    click.echo(re.sub(_JSON_STRING, cleaned, json.dumps(data, indent=2, default=str)))


def print_wrapped(text: str, indent: str = "") -> None:
    """Print text wrapped to WIDTH with a hanging indent, never breaking a word."""
    lines = textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    click.echo("\n".join(lines))


def print_table(
    rows: Iterable[Sequence[str]], right: Collection[int] = (), indent: str = ""
) -> None:
    """Print aligned columns, the same on a terminal and in a log.

    `right` holds the indexes of the columns to align right.
    """
    table = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = (
            c.rjust(widths[i]) if i in right else c.ljust(widths[i]) for i, c in enumerate(row)
        )
        click.echo((indent + "  ".join(cells)).rstrip())


def shown(path: Path) -> str:
    """Return a path for display: relative if it is under the working folder."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
