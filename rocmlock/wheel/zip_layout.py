"""Where a zip's members lie, and which bytes surround their data.

A member is a local header, the compressed data and perhaps a data descriptor. The central
directory repeats most of the header, but how the two differ depends on the program that wrote them.
"""

import io
import os
import struct
from pathlib import Path
from typing import NamedTuple

from rocmlock.wheel.archive import DamagedArchive, open_zip

_LOCAL_HEADER = struct.Struct("<4s5H12s2H")
_EXTRA_FIELD = struct.Struct("<2H")
_CRC_AND_SIZES = struct.Struct("<3L")
_END_RECORD = struct.Struct("<4s4H10x")
_ZIP64_FIELD = 1
#: Stands in a header for a size that its ZIP64 field holds.
_SEE_ZIP64 = 0xFFFFFFFF
_HAS_DESCRIPTOR = 0x8
_IS_UTF8 = 0x800
_LONGEST_DESCRIPTOR = 24
_LONGEST_COMMENT = 0x10000


class Content(NamedTuple):
    """Members that agree in this very probably have the same compressed data."""

    crc: int
    compressed_size: int
    size: int
    method: int


class Member(NamedTuple):
    """An entry of the central directory. `start:end` is all that lies before the next member."""

    start: int
    end: int
    content: Content
    name: bytes
    version: int
    flags: int
    dos_time: int
    dos_date: int
    extra: bytes


class Layout(NamedTuple):
    """A zip's members in the order of their bytes, and where its central directory starts."""

    members: list[Member]
    directory_start: int


class LocalHeader(NamedTuple):
    """The fixed part of a local header."""

    signature: bytes
    version: int
    flags: int
    method: int
    dos_time: int
    dos_date: int
    crc_and_sizes: bytes
    name_length: int
    extra_length: int


class Frame(NamedTuple):
    """What surrounds a member's data."""

    header: LocalHeader
    extra: bytes
    data_start: int
    descriptor: bytes


def read_layout(file: Path | io.RawIOBase, filename: str = "a wheel") -> Layout:
    """Read a zip's central directory. Raises Error if it is not sound."""
    members = []
    with open_zip(file, filename) as archive:
        end = archive.start_dir
        for info in sorted(archive.filelist, key=lambda info: -info.header_offset):
            year, month, day, hour, minute, second = info.date_time
            member = Member(
                start=info.header_offset,
                end=end,
                content=Content(info.CRC, info.compress_size, info.file_size, info.compress_type),
                name=info.orig_filename.encode("utf-8" if info.flag_bits & _IS_UTF8 else "cp437"),
                version=info.reserved << 8 | info.extract_version,
                flags=info.flag_bits,
                dos_time=hour << 11 | minute << 5 | second // 2,
                dos_date=(year - 1980) << 9 | month << 5 | day,
                extra=info.extra,
            )
            if 0 <= member.start < end - _LOCAL_HEADER.size - info.compress_size:
                members.append(member)
            end = min(end, member.start)
        return Layout(members[::-1], archive.start_dir)


def read_frame(descriptor: int, member: Member, *, allow_gap: bool = False) -> Frame | None:
    """Read what surrounds a member's data. Return None if that does not fit the directory.

    A zip that was edited in place may have a gap after a member. `descriptor` then runs into it.
    """
    fixed = os.pread(descriptor, _LOCAL_HEADER.size, member.start)
    if len(fixed) < _LOCAL_HEADER.size:
        return None
    header = LocalHeader(*_LOCAL_HEADER.unpack(fixed))
    extra_start = member.start + _LOCAL_HEADER.size + header.name_length
    data_start = extra_start + header.extra_length
    data_end = data_start + member.content.compressed_size
    following = member.end - data_end
    if following < 0 or (following > _LONGEST_DESCRIPTOR and not allow_gap):
        return None
    extra = os.pread(descriptor, header.extra_length, extra_start) if header.extra_length else b""
    trailer = (
        os.pread(descriptor, min(following, _LONGEST_DESCRIPTOR), data_end) if following else b""
    )
    return Frame(header, extra, data_start, trailer)


