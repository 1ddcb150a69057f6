"""Requests to one repository of a registry, with the login that it asks for."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, TypeVar
from urllib.parse import urlencode, urlsplit
from urllib.request import parse_http_list

import msgspec

from rocmlock import limits, urls
from rocmlock.errors import Error
from rocmlock.image.credentials import Credential, Credentials
from rocmlock.net.client import Client, Reply
from rocmlock.net.failures import LONGEST_PAUSE, Busy, Refused, Transient, retry_after
from rocmlock.project.image_reference import DOCKER_HUB, Reference, is_loopback
from rocmlock.threads import shared_property

Value = TypeVar("Value")
#: A stream is given as the function that opens it, since a request may have to be sent again.
Body = bytes | Callable[[], Iterable[bytes]] | None

#: A token is renewed when this much of its life has passed.
_USED_FOR = 0.8
_SHORTEST_LIFE = 60


class Denied(Error):
    """The registry wants a login, or another one."""


class Rejected(Refused):
    """The registry answered with an error that no login or retry would mend."""

    def __init__(self, cause: str, *facts: str, status: int, hint: str) -> None:
        super().__init__(cause, *facts, hint=hint)
        self.status = status


class _RateLimited(Busy):
    pass


class _Challenge(NamedTuple):
    """A WWW-Authenticate header."""

    scheme: str
    parameters: Mapping[str, str]

    @classmethod
    def parse(cls, header: str) -> "_Challenge | None":
        """Return the Bearer challenge among those in a header, or else the Basic one."""
        offered: dict[str, dict[str, str]] = {}
        parameters: dict[str, str] = {}
        for item in parse_http_list(header):
            if start := re.match(r"(\w+)(?:\s+(?!=)|$)", item):
                parameters, item = offered.setdefault(start[1].lower(), {}), item[start.end() :]
            name, _, value = item.partition("=")
            parameters[name.strip().lower()] = value.strip().strip('"')
        return next((cls(s, offered[s]) for s in ("bearer", "basic") if s in offered), None)


@dataclass(frozen=True)
class _Grant:
    """The answer to a challenge."""

    challenge: _Challenge
    header: str | None = field(repr=False)
    credential: Credential | None
    renew_at: float = float("inf")


_HeaderText = Annotated[str, msgspec.Meta(pattern=r"\A[!-~]*\Z")]


class _Token(msgspec.Struct):
    token: _HeaderText = ""
    access_token: _HeaderText = ""
    expires_in: float | None = None


class _Fault(msgspec.Struct):
    message: str = ""


class _Faults(msgspec.Struct):
    errors: list[_Fault]


class RegistrySession:
    """Threads may share it. `actions` is "pull" or "pull,push"."""

    def __init__(
        self, client: Client, credentials: Credentials, reference: Reference, actions: str = "pull"
    ) -> None:
        self.reference = reference
        self._client, self._credentials, self._actions = client, credentials, actions
        #: By the other repository that a request reads, if any.
        self._grants: dict[str | None, _Grant] = {}
        self._renewing = threading.Lock()

    def url(self, path: str) -> str:
        """Return the address of a path like `manifests/latest`."""
        return f"{self._origin}/v2/{self.reference.repository}/{path}"

    def location(self, reply: Reply) -> str:
        """Return the address that a reply points to."""
        with suppress(ValueError):
            if written := reply.headers.get("location"):
                address = self._client.routes.join(reply.url, written)
                # A registry behind a proxy that ends TLS often takes itself for plain HTTP.
                plain = f"http://{self.reference.host}/"
                if address.startswith(plain):
                    address = f"{self._origin}/{address.removeprefix(plain)}"
                return address
        cause = f"{self.reference.registry} answered {reply.status} with no valid Location"
        raise Error(cause, hint="check any proxy in front of the registry")

    @contextmanager
    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: Body = None,
        *,
        also_reading: str | None = None,
        patience: float = 0,
    ) -> Iterator[Reply]:
        """Send a request, once more after a login if need be, and yield a successful reply.

        Raises Transient, Denied or Rejected for any other.
        """
        grant = self._grants.get(also_reading)
        if grant and time.monotonic() > grant.renew_at:
            grant = self._renew(also_reading, grant.challenge, grant)
        for is_last in (False, True):
            sent = dict(headers or {})
            if grant and grant.header and self._is_own(url):
                sent["Authorization"] = grant.header
            content = body() if callable(body) else body
            with self._client.exchange(method, url, sent, content, patience=patience) as reply:
                challenge = _Challenge.parse(reply.headers.get("www-authenticate", ""))
                # Only the registry may ask for its login, and not a host that it redirects to.
                if is_last or reply.status != 401 or not (challenge and self._is_own(reply.url)):
                    self._check(reply, grant.credential if grant else None)
                    yield reply
                    return
                _messages(reply)  # frees the connection for the next request
            grant = self._renew(also_reading, challenge, grant)

    def call(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: Body = None,
        *,
        also_reading: str | None = None,
        patience: float = 0,
    ) -> Reply:
        """As `send`, for a reply whose status and headers say all."""
        with self.send(
            method, url, headers, body, also_reading=also_reading, patience=patience
        ) as reply:
            if method != "HEAD":
                reply.read(limits.IMAGE_DOCUMENT)
            else:
                list(reply.chunks)
            return reply

    @contextmanager
    def request(self, url: str, headers: Mapping[str, str] | None = None) -> Iterator[Reply]:
        with self.send("GET", url, headers) as reply:
            yield reply

    def head(self, url: str) -> Reply:
        return self.retrying(url, lambda: self.call("HEAD", url))

    def retrying(
        self,
        url: str,
        attempt: Callable[[], Value],
        progress: Callable[[], int] = lambda: 0,
        *,
        optional: bool = False,
    ) -> Value:
        """As `Client.retrying`, and say so if it was the rate limit that outlasted the retries."""
        try:
            return self._client.retrying(url, attempt, progress, optional=optional)
        except Refused as failure:
            if isinstance(failure.__context__, _RateLimited):
                raise self._over_the_limit([]) from None
            raise

    @shared_property
    def _origin(self) -> str:
        """Where the registry is. Only on loopback may it do without TLS."""
        plain = f"http://{self.reference.host}"
        if is_loopback(urlsplit(plain).hostname):
            with suppress(Transient), self._client.exchange("GET", f"{plain}/v2/", {}) as reply:
                if reply.status in (200, 401) and reply.url.startswith(plain):
                    return plain
        return f"https://{self.reference.host}"

    @property
    def _actual_host(self) -> str:
        """The host after ROCMLOCK_URL_MAP, whose login is the only one that it may be sent."""
        return urlsplit(self._client.routes.actual(self.url(""))).netloc

    def _is_own(self, url: str) -> bool:
        def origin(address: str) -> tuple[str, str]:
            parts = urlsplit(self._client.routes.actual(address))
            return parts.scheme, parts.netloc.lower().removesuffix(":443")

        return origin(url) == origin(self.url(""))

    def _renew(self, also_reading: str | None, challenge: _Challenge, old: _Grant | None) -> _Grant:
        """Answer a challenge, unless another thread has done so since `old` was used."""
        with self._renewing:
            if self._grants.get(also_reading) is old:
                credential = self._credentials.find(self._actual_host)
                if challenge.scheme == "basic":
                    grant = _Grant(challenge, credential.basic if credential else None, credential)
                else:
                    grant = self._fetch_token(challenge, credential, also_reading)
                self._grants[also_reading] = grant
            return self._grants[also_reading]

    def _fetch_token(
        self, challenge: _Challenge, credential: Credential | None, also_reading: str | None
    ) -> _Grant:
        scopes = [f"repository:{self.reference.repository}:{self._actions}"]
        scopes += [f"repository:{also_reading}:pull"] if also_reading else []
        scopes = list(dict.fromkeys(scopes + challenge.parameters.get("scope", "").split()))
        service = challenge.parameters.get("service")
        query = [("service", service)] if service else []
        url, asked_at = self._realm(challenge), time.monotonic()
        if credential and credential.is_identity_token:
            query += [("grant_type", "refresh_token"), ("refresh_token", credential.secret)]
            query += [("client_id", "rocmlock"), ("scope", " ".join(scopes))]
            form = {"Content-Type": "application/x-www-form-urlencoded"}
            # As a stream, which cannot be sent twice, the secret follows no redirect.
            data = urlencode(query).encode()
            form["Content-Length"] = str(len(data))
            exchange = self._client.exchange("POST", url, form, (part for part in [data]))
        else:
            url += ("&" if "?" in url else "?") + urlencode(query + [("scope", s) for s in scopes])
            login = {"Authorization": credential.basic} if credential else {}
            exchange = self._client.exchange("GET", url, login)
        with exchange as reply:
            if reply.status in (400, 401, 403, 404):
                raise self._denied(credential, _messages(reply))
            self._check(reply, credential)
            answer = _Token()
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                answer = msgspec.json.decode(reply.read(limits.IMAGE_DOCUMENT), type=_Token)
        if not (token := answer.token or answer.access_token):
            raise Error(f"{urls.public(url)} gave no token", hint="check any proxy")
        life = max(answer.expires_in or 0, _SHORTEST_LIFE)
        return _Grant(challenge, f"Bearer {token}", credential, asked_at + life * _USED_FOR)

    def _realm(self, challenge: _Challenge) -> str:
        """Return the token server's address, if a login may be sent there."""
        realm = challenge.parameters.get("realm", "")
        with suppress(ValueError):
            parts, own = urlsplit(realm), urlsplit(f"//{self._actual_host}")
            is_local = is_loopback(parts.hostname) and is_loopback(own.hostname)
            if parts.scheme == "https" or (parts.scheme == "http" and is_local):
                return realm
        cause = f"{self.reference.registry} wants a login at `{urls.public(realm)}`, without TLS"
        raise Error(cause, hint="have the registry name an https:// address for its tokens")

    def _check(self, reply: Reply, credential: Credential | None) -> None:
        status = reply.status
        if 200 <= status < 300:
            return
        said, pause = _messages(reply), retry_after(reply.headers)
        if status == 429:
            is_used_up = re.match(r"0\b", reply.headers.get("ratelimit-remaining", ""))
            if is_used_up or pause > LONGEST_PAUSE:
                raise self._over_the_limit(said)
            raise _RateLimited("it answered 429", pause)
        if status == 408 or status >= 500:
            raise Busy(f"it answered {status}", min(pause, LONGEST_PAUSE))
        if status in (401, 403) and self._is_own(reply.url):
            raise self._denied(credential, said)
        cause = f"{urls.public(reply.url)} answered {status}"
        raise Rejected(cause, *said, status=status, hint="check the name, and any proxy")

    def _denied(self, credential: Credential | None, said: list[str]) -> Denied:
        verb = "write to" if "push" in self._actions else "read"
        who = f"the login from {credential.origin}" if credential else "a user with no login"
        cause = f"{who} may not {verb} {self.reference.name}, or it does not exist"
        return Denied(cause, *said, hint=f"check the name, and run `{self._login_command}`")

    def _over_the_limit(self, said: list[str]) -> Error:
        cause = f"{self.reference.registry} takes no more requests for now (429)"
        hint = f"try again later; `{self._login_command}` may raise the limit"
        return Error(cause, *said, hint=hint)

    @property
    def _login_command(self) -> str:
        host = self._actual_host
        is_hub = self.reference.registry == DOCKER_HUB and host == self.reference.host
        return "docker login" if is_hub else f"docker login {host}"


def _messages(reply: Reply) -> list[str]:
    """Return what an error's body says, as lines that are safe to print."""
    with suppress(Error, Transient, msgspec.DecodeError, UnicodeDecodeError):
        faults = msgspec.json.decode(reply.read(limits.IMAGE_DOCUMENT), type=_Faults).errors
        texts = ("".join(filter(str.isprintable, fault.message[:300])) for fault in faults[:3])
        return [f"it said: {text}" for text in dict.fromkeys(texts) if text]
    return []
