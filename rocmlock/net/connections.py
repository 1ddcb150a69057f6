"""The connection pools: one for each combination of proxy and certificate checks."""

import ssl
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.cookiejar import CookieJar
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import Request

from urllib3 import BaseHTTPResponse, PoolManager, ProxyManager
from urllib3.exceptions import InsecureRequestWarning

from rocmlock import logins, urls
from rocmlock.errors import UsageError
from rocmlock.net.proxies import proxy_for
from rocmlock.net.routes import basic_auth
from rocmlock.net.settings import NetworkSettings
from rocmlock.net.tls import is_trusted_host, tls_context
from rocmlock.threads import Once

#: Requests in flight at one time, over all hosts.
CONNECTIONS = 12
#: A firewall forgets an idle connection without a word, so none is used again after this long.
_LIFETIME_SECONDS = 60
_DEFAULT_HEADERS = {"User-Agent": "rocmlock", "Accept": "*/*", "Accept-Encoding": "identity"}

# A certificate goes unchecked only for a host that the user has named in `trusted-host`.
warnings.filterwarnings("ignore", category=InsecureRequestWarning)


class Connections:
    """Opens each pool, and loads the certificates, when a request first needs them."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._pools: Once[PoolManager] = Once()
        self._contexts: Once[ssl.SSLContext] = Once()
        self._opened: list[PoolManager] = []
        self._cookies = CookieJar()
        self._last_closed = time.monotonic()

    def close(self) -> None:
        """Close the connections. One that is in use goes when its request ends."""
        self._last_closed = time.monotonic()
        for pool in self._opened:
            pool.clear()

    @contextmanager
    def send(
        self, method: str, url: str, headers: Mapping[str, str], settings: NetworkSettings
    ) -> Iterator[BaseHTTPResponse]:
        """Send one request, and yield the response with its body unread."""
        if time.monotonic() - self._last_closed > _LIFETIME_SECONDS:
            self.close()
        request = Request(url)
        self._cookies.add_cookie_header(request)
        response = self._pool_for(url, settings).urlopen(
            method,
            url,
            headers={**_DEFAULT_HEADERS, **request.unredirected_hdrs, **headers},
            timeout=settings.timeout,
            retries=False,
            redirect=False,
            preload_content=False,
        )
        try:
            self._cookies.extract_cookies(response, request)  # type: ignore[arg-type]
            yield response
        finally:
            response.close()  # a body that was read to its end has given its connection back
            response.release_conn()

    def _pool_for(self, url: str, settings: NetworkSettings) -> PoolManager:
        """Return the pool through which pip's rules send a request for this address."""
        address = urlsplit(url)
        proxy = proxy_for(address, self._environ, settings)
        is_secure = address.scheme == "https"
        verify = not (is_secure and is_trusted_host(address, settings))

        def open_pool() -> PoolManager:
            options: dict[str, Any] = {"maxsize": CONNECTIONS}
            if not verify:
                options["cert_reqs"] = ssl.CERT_NONE
            has_secure_proxy = (proxy or "").lower().startswith("https:")
            if is_secure or has_secure_proxy:
                options["ssl_context"] = self._context(settings, verify)
            if is_secure and has_secure_proxy:
                options["proxy_ssl_context"] = options["ssl_context"]
            pool = _proxy_pool(proxy, options) if proxy else PoolManager(**options)
            self._opened.append(pool)
            return pool

        return self._pools.get((proxy, is_secure, verify), open_pool)

    def _context(self, settings: NetworkSettings, verify: bool) -> ssl.SSLContext:
        return self._contexts.get(
            verify, lambda: tls_context(self._environ, settings, verify=verify)
        )


def _proxy_pool(url: str, options: Mapping[str, Any]) -> PoolManager:
    """Return a pool that sends everything through an HTTP or SOCKS5 proxy."""
    unusable = UsageError(
        f"cannot use the proxy {urls.public(url)}",
        hint="write it as http://, https:// or socks5://HOST:PORT, and percent-encode a login",
    )
    if logins.has_unescaped_login(url):
        raise unusable
    try:
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        if parts.scheme in ("socks5", "socks5h"):
            from urllib3.contrib.socks import SOCKSProxyManager  # seldom needed

            return SOCKSProxyManager(f"socks5h://{host}", user, password, **options)
        login = {"Proxy-Authorization": basic_auth(f"{user}:{password}")}
        headers = login if user or password else None
        return ProxyManager(f"{parts.scheme}://{host}", proxy_headers=headers, **options)
    except ValueError:
        raise unusable from None
