"""Sending a request with httpx, through the proxy and with the CAs and login that pip would use.

httpx follows redirects, keeps cookies and pools connections. It reads nothing from the environment.
It is slow to import, so `Client` loads this module only for a command's first request.
"""

import os
import ssl
import sys
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import SplitResult, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpx
from socksio import SOCKSError

from rocmlock import logins, urls
from rocmlock.errors import Error, UsageError
from rocmlock.limits import MIB
from rocmlock.net.failures import (
    CLOSED_EARLY,
    LONGEST_PAUSE,
    Absent,
    Busy,
    Cancelled,
    Malformed,
    Refused,
    Stalled,
    Stalls,
    TimedOut,
    Transient,
    retry_after,
)
from rocmlock.net.routes import KeyringUnusable, Routes
from rocmlock.net.settings import NetworkSettings
from rocmlock.threads import Once

_MOST_REDIRECTS = 10
#: A firewall forgets an idle connection without a word, so none is used again after this long.
_LIFETIME_SECONDS = 60
_CHEAPER_THAN_A_CONNECTION = 16 * 1024
#: The request extension that holds the address as written: httpx's own is mapped and normalised.
_ADDRESS = "rocmlock.address"
#: Marks a request that gets no login or cookie of ours. httpx drops its own at another origin.
_AS_WRITTEN = "rocmlock.as-written"

Content = bytes | Iterable[bytes] | None
_Opened = tuple[str, httpx.Response, Iterator[bytes]]


class Session:
    """An httpx client that raises the exceptions of `failures`, never those of httpx."""

    def __init__(
        self, routes: Routes, environ: Mapping[str, str], settings: NetworkSettings
    ) -> None:
        self._routes, self._pools = routes, _Pools(environ, settings)
        self._transport = _Transport(routes, self._pools, settings)
        self._http = httpx.Client(
            transport=self._transport,
            headers={"User-Agent": "rocmlock", "Accept-Encoding": "identity"},
            timeout=settings.timeout,
            follow_redirects=True,
            max_redirects=_MOST_REDIRECTS,
            trust_env=False,
        )

    def close(self) -> None:
        """Close the connections once no request uses them."""
        self._pools.close()

    @contextmanager
    def open(self, method: str, url: str, headers: Mapping[str, str]) -> Iterator[_Opened]:
        """Send a request, and yield the address after redirects, the response and its body."""
        with self._send(method, self._routes.take_login(url), headers, {}) as (url, response, body):
            _check_status(response, _escaped(self._routes.actual(url)))
            # Decode only if compression was asked for. Some servers label a .tar.gz as
            # gzip-encoded, and its hash is that of the compressed bytes.
            encoding = response.headers.get("content-encoding", "").lower()
            if "Accept-Encoding" in headers and encoding in ("gzip", "x-gzip", "deflate"):
                body = _inflated(body)
            yield url, response, body

    def exchange(
        self, method: str, url: str, headers: Mapping[str, str], body: Content, timeout: float
    ) -> AbstractContextManager[_Opened]:
        """As `open`, for a request that brings its own login, and takes any status."""
        return self._send(method, url, headers, {_AS_WRITTEN: True}, content=body, timeout=timeout)

    @contextmanager
    def _send(
        self, method: str, url: str, headers: Mapping[str, str], marks: dict[str, bool], **more: Any
    ) -> Iterator[_Opened]:
        request = self._http.build_request(
            method,
            _sendable(self._routes.actual(url)),
            headers=httpx.Headers(headers, encoding="latin-1"),
            extensions={_ADDRESS: url, "trace": _guard_socks_handshake, **marks},
            **more,
        )
        with self._pools.in_use(), closing(self._follow(request, url)) as response:
            url = response.request.extensions[_ADDRESS]
            yield url, response, self._transport.body(response, _escaped(self._routes.actual(url)))

    def _follow(self, request: httpx.Request, url: str) -> httpx.Response:
        try:
            return self._http.send(request, stream=True)
        except httpx.TooManyRedirects:
            cause = f"{urls.public(url)} redirects in a loop"
            raise Error(cause, hint="check the address") from None
        except httpx.StreamConsumed:
            cause = f"{urls.public(url)} redirects an upload that is under way"
            raise Error(cause, hint="use the address that it redirects to") from None


