"""Editing a TOML file that a person wrote, with its comments, line ends and BOM kept."""

import codecs
import difflib
import re
import tomllib
from collections.abc import MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Array, String

from rocmlock import disk
from rocmlock.errors import Error
from rocmlock.project.document import parse_toml

TomlTable = MutableMapping[str, Any]
_COMMENTS_AFTER_LAST_ITEM = re.compile(r"""(?<=["'}])(?=(\s*#.*\n)+\s*\]\Z)""")


class TomlFile:
    """A file to edit through `document`. One that does not exist starts empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = disk.read_text(path) if path.exists() else ""
        parse_toml(text, path.name)  # tomlkit's errors have no hint
        self.document = tomlkit.parse(text)
        self._unedited = tomlkit.dumps(self.document)
        self._original = self._on_disk()
        self._saved: bytes | None = None

    def save(self) -> None:
        """Write the document if it has changed."""
        text, original = tomlkit.dumps(self.document), self._original or b""
        if text != self._unedited:
            if _parsed(text) is None:
                raise _cannot_edit(self.path.name)
            bom = codecs.BOM_UTF8 if original.startswith(codecs.BOM_UTF8) else b""
            self._saved = bom + _with_line_ends(text.encode(), original.removeprefix(bom))
            disk.write_atomically(self.path, self._saved)

    @property
    def was_edited_by_others(self) -> bool:
        """Whether it has been saved, and someone else has changed it since."""
        return self._saved is not None and self._on_disk() not in (self._original, self._saved)

    @property
    def holds_edit(self) -> bool:
        """Whether the file is as `save` wrote it."""
        return self._saved is not None and self._on_disk() == self._saved

    def _on_disk(self) -> bytes | None:
        return self.path.read_bytes() if self.path.exists() else None


@dataclass(frozen=True, eq=False)
class TomlList:
    """A key that holds a list of texts. It may be missing, or hold a single text."""

    table: TomlTable
    key: str
    #: What messages call it.
    shown: str

    @property
    def texts(self) -> dict[int, str]:
        """Its texts by position. Other items, such as an `include-group` table, are left out."""
        return {at: str(item) for at, item in enumerate(self._copy()) if isinstance(item, str)}

    def append(self, text: str) -> None:
        array, item = self._copy(), _string(text)
        before, wanted = array.as_string(), [*array.unwrap(), text]
        array.append(item)
        spellings = []
        # After a comment at the end of a list, tomlkit may omit a comma or write into the comment.
        if closing := re.search(r"\n[ \t]*\]\Z", before):
            indent = re.findall(r"^[ \t]*(?=[^\s\]])", before, re.M)[-1] or "    "
            for old in (before, _COMMENTS_AFTER_LAST_ITEM.sub(",", before, count=1)):
                body = old.removesuffix(closing[0])
                spellings.append(f"{body}\n{indent}{item.as_string()},{closing[0]}")
        self._assign(wanted, *spellings, array.as_string())

    def replace(self, at: int, text: str) -> None:
        array = self._copy()
        array[at] = _string(text)
        self._assign(array.unwrap(), array.as_string())

    def delete(self, at: int) -> None:
        """Delete an item, with the comment that follows it on its line."""
        array = self._copy()
        del array[at]
        self._assign(array.unwrap(), array.as_string())

    def _assign(self, wanted: list[Any], *spellings: str) -> None:
        """Take the first spelling that reads back as the wanted items."""
        for spelling in spellings:
            if _parsed(f"list = {spelling}") == {"list": wanted}:
                self.table[self.key] = tomlkit.array(spelling)
                return
        raise _cannot_edit(self.shown)

    def _copy(self) -> Array:
        """Return the list to edit and assign. tomlkit may lose an edit that is made in place."""
        value = self.table.get(self.key, [])
        text = tomlkit.item(value).as_string()
        return tomlkit.array(text if isinstance(value, list) else f"[{text}]")


def _with_line_ends(text: bytes, original: bytes) -> bytes:
    """Give each unchanged line the end that it had, since a file may mix them."""
    newline = b"\r\n" if b"\r\n" in original else b"\n"
    lines, old_lines = text.replace(b"\n", newline).splitlines(True), original.splitlines(True)
    matcher = difflib.SequenceMatcher(None, original.splitlines(), text.splitlines(), False)
    for old, new, count in matcher.get_matching_blocks():
        for offset in range(count):
            if old_lines[old + offset].endswith(b"\n"):
                lines[new + offset] = old_lines[old + offset]
    return b"".join(lines)


def _string(text: str) -> String:
    """Quote a text so that a marker's quotes need no backslashes, where that is possible."""
    return tomlkit.string(text, literal='"' in text and "'" not in text and text.isprintable())


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None


def _cannot_edit(shown: str) -> Error:
    cause = f"{shown} is laid out in a way that rocmlock cannot edit"
    return Error(cause, hint="make the change by hand, and run `rocmlock lock`")