def check_headers(path: Path, filename: str) -> None:
    """Raise DamagedArchive unless all that a zip says twice is the same both times.

    CRCs cover only the members' data, and this covers most of the rest. It leaves out the extra
    fields, which sound zips get wrong, and it is stricter than pip.
    """
    members = read_layout(path, filename).members
    with path.open("rb", buffering=0) as file:
        for member in members:
            frame = read_frame(file.fileno(), member, allow_gap=True)
            if not frame or not _agrees(member, frame):
                name = member.name.decode("utf-8", "replace")
                raise DamagedArchive(filename, f"the headers of {name!r} disagree")
        file.seek(max(0, path.stat().st_size - _END_RECORD.size - _LONGEST_COMMENT))
        tail = file.read()
    # One wrong length in the directory hides the entries after it, and only the count tells.
    _, *numbers = _END_RECORD.unpack_from(tail, tail.rindex(b"PK\5\6", 0, -_END_RECORD.size + 4))
    # They are two disk numbers and two counts of members. ZIP64 may give 0xFFFF for each.
    expected = 0, 0, len(members) & 0xFFFF, len(members) & 0xFFFF
    if any(found not in (n, 0xFFFF) for found, n in zip(numbers, expected, strict=True)):
        raise DamagedArchive(filename, "its directory does not have the stated number of members")


def _agrees(member: Member, frame: Frame) -> bool:
    """Whether a member's local header and descriptor say what the directory does."""
    header, (*listed, method) = frame.header, member.content
    local = header.flags, header.method, header.dos_time, header.dos_date
    if local != (member.flags, method, member.dos_time, member.dos_date):
        return False
    left_open = (0, _SEE_ZIP64) if has_descriptor(member) else (_SEE_ZIP64,)
    stated = zip(_CRC_AND_SIZES.unpack(header.crc_and_sizes), listed, strict=True)
    if any(found not in (value, *left_open) for found, value in stated):
        return False
    if not has_descriptor(member):
        return True
    # A descriptor may start with a signature, and its sizes have four or eight bytes.
    layouts = ["<L2Q", "<3L"] if max(listed) <= _SEE_ZIP64 else ["<L2Q"]
    forms = [sign + struct.pack(one, *listed) for sign in (b"", b"PK\7\x08") for one in layouts]
    return frame.descriptor.startswith(tuple(forms))


def derive_header(member: Member, twin: Member, frame: Frame) -> bytes | None:
    """Return a member's local header, going by the frame of its twin in another zip.

    Returns None where the header holds more than the directory does, such as Info-ZIP's access
    times, or where the two zips were written in different ways.
    """
    local_zip64, local_others = _split_extra(frame.extra)
    twin_zip64, twin_others = _split_extra(twin.extra)
    zip64, others = _split_extra(member.extra)
    if local_others != twin_others or len(others) != len(twin_others):
        return None
    if has_descriptor(member) != has_descriptor(twin):
        return None
    # The local ZIP64 field has only the sizes, which twins share.
    is_zip64_first = frame.extra.startswith(local_zip64)
    extra = local_zip64 + others if is_zip64_first else others + local_zip64
    # A far offset raises the version in the directory alone.
    keeps_version = zip64 or twin_zip64 or member.version == twin.version
    fixed = frame.header._replace(
        version=frame.header.version if keeps_version else member.version,
        flags=member.flags,
        dos_time=member.dos_time,
        dos_date=member.dos_date,
        name_length=len(member.name),
        extra_length=len(extra),
    )
    header = _LOCAL_HEADER.pack(*fixed) + member.name + extra
    length = len(header) + member.content.compressed_size + len(frame.descriptor)
    return header if length == member.end - member.start else None


def has_descriptor(member: Member) -> bool:
    """Whether the member's CRC and sizes follow its data."""
    return bool(member.flags & _HAS_DESCRIPTOR)


def _split_extra(extra: bytes) -> tuple[bytes, bytes]:
    """Return the ZIP64 field of some extra fields, and all the others."""
    position = 0
    while position + _EXTRA_FIELD.size <= len(extra):
        kind, length = _EXTRA_FIELD.unpack_from(extra, position)
        end = position + _EXTRA_FIELD.size + length
        if kind == _ZIP64_FIELD:
            return extra[position:end], extra[:position] + extra[end:]
        position = end
    return b"", extra
