"""HTTP requests with retries. A missing file (Absent) is kept apart from every other failure."""

import re
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import urlsplit

import httpx

from rocmlock import urls
from rocmlock.errors import Error
from rocmlock.limits import Limit
from rocmlock.net.routes import Routes, ca_files
from rocmlock.threads import Once

Value = TypeVar("Value")

#: Requests in flight at one time, over all hosts.
CONNECTIONS = 12
_PAUSES = (0.1, 0.4, 1.5, 4.0)
_LONGEST_RETRY_AFTER = 60
_MOST_REDIRECTS = 10
_TIMEOUT = httpx.Timeout(60, connect=15, pool=None)


class Absent(Error):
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
        body = bytearray()
        for chunk in self.chunks:
            body += chunk
            limit.check(len(body), subject)
        return bytes(body)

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
    """An HTTP client that threads share, with a bound on the requests in flight."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.routes = Routes(environ)
        self._environ = environ
        self._slots = threading.BoundedSemaphore(CONNECTIONS)
        self._closed = threading.Event()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._certificates: Once[None] = Once()
        self._http = httpx.Client(
            verify=self._tls,
            timeout=_TIMEOUT,
            headers={"User-Agent": "rocmlock", "Accept-Encoding": "identity"},
        )

    def close(self) -> None:
        """Close the connections. Requests in other threads end at their next chunk."""
        self._closed.set()
        self._http.close()

    def retrying(
        self, url: str, attempt: Callable[[], Value], progress: Callable[[], int] = lambda: 0
    ) -> Value:
        """Call `attempt` until it no longer raises Transient, or the retries run out.

        The retries start afresh whenever `progress()` has grown, so a long download survives any
        number of interruptions as long as it advances.
        """
        pauses, reached = list(_PAUSES), progress()
        while True:
            try:
                return attempt()
            except Transient as fault:
                if progress() > reached:
                    pauses, reached = list(_PAUSES), progress()
                if not pauses:
                    raise Error(
                        f"cannot fetch {urls.public(self.routes.actual(url))}: {fault}",
                        f"tried {len(_PAUSES) + 1} times",
                        hint="check the network and any proxy; --offline does without the indexes",
                    ) from None
                if self._closed.wait(max(pauses.pop(0), fault.pause)):
                    raise Cancelled from None

    def get(self, url: str, limit: Limit, accept: str = "*/*") -> tuple[Reply, bytes]:
        """Fetch a small document with retries, and return the reply and its body."""

        def attempt() -> tuple[Reply, bytes]:
            with self.request(url, {"Accept": accept, "Accept-Encoding": "gzip"}) as reply:
                return reply, reply.read(limit)

        return self.retrying(url, attempt)

    def head(self, url: str) -> Reply:
        """Send a HEAD request, with retries."""

        def attempt() -> Reply:
            with self.request(url, method="HEAD") as reply:
                list(reply.chunks)  # frees the connection for the next request
                return reply

        return self.retrying(url, attempt)

    @contextmanager
    def request(
        self, url: str, headers: Mapping[str, str] | None = None, method: str = "GET"
    ) -> Iterator[Reply]:
        """Send one request without retries, and yield the streaming reply.

        Redirects are followed here, not by httpx, so that each hop gets its own route and login.
        """
        with self._slots, self._translate_errors(url):
            for _ in range(_MOST_REDIRECTS):
                url = self.routes.admit(url)
                actual = self._prepare(url)
                sent = {**(headers or {}), **self.routes.authorization(actual)}
                with self._http.stream(method, actual, headers=sent) as response:
                    if not response.has_redirect_location:
                        _check_status(response, actual)
                        # Decode only if compression was asked for. Some servers label a .tar.gz
                        # as gzip-encoded, and its hash is that of the compressed bytes.
                        decode = "Accept-Encoding" in sent
                        body = response.iter_bytes() if decode else response.iter_raw()
                        chunks = self._until_closed(body)
                        yield Reply(url, response.status_code, response.headers, chunks)
                        return
                    url = self.routes.join(url, response.headers["location"])
            raise Error(f"{urls.public(url)} redirects in a loop", hint="check the address")

    def _prepare(self, url: str) -> str:
        """Return the address to send, and load the certificates on the first use of HTTPS."""
        if self._closed.is_set():
            raise Cancelled
        parts = urlsplit(self.routes.actual(url))
        if parts.scheme == "https":
            self._certificates.get(None, self._load_certificates)
        # S3 reads a literal plus in a path as a space.
        return parts._replace(path=parts.path.replace("+", "%2B"), fragment="").geturl()

    def _load_certificates(self) -> None:
        import certifi

        for file in ca_files(self._environ) or [certifi.where()]:
            try:
                self._tls.load_verify_locations(file, self._environ.get("SSL_CERT_DIR") or None)
            except OSError as failure:
                cause = f"cannot load TLS certificates from {file}: {failure}"
                raise Error(cause, hint="point SSL_CERT_FILE at a PEM file") from None

    def _until_closed(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            if self._closed.is_set():
                raise Cancelled
            yield chunk

    @contextmanager
    def _translate_errors(self, url: str) -> Iterator[None]:
        """Turn httpx's exceptions into Transient, or into Error where a retry cannot help."""
        try:
            yield
        except (httpx.InvalidURL, httpx.UnsupportedProtocol) as failure:
            cause = f"cannot fetch {urls.public(url)}: {failure}"
            raise Error(cause, hint="check the address") from None
        except httpx.RequestError as failure:
            if "[SSL" in str(failure) and "EOF" not in str(failure):
                raise Error(
                    f"TLS failed for {urls.public(self.routes.actual(url))}",
                    str(failure),
                    hint="if a private CA signed its certificate, point SSL_CERT_FILE at that CA",
                ) from None
            raise Transient(str(failure) or type(failure).__name__) from None


def _check_status(response: httpx.Response, url: str) -> None:
    """Raise Absent, Transient or Error for a status that the caller cannot use."""
    status = response.status_code
    head_refused = response.request.method == "HEAD" and status in (405, 501)
    # A bad range (416) and a refused HEAD are not errors: the caller can ask in another way.
    if status < 300 or status == 416 or head_refused:
        return
    if status in (403, 404, 410):
        raise Absent(url, status)
    if status in (408, 429) or status >= 500:
        after = response.headers.get("retry-after", "")
        pause = min(int(after), _LONGEST_RETRY_AFTER) if after.isdecimal() else 0
        raise Transient(f"it answered {status} {response.reason_phrase}", pause)
    if status == 401:
        hint = f"put a login for {urlsplit(url).hostname} in ~/.netrc, or correct it"
    else:
        hint = "check the address and any proxy"
    raise Error(f"{urls.public(url)} answered {status} {response.reason_phrase}", hint=hint)
