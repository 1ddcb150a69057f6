"""A remote file that zipfile can seek in, so that METADATA costs kilobytes."""

from rocmlock.net.client import Client
from rocmlock.net.download import Remote, read_range
from rocmlock.random_access import RandomAccess

#: The least that one request reads. A wheel's METADATA is usually this near its directory.
WINDOW = 32 * 1024


def remote_file(client: Client, remote: Remote) -> RandomAccess:
    """Return a seekable view of a remote file, which fetches and keeps ranges on demand."""
    size = remote.size or 0
    pieces: dict[int, bytes] = {}

    def read_at(position: int, wanted: int) -> bytes:
        start = next((s for s in pieces if s <= position < s + len(pieces[s])), None)
        if start is None:
            # A request ends where fetched bytes begin. zipfile starts at the end of the file and
            # moves backwards, so the rest of the window goes to the bytes before `position`.
            end = min([size, position + max(wanted, WINDOW), *(s for s in pieces if s > position)])
            start = max(0, min(position, end - WINDOW))
            pieces[start] = read_range(client, remote, start, end)
        return pieces[start][position - start : position - start + wanted]

    return RandomAccess(size, read_at)
