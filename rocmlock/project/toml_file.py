"""Editing a TOML file that a person wrote, with its comments, line ends and BOM kept."""

import codecs
from pathlib import Path

import tomlkit

from rocmlock import disk
from rocmlock.project.document import parse_toml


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
            bom = codecs.BOM_UTF8 if original.startswith(codecs.BOM_UTF8) else b""
            newline = "\r\n" if b"\r\n" in original else "\n"
            self._saved = bom + text.replace("\n", newline).encode()
            disk.write_atomically(self.path, self._saved)

    def restore(self) -> bool:
        """Undo `save`. Return False, and do nothing, if someone has edited the file since."""
        if self._saved is None or self._on_disk() == self._original:
            return True
        if self._on_disk() != self._saved:
            return False
        if self._original is None:
            self.path.unlink()
        else:
            disk.write_atomically(self.path, self._original)
        return True

    def _on_disk(self) -> bytes | None:
        return self.path.read_bytes() if self.path.exists() else None
