"""Finding an ELF file's sections by name.

A project has hundreds of libraries, and pyelftools takes milliseconds for each.
"""

import io
import struct
from collections.abc import Collection
from typing import IO, NamedTuple

_MAGIC = b"\x7fELF"
#: GPU code exists only for hosts of this class and byte order.
_64_BIT_LITTLE_ENDIAN = b"\x02\x01"
#: e_shoff, e_shentsize, e_shnum and e_shstrndx.
_FILE_HEADER = struct.Struct("<40xQ10xHHH")
_SECTION_HEADER = struct.Struct("<II16xQQI20x")
_SHT_NOBITS, _SHN_XINDEX = 8, 0xFFFF
_LARGEST_TABLE = 64 * 2**20


class Section(NamedTuple):
    """The fields of a section header that locate its name and contents."""

    name_offset: int
    type: int
    offset: int
    size: int
    link: int

    @property
    def is_in_file(self) -> bool:
        return self.type != _SHT_NOBITS


def find_sections(file: IO[bytes], names: Collection[str]) -> dict[str, Section]:
    """Return those of the named sections that a file has. Raises ValueError if it is damaged."""
    identity = _read(file, 0, len(_MAGIC) + 2)
    if not identity.startswith(_MAGIC):
        raise ValueError("it has no ELF magic number")
    if not identity.endswith(_64_BIT_LITTLE_ENDIAN):
        return {}
    start, entry_size, count, names_index = _FILE_HEADER.unpack(_read(file, 0, _FILE_HEADER.size))
    if not start:
        return {}
    if entry_size != _SECTION_HEADER.size:
        raise ValueError(f"a section header has {entry_size} bytes")

    # Numbers that are too large for the file header are kept in the first section's.
    first = Section(*_SECTION_HEADER.unpack(_read(file, start, entry_size)))
    count = count or first.size
    names_index = first.link if names_index == _SHN_XINDEX else names_index
    if names_index >= count:
        raise ValueError("it has no table of section names")
    table = _read(file, start, count * entry_size)
    sections = [Section(*fields) for fields in _SECTION_HEADER.iter_unpack(table)]
    spelled = _read(file, sections[names_index].offset, sections[names_index].size)
    return {
        name: section
        for section in sections
        for name in names
        if spelled.startswith(f"{name}\0".encode(), section.name_offset)
    }


def _read(file: IO[bytes], offset: int, size: int) -> bytes:
    if size > _LARGEST_TABLE or offset + size > file.seek(0, io.SEEK_END):
        raise ValueError("a table lies outside the file")
    file.seek(offset)
    return file.read(size)