class _Transport(httpx.BaseTransport):
    """Sends one hop of a request. httpx calls it again for each redirect."""

    def __init__(self, routes: Routes, pools: "_Pools", settings: NetworkSettings) -> None:
        self._routes, self._pools, self._settings = routes, pools, settings
        self._stalls = Stalls()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        actual = _escaped(self._routes.actual(request.extensions[_ADDRESS]))
        if self._stalls.is_given_up(urlsplit(actual).netloc):
            raise Stalled(actual)
        is_as_written = _AS_WRITTEN in request.extensions
        if is_as_written:
            request.headers.pop("cookie", None)
        login = {} if is_as_written else self._routes.authorization(actual)
        response = self._send(request, actual, login)
        if response.status_code == 401 and not is_as_written:
            _discard(response)
            if (next_login := self._next_login(actual)) != login:
                response = self._send(request, actual, next_login)
        return self._redirect(request, response) if response.has_redirect_location else response

    def body(self, response: httpx.Response, actual: str) -> Iterator[bytes]:
        """Yield a response's bytes as they were sent."""
        host = urlsplit(actual).netloc
        with self._translate_errors(actual):
            for chunk in response.iter_raw():
                self._stalls.heard_from(host)
                yield chunk
        # A body without a length ends with its connection, so an empty one was most likely cut.
        has_length = "content-length" in response.headers or "transfer-encoding" in response.headers
        is_due = response.status_code == 200 and response.request.method != "HEAD"
        if is_due and not has_length and not response.num_bytes_downloaded:
            raise Transient(CLOSED_EARLY)

    def _send(self, request: httpx.Request, actual: str, login: dict[str, str]) -> httpx.Response:
        # The login goes on a copy, because httpx builds the next hop from the original.
        sent = httpx.Request(
            request.method,
            request.url,
            headers=request.headers,
            stream=request.stream,
            extensions=request.extensions,
        )
        sent.headers.update(login)
        pool = self._pools.choose(urlsplit(actual))
        with self._translate_errors(actual):
            response = pool.handle_request(sent)
        # httpx crashes when it sends back a cookie that is not ASCII.
        kept = [
            (name, value)
            for name, value in response.headers.raw
            if value.isascii() or name.lower() != b"set-cookie"
        ]
        response.headers = httpx.Headers(kept, encoding="latin-1")
        return response

    def _next_login(self, actual: str) -> dict[str, str]:
        """Return the Authorization header to send after a 401, which may be the same again."""
        try:
            self._routes.look_up_login(actual, self._settings)
        except KeyringUnusable as failure:
            raise Refused(
                f"{urls.public(actual)} answered 401 Unauthorized",
                str(failure),
                hint="put keyring 25.2.1 or later on PATH, or the login in ~/.netrc",
            ) from None
        return self._routes.authorization(actual)

    def _redirect(self, request: httpx.Request, response: httpx.Response) -> httpx.Response:
        """Return a redirect for httpx to follow: to the mapped address, and with no body.

        httpx would read a body of any size into memory.
        """
        _discard(response)
        # Headers are read as Latin-1, and an address is UTF-8.
        location = response.headers["location"].encode("latin-1").decode(errors="replace")
        try:
            url = self._routes.join(request.extensions[_ADDRESS], location)
        except ValueError:
            raise Malformed(location) from None
        url = self._routes.take_login(url)
        request.extensions[_ADDRESS] = url  # httpx copies the extensions to the next hop
        response.headers["location"] = str(_sendable(self._routes.actual(url)))
        return httpx.Response(response.status_code, headers=response.headers)

    @contextmanager
    def _translate_errors(self, url: str) -> Iterator[None]:
        """Turn httpx's exceptions into Transient, or into Error where a retry cannot help."""
        try:
            yield
        except httpx.TimeoutException:
            self._stalls.timed_out(urlsplit(url).netloc, self._settings.timeout)
            raise TimedOut("it timed out") from None
        except SOCKSError:
            raise Error(
                f"cannot fetch {urls.public(url)}: the proxy does not answer in SOCKS5",
                hint="check the proxy's scheme and port",
            ) from None
        except UnicodeError:  # a part of the host's name is empty or too long
            raise Malformed(url) from None
        except httpx.ProxyError as failure:
            raise Transient(f"the proxy refused: {failure}") from None
        except httpx.ProtocolError as failure:
            # Its text is not shown, because it may quote a header with a secret in it.
            is_cut = any(word in str(failure) for word in ("closed", "disconnected"))
            raise Transient(CLOSED_EARLY if is_cut else "the reply is not valid HTTP") from None
        except httpx.TransportError as failure:
            # httpx wraps httpcore's exception, whose argument is that of the socket.
            causes = failure.__cause__.args if failure.__cause__ else ()
            if causes and isinstance(causes[0], ssl.SSLError) and "EOF" not in str(failure):
                raise Error(
                    f"TLS failed for {urls.public(url)}",
                    str(failure),
                    hint="if a private CA signed its certificate, point SSL_CERT_FILE at that CA",
                ) from None
            raise Transient(str(failure) or type(failure).__name__) from None


