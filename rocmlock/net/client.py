"""HTTP requests with retries. A missing file (Absent) is kept apart from every other failure."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

from rocmlock import urls
from rocmlock.errors import Error
from rocmlock.limits import Limit
from rocmlock.net.failures import (
    MOST_TIMEOUTS,
    Absent,
    Busy,
    Cancelled,
    Refused,
    Stalled,
    TimedOut,
    Transient,
)
from rocmlock.net.routes import Routes
from rocmlock.net.settings import NetworkSettings
from rocmlock.threads import Once

if TYPE_CHECKING:
    from rocmlock.net.transport import Session

__all__ = ["CONNECTIONS", "Absent", "Client", "Refused", "Reply", "Requests"]

Value = TypeVar("Value")

#: Requests in flight at one time, over all hosts.
CONNECTIONS = 12
_PAUSES = (0.1, 0.4, 1.5, 4.0)


@dataclass(frozen=True)
class Reply:
    """An HTTP response. Its body can be read only while the request is open."""

    #: The address after redirects, as it would be without ROCMLOCK_URL_MAP.
    url: str
    status: int
    headers: Mapping[str, str]
    chunks: Iterator[bytes]

    def read(self, limit: Limit) -> bytes:
        """Return the whole body, failing as soon as it is over the limit."""
        subject = urls.public(self.url)
        limit.check(self.size or 0, subject)
        chunks, size = [], 0
        for chunk in self.chunks:
            chunks.append(chunk)
            size += len(chunk)
            limit.check(size, subject)
        return b"".join(chunks)

    @property
    def size(self) -> int | None:
        """Return the Content-Length, if the server sent a valid one."""
        length = self.headers.get("content-length", "")
        return int(length) if length.isdecimal() else None

    @property
    def validator(self) -> str | None:
        """Return the strong ETag, or else Last-Modified: a value that changes with the file.

        It can show that a file has changed, but it is not a hash of the content.
        """
        etag = self.headers.get("etag")
        return etag if etag and not etag.startswith("W/") else self.headers.get("last-modified")

    @property
    def checksum(self) -> str | None:
        """The whole file's sha256, as PyTorch's upload scripts store it beside each wheel."""
        digest = self.headers.get("x-amz-meta-checksum-sha256", "").strip().lower()
        return digest if re.fullmatch(r"[0-9a-f]{64}", digest) else None


class Requests(Protocol):
    """What a download needs of a `Client`. A registry's session adds its login to each."""

    def request(
        self, url: str, headers: Mapping[str, str] | None = None
    ) -> AbstractContextManager[Reply]: ...

    def head(self, url: str) -> Reply: ...

    def retrying(
        self,
        url: str,
        attempt: Callable[[], Value],
        progress: Callable[[], int] = ...,
        *,
        optional: bool = False,
    ) -> Value: ...


