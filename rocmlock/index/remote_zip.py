"""A remote file that zipfile can seek in, so that METADATA costs kilobytes."""

import io
from typing import Any

from rocmlock import limits
from rocmlock.net.client import Client
from rocmlock.net.download import Remote, check_range, range_headers

#: The least that one request reads. A wheel's METADATA is usually this near its directory.
WINDOW = 32 * 1024


class RemoteFile(io.RawIOBase):
    def __init__(self, client: Client, remote: Remote) -> None:
        self._client, self._remote = client, remote
        self._size = remote.size or 0
        self._position = 0
        self._pieces: list[tuple[int, bytes]] = []

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        start, data = self._piece_at(self._position, len(buffer))
        part = data[self._position - start :][: len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def _piece_at(self, position: int, wanted: int) -> tuple[int, bytes]:
        for start, data in self._pieces:
            if start <= position < start + len(data):
                return start, data
        # Stop where known bytes begin, and spend the rest of the window on what lies before.
        limit = min([self._size] + [start for start, _ in self._pieces if start > position])
        end = min(limit, position + max(wanted, WINDOW))
        start = max(0, min(position, end - WINDOW))
        self._pieces.append((start, read_range(self._client, self._remote, start, end)))
        return self._pieces[-1]


def read_range(client: Client, remote: Remote, start: int, end: int) -> bytes:
    def attempt() -> bytes:
        with client.request(remote.url, range_headers(remote, start, end)) as reply:
            check_range(reply, remote, start, end)
            return reply.read(limits.ZIP_DIRECTORY)

    return client.retrying(remote.url, attempt)
