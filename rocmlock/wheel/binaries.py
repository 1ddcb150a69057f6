"""Reading what a wheel's libraries link to, with no copy of them, though one may have gigabytes."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from rocmlock.limits import MIB
from rocmlock.random_access import RandomAccess
from rocmlock.wheel import elf
from rocmlock.wheel.archive import member_chunks

#: The section headers are at the end, and so are the tables that patchelf has rewritten.
_TAIL = 16 * MIB


@contextmanager
def open_binary(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    """Open a member as a seekable file, which unpacks a usual ELF binary about once."""
    windows = _Windows(archive, member)
    file = io.BufferedReader(RandomAccess(member.file_size, windows.read_at))
    with suppress(elf.DamagedElf):
        windows.kept.append(elf.dynamic_segment(file)[:_TAIL])
    try:
        yield file
    finally:
        windows.close()  # the ELF parser's cycles would keep its chunks until a collection


class _Windows:
    """A member's bytes. Going back starts anew, but for the chunks that were read or are `kept`."""

    def __init__(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
        self._archive, self._member = archive, member
        self.kept = [range(member.file_size - _TAIL, member.file_size)]
        self._chunks: dict[range, bytes] = {}
        self._stream: Iterator[bytes] = member_chunks(archive, member)
        self._position = 0

    def read_at(self, position: int, wanted: int) -> bytes:
        span = next((span for span in self._chunks if position in span), None)
        span = span or self._unpack_to(position)
        start = position - span.start
        return self._chunks[span][start : start + wanted]

    def close(self) -> None:
        self._chunks.clear()
        self._stream = iter(())

    def _unpack_to(self, position: int) -> range:
        if position < self._position:
            self._stream, self._position = member_chunks(self._archive, self._member), 0
        for chunk in self._stream:
            span = range(self._position, self._position + len(chunk))
            self._position = span.stop
            if position in span or any(
                k.start < span.stop and span.start < k.stop for k in self.kept
            ):
                self._chunks[span] = chunk
            if position in span:
                return span
        raise zipfile.BadZipFile(f"{self._member.filename} is shorter than is listed")