def _escaped(url: str) -> str:
    """Return the address without its fragment, and with `%2B` for a plus: S3 reads a space."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise Malformed(url) from None
    return parts._replace(path=parts.path.replace("+", "%2B"), fragment="").geturl()


def _sendable(url: str) -> httpx.URL:
    """Return the address in the form that httpx takes, or raise Malformed."""
    with suppress(httpx.InvalidURL, UnicodeError):
        parsed = httpx.URL(_escaped(url))
        if parsed.scheme in ("http", "https") and parsed.host:
            return parsed
    raise Malformed(url)


def _check_status(response: httpx.Response, url: str) -> None:
    """Raise Absent, Transient or Refused for a status that the caller cannot use."""
    status = response.status_code
    # A bad range (416) is not an error: it tells the caller that the file has changed.
    if 200 <= status < 300 or status in (304, 416):
        return
    _discard(response)
    if status in (403, 404, 410):
        raise Absent(url, status)
    if status in (408, 429) or status >= 500:
        pause = min(retry_after(response.headers), LONGEST_PAUSE)
        raise Busy(f"it answered {status} {response.reason_phrase}", pause)
    if status == 401:
        hint = f"put a login for {urlsplit(url).hostname} in ~/.netrc, or correct it"
    else:
        hint = "check the address and any proxy"
    raise Refused(f"{urls.public(url)} answered {status} {response.reason_phrase}", hint=hint)


def _discard(response: httpx.Response) -> None:
    """Close a response that nobody wants. A small body is read, which saves the connection."""
    length = response.headers.get("content-length", "")
    is_small = length.isdecimal() and int(length) <= _CHEAPER_THAN_A_CONNECTION
    is_open = response.status_code >= 200 and not response.is_closed
    if is_open and is_small and "transfer-encoding" not in response.headers:
        with suppress(httpx.TransportError):
            list(response.iter_raw())
    response.close()


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Decompress a body. httpx's decoder has no bound on memory, and accepts a cut stream."""
    inflater = None
    for data in chunks:
        while data:
            if inflater is None or inflater.eof:
                inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)  # with gzip's header or zlib's
            try:
                yield inflater.decompress(data, MIB)
            except zlib.error:
                raise Transient("the compressed reply is damaged") from None
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    if inflater and not inflater.eof:
        raise Transient(CLOSED_EARLY)


