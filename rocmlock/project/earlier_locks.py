"""The pins of a project's uv.lock or poetry.lock, which its first lock prefers."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import msgspec
from packaging.markers import Marker
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocmlock import disk, urls
from rocmlock.errors import UsageError
from rocmlock.index.source import Source
from rocmlock.project.document import parse_toml
from rocmlock.project.target import Target

#: Each file, with the command that writes it.
FILES = {"uv.lock": "uv lock", "poetry.lock": "poetry lock"}


class _Package(msgspec.Struct, rename="kebab"):
    """A package in either file."""

    name: str
    version: str | None = None
    source: dict[str, Any] = {}
    #: uv's markers, and Poetry's, which may be one for each group.
    resolution_markers: list[str] = []
    markers: str | dict[str, str] = ""

    def is_for(self, target: Target) -> bool:
        own = self.markers.values() if isinstance(self.markers, dict) else [self.markers]
        markers = [Marker(text) for text in (*self.resolution_markers, *own) if text]
        return not markers or any(map(target.satisfies, markers))


@dataclass(frozen=True)
class EarlierPins:
    """What another tool's lock holds for one target."""

    #: Of the ordinary packages from an index.
    versions: dict[str, Version] = field(default_factory=dict)
    #: By repository, and by the branch or tag that was asked for.
    commits: dict[tuple[str, str], str] = field(default_factory=dict)

    def commit_of(self, source: Source) -> str | None:
        """Return the commit that was locked for this very repository and revision."""
        return self.commits.get(_revision(source.url or "", source.rev))


def earlier_lock_in(*folders: Path) -> Path | None:
    """Return the first lock of another tool in these folders."""
    paths = (folder / name for folder in folders for name in FILES)
    return next(filter(Path.is_file, paths), None)


def earlier_pins(target: Target) -> EarlierPins:
    """Read a target's `earlier_lock`, if it has one."""
    pins = EarlierPins()
    for package in _packages(target.earlier_lock) if target.earlier_lock else ():
        name, source = canonicalize_name(package.name), package.source
        if "git" in source:  # uv writes URL?branch=NAME#COMMIT
            address = urlsplit(source["git"])
            asked = parse_qs(address.query)
            rev = next((asked[key][0] for key in ("branch", "tag", "rev") if key in asked), None)
            pins.commits[_revision(source["git"], rev)] = address.fragment
        elif source.get("type") == "git":
            revision = _revision(source.get("url", ""), source.get("reference"))
            pins.commits[revision] = source.get("resolved_reference", "")
        elif not source or "registry" in source or source.get("type") == "legacy":
            with suppress(ValueError):  # it is only a preference
                if not target.stack.may_include(name):
                    # Of several versions, the target's wins. One alone may be for an extra.
                    version = Version(package.version or "")
                    if name not in pins.versions or package.is_for(target):
                        pins.versions[name] = version
    return pins


def _packages(path: Path) -> list[_Package]:
    document = parse_toml(disk.read_text(path), path.name)
    try:
        return msgspec.convert(document.get("package", []), list[_Package])
    except msgspec.ValidationError as failure:
        hint = f"run `{FILES[path.name]}`"
        raise UsageError(f"{path.name} is damaged: {failure}", hint=hint) from None


def _revision(repository: str, rev: str | None) -> tuple[str, str]:
    """Return a key for a revision that is the same however each tool spells the repository."""
    parts = urlsplit(urls.public(repository).replace("git@", "", 1))
    path = f"{parts.netloc}/{parts.path}".replace(":", "/").lower()
    return "/".join(filter(None, path.split("/"))).removesuffix(".git"), rev or "HEAD"
