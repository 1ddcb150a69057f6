"""The GPU archs in an ELF library, read from the clang offload bundles in `.hip_fatbin`.

All numbers are little-endian:

    plain    0 "__CLANG_OFFLOAD_BUNDLE__" | 24 u64 count | 32 entries
    entry    0 u64 offset | 8 u64 size | 16 u64 id length | 24 id
    CCOB v2  0 "CCOB" | 4 u16 version | 6 u16 method | 8 u32 total | 12 u32 raw size | 24 data
    CCOB v3  0 "CCOB" | 4 u16 version | 6 u16 method | 8 u64 total | 16 u64 raw size | 32 data

CCOB data is a compressed plain bundle. Only its table of entries is ever decompressed.
"""

import io
import re
import struct
import zlib
from typing import IO, Protocol

import zstandard

from rocmlock import limits
from rocmlock.wheel.elf import DamagedElf, find_sections

_HIP, _CUDA, _KERNEL_PACKS = ".hip_fatbin", ".nv_fatbin", ".rocm_kpack_ref"
_PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_CCOB_HEADERS = {2: struct.Struct("<II8x"), 3: struct.Struct("<QQ8x")}
_ZLIB, _ZSTD = 0, 1
_MOST_ENTRIES = 1024
_LONGEST_ID = 1024
_LONGEST_TABLE = 32 + _MOST_ENTRIES * (24 + _LONGEST_ID)


class Unreadable(Exception):
    """The library is damaged, or holds its GPU code in an unknown format."""


class CudaOnly(Exception):
    """The library has CUDA device code, and no HIP code."""


class Split(Exception):
    """The library's GPU code was moved out into kernel packs."""


class _Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


def library_archs(file: IO[bytes]) -> set[str] | None:
    """Return the archs that an ELF library has code for, or None if it has no GPU code.

    Raises Split if the code is in kernel packs, CudaOnly, or Unreadable if it cannot be parsed.
    """
    try:
        position, end = _fatbin_span(file)
        archs: set[str] = set()
        while (position := _skip_padding(file, position, end)) < end:
            file.seek(position)
            found, size = _read_bundle(file)
            archs |= found
            position += size
        if position > end:
            raise Unreadable("a bundle runs past the end of its section")
    except (ValueError, OverflowError, zlib.error, zstandard.ZstdError) as failure:
        raise Unreadable(str(failure)) from None
    return archs or None


def _fatbin_span(file: IO[bytes]) -> tuple[int, int]:
    """Return the start and end offsets of `.hip_fatbin`, or (0, 0) if there is none."""
    try:
        sections = find_sections(file, (_HIP, _CUDA, _KERNEL_PACKS))
    except DamagedElf as failure:
        raise Unreadable(f"its ELF headers are damaged: {failure}") from None
    section = sections.get(_HIP)
    if _KERNEL_PACKS in sections or (section and not section.is_in_file):
        raise Split
    if not section and _CUDA in sections:
        raise CudaOnly
    if not section:
        return 0, 0
    start, end = section.offset, section.offset + section.size
    if end > file.seek(0, io.SEEK_END):
        raise Unreadable("the GPU code is cut short")
    return start, end


def _skip_padding(file: IO[bytes], position: int, end: int) -> int:
    """Return the offset of the next byte that is not zero, or `end`."""
    while position < end:
        file.seek(position)
        block = _read_exactly(file, min(4096, end - position))
        rest = block.lstrip(b"\0")
        position += len(block) - len(rest)
        if rest:
            break
    return position


def _read_bundle(file: IO[bytes]) -> tuple[set[str], int]:
    """Return the archs of the bundle at the file's position, and its size in the file."""
    magic, version, method = struct.unpack("<4sHH", _read_exactly(file, 8))
    if magic != b"CCOB":
        file.seek(-8, io.SEEK_CUR)
        return _read_table(file)
    if version not in _CCOB_HEADERS or method not in (_ZLIB, _ZSTD):
        raise Unreadable(f"a bundle is compressed in an unknown way (v{version}, method {method})")
    header = _CCOB_HEADERS[version]
    total, raw_size = header.unpack(_read_exactly(file, header.size))
    limits.GPU_BUNDLE.check(raw_size, "a GPU bundle")
    if total <= 8 + header.size:
        raise Unreadable("a compressed bundle is empty")
    if method == _ZSTD:
        decompressor = zstandard.ZstdDecompressor(max_window_size=2**31)
        return _read_table(decompressor.stream_reader(file, closefd=False))[0], total
    table = zlib.decompressobj().decompress(file.read(min(total, _LONGEST_TABLE)), _LONGEST_TABLE)
    return _read_table(io.BytesIO(table))[0], total


def _read_table(stream: _Stream) -> tuple[set[str], int]:
    """Parse a plain bundle's table of entries, and return its archs and the bundle's size."""
    magic, count = struct.unpack("<24sQ", _read_exactly(stream, 32))
    if magic != _PLAIN or count > _MOST_ENTRIES:
        raise Unreadable(".hip_fatbin holds something other than an offload bundle")
    archs, table_end, code_end = set(), 32, 0
    for _ in range(count):
        offset, size, id_length = struct.unpack("<QQQ", _read_exactly(stream, 24))
        if id_length > _LONGEST_ID:
            raise Unreadable("a bundle entry has an impossible id")
        target = re.match(rb"hip.*?-(gfx[0-9a-z-]+|amdgcnspirv)", _read_exactly(stream, id_length))
        if target and size:
            archs.add(target[1].decode())
        table_end += 24 + id_length
        code_end = max(code_end, offset + size)
    return archs, max(table_end, code_end)


def _read_exactly(stream: _Stream, size: int) -> bytes:
    data = stream.read(size)
    if len(data) != size:
        raise Unreadable("the GPU code is cut short")
    return data
