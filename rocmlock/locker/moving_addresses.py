"""Noticing that a variable has moved an address.

A lock holds `${NAME}` as it is written, so a new token changes nothing in it. But a variable may
also choose the file, as `${CHANNEL}` would, and only the server can tell the two apart.
"""

from rocmlock.errors import Error
from rocmlock.locker.provider import IndexProvider
from rocmlock.lockfile.lock import Lock
from rocmlock.project.target import Target
from rocmlock.resolver.upgrades import UpgradePolicy


def require_locked_bytes(
    target: Target, lock: Lock, upgrades: UpgradePolicy, provider: IndexProvider
) -> None:
    """Raise Error if an address with a variable no longer leads to the bytes that are to stay."""
    for package in lock.packages:
        file = package.upstream_file
        source = target.source_labelled(file.source)
        if not source or source.label != file.source or source.layout not in ("file", "archive"):
            continue
        if source.has_variables and not (source.sha256 or upgrades.upgrades(package.name)):
            if provider.sha256_at(source, file) not in (None, file.sha256):
                raise Error(
                    f"{source.label} leads to other bytes than the locked {package.file}",
                    hint="check its variables, or take the new file with\n"
                    f"`rocmlock lock --upgrade-package {package.name}`",
                )
