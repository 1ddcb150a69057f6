"""`dockerfile --update`: keep the lines between the markers current."""

import difflib
import re
from pathlib import Path

from rocmlock import disk
from rocmlock.docker.emit.lines import BEGIN, END, Style, first_release_lines, install_lines
from rocmlock.docker.emit.markers import replace_block
from rocmlock.docker.importer.analyzer import analyze_dockerfile
from rocmlock.errors import Error
from rocmlock.progress import Reporter


def update(path: Path, root: Path, target: str, style: Style) -> bool:
    """Write the lines between the file's markers, and return whether that changed it."""
    old = path.read_bytes()
    new = _with_block(path, root, old, install_lines(target, style))
    if new != old:
        disk.write_atomically(path, new)
    return new != old


def check(path: Path, root: Path, target: str, style: Style, reporter: Reporter) -> None:
    """Fail unless the file holds the lines that this or an earlier release writes."""
    old = path.read_bytes()
    new = _with_block(path, root, old, install_lines(target, style))
    if new == old:
        return
    if old == _with_block(path, root, old, first_release_lines(target, style)):
        reporter.warn(
            f"{path} has the lines of an earlier release, which break a later "
            "`pip install --no-build-isolation`; --update without --check writes better ones"
        )
        return
    before, after = (data.decode("utf-8", "replace").splitlines() for data in (old, new))
    changes = [line for line in difflib.ndiff(before, after) if re.match("[-+] ", line)]
    raise Error(f"{path} is out of date", *changes, hint="run this command without --check")


def _with_block(path: Path, root: Path, content: bytes, lines: list[str]) -> bytes:
    replaced = replace_block(content, lines, str(path))
    if replaced is None:
        raise Error(
            f"{path} has no markers",
            f"put these two lines {_where_markers_belong(path, root)}:",
            BEGIN,
            END,
            hint="then run this command again",
        )
    return replaced


def _where_markers_belong(path: Path, root: Path) -> str:
    result = analyze_dockerfile(root / path, root, {}, None, None)
    if result.replaced_runs:
        return f"in place of the RUN at {result.replaced_runs[0]}, which installs torch"
    return "in the stage that runs your code, after Python and pip are installed"
