"""`dockerfile`: choose the lines for a lock, and keep them current between a file's markers."""

import difflib
import re
from dataclasses import replace
from pathlib import Path

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.image.files import replace_block
from rocmlock.image.lines import (
    BEGIN,
    END,
    Style,
    layered_lines,
    one_step_lines,
)
from rocmlock.lockfile import folder, formats
from rocmlock.project.project import Project


def install_lines(project: Project, target: str, style: Style) -> list[str]:
    """Return the block for a target: in layers, unless a lock that it must install has none."""
    names = [each.name for each in project.image_targets] if style.matrix else [target]
    locks = [lock for name in names if (lock := folder.read_lock(project.locks / name))]
    style = replace(style, lock_lists_tools=all(lock.format >= 3 for lock in locks))
    # A lock without layers has no groups or Python either, so it is about to be replaced.
    if style.groups or style.has_python or all(map(formats.layers, locks)):
        return layered_lines(target, style)
    return one_step_lines(target, style)


def update(path: Path, root: Path, lines: list[str]) -> bool:
    """Write the lines between the file's markers, and return whether that changed it."""
    old = path.read_bytes()
    new = _with_block(path, root, old, lines)
    if new != old:
        disk.write_atomically(path, new)
    return new != old


def check(path: Path, root: Path, lines: list[str]) -> None:
    """Fail unless the file holds these lines."""
    old = path.read_bytes()
    new = _with_block(path, root, old, lines)
    if new == old:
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
    from rocmlock.importer.dockerfile import analyze_dockerfile  # slow to import
    from rocmlock.importer.result import ImportOptions

    result = analyze_dockerfile(root / path, root, ImportOptions())
    if result.replaced_runs:
        return f"in place of the RUN at {result.replaced_runs[0]}, which installs torch"
    return "in the stage that runs your code, after Python and pip are installed"
