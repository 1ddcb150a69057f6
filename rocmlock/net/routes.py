"""Address rewriting (ROCMLOCK_URL_MAP), logins and CA files for HTTP requests."""

import base64
import netrc
import os
from collections.abc import Mapping
from functools import cached_property
from urllib.parse import unquote, urljoin, urlsplit

from rocmlock import logins, urls
from rocmlock.errors import Error, UsageError

URL_MAP = "ROCMLOCK_URL_MAP"
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")


class Malformed(Error):
    """An address that cannot be requested."""

    def __init__(self, url: str) -> None:
        cause = f"cannot fetch {urls.public(url)}: it is malformed"
        super().__init__(cause, hint="check the address")


def ca_files(environ: Mapping[str, str]) -> list[str]:
    """Return the certificate files that the environment names. Folders are left out."""
    named = dict.fromkeys(filter(None, map(environ.get, _CA_VARIABLES)))
    return [path for path in named if not os.path.isdir(path)]


def basic_auth(login: str) -> str:
    """Return the value of the header that carries `user:password`."""
    return "Basic " + base64.b64encode(login.encode()).decode()


class Routes:
    """Applies ROCMLOCK_URL_MAP, and keeps each credential with the one origin it was given for."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._netrc_path = os.path.expanduser(environ.get("NETRC", "~/.netrc"))
        self._logins: dict[tuple[str, str], str] = {}
        self._map: list[tuple[str, str]] = []
        for number, pair in enumerate(environ.get(URL_MAP, "").split(), 1):
            prefix, _, replacement = pair.partition("=")
            if logins.has_unescaped_login(replacement):
                cause = f"entry {number} of {URL_MAP} has a malformed login"
                raise UsageError(cause, hint=logins.HINT)
            if not (urls.is_web(prefix) and urls.is_web(replacement)):
                raise UsageError(
                    f"entry {number} of {URL_MAP} is not PREFIX=REPLACEMENT",
                    hint="give pairs of http(s) addresses, with spaces between the pairs",
                )
            self._map.append((prefix.rstrip("/"), self.admit(replacement).rstrip("/")))
        self._prefixes = tuple(prefix for prefix, _ in self._map)

    def admit(self, url: str, *, replace: bool = True) -> str:
        """Return the address without its login, and remember the login for that origin."""
        try:
            parts = urlsplit(url)
            _ = parts.port  # it is checked only when it is read
        except ValueError:
            raise Malformed(url) from None
        login, _, host = parts.netloc.rpartition("@")
        if not login:
            return url
        user, _, password = login.partition(":")
        origin = parts.scheme, host.lower()
        if replace or origin not in self._logins:
            self._logins[origin] = f"{unquote(user)}:{unquote(password)}"
        return parts._replace(netloc=host).geturl()

    def actual(self, url: str) -> str:
        """Return the address that is really requested, after ROCMLOCK_URL_MAP."""
        return _swap_prefix(url, self._map) if url.startswith(self._prefixes) else url

    def join(self, base: str, reference: str) -> str:
        """Resolve a link or redirect to the address that it has without any proxy."""
        is_mapped = self.actual(base) != base
        if not is_mapped and reference.startswith("https://"):
            return reference  # as on most pages, where `urljoin` would be most of the work
        if is_mapped and reference.startswith(("/", "http")):
            # A proxy may have rewritten the reference to point at itself, or left it alone.
            through_proxy = urljoin(self.actual(base), reference)
            pairs = [(new, old) for old, new in self._map]
            original = _swap_prefix(through_proxy, pairs)
            if original != through_proxy:
                return original
        return urljoin(base, reference)

    def authorization(self, actual: str) -> dict[str, str]:
        """Return the Authorization header for an address, from a remembered login or netrc."""
        parts = urlsplit(actual)
        login = self._logins.get((parts.scheme, parts.netloc.lower()))
        # netrc's `default` entry is left out: it would go to every host that a page links to.
        if login is None and (entry := self._netrc.get(parts.hostname or "")):
            login = f"{entry[0]}:{entry[2]}"
        if login is None:
            return {}
        return {"Authorization": basic_auth(login)}

    @cached_property
    def _netrc(self) -> dict[str, tuple[str, str, str]]:
        path = self._netrc_path
        try:
            return dict(netrc.netrc(path).hosts)
        except FileNotFoundError:
            return {}
        except netrc.NetrcParseError as failure:
            cause = f"{path}, line {failure.lineno}: this is not netrc syntax"
            raise UsageError(
                cause, hint="write `machine HOST login USER password SECRET`"
            ) from None


def _swap_prefix(url: str, pairs: list[tuple[str, str]]) -> str:
    """Replace the longest prefix of `url` that one of the (old, new) pairs names."""
    for old, new in sorted(pairs, key=lambda pair: -len(pair[0])):
        if url == old or url.startswith(old + "/"):
            return new + url[len(old) :]
    return url
