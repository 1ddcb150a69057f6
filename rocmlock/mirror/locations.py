"""Choosing the backend for a mirror's location. The S3 and HTTP ones are slow to import."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rocmlock import urls
from rocmlock.errors import UsageError
from rocmlock.logins import without_logins
from rocmlock.mirror.backends.base import Backend
from rocmlock.mirror.backends.folder import FolderBackend
from rocmlock.mirror.backends.overlay import OverlayBackend
from rocmlock.project.document import OWN_FILE, PYPROJECT
from rocmlock.project.values import web_address

if TYPE_CHECKING:
    from rocmlock.net.client import Client


def open_backend(
    location: str, base: Path, environ: Mapping[str, str], client: "Client | None"
) -> Backend:
    """Open the storage at s3://…, http(s)://…, or a folder whose path starts at `base`.

    Only a web address needs a `client`.
    """
    if location.lower().startswith("s3://"):
        if without_logins(location) != location:
            hint = "give the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or in a profile"
            raise UsageError(f"the mirror {urls.public(location)} cannot hold a login", hint=hint)
        from rocmlock.mirror.backends.s3 import S3Backend

        return S3Backend.connect(location, environ)
    if urls.is_web(location):
        from rocmlock.mirror.backends.web import WebBackend

        assert client is not None
        return WebBackend(web_address(location, "the mirror"), client)
    if re.match(r"(?!file:)[a-z][a-z0-9]+:/", location, re.I):
        hint = "name a folder, s3://bucket/prefix, or an http(s) address"
        raise UsageError(f"`{urls.public(location)}` cannot be a mirror", hint=hint)
    folder = base / (urls.local_path(location) or Path(location).expanduser())
    if any((folder / name).exists() for name in (OWN_FILE, PYPROJECT)):
        hint = "give the mirror a folder of its own"
        raise UsageError(f"`{location}` is a project, and cannot be a mirror", hint=hint)
    return FolderBackend(folder)


def without_writes(backend: Backend, scratch: Path) -> Backend:
    """Return a view of a backend whose writes go to a scratch folder instead."""
    return OverlayBackend(backend, scratch)
