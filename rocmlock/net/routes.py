"""Where a request really goes (ROCMLOCK_URL_MAP), and with which login."""

import base64
import netrc
import os
import posixpath
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from urllib.parse import SplitResult, unquote, urljoin, urlsplit

import msgspec

from rocmlock import logins, urls
from rocmlock.errors import UsageError
from rocmlock.net.failures import Malformed
from rocmlock.net.settings import NetworkSettings
from rocmlock.threads import Once

URL_MAP = "ROCMLOCK_URL_MAP"
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT")


def ca_files(environ: Mapping[str, str]) -> list[str]:
    """Return the certificate files that the environment names. Folders are left out."""
    named = dict.fromkeys(filter(None, map(environ.get, _CA_VARIABLES)))
    return [path for path in named if not os.path.isdir(path)]


class Routes:
    """Applies ROCMLOCK_URL_MAP, and keeps each credential with the one origin it was given for."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._netrc_path = os.path.expanduser(environ.get("NETRC", "~/.netrc"))
        #: The addresses that the user gave, without their logins.
        self._given: set[SplitResult] = set()
        #: For each address that came with one, `user:password` or a user name alone.
        self._logins: dict[SplitResult, str] = {}
        #: The logins that were looked up after a 401, by `_scope`.
        self._looked_up: dict[SplitResult, str] = {}
        self._keyring = _Keyring(environ)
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

    def admit(self, url: str) -> str:
        """Take note of an address that the user gave, and return it without its login."""
        url = self.take_login(url)
        self._given.add(urlsplit(url))
        return url

    def admit_all(self, addresses: Iterable[str | None]) -> None:
        """Take note of addresses before they are used, since a locked `url` holds no login.

        An address that is known already keeps its login.
        """
        for url in addresses:
            if url and urls.is_web(url):
                with suppress(Malformed):  # that matters only once it is used
                    self._given.add(urlsplit(self.take_login(url, replace=False)))

    def take_login(self, url: str, *, replace: bool = True) -> str:
        """Return any address without its login, and remember the login for that origin."""
        try:
            parts = urlsplit(url)
            _ = parts.port  # it is checked only when it is read
        except ValueError:
            raise Malformed(url) from None
        login, _, host = parts.netloc.rpartition("@")
        if not login:
            return url
        address = parts._replace(netloc=host)
        if ":" not in self._logins.get(address, "") or (replace and ":" in login):
            self._logins[address] = login
        return address.geturl()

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
        """Return the Authorization header for an address, if a login is known for it."""
        parts = urlsplit(actual)
        nearest = _nearest(parts, self._logins)
        written = self._logins[nearest] if nearest else ""
        login = self._looked_up.get(self._scope(parts))
        if not login and ":" not in written:  # as in pip, netrc wins over a user name alone
            login = self._netrc_login(parts.hostname or "")
        if not login and written:
            user, _, password = written.partition(":")
            login = f"{unquote(user)}:{unquote(password)}"
        if not login:
            return {}
        return {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}

    def look_up_login(self, actual: str, settings: NetworkSettings) -> None:
        """Look further for a login, because an address has answered 401.

        As in pip, the keyring is asked about the index and then about the host. netrc's `default`
        entry serves only a host that the user gave, since a page can link to any other.
        """
        parts = urlsplit(actual)
        scope = self._scope(parts)
        user = unquote(self._logins.get(scope, "").partition(":")[0]) or None
        ask = self._keyring.login
        if scope in self._given:
            index = urls.public(scope.geturl())
            login = ask(index, user, settings) or ask(parts.netloc, user, settings)
            if not login and parts.hostname not in self._netrc:
                login = self._netrc_login("default")
        else:
            login = ask(parts.netloc, user, settings)
        if login:
            self._looked_up[scope] = login

    def _scope(self, parts: SplitResult) -> SplitResult:
        """Return the given address that another belongs to, or else its bare origin."""
        return _nearest(parts, self._given) or SplitResult(parts.scheme, parts.netloc, "", "", "")

    def _netrc_login(self, machine: str) -> str | None:
        entry = self._netrc.get(machine)
        return f"{entry[0]}:{entry[2]}" if entry else None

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


def _nearest(parts: SplitResult, known: Iterable[SplitResult]) -> SplitResult | None:
    """Return the known address of the same origin that shares most of its path, as pip does."""

    def nearness(other: SplitResult) -> tuple[int, int, SplitResult]:
        shared = posixpath.commonpath([other.path or "/", parts.path or "/"])
        return len(shared), -len(other.path), other

    origin = parts.scheme, parts.netloc.lower()
    # Copied, because other threads add to it.
    same = [other for other in list(known) if (other.scheme, other.netloc.lower()) == origin]
    return max(same, key=nearness, default=None)


def _swap_prefix(url: str, pairs: list[tuple[str, str]]) -> str:
    """Replace the longest prefix of `url` that one of the (old, new) pairs names."""
    for old, new in sorted(pairs, key=lambda pair: -len(pair[0])):
        if url == old or url.startswith(old + "/"):
            return new + url[len(old) :]
    return url


class KeyringUnusable(Exception):
    """`keyring` cannot answer. The message never holds its output, which may be a secret."""


class _Credential(msgspec.Struct):
    username: str
    password: str


class _Keyring:
    """Asks the `keyring` command for logins, as pip's `subprocess` provider does.

    Each question is asked once, and the answers are kept in memory only.
    """

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._answers: Once[str | None] = Once()

    def login(self, service: str, user: str | None, settings: NetworkSettings) -> str | None:
        """Return `user:password` for an index or host, if pip's settings allow and it is there."""
        provider = settings.keyring_provider
        # A keyring may prompt, so under `no-input` pip uses only one that was asked for by name.
        if provider == "disabled" or (provider == "auto" and settings.no_input):
            return None
        if program := shutil.which("keyring", path=self._environ.get("PATH")):
            return self._answers.get((service, user), lambda: self._ask(program, service, user))
        if provider != "auto":
            raise KeyringUnusable(f"pip has keyring-provider = {provider}, but PATH has no keyring")
        return None

    def _ask(self, program: str, service: str, user: str | None) -> str | None:
        operands = [service, user] if user else [service]
        if any(operand.startswith("-") for operand in operands):
            return None  # a redirect can choose them, and must not pass options
        try:
            done = subprocess.run(
                [program, "--mode=creds", "--output=json", "get", *operands],
                env={**self._environ, "PYTHONIOENCODING": "utf-8"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
            if b"unrecognized arguments" in done.stderr:
                raise KeyringUnusable(f"{program} is too old")
            if done.returncode:
                return None
            found = msgspec.json.decode(done.stdout, type=_Credential)
        except (OSError, ValueError, msgspec.DecodeError):
            raise KeyringUnusable(f"{program} gave no usable answer") from None
        return f"{found.username}:{found.password}"
