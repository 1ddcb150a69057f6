"""The mirror and the indexes that one command may reach.

Each is opened, and its modules imported, only when it is first used. So a command with nothing to
do loads no HTTP or S3 client, and that is why some imports here stand inside methods.
"""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from rocmlock import urls
from rocmlock.disk import Scratch
from rocmlock.errors import UsageError
from rocmlock.index.cache import DocumentCache
from rocmlock.mirror.cache import Cache
from rocmlock.mirror.locations import open_backend, without_writes
from rocmlock.mirror.mirror import Mirror
from rocmlock.progress import Reporter
from rocmlock.project.project import WORK, Project
from rocmlock.threads import shared_property

if TYPE_CHECKING:
    from rocmlock.image.destinations import Registry
    from rocmlock.index.index import Index
    from rocmlock.index.pip_config import PipConfig
    from rocmlock.net.client import Client
    from rocmlock.net.settings import NetworkSettings
    from rocmlock.project.image_reference import Reference
    from rocmlock.store.image_sources import ImageSources
    from rocmlock.store.upstream import Upstream

_DEFAULT_CACHE_SIZE = "50GB"
_MOST_FOR_DOCUMENTS, _MOST_FOR_IMAGES = 500e6, 2e9


@dataclass(kw_only=True)
class Endpoints:
    """Opens a command's mirror and indexes on first use, and closes them together."""

    project: Project | None
    #: The mirror that a flag or variable names. It goes before the project's.
    named_mirror: str | None
    cwd: Path
    environ: Mapping[str, str]
    scratch: Scratch
    reporter: Reporter
    offline: bool
    #: Writes to the mirror go to a scratch folder.
    is_dry_run: bool
    _closing: ExitStack = field(default_factory=ExitStack)

    def close(self) -> None:
        self._closing.close()

    @shared_property
    def mirror(self) -> Mirror:
        import platformdirs

        if self.named_mirror:
            return self.open_mirror(self.named_mirror)
        if self.project and self.project.mirror:
            return self.open_mirror(self.project.mirror_location(self.environ), self.project.root)
        default = platformdirs.user_data_path("rocmlock") / "mirror"
        return self.open_mirror(str(default), is_default=True)

    def open_mirror(
        self, location: str, base: Path | None = None, *, is_default: bool = False
    ) -> Mirror:
        """Open any mirror. A relative path starts at `base`, or else at the working folder."""
        location = location.strip()
        client = self.client if urls.is_web(location) else None
        backend = open_backend(location, base or self.cwd, self.environ, client)
        limit = self._cache_size
        cache = Cache(_cache_folder(), limit)
        if self.is_dry_run:
            folder = self.scratch.lasting_folder()
            backend, is_default = without_writes(backend, folder / "mirror"), True
            cache = Cache(folder / "cache", limit)
        work = self.project.root / WORK if self.project else None
        mirror = Mirror(backend, cache, self.reporter, is_default=is_default, project_work=work)
        mirror.open()
        self._closing.callback(mirror.close)
        if urls.is_web(location):
            mirror.require_existing()
        return mirror

    @shared_property
    def index(self) -> "Index":
        from rocmlock.index.index import Index

        cache = DocumentCache(_cache_folder(), min(self._cache_size, _MOST_FOR_DOCUMENTS))
        self._closing.callback(cache.trim)
        return Index(self.client, cache, lambda: self._pip_config)

    @shared_property
    def image_cache(self) -> DocumentCache:
        cache = DocumentCache(_cache_folder() / "images", min(self._cache_size, _MOST_FOR_IMAGES))
        self._closing.callback(cache.trim)
        return cache

    def registry(self, reference: "Reference") -> "Registry":
        """Return the tag that an image is to be pushed to."""
        from rocmlock.image.credentials import Credentials
        from rocmlock.image.destinations import Registry
        from rocmlock.image.registry import Repository
        from rocmlock.image.session import RegistrySession

        session = RegistrySession(self.client, Credentials(self.environ), reference, "pull,push")
        return Registry(Repository(session), reference, _cache_folder() / "uploads", self.reporter)

    @property
    def _cache_size(self) -> float:
        return _parse_size(self.environ.get("ROCMLOCK_CACHE_SIZE") or _DEFAULT_CACHE_SIZE)

    @shared_property
    def upstream(self) -> "Upstream":
        from rocmlock.store.upstream import Upstream

        targets = self.project.targets if self.project else ()
        return Upstream(
            self.index, self.images, self.mirror, targets, self.reporter, offline=self.offline
        )

    @shared_property
    def images(self) -> "ImageSources":
        from rocmlock.image.credentials import Credentials
        from rocmlock.store.image_sources import ImageSources

        root, logins = self.project.root if self.project else self.cwd, Credentials(self.environ)
        return ImageSources(
            self.client, logins, root, self.scratch, self.reporter, offline=self.offline
        )

    @shared_property
    def client(self) -> "Client":
        from rocmlock.net.client import Client

        client = Client(self.environ, self._network_settings)
        self._closing.callback(client.close)
        return client

    def _network_settings(self) -> "NetworkSettings":
        """Return pip's settings, with the addresses and trusted hosts of the project's files.

        A locked file's address has no login, so the client must know those of the settings first.
        """
        network, project = self._pip_config.network, self.project
        if project is None:
            return network
        return replace(
            network,
            index_urls=(*project.addresses, *network.index_urls),
            trusted_hosts=(*network.trusted_hosts, *project.trusted_hosts),
        )

    @shared_property
    def _pip_config(self) -> "PipConfig":
        from rocmlock.index.pip_config import read_pip_config

        return read_pip_config(self.environ, _cache_folder() / "pip")


def _cache_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("rocmlock")


def _parse_size(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt]?)(i?)b?", text.strip().lower())):
        raise UsageError(f"ROCMLOCK_CACHE_SIZE={text} is not a size", hint="write it like 50GB")
    base: int = 1024 if match[3] else 1000
    return float(match[1]) * float(base ** " kmgt".index(match[2] or " "))
