"""HTTP requests with retries. A missing file (Absent) is kept apart from every other failure."""

import re
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import IncompleteRead
from typing import TypeVar
from urllib.parse import urlsplit

from urllib3 import BaseHTTPResponse
from urllib3.exceptions import ConnectTimeoutError, HTTPError, LocationValueError

from rocmlock import urls
from rocmlock.errors import Error
from rocmlock.limits import Limit
from rocmlock.net import bodies
from rocmlock.net.connections import CONNECTIONS, Connections
from rocmlock.net.keyring import Keyring, KeyringUnusable
from rocmlock.net.routes import Malformed, Routes
from rocmlock.net.settings import NetworkSettings
from rocmlock.net.stalls import MOST_TIMEOUTS, Stalls
from rocmlock.threads import Once

Value = TypeVar("Value")

_PAUSES = (0.1, 0.4, 1.5, 4.0)
_LONGEST_RETRY_AFTER = 60
_MOST_REDIRECTS = 10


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


class _Busy(Transient):
    """The server answered with a status that may pass."""


class _TimedOut(Transient):
    """The server sent nothing for as long as the timeout."""


class Cancelled(Exception):
    """The request was stopped, because the client closed or its download failed elsewhere."""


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


class Client:
    """An HTTP client that threads share, with a bound on the requests in flight.

    `settings` is called once, before the first request.
    """

    def __init__(
        self, environ: Mapping[str, str], settings: Callable[[], NetworkSettings] = NetworkSettings
    ) -> None:
        self.routes, self._keyring = Routes(environ), Keyring(environ)
        self._read_settings = settings
        self._known_settings: Once[NetworkSettings] = Once()
        self._connections, self._stalls = Connections(environ), Stalls()
        self._slots = threading.BoundedSemaphore(CONNECTIONS)
        self._closed = threading.Event()

    def close(self) -> None:
        """Close the connections. Requests in other threads end at their next chunk."""
        self._closed.set()
        self._connections.close()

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
                if isinstance(fault, _TimedOut):
                    timeouts += 1
                if timeouts == MOST_TIMEOUTS:
                    raise _stalled(self.routes.actual(url)) from None
                pauses = _PAUSES[:1] if optional else self._pauses()
                if failures > len(pauses):
                    kind = Refused if isinstance(fault, _Busy) else Error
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
        """Send one request without retries, and yield the streaming reply.

        Redirects are followed here, not by urllib3, so that each hop gets its own route and login.
        """
        settings = self._settings()
        with self._slots:
            for _ in range(_MOST_REDIRECTS):
                url = self.routes.take_login(url)
                actual = self._prepare(url)
                login = self.routes.authorization(actual)
                sent = {**(headers or {}), **login}
                with (
                    self._translate_errors(actual, settings),
                    self._connections.send(method, actual, sent, settings) as response,
                ):
                    if response.status == 401 and self._next_login(actual, settings) != login:
                        bodies.discard(response)
                        continue
                    if not (location := response.get_redirect_location()):
                        _check_status(response, actual)
                        # Decode only if compression was asked for. Some servers label a .tar.gz
                        # as gzip-encoded, and its hash is that of the compressed bytes.
                        body = bodies.chunks_of(response, decode="Accept-Encoding" in sent)
                        chunks = self._until_closed(body, urlsplit(actual).netloc)
                        yield Reply(url, response.status, response.headers, chunks)
                        return
                    bodies.discard(response)
                    # Headers are read as Latin-1, and an address is UTF-8.
                    location = location.encode("latin-1").decode(errors="replace")
                    try:
                        url = self.routes.join(url, location)
                    except ValueError:
                        raise Malformed(location) from None
            raise Error(f"{urls.public(url)} redirects in a loop", hint="check the address")

    def _settings(self) -> NetworkSettings:
        def load() -> NetworkSettings:
            settings = self._read_settings()
            self.routes.admit_all(settings.index_urls)
            return settings

        return self._known_settings.get(None, load)

    def _pauses(self) -> tuple[float, ...]:
        """Return the pause before each retry. Raising pip's `retries` adds as many here."""
        return _PAUSES + _PAUSES[-1:] * (self._settings().retries - NetworkSettings.retries)

    def _next_login(self, url: str, settings: NetworkSettings) -> dict[str, str]:
        """Return the Authorization header to send after a 401, which may be the same again."""
        try:
            self.routes.look_up_login(url, partial(self._keyring.login, settings=settings))
        except KeyringUnusable as failure:
            raise Refused(
                f"{urls.public(url)} answered 401 Unauthorized",
                str(failure),
                hint="put keyring 25.2.1 or later on PATH, or the login in ~/.netrc",
            ) from None
        return self.routes.authorization(url)

    def _prepare(self, url: str) -> str:
        """Return the address to send, unless the client is closed or has given up on its host."""
        if self._closed.is_set():
            raise Cancelled
        parts = urlsplit(self.routes.actual(url))
        if self._stalls.is_given_up(parts.netloc):
            raise _stalled(parts.geturl())
        # S3 reads a literal plus in a path as a space.
        return parts._replace(path=parts.path.replace("+", "%2B"), fragment="").geturl()

    def _until_closed(self, chunks: Iterator[bytes], host: str) -> Iterator[bytes]:
        for chunk in chunks:
            if self._closed.is_set():
                raise Cancelled
            self._stalls.heard_from(host)
            yield chunk

    @contextmanager
    def _translate_errors(self, url: str, settings: NetworkSettings) -> Iterator[None]:
        """Turn urllib3's exceptions into Transient, or into Error where a retry cannot help."""
        try:
            yield
        except HTTPError as failure:
            cause, cannot = _root_cause(failure), f"cannot fetch {urls.public(url)}"
            if isinstance(failure, LocationValueError):
                raise Malformed(url) from None
            if isinstance(cause, TimeoutError) or type(failure) is ConnectTimeoutError:
                self._stalls.timed_out(urlsplit(url).netloc, settings.timeout)
                raise _TimedOut("it timed out") from None
            if "SOCKS5 proxy server sent invalid data" in str(cause):
                raise Error(
                    f"{cannot}: the proxy does not answer in SOCKS5",
                    hint="check the proxy's scheme and port",
                ) from None
            if isinstance(cause, ssl.SSLError) and "EOF" not in str(cause):
                raise Error(
                    f"TLS failed for {urls.public(url)}",
                    str(cause),
                    hint="if a private CA signed its certificate, point SSL_CERT_FILE at that CA",
                ) from None
            if isinstance(cause, IncompleteRead):
                raise Transient("the connection closed early") from None
            raise Transient(str(cause) or type(cause).__name__) from None


