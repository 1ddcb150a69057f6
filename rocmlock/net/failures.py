"""The ways in which a request fails, and when to give up on a host that has gone silent."""

import time
from collections.abc import Mapping

from rocmlock import urls
from rocmlock.errors import Error

#: How many timeouts in a row a request, or a whole host, is given.
MOST_TIMEOUTS = 4
CLOSED_EARLY = "the connection closed early"
#: How many seconds a server may make a retry wait.
LONGEST_PAUSE = 60


def retry_after(headers: Mapping[str, str]) -> int:
    """Return the seconds that a reply asks to be left alone for, or 0."""
    after = headers.get("retry-after", "")
    return int(after) if after.isdecimal() else 0


class Malformed(Error):
    """An address that cannot be requested."""

    def __init__(self, url: str) -> None:
        cause = f"cannot fetch {urls.public(url)}: it is malformed"
        super().__init__(cause, hint="check the address")


class Refused(Error):
    """The server answered with an error status. Asking in a plainer way may still work."""


class Absent(Refused):
    """The server answered 403, 404 or 410.

    403 counts because the buckets behind the ROCm indexes answer it for a missing file.
    """

    def __init__(self, url: str, status: int) -> None:
        super().__init__(
            f"{urls.public(url)} answered {status}",
            hint="the file is gone, or a proxy or a missing login hides it",
        )
        self.status = status


class Transient(Exception):
    """A failure that is worth a retry, after at least `pause` seconds."""

    def __init__(self, why: str, pause: float = 0) -> None:
        super().__init__(why)
        self.pause = pause


class Busy(Transient):
    """The server answered with a status that may pass."""


class TimedOut(Transient):
    """The server sent nothing for as long as the timeout."""


class Cancelled(Exception):
    """The request was stopped, because the client closed or its download failed elsewhere."""


class Stalled(Error):
    """A request or its host has used up its timeouts."""

    def __init__(self, url: str) -> None:
        super().__init__(
            f"cannot fetch {urls.public(url)}: the connection stalled",
            hint="check the network and any proxy; for a slow server, set PIP_TIMEOUT=120",
        )


class Stalls:
    """Tracks how long each host has been silent, over all requests.

    Requests wait for a free connection, so their own retries alone would add up to many minutes.
    """

    def __init__(self) -> None:
        self._silent_since: dict[str, float] = {}
        self._given_up: set[str] = set()

    def heard_from(self, host: str) -> None:
        self._silent_since.pop(host, None)

    def timed_out(self, host: str, timeout: float) -> None:
        """Note that a request has had no byte for `timeout` seconds."""
        now = time.monotonic()
        if now - self._silent_since.setdefault(host, now - timeout) >= MOST_TIMEOUTS * timeout:
            self._given_up.add(host)

    def is_given_up(self, host: str) -> bool:
        return host in self._given_up
