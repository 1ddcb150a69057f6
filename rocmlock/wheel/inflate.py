"""Unpacking a zip member with ISA-L, which takes under half the time of zipfile's zlib."""

import copy
import zipfile
from collections.abc import Iterator

from isal import isal_zlib

from rocmlock.limits import MIB


def member_chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yield a member's contents. Raises BadZipFile unless they have the listed size and CRC."""
    if member.compress_type != zipfile.ZIP_DEFLATED:
        with archive.open(member) as file:
            yield from iter(lambda: file.read(MIB), b"")
        return
    size, crc = 0, 0
    try:
        for chunk in _inflated(archive, member):
            size, crc = size + len(chunk), isal_zlib.crc32(chunk, crc)
            if size > member.file_size:
                break
            yield chunk
    except isal_zlib.error as failure:  # type: ignore[misc]  # its stub calls it an instance
        raise zipfile.BadZipFile(f"cannot unpack {member.filename}: {failure}") from None
    if (size, crc) != (member.file_size, member.CRC):
        raise zipfile.BadZipFile(f"{member.filename} has another size or CRC than is listed")


def check_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    """Unpack a member and keep nothing. Raises BadZipFile unless it has the listed size and CRC."""
    for _ in member_chunks(archive, member):
        pass


def _inflated(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    # Told that a member is stored, and given no CRC, zipfile hands over the compressed bytes.
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC
    inflater = isal_zlib.decompressobj(-isal_zlib.MAX_WBITS)
    with archive.open(stored) as file:
        while not inflater.eof:
            packed = inflater.unconsumed_tail or file.read(MIB // 4)
            if chunk := inflater.decompress(packed, MIB):
                yield chunk
            elif not packed:
                return