def _root_cause(failure: BaseException) -> BaseException:
    """Return the error of the socket, TLS or the proxy that urllib3 has wrapped."""
    while isinstance(failure, HTTPError):
        wrapped = [arg for arg in failure.args if isinstance(arg, BaseException)]
        if not (inner := wrapped[0] if wrapped else failure.__cause__):
            break
        failure = inner
    return failure


def _stalled(url: str) -> Error:
    return Error(
        f"cannot fetch {urls.public(url)}: the connection stalled",
        hint="check the network and any proxy; for a slow server, set PIP_TIMEOUT=120",
    )


def _check_status(response: BaseHTTPResponse, url: str) -> None:
    """Raise Absent, Transient or Refused for a status that the caller cannot use."""
    status = response.status
    # A bad range (416) is not an error: it tells the caller that the file has changed.
    if 200 <= status < 300 or status in (304, 416):
        return
    if status >= 300:  # after an interim status, the connection still holds the real reply
        bodies.discard(response)
    if status in (403, 404, 410):
        raise Absent(url, status)
    if status in (408, 429) or status >= 500:
        after = response.headers.get("retry-after", "")
        pause = min(int(after), _LONGEST_RETRY_AFTER) if after.isdecimal() else 0
        raise _Busy(f"it answered {status} {response.reason}", pause)
    if status == 401:
        hint = f"put a login for {urlsplit(url).hostname} in ~/.netrc, or correct it"
    else:
        hint = "check the address and any proxy"
    raise Refused(f"{urls.public(url)} answered {status} {response.reason}", hint=hint)