class _Pools:
    """One pool for each combination of proxy and certificate checks, opened when first needed."""

    def __init__(self, environ: Mapping[str, str], settings: NetworkSettings) -> None:
        self._environ, self._settings = environ, settings
        self._pools: Once[httpx.HTTPTransport] = Once()
        self._contexts: Once[ssl.SSLContext] = Once()
        self._opened: list[httpx.HTTPTransport] = []
        self._lock, self._users, self._is_closed = threading.Lock(), 0, False

    def choose(self, address: SplitResult) -> httpx.HTTPTransport:
        """Return the pool through which pip's rules send a request for this address."""
        is_secure = address.scheme == "https"
        verify = not (is_secure and _is_trusted_host(address, self._settings))
        key = proxy_for(address, self._environ, self._settings), is_secure, verify
        return self._pools.get(key, lambda: self._open(*key))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the connections open for one request.

        httpx would close a socket under the thread that reads it, whose next read could then
        reach whichever file has got the same descriptor.
        """
        with self._lock:
            if self._is_closed:
                raise Cancelled
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
            if self._is_closed:
                self.close()

    def close(self) -> None:
        """Close the connections: now, or else when the last request ends."""
        with self._lock:
            self._is_closed = True
            if not self._users:
                for pool in self._opened:
                    pool.close()

    def _open(self, proxy_url: str | None, is_secure: bool, verify: bool) -> httpx.HTTPTransport:
        proxy = _parse_proxy(proxy_url) if proxy_url else None
        if proxy and proxy.url.scheme == "https":
            proxy.ssl_context = self._context(verify)
        # Loading the CAs is slow, so plain HTTP gets a context that trusts nobody.
        context = self._context(verify) if is_secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # The pool needs no bound of its own, since `Client` bounds the requests in flight.
        limits = httpx.Limits(max_connections=None, keepalive_expiry=_LIFETIME_SECONDS)
        pool = httpx.HTTPTransport(verify=context, proxy=proxy, limits=limits, trust_env=False)
        self._opened.append(pool)
        return pool

    def _context(self, verify: bool) -> ssl.SSLContext:
        return self._contexts.get(
            verify, lambda: _tls_context(self._environ, self._settings, verify=verify)
        )


def proxy_for(
    address: SplitResult, environ: Mapping[str, str], settings: NetworkSettings
) -> str | None:
    """Return the address of the proxy to use, or None for a direct connection."""

    def variable(name: str) -> str:
        return environ.get(name, environ.get(name.upper(), "")).strip()

    if settings.proxy or settings.no_proxy_env:
        proxy = settings.proxy
    elif _is_exempt(address, variable("no_proxy")):
        proxy = None
    else:
        proxy = variable(f"{address.scheme}_proxy") or variable("all_proxy")
    if not proxy:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_exempt(address: SplitResult, no_proxy: str) -> bool:
    """Whether NO_PROXY names the host: by name, by domain, or by a range of IP addresses."""
    for entry in no_proxy.split(","):
        with suppress(ValueError):  # one of the two is a name
            if ip_address(address.hostname or "") in ip_network(entry.strip(" []"), strict=False):
                return True
    return bool(proxy_bypass_environment(address.netloc, {"no": no_proxy}))


def _parse_proxy(url: str) -> httpx.Proxy:
    with suppress(ValueError, httpx.InvalidURL):
        if not logins.has_unescaped_login(url):
            parts = urlsplit(url)
            _ = parts.port  # it is checked only when it is read
            if parts.hostname:
                return httpx.Proxy(url)
    raise UsageError(
        f"cannot use the proxy {urls.public(url)}",
        hint="write it as http://, https:// or socks5://HOST:PORT, and percent-encode a login",
    )


def _guard_socks_handshake(event: str, arguments: dict[str, Any]) -> None:
    """Give a SOCKS handshake the timeout that httpcore leaves out. This is a `trace` extension."""
    if event == "socks.setup_socks5_connection.started":
        arguments["stream"] = _Handshake(arguments["stream"])


class _Handshake:
    """A new connection to a SOCKS proxy, which keeps the timeout that it was opened with."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._timeout = stream, stream.get_extra_info("socket").gettimeout()

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        self._stream.write(buffer, self._timeout)

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        data: bytes = self._stream.read(max_bytes, self._timeout)
        if not data:  # a proxy may hang up if it cannot reach the host, which is worth a retry
            raise httpx.ReadError(CLOSED_EARLY)
        return data


def _is_trusted_host(address: SplitResult, settings: NetworkSettings) -> bool:
    """Whether pip's `trusted-host` names this host, with its port or without any."""
    host = address.hostname or ""
    host = f"[{host}]" if ":" in host else host
    names = (host, f"{host}:{address.port or 443}")
    return any(trusted.lower() in names for trusted in settings.trusted_hosts)


def _tls_context(
    environ: Mapping[str, str], settings: NetworkSettings, *, verify: bool
) -> ssl.SSLContext:
    """Return a context that presents pip's `client-cert`, and checks servers if `verify` is set."""
    if verify:
        context = _verifying_context(environ, settings)
    else:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if settings.client_cert:
        try:
            context.load_cert_chain(settings.client_cert)
        except OSError as failure:
            cause = f"cannot load the client certificate {settings.client_cert}: {failure}"
            hint = "point pip's `client-cert` at one PEM file with the key and the certificate"
            raise Error(cause, hint=hint) from None
    return context


def _verifying_context(environ: Mapping[str, str], settings: NetworkSettings) -> ssl.SSLContext:
    import certifi

    context = _system_context()
    context.load_verify_locations(certifi.where())
    bundles = (settings.cert, environ.get("REQUESTS_CA_BUNDLE"), environ.get("CURL_CA_BUNDLE"))
    named = list(dict.fromkeys(filter(None, bundles)))
    # pip reads only the first of these, so a fault in a later one is no reason to stop.
    for path in named[1:]:
        with suppress(Error):
            _trust(context, path)
    if named:
        _trust(context, named[0])
    return context


def _system_context() -> ssl.SSLContext:
    """Return a context with the system's CAs. OpenSSL reads SSL_CERT_FILE and SSL_CERT_DIR."""
    # truststore lets only one handshake run at a time, so it serves only where it finds more.
    if sys.platform == "linux" and ssl.get_default_verify_paths().cafile:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_default_certs()
        return context
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _trust(context: ssl.SSLContext, path: str) -> None:
    try:
        if os.path.isdir(path):
            context.load_verify_locations(capath=path)
        else:
            context.load_verify_locations(cafile=path)
    except OSError as failure:
        raise Error(
            f"cannot load TLS certificates from {path}: {failure}",
            hint="name a PEM file, or a folder that `openssl rehash` has prepared",
        ) from None
