"""The names of container images: in a registry, as Docker reads them, or in an archive."""

import re
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

from rocmlock.errors import UsageError

DOCKER_HUB = "docker.io"
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_REGISTRY = re.compile(r"(?:[a-z0-9][a-z0-9.-]*|\[[0-9a-f:]+\])(?::[0-9]{1,5})?")
_REST = re.compile(
    rf"(?P<repository>{_PART}(?:/{_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?"
    r"(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)
_LONGEST_NAME = 255


class Reference(NamedTuple):
    """An image in a registry. It has a tag or a digest, and the digest decides if it has both."""

    #: A host, perhaps with a port.
    registry: str
    repository: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, text: str, where: str) -> "Reference":
        """Read a reference such as `ubuntu:24.04`. `where` says in an error who gave it."""
        first, slash, rest = text.partition("/")
        is_host = slash and (re.search("[.:]", first) or first == "localhost")
        registry, rest = (first.lower(), rest) if is_host else (DOCKER_HUB, text)
        found = _REST.fullmatch(rest)
        is_valid = found and len(f"{registry}/{found['repository']}") <= _LONGEST_NAME
        if not (found and is_valid and _REGISTRY.fullmatch(registry)):
            raise _malformed(text, where)
        registry = DOCKER_HUB if registry in _HUB_ALIASES else registry
        repository = found["repository"]
        if registry == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        tag = found["tag"] or (None if found["digest"] else "latest")
        return cls(registry, repository, tag, found["digest"])

    def __str__(self) -> str:
        tag, digest = self.tag and f":{self.tag}", self.digest and f"@{self.digest}"
        return f"{self.name}{tag or ''}{digest or ''}"

    @property
    def name(self) -> str:
        return f"{self.registry}/{self.repository}"

    @property
    def host(self) -> str:
        """The host that serves the registry's API."""
        return "registry-1.docker.io" if self.registry == DOCKER_HUB else self.registry


def _malformed(text: str, where: str) -> UsageError:
    if re.search("@(?!sha[0-9]+:)", text):
        cause = f"{where} has an `@` that starts no digest"
        return UsageError(cause, hint="leave any login out, and give it to `docker login`")
    if "://" in text:
        hint = f"leave out `{text.partition('://')[0]}://`"
    else:
        hint = "write [REGISTRY/]NAME[:TAG][@sha256:DIGEST], with the name in lower case"
    return UsageError(f"{where}: `{text}` is not the name of an image", hint=hint)


def is_loopback(hostname: str | None) -> bool:
    """Whether a host is this machine, where a registry may do without TLS."""
    with suppress(ValueError):
        return ip_address(hostname or "").is_loopback
    return hostname == "localhost"
