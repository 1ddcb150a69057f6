"""Giving up on a host that has gone silent."""

import time

#: How many timeouts in a row a request, or a whole host, is given.
MOST_TIMEOUTS = 4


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
