"""The [[patch]] tables, and the diff files that they name."""

import hashlib
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from rocmlock import limits
from rocmlock.errors import UsageError
from rocmlock.project.document import Table
from rocmlock.project.values import invalid, package_name

if TYPE_CHECKING:
    from rocmlock.wheel.unified_diff import FileChange

PATCH_KEYS = ("name", "diff", "remove")


@dataclass(frozen=True, kw_only=True)
class Patch:
    """One [[patch]] table."""

    name: str
    place: str
    #: The diff file's path from the project's folder.
    diff: str | None = None
    #: The hash of the diff as UTF-8 with plain newlines, which is the same in every checkout.
    sha256: str | None = None
    changes: tuple["FileChange", ...] = field(default=(), compare=False)
    remove: tuple[str, ...] = ()
    #: A twin has it from a table that is for other targets too.
    is_inherited: bool = field(default=False, compare=False)


def read_patches(table: Table) -> tuple[Patch, ...]:
    """Return the patches of the top table or a [[target]] table, in their order."""
    return tuple(map(_patch, table.tables("patch")))


def _patch(table: Table) -> Patch:
    table.check_keys(PATCH_KEYS)
    name, diff = table.one("name"), table.one("diff")
    globs = tuple(dict.fromkeys(_glob(*text) for text in table.texts("remove")))
    if not name or not (diff or globs):
        cause = "a [[patch]] needs `name`, and `diff` or `remove`"
        place = table.place(next(iter(table.data), "patch"))
        raise invalid(place, cause, 'as in name = "torch", diff = "patches/fix.diff"')
    if not diff:
        return Patch(name=package_name(*name), place=name[1], remove=globs)

    from rocmlock.wheel import unified_diff  # most projects have no use for its parser

    root = table.path.parent
    path = root / diff[0].strip()
    if not os.path.isfile(path):
        cause = f"there is no file `{diff[0].splitlines()[0] if diff[0] else ''}`"
        raise invalid(diff[1], cause, f"give the diff's path from the folder of {table.path.name}")
    shown = os.path.relpath(path, root)
    text = _diff_text(path, shown)
    return Patch(
        name=package_name(*name),
        place=name[1],
        diff=shown,
        sha256=hashlib.sha256(text.encode("utf-8", "surrogateescape")).hexdigest(),
        changes=unified_diff.parse(text, shown),
        remove=globs,
    )


def _glob(text: str, place: str) -> str:
    parts = [part for part in text.strip().split("/") if part not in ("", ".")]
    if not parts or ".." in parts or text.strip().startswith("/"):
        hint = "write it from the wheel's root, as in torch/lib/libhsa-runtime64.so*"
        raise invalid(place, f"`{text}` is no glob inside a wheel", hint)
    return "/".join(parts)


def _diff_text(path: Path, shown: str) -> str:
    """Read a diff without its BOM and with plain newlines. It may quote files in any encoding."""
    limits.TEXT_FILE.check(path.stat().st_size, shown, UsageError)
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError:
        raise UsageError(f"{shown} is not text", hint="save it as UTF-8") from None
    return re.sub(r"\r+\n", "\n", text if text.endswith("\n") else f"{text}\n")
