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
_MOST_SEGMENTS = 64
_TEXT_TAGS = {"DT_SONAME": "soname", "DT_RPATH": "rpath", "DT_RUNPATH": "runpath"}
_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_PPC64": "ppc64le"}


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


class Linking(NamedTuple):
    """All that the dynamic linker reads in a binary in order to load it."""

    #: Its processor and word size, like ("EM_X86_64", 64). A library for another is passed over.
    kind: tuple[str, int]
    soname: str | None
    #: The libraries that it needs, in order, each with the symbol versions that it must define.
    needed: dict[str, set[str]]
    #: The symbol versions that it defines.
    versions: set[str]
    rpath: str | None
    runpath: str | None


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


def read_machine(file: IO[bytes]) -> str:
    """Return the processor that a binary is for, as in a wheel's tag. Raises DamagedElf."""
    with _opened(file) as elf:
        code = str(elf["e_machine"])
        known = _MACHINES.get(code) if elf.elfclass == 64 and elf.little_endian else None
        return known or code.removeprefix("EM_").lower()


def dynamic_segment(file: IO[bytes]) -> range:
    """Return where a binary lists what it links to. Only its start is read. Raises DamagedElf."""
    from elftools.common.utils import struct_parse
    from elftools.elf.structs import ELFStructs

    structs: Any = ELFStructs(little_endian=True, elfclass=64)
    structs.create_basic_structs()
    structs.create_advanced_structs()
    with _reporting_damage():
        header = struct_parse(structs.Elf_Ehdr, file, 0)
        if header["e_phentsize"] == structs.Elf_Phdr.sizeof():
            for number in range(min(header["e_phnum"], _MOST_SEGMENTS)):
                at = header["e_phoff"] + number * header["e_phentsize"]
                if (segment := struct_parse(structs.Elf_Phdr, file, at))["p_type"] == "PT_DYNAMIC":
                    return range(segment["p_offset"], segment["p_offset"] + segment["p_filesz"])
    return range(0)


def read_needs(file: IO[bytes]) -> Needs:
    """Return the shared libraries and symbol versions that a binary needs. Raises DamagedElf."""
    needed = read_linking(file).needed
    return Needs(set(needed), set[str]().union(*needed.values()))


def read_linking(file: IO[bytes]) -> Linking:
    """Return what a binary needs and offers, and where it looks. Raises DamagedElf."""
    needed: dict[str, set[str]] = {}
    wanted: dict[str, set[str]] = {}
    defined: set[str] = set()
    texts: dict[str, str] = {}
    with _opened(file) as elf:
        for number, header in enumerate(_headers(elf)):
            if header["sh_type"] == "SHT_DYNAMIC":
                dynamic: Any = elf.get_section(number)
                for tag in dynamic.iter_tags():
                    if tag["d_tag"] == "DT_NEEDED":
                        needed[tag.needed] = set()
                    elif field := _TEXT_TAGS.get(tag["d_tag"]):
                        texts[field] = getattr(tag, field)
            elif header["sh_type"] == "SHT_GNU_verneed":
                for library, versions in _versions(elf, number, elf.structs.Elf_Verneed):
                    wanted.setdefault(library.name, set()).update(one.name for one in versions)
            elif header["sh_type"] == "SHT_GNU_verdef":
                for _, names in _versions(elf, number, elf.structs.Elf_Verdef):
                    defined.update(one.name for one in names)
        return Linking(
            kind=(elf["e_machine"], elf.elfclass),
            soname=texts.get("soname"),
            needed=needed | wanted,
            versions=defined,
            rpath=texts.get("rpath"),
            runpath=texts.get("runpath"),
        )


def _versions(elf: "ELFFile", number: int, entry: Any) -> Any:
    """Return an iterator over a table of symbol versions, whose entries have this layout."""
    header = _header(elf, number)
    if header["sh_info"] * entry.sizeof() > header["sh_size"]:
        raise DamagedElf("it lists more symbol versions than it has room for")
    table: Any = elf.get_section(number)
    return table.iter_versions()


@contextmanager
def _opened(file: IO[bytes]) -> Iterator["ELFFile"]:
    from elftools.elf.elffile import ELFFile

    with _reporting_damage():
        yield ELFFile(file)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    """Turn the many ways in which the parser fails into DamagedElf."""
    from elftools.common.exceptions import ELFError

    try:
        yield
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
