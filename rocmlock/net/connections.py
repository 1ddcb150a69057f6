"""The connection pools: one for each combination of proxy and certificate checks."""

import ssl
from collections.abc import Mapping
from urllib.parse import urlsplit

import httpx

from rocmlock import logins, urls
from rocmlock.errors import UsageError
from rocmlock.net.proxies import proxy_for
from rocmlock.net.settings import NetworkSettings
from rocmlock.net.tls import is_trusted_host, tls_context
from rocmlock.threads import Once


class Connections:
    """Opens each pool, and loads the certificates, when a request first needs them."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._pools: Once[httpx.Client] = Once()
        self._contexts: Once[ssl.SSLContext] = Once()
        self._opened: list[httpx.Client] = []

    def close(self) -> None:
        for pool in self._opened:
            pool.close()

    def pool_for(self, url: str, settings: NetworkSettings) -> httpx.Client:
        """Return the pool through which pip's rules send a request for this address."""
        address = urlsplit(url)
        proxy = proxy_for(address, self._environ, settings)
        is_secure = address.scheme == "https"
        verify = not (is_secure and is_trusted_host(address, settings))

        def open_pool() -> httpx.Client:
            unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # spares loading any certificate
            pool = httpx.Client(
                verify=self._context(settings, verify) if is_secure else unused,
                proxy=self._proxy(proxy, settings, verify) if proxy else None,
                trust_env=False,
                timeout=httpx.Timeout(settings.timeout, pool=None),
                headers={"User-Agent": "rocmlock", "Accept-Encoding": "identity"},
            )
            self._opened.append(pool)
            return pool

        return self._pools.get((proxy, is_secure, verify), open_pool)

    def _context(self, settings: NetworkSettings, verify: bool) -> ssl.SSLContext:
        return self._contexts.get(
            verify, lambda: tls_context(self._environ, settings, verify=verify)
        )

    def _proxy(self, url: str, settings: NetworkSettings, verify: bool) -> httpx.Proxy:
        is_secure = url.lower().startswith("https:")
        context = self._context(settings, verify) if is_secure else None
        unusable = UsageError(
            f"cannot use the proxy {urls.public(url)}",
            hint="write it as http://, https:// or socks5://HOST:PORT, and percent-encode a login",
        )
        if logins.has_unescaped_login(url):
            raise unusable
        try:
            return httpx.Proxy(url, ssl_context=context)
        except (ValueError, httpx.InvalidURL):
            raise unusable from None