class Client:
    """An HTTP client that threads share, with a bound on the requests in flight.

    `settings` is called once, before the first request.
    """

    def __init__(
        self, environ: Mapping[str, str], settings: Callable[[], NetworkSettings] = NetworkSettings
    ) -> None:
        self.routes = Routes(environ)
        self._environ, self._read_settings = environ, settings
        self._known_settings: Once[NetworkSettings] = Once()
        self._session: Session | None = None
        self._session_lock = threading.Lock()
        self._slots = threading.BoundedSemaphore(CONNECTIONS)
        self._closed = threading.Event()

    def close(self) -> None:
        """Close the connections. Requests in other threads end at their next chunk."""
        self._closed.set()
        with self._session_lock:
            if self._session:
                self._session.close()

    def retrying(
        self,
        url: str,
        attempt: Callable[[], Value],
        progress: Callable[[], int] = lambda: 0,
        *,
        optional: bool = False,
    ) -> Value:
        """Call `attempt` until it no longer raises Transient, or the retries run out.

        The retries start afresh whenever `progress()` has grown, so a long download survives any
        number of interruptions as long as it advances. What is `optional` gets only one retry.
        """
        failures, timeouts, reached = 0, 0, progress()
        while True:
            try:
                return attempt()
            except Transient as fault:
                if progress() > reached:
                    failures, timeouts, reached = 0, 0, progress()
                failures += 1
                if isinstance(fault, TimedOut):
                    timeouts += 1
                if timeouts == MOST_TIMEOUTS:
                    raise Stalled(self.routes.actual(url)) from None
                pauses = _PAUSES[:1] if optional else self._pauses()
                if failures > len(pauses):
                    kind = Refused if isinstance(fault, Busy) else Error
                    raise kind(
                        f"cannot fetch {urls.public(self.routes.actual(url))}: {fault}",
                        f"tried {failures} times",
                        hint="check the network and any proxy; --offline does without the indexes",
                    ) from None
                if self._closed.wait(max(pauses[failures - 1], fault.pause)):
                    raise Cancelled from None

    def get(
        self,
        url: str,
        limit: Limit,
        accept: str = "*/*",
        *,
        optional: bool = False,
        etag: str | None = None,
    ) -> tuple[Reply, bytes]:
        """Fetch a small document with retries, and return the reply and its body.

        With `etag`, the reply may be 304, which has no body.
        """
        headers = {"Accept": accept, "Accept-Encoding": "gzip"}
        if etag:
            headers["If-None-Match"] = etag

        def attempt() -> tuple[Reply, bytes]:
            with self.request(url, headers) as reply:
                return reply, reply.read(limit)

        return self.retrying(url, attempt, optional=optional)

    def head(self, url: str) -> Reply:
        """Return a file's headers: by HEAD or, if that fails, from the start of a GET."""
        try:
            with self.request(url, method="HEAD") as reply:
                list(reply.chunks)  # frees the connection for the next request
                return reply
        except Absent as absent:
            if absent.status != 403:  # a signed address may refuse HEAD and still answer GET
                raise
        except (Refused, Transient):
            pass

        def attempt() -> Reply:
            with self.request(url) as reply:
                return reply

        return self.retrying(url, attempt)

    @contextmanager
    def request(
        self, url: str, headers: Mapping[str, str] | None = None, method: str = "GET"
    ) -> Iterator[Reply]:
        """Send one request without retries, and yield the streaming reply."""
        session = self._open_session()
        with self._slots, session.open(method, url, headers or {}) as (address, response, body):
            yield Reply(address, response.status_code, response.headers, self._until_closed(body))

    @contextmanager
    def exchange(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | Iterable[bytes] | None = None,
        *,
        patience: float = 0,
    ) -> Iterator[Reply]:
        """As `request`, for a protocol with logins of its own, and yield a reply of any status.

        Nothing is added from netrc, the keyring or cookies, and a redirect to another origin drops
        the Authorization header. The server may be silent for at least `patience` seconds.
        """
        session, timeout = self._open_session(), max(patience, self._settings().timeout)
        exchange = session.exchange(method, url, headers, body, timeout)
        with self._slots, exchange as (address, response, chunks):
            yield Reply(address, response.status_code, response.headers, self._until_closed(chunks))

    def _open_session(self) -> "Session":
        from rocmlock.net.transport import Session  # slow, and many commands make no request

        settings = self._settings()
        with self._session_lock:
            if self._closed.is_set():
                raise Cancelled
            self._session = self._session or Session(self.routes, self._environ, settings)
            return self._session

    def _settings(self) -> NetworkSettings:
        def load() -> NetworkSettings:
            settings = self._read_settings()
            self.routes.admit_all(settings.index_urls)
            return settings

        return self._known_settings.get(None, load)

    def _pauses(self) -> tuple[float, ...]:
        """Return the pause before each retry. Raising pip's `retries` adds as many here."""
        return _PAUSES + _PAUSES[-1:] * (self._settings().retries - NetworkSettings.retries)

    def _until_closed(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if self._closed.is_set():
                raise Cancelled
            yield chunk
