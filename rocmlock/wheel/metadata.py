"""The part of core metadata that decides a resolution."""

import re
from dataclasses import dataclass
from functools import cache

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """A distribution's requirements and extras."""

    requires: tuple[Requirement, ...] = ()
    requires_python: SpecifierSet | None = None
    extras: frozenset[str] = frozenset()
    #: Why installers will refuse it, if they will.
    error: str | None = None


def headers_of(raw: bytes) -> str:
    """Return METADATA without the long description."""
    return raw.decode("utf-8", "replace").replace("\r\n", "\n").partition("\n\n")[0] + "\n"


@cache
def parse_metadata(headers: str) -> Metadata:
    fields, _ = parse_email(headers)
    try:
        python = fields.get("requires_python")
        return Metadata(
            requires=tuple(map(Requirement, fields.get("requires_dist", []))),
            requires_python=SpecifierSet(python) if python else None,
            extras=frozenset(map(canonicalize_name, fields.get("provides_extra", []))),
        )
    except ValueError as failure:
        return Metadata(error="has invalid metadata: " + str(failure).splitlines()[0])


def describes(headers: str, name: str, version: Version) -> bool:
    """Whether this is the metadata of that package and version."""
    fields = dict(re.findall(r"^(name|version): *(\S+)", headers.lower(), re.M))
    try:
        named = canonicalize_name(fields["name"]), Version(fields["version"])
    except (KeyError, ValueError):
        return False
    return named == (name, version)


def name_of(requirement: Requirement) -> str:
    """Return the normalised name of the required package."""
    return canonicalize_name(requirement.name)


def exact_pin(requirement: Requirement) -> Version | None:
    """Return the one version that a requirement names with `==`, if it does."""
    for specifier in requirement.specifier:
        if re.fullmatch("===?", specifier.operator):
            try:
                return Version(specifier.version)
            except InvalidVersion:  # a wildcard
                continue
    return None
