"""Reading an ELF binary with pyelftools: where its sections lie, and what it links to.

Only the section headers are walked. `ELFFile.iter_sections` would also parse the symbol hash
tables, whose cost grows with the library and, in a damaged one, with the file. pyelftools is
imported late, because a command with nothing to do reads no binary.
"""

import errno
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from rocmlock.limits import MIB

if TYPE_CHECKING:
    from elftools.elf.elffile import ELFFile

MAGIC = b"\x7fELF"
_LARGEST_TABLE = 64 * MIB


class DamagedElf(Exception):
    """The file is not ELF, or its headers or tables cannot be parsed."""


class Section(NamedTuple):
    """Where a section's contents lie in the file."""

    offset: int
    size: int
    #: False for a section that has only a size, like `.bss`.
    is_in_file: bool


class Needs(NamedTuple):
    """What the dynamic linker must find for a binary."""

    #: Like `libm.so.6`.
    libraries: set[str]
    #: Symbol versions, like `GLIBC_2.28`.
    versions: set[str]


def find_sections(file: IO[bytes], names: Collection[str]) -> dict[str, Section]:
    """Return those of the named sections that a 64-bit little-endian file has.

    GPU code exists for no other hosts. Raises DamagedElf.
    """
    with _opened(file) as elf:
        if elf.elfclass != 64 or not elf.little_endian or not elf["e_shoff"]:
            return {}
        if elf.get_shstrndx() >= elf.num_sections():
            raise DamagedElf("it has no table of section names")
        table = _header(elf, elf.get_shstrndx())
        _require_inside(elf, table["sh_offset"], table["sh_size"])
        file.seek(table["sh_offset"])
        spelled = file.read(table["sh_size"])
        return {
            name: Section(header["sh_offset"], header["sh_size"], header["sh_type"] != "SHT_NOBITS")
            for header in _headers(elf)
            for name in names
            if spelled.startswith(f"{name}\0".encode(), header["sh_name"])
        }


def read_needs(file: IO[bytes]) -> Needs:
    """Return the shared libraries and symbol versions that a binary needs. Raises DamagedElf."""
    needs = Needs(set(), set())
    with _opened(file) as elf:
        for number, header in enumerate(_headers(elf)):
            if header["sh_type"] == "SHT_DYNAMIC":
                dynamic: Any = elf.get_section(number)
                needs.libraries.update(tag.needed for tag in dynamic.iter_tags("DT_NEEDED"))
            elif header["sh_type"] == "SHT_GNU_verneed":
                if header["sh_info"] * elf.structs.Elf_Verneed.sizeof() > header["sh_size"]:
                    raise DamagedElf("it lists more symbol versions than it has room for")
                table: Any = elf.get_section(number)
                for _, versions in table.iter_versions():
                    needs.versions.update(version.name for version in versions)
    return needs


@contextmanager
def _opened(file: IO[bytes]) -> Iterator["ELFFile"]:
    """Yield a parser, and turn the many ways in which it fails into DamagedElf."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        yield ELFFile(file)
    except (ELFError, ValueError, OverflowError, AssertionError) as failure:
        raise DamagedElf(str(failure)) from None
    except OSError as failure:
        if failure.errno != errno.EINVAL:  # a wrong offset makes an invalid seek
            raise
        raise DamagedElf("a table lies outside the file") from None


def _headers(elf: "ELFFile") -> Iterator[Any]:
    count = elf.num_sections()
    if count and elf["e_shentsize"] != elf.structs.Elf_Shdr.sizeof():
        raise DamagedElf(f"a section header has {elf['e_shentsize']} bytes")
    _require_inside(elf, elf["e_shoff"], count * elf["e_shentsize"])
    return (_header(elf, number) for number in range(count))


def _header(elf: "ELFFile", number: int) -> Any:
    from elftools.common.utils import struct_parse

    offset = elf["e_shoff"] + number * elf["e_shentsize"]
    return struct_parse(elf.structs.Elf_Shdr, elf.stream, offset)


def _require_inside(elf: "ELFFile", offset: int, size: int) -> None:
    if size > _LARGEST_TABLE or offset + size > elf.stream_len:
        raise DamagedElf("a table lies outside the file")
