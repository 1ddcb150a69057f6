"""The part of core metadata that decides a resolution."""

import re
from dataclasses import dataclass
from functools import cache

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocmlock.wheel.files import Link


@dataclass(frozen=True, kw_only=True)
class Metadata:
    requires: tuple[Requirement, ...] = ()
    requires_python: SpecifierSet | None = None
    extras: frozenset[str] = frozenset()
    #: Why installers will refuse it, if they will.
    flaw: str | None = None


def headers_of(raw: bytes) -> str:
    """METADATA without the long description."""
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
        return Metadata(flaw="has invalid metadata: " + str(failure).splitlines()[0])


def describes(headers: str, link: Link) -> bool:
    """Whether this is the metadata of the package and version in the file's name."""
    fields = dict(re.findall(r"^(name|version): *(\S+)", headers.lower(), re.M))
    try:
        named = canonicalize_name(fields["name"]), Version(fields["version"])
    except (KeyError, ValueError):
        return False
    return named == (link.name, link.version)
