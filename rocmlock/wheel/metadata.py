"""The part of core metadata that decides a resolution."""

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rocmlock.wheel.artifact import parse_filename

if TYPE_CHECKING:
    from packaging.metadata import RawMetadata

#: What a source is built with if it does not say.
DEFAULT_BUILD_REQUIRES = ("setuptools",)


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """A distribution's requirements and extras."""

    requires: tuple[Requirement, ...] = ()
    requires_python: SpecifierSet | None = None
    extras: frozenset[str] = frozenset()
    #: Why installers will refuse it, if they will.
    error: str | None = None

    def says_the_same(self, other: "Metadata") -> bool:
        """Whether the two differ at most in the order of their requirements."""
        rest, others_rest = replace(self, requires=()), replace(other, requires=())
        return rest == others_rest and set(self.requires) == set(other.requires)


def headers_of(raw: bytes) -> str:
    """Return METADATA without the long description."""
    return raw.decode("utf-8", "replace").replace("\r\n", "\n").partition("\n\n")[0] + "\n"


@cache
def parse_metadata(headers: str) -> Metadata:
    fields, _ = _parse_headers(headers)
    try:
        python = fields.get("requires_python")
        return Metadata(
            requires=tuple(map(Requirement, fields.get("requires_dist", []))),
            requires_python=SpecifierSet(python) if python else None,
            extras=frozenset(map(canonicalize_name, fields.get("provides_extra", []))),
        )
    except ValueError as failure:
        why, *quoted = str(failure).splitlines()
        culprit = f", in `{quoted[0].strip()}`" if quoted else ""
        return Metadata(error=f"has invalid metadata: {why}{culprit}")


def describes(headers: str, name: str, version: Version) -> bool:
    """Whether this is the metadata of that package and version."""
    return identity_in(headers) == (name, version)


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


def is_static(pkg_info: str) -> bool:
    """Whether an sdist's PKG-INFO promises that its wheel will have the same requirements."""
    fields, _ = _parse_headers(pkg_info)
    version = fields.get("metadata_version", "")
    dynamic = {name.lower() for name in fields.get("dynamic", [])}
    is_recent = re.fullmatch(r"2\.([2-9]|\d\d+)", version) is not None
    return is_recent and dynamic.isdisjoint({"requires-dist", "provides-extra", "requires-python"})


def identity_in(headers: str) -> tuple[str, Version] | None:
    """Return the name and version that metadata states, or None if either is missing or invalid."""
    fields = dict(re.findall(r"^(name|version): *(\S+)", headers.lower(), re.M))
    try:
        return canonicalize_name(fields["name"]), Version(fields["version"])
    except (KeyError, ValueError):
        return None


def filename_for(filename: str, headers: str) -> str:
    """Return a wheel's name with the local label of its METADATA, if only that differs.

    pip installs such a wheel from its address, but not from a folder of wheels.
    """
    parsed, identity = parse_filename(filename), identity_in(headers)
    if not parsed or not identity or identity[1] == parsed.version:
        return filename
    if identity[1].public != parsed.version.public:
        return filename
    name, _, rest = filename.split("-", 2)
    return f"{name}-{identity[1]}-{rest}"


def _parse_headers(text: str | bytes) -> "tuple[RawMetadata, dict[str, list[str]]]":
    from packaging.metadata import parse_email  # slow to import, and an idle command needs none

    return parse_email(text)
