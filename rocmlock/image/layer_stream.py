"""A layer as a `tar.gz` whose files keep the deflate streams that they had in their wheels.

A gzip file may be a row of members. So each stream becomes a member of its own, between small ones
for the tar's headers, and nothing is compressed again. No compressor and no `tarfile` has a say in
the bytes, which is why a layer has the same digest on every machine.
"""

import hashlib
import re
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from isal import igzip_lib, isal_zlib

from rocmlock.limits import MIB
from rocmlock.wheel.archive import DamagedArchive

#: No layer has an entry for this folder itself, since a base may have it as a symbolic link.
_ROOT = "opt"
#: 2 January 1980. A zip cannot hold an earlier time in every zone, and tools do zip packages.
_MTIME = 315_619_200
_BLOCK = 512
_USTAR = struct.Struct("100s8s8s8s12s12s8sc100s8s247x")
_LONGEST_NAME, _LARGEST_SIZE = 100, 8**11 - 1
_FILE, _LINK, _FOLDER, _PAX = b"0", b"2", b"5", b"x"
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_LAST_EMPTY_BLOCK = b"\x03\0"
_LARGEST_STORED = 0xFFFF
_ZEROS = re.compile(rb"(\0{32,})")


class Deflated(NamedTuple):
    """A file's bytes as a raw deflate stream."""

    #: The archive that it is from, for errors.
    origin: str
    crc: int
    chunks: Iterable[bytes]


class Entry(NamedTuple):
    """A file or a symbolic link. Its folders are made as they are needed."""

    #: Absolute.
    path: str
    size: int = 0
    #: The chunks of plain bytes must have the same lengths on every machine.
    content: Iterable[bytes] | Deflated = ()
    is_executable: bool = False
    link: str | None = None

    @classmethod
    def of(cls, path: str, data: bytes, *, is_executable: bool = False) -> "Entry":
        return cls(path, len(data), [data], is_executable)


class LayerStream:
    """The bytes of one layer. Iterate over it once.

    With `is_checked`, each deflate stream is also unpacked and held to its size and CRC. That gives
    the `diff_id`, and is most of the work.
    """

    def __init__(self, entries: Iterable[Entry], *, is_checked: bool) -> None:
        self._entries, self._is_checked = entries, is_checked
        self._tar_hash = hashlib.sha256()
        self._folders = {"", _ROOT}
        #: The CRC and the size of the gzip member that is open for plain bytes.
        self._member: tuple[int, int] | None = None

    @property
    def diff_id(self) -> str:
        """The digest of the tar without its compression, once a checked stream has ended."""
        assert self._is_checked
        return f"sha256:{self._tar_hash.hexdigest()}"

    def __iter__(self) -> Iterator[bytes]:
        waiting, size = [], 0
        for part in self._parts():
            waiting.append(part)
            if (size := size + len(part)) >= MIB // 2:
                yield b"".join(waiting)
                waiting, size = [], 0
        yield b"".join(waiting)

    def _parts(self) -> Iterator[bytes]:
        padding = b""
        for entry in self._entries:
            yield self._plain(padding + self._headers(entry), has_zeros=True)
            if isinstance(entry.content, Deflated):
                yield self._close_member() + _GZIP_HEADER
                is_checked = self._is_checked
                yield from (
                    self._checked(entry, entry.content) if is_checked else entry.content.chunks
                )
                yield _trailer(entry.content.crc, entry.size)
            else:
                yield from map(self._plain, entry.content)
            padding = bytes(-entry.size % _BLOCK)
        yield self._plain(padding + bytes(2 * _BLOCK), has_zeros=True) + self._close_member()

    def _headers(self, entry: Entry) -> bytes:
        path = folder = entry.path.lstrip("/")
        kind, mode = (_LINK, 0o777) if entry.link else (_FILE, 0o644)
        mode |= 0o111 if entry.is_executable else 0
        headers = _header(path, kind, mode, entry.size, entry.link or "")
        while (folder := folder.rpartition("/")[0]) not in self._folders:
            self._folders.add(folder)
            headers = _header(f"{folder}/", _FOLDER, 0o755) + headers
        return headers

    def _plain(self, data: bytes, *, has_zeros: bool = False) -> bytes:
        """Return deflate blocks for these bytes, in a member that stays open."""
        start = b"" if self._member else _GZIP_HEADER
        crc, size = self._member or (0, 0)
        self._member = isal_zlib.crc32(data, crc), size + len(data)
        if self._is_checked:
            self._tar_hash.update(data)
        runs = enumerate(_ZEROS.split(data) if has_zeros else [data])
        return start + b"".join(_zeros(len(run)) if n % 2 else _stored(run) for n, run in runs)

    def _close_member(self) -> bytes:
        assert self._member
        trailer, self._member = _trailer(*self._member), None
        return _LAST_EMPTY_BLOCK + trailer

    def _checked(self, entry: Entry, stream: Deflated) -> Iterator[bytes]:
        """Pass a stream on. Raises DamagedArchive unless it is exactly the entry's bytes.

        Bytes after its end would be read as a further gzip member, and so as further files.
        """
        inflater, crc, size = igzip_lib.IgzipDecompressor(), 0, 0
        damage = DamagedArchive(
            stream.origin, f"{entry.path} has another size or CRC than is listed"
        )
        for chunk in stream.chunks:
            unread = chunk
            try:
                while unread or not (inflater.needs_input or inflater.eof):
                    data, unread = inflater.decompress(unread, MIB), b""
                    crc, size = isal_zlib.crc32(data, crc), size + len(data)
                    if size > entry.size:
                        raise damage
                    self._tar_hash.update(data)
            except (igzip_lib.IsalError, EOFError):  # type: ignore[misc]
                raise damage from None
            yield chunk
        if not inflater.eof or inflater.unused_data or (crc, size) != (stream.crc, entry.size):
            raise damage


