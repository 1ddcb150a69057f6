"""Writing a zip from another one's members, which are not unpacked, and some new ones.

The bytes follow from the input alone. New members are stored, since each zlib deflates in its own
way, and the headers are written here, since zipfile's change between versions of Python.
"""

import hashlib
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, NamedTuple

from rocmlock import limits

_LOCAL_HEADER = struct.Struct("<4s5H3L2H")
_DIRECTORY_ENTRY = struct.Struct("<4s6H3L5H2L")
_END = struct.Struct("<4s4H2LH")
_ZIP64_END = struct.Struct("<4sQ2H2L4Q")
_ZIP64_LOCATOR = struct.Struct("<4sLQL")
#: These stand for a number that is in a ZIP64 field.
_SEE_ZIP64, _SEE_ZIP64_COUNT = 0xFFFFFFFF, 0xFFFF
_PLAIN_VERSION, _ZIP64_VERSION = 20, 45
_IS_UTF8 = 0x800
_UNIX = 3
_CHUNK = 4 * limits.MIB


class NewMember(NamedTuple):
    content: bytes
    is_executable: bool = False


def splice(
    source: zipfile.ZipFile, without: Collection[str], new: Mapping[str, NewMember], path: Path
) -> str:
    """Write the members of `source` but those named in `without`, then the new ones.

    Returns the sha256 of the result.
    """
    digest = hashlib.sha256()
    with path.open("wb") as file, ThreadPoolExecutor(1) as hasher:
        for chunk in _chunks(source, without, new):
            hashed = hasher.submit(digest.update, chunk)
            file.write(chunk)
            hashed.result()
    return digest.hexdigest()


def _chunks(
    source: zipfile.ZipFile, without: Collection[str], new: Mapping[str, NewMember]
) -> Iterator[bytes]:
    members = sorted(source.filelist, key=lambda member: member.header_offset)
    ends = [*(member.header_offset for member in members[1:]), source.start_dir]
    directory, position = [], 0
    runs: list[range] = []
    for member, end in zip(members, ends, strict=True):
        if member.filename not in without:
            directory.append(_directory_entry(member, position))
            position += end - member.header_offset
            follows = runs and runs[-1].stop == member.header_offset
            runs.append(range(runs.pop().start if follows else member.header_offset, end))
    for run in runs:
        yield from _read(source.fp, run)
    for name, added in new.items():
        member = _stored(name, added)
        directory.append(_directory_entry(member, position))
        data = _local_header(member) + added.content
        position += len(data)
        yield data
    yield b"".join(directory)
    yield _end(len(directory), sum(map(len, directory)), position)


def _read(file: IO[bytes] | None, run: range) -> Iterator[bytes]:
    assert file is not None
    file.seek(run.start)
    for start in run[::_CHUNK]:
        wanted = min(_CHUNK, run.stop - start)
        if len(chunk := file.read(wanted)) < wanted:
            raise EOFError
        yield chunk


def _stored(name: str, added: NewMember) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
    member.create_system = _UNIX
    member.create_version = member.extract_version = _PLAIN_VERSION
    member.flag_bits = 0 if name.isascii() else _IS_UTF8
    member.external_attr = (0o100755 if added.is_executable else 0o100644) << 16
    member.CRC = zlib.crc32(added.content)
    member.file_size = member.compress_size = len(added.content)
    return member


def _name(member: zipfile.ZipInfo) -> bytes:
    return member.orig_filename.encode("utf-8" if member.flag_bits & _IS_UTF8 else "cp437")


def _common_fields(member: zipfile.ZipInfo) -> tuple[int, ...]:
    """Return what both of a member's headers have between the version and the sizes."""
    year, month, day, hour, minute, second = member.date_time
    time, date = hour << 11 | minute << 5 | second // 2, (year - 1980) << 9 | month << 5 | day
    return member.flag_bits, member.compress_type, time, date, member.CRC


def _local_header(member: zipfile.ZipInfo) -> bytes:
    name, sizes = _name(member), (member.compress_size, member.file_size)
    fields = member.extract_version, *_common_fields(member), *sizes, len(name), 0
    return _LOCAL_HEADER.pack(b"PK\3\4", *fields) + name


def _directory_entry(member: zipfile.ZipInfo, offset: int) -> bytes:
    name, numbers = _name(member), (member.file_size, member.compress_size, offset)
    large = [number for number in numbers if number >= _SEE_ZIP64]
    extra = struct.pack(f"<2H{len(large)}Q", 1, 8 * len(large), *large) if large else b""
    size, compressed_size, offset = (min(number, _SEE_ZIP64) for number in numbers)
    fixed = _DIRECTORY_ENTRY.pack(
        b"PK\1\2",
        member.create_system << 8 | member.create_version,
        max(member.extract_version, _ZIP64_VERSION if large else 0),
        *_common_fields(member),
        *(compressed_size, size, len(name), len(extra)),
        *(0, 0),  # no comment, and the first disk
        *(member.internal_attr, member.external_attr, offset),
    )
    return fixed + name + extra


def _end(count: int, size: int, start: int) -> bytes:
    """Return what follows a directory of `count` entries and `size` bytes."""
    short = min(count, _SEE_ZIP64_COUNT)
    end = _END.pack(b"PK\5\6", 0, 0, short, short, size, min(start, _SEE_ZIP64), 0)
    if count < _SEE_ZIP64_COUNT and start < _SEE_ZIP64:
        return end
    fields = _ZIP64_VERSION, _ZIP64_VERSION, 0, 0, count, count, size, start
    zip64_end = _ZIP64_END.pack(b"PK\6\6", _ZIP64_END.size - 12, *fields)
    return zip64_end + _ZIP64_LOCATOR.pack(b"PK\6\7", 0, start + size, 1) + end
