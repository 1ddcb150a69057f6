"""Reading the body of a response."""

import time
from collections.abc import Iterator

from urllib3 import BaseHTTPResponse
from urllib3.exceptions import ProtocolError

_SMALLEST_READ, _FIRST_READ, _LARGEST_READ = 1024, 16 * 1024, 512 * 1024
_LONGEST_WAIT_SECONDS = 0.25
_CHEAPER_THAN_A_CONNECTION = 16 * 1024


def chunks_of(response: BaseHTTPResponse, *, decode: bool) -> Iterator[bytes]:
    """Yield a body in chunks that follow the speed of the link.

    Large reads cost far less processor time. But a read returns only once it is full, and one that
    fails loses what it had, so on a slow link they would hold up progress, retries and Ctrl-C.
    """
    size = _FIRST_READ
    while True:
        started = time.monotonic()
        if not (chunk := response.read(size, decode_content=decode)):
            break
        if time.monotonic() - started < _LONGEST_WAIT_SECONDS:
            size = min(size * 2, _LARGEST_READ)
        else:
            size = max(size // 4, _SMALLEST_READ)
        yield chunk
    # `http.client` takes a reply that ends within its headers for one with an empty body.
    if not response.chunked and not response.tell() and response.length_remaining is None:
        raise ProtocolError("the connection closed early")


def discard(response: BaseHTTPResponse) -> None:
    """Read a small body that nobody wants, so that its connection can serve the next request."""
    remaining = response.length_remaining
    if remaining is not None and remaining <= _CHEAPER_THAN_A_CONNECTION:
        response.drain_conn()