def _trailer(crc: int, size: int) -> bytes:
    return struct.pack("<2I", crc, size % 2**32)


def _header(path: str, kind: bytes, mode: int, size: int = 0, link: str = "") -> bytes:
    """Return a ustar header, after a pax header with whatever does not fit into it."""
    texts = {"path": path, "linkpath": link}
    pax = {k: v for k, v in texts.items() if len(v) > _LONGEST_NAME or not v.isascii()}
    if size > _LARGEST_SIZE:
        pax["size"], size = str(size), 0
    name, target = (b"" if key in pax else text.encode() for key, text in texts.items())
    numbers = b"%07o" % mode, b"0" * 7, b"0" * 7, b"%011o" % size, b"%011o" % _MTIME
    header = _USTAR.pack(name or b"pax", *numbers, b" " * 8, kind, target, b"ustar\x0000")
    header = header[:148] + b"%06o\0" % sum(header.rstrip(b"\0")) + header[155:]
    if not pax:
        return header
    records = b"".join(_pax_record(f" {key}={value}\n".encode()) for key, value in pax.items())
    return (
        _header("pax", _PAX, 0o644, len(records)) + records + bytes(-len(records) % _BLOCK) + header
    )


def _pax_record(text: bytes) -> bytes:
    """Put a record's length before it. That length counts its own digits."""
    digits = len(str(len(text) + len(str(len(text)))))
    return b"%d%b" % (len(text) + digits, text)


def _stored(data: bytes) -> bytes:
    """Return deflate blocks that hold bytes as they are."""
    parts = (data[at : at + _LARGEST_STORED] for at in range(0, len(data), _LARGEST_STORED))
    return b"".join(struct.pack("<B2H", 0, len(part), len(part) ^ 0xFFFF) + part for part in parts)


@cache
def _zeros(count: int) -> bytes:
    """Return deflate blocks for a run of zeros, of which a tar's headers mostly consist.

    The first has RFC 1951's fixed codes: one zero, then copies of the byte before. The second is an
    empty stored block, which ends on a whole byte. The bits are written in the order of reading.
    """
    zero, distance_one, end_of_block = "00110000", "00000", "0000000"
    bits, left = f"010{zero}", count - 1
    while left >= 3:
        length = min(left, 257)
        extra = max((length - 3).bit_length() - 3, 0)
        symbol = 257 + 4 * extra + (length - 3 >> extra)
        bits += f"{symbol - 256:07b}" if symbol < 280 else f"{symbol - 88:08b}"
        bits += f"{length - 3:08b}"[::-1][:extra] + distance_one
        left -= length
    bits += zero * left + end_of_block + "000"
    return int(bits[::-1], 2).to_bytes((len(bits) + 7) // 8, "little") + b"\0\0\xff\xff"
