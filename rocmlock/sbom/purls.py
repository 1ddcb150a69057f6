"""Package URLs. Only a file of the general index gets a plain `pkg:pypi` one."""

import re
from urllib.parse import quote

from rocmlock import urls
from rocmlock.index.source import PYPI
from rocmlock.lockfile.lock import Lock, Package
from rocmlock.project.lines import fragment, split_git_url
from rocmlock.wheel.artifact import Artifact

_FILE_ADDRESS = re.compile(r"\.(whl|zip|tar|tgz|gz|bz2|xz)$", re.I)


def purl_of(package: Package, lock: Lock) -> str:
    """Return the purl of a locked wheel. One that was built goes by what it was built from."""
    file, build = package.file, package.build
    if not build:
        return purl_of_file(file)
    if repository := repository_of(package, lock):
        if "://" not in repository:
            return _generic(file)
        subdirectory = fragment(build.origin or "", "subdirectory")
        subdirectory = subdirectory or _entry(package, lock).get("subdirectory", "")
        subpath = f"#{quote(subdirectory)}" if subdirectory else ""
        return _purl("pypi", file, vcs_url=f"git+{repository}@{build.commit}") + subpath
    if build.source.source == PYPI and not file.is_pure:
        return _generic(file)  # PyPI's wheel of this version, if it has one, is not this build
    return _purl_at(file, build.source)


def purl_of_file(file: Artifact) -> str:
    """Return the purl of a wheel or source archive, by where it was found."""
    return _purl_at(file, file)


def repository_of(package: Package, lock: Lock) -> str | None:
    """Return the address of the git repository that a wheel was built from, without a login."""
    build = package.build
    if not build or not build.commit:
        return None
    address = split_git_url(build.origin)[0] if build.origin else _entry(package, lock).get("git")
    return urls.public_repository(address) if address else None


def _entry(package: Package, lock: Lock) -> dict[str, str]:
    return lock.inputs.builds.get(package.upstream_file.name) or {}


def _purl_at(file: Artifact, found: Artifact) -> str:
    if found.source == PYPI:
        return _purl("pypi", file)
    if not urls.is_web(found.source):
        return _generic(file)
    address = urls.public(found.source)
    if _FILE_ADDRESS.search(address):
        return _purl("pypi", file, download_url=address)
    return _purl("pypi", file, repository_url=address)


def _generic(file: Artifact) -> str:
    return _purl("generic", file, checksum=f"sha256:{file.sha256}")


def _purl(kind: str, file: Artifact, **qualifiers: str) -> str:
    query = "&".join(f"{key}={quote(value, safe=':')}" for key, value in qualifiers.items())
    return f"pkg:{kind}/{file.name}@{quote(file.version)}" + (f"?{query}" if query else "")
