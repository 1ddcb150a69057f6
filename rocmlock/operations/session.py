"""What one command works with. Each part is opened, and imported, only when first used."""

import os
import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rocmlock import disk, urls
from rocmlock.errors import UsageError
from rocmlock.progress import Reporter
from rocmlock.settings.document import OWN_FILE, PYPROJECT, NoSettings, find_settings
from rocmlock.settings.project import Project
from rocmlock.settings.values import web_address

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from rocmlock.index.indexes import Indexes
    from rocmlock.mirror.mirror import Mirror
    from rocmlock.net.client import Client
    from rocmlock.operations.steps.intake import Intake

Part = TypeVar("Part")
MIRROR_VARIABLE = "ROCMLOCK_MIRROR"


class Session:
    def __init__(
        self, reporter: Reporter, mirror: str | None = None, offline: bool = False
    ) -> None:
        self.reporter, self.offline = reporter, offline
        self._mirror_given = mirror or os.environ.get(MIRROR_VARIABLE)
        self._parts: dict[str, Any] = {}
        self._opening = threading.RLock()
        self._closing = ExitStack()

    def close(self) -> None:
        self._closing.close()

    def _part(self, name: str, create: Callable[[], Part]) -> Part:
        with self._opening:
            if name not in self._parts:
                self._parts[name] = create()
            part: Part = self._parts[name]
            return part

    def exclusive(self, path: Path) -> AbstractContextManager[None]:
        """Take turns with other commands in this project."""
        return disk.exclusive(path, lambda: self.reporter.say("waiting for another rocmlock here"))

    @property
    def project(self) -> Project:
        return self._part("project", lambda: Project.of(find_settings(Path.cwd())))

    @property
    def project_if_any(self) -> Project | None:
        with suppress(NoSettings):
            return self.project
        return None

    @property
    def project_name(self) -> str:
        """What this project's locks are filed under in a shared mirror."""
        return self._part("name", lambda: self.project.name or _derived_name(self.project.root))

    @property
    def client(self) -> "Client":
        def create() -> "Client":
            from rocmlock.net.client import Client

            client = Client()
            self._closing.callback(client.close)
            return client

        return self._part("client", create)

    @property
    def indexes(self) -> "Indexes":
        from rocmlock.index.indexes import Indexes

        return self._part("indexes", lambda: Indexes(self.client, _cache_folder() / "metadata"))

    @property
    def intake(self) -> "Intake":
        from rocmlock.operations.steps.intake import Intake

        return self._part("intake", lambda: Intake(self))

    @property
    def background(self) -> "Executor":
        def create() -> "Executor":
            from concurrent.futures import ThreadPoolExecutor

            pool = ThreadPoolExecutor(16)
            self._closing.callback(pool.shutdown, wait=False, cancel_futures=True)
            return pool

        return self._part("background", create)

    @property
    def has_default_mirror(self) -> bool:
        project = None if self._mirror_given else self.project_if_any
        return not (self._mirror_given or (project and project.mirror))

    @property
    def mirror(self) -> "Mirror":
        def create() -> "Mirror":
            import platformdirs

            if self._mirror_given:
                return self.open_mirror(self._mirror_given)
            if self.has_default_mirror:
                return self.open_mirror(str(platformdirs.user_data_path("rocmlock") / "mirror"))
            return self.open_mirror(self.project.mirror or "", self.project.root)

        return self._part("mirror", create)

    def open_mirror(self, location: str, base: Path = Path()) -> "Mirror":
        from rocmlock.mirror.cache import Cache
        from rocmlock.mirror.folder import FolderStore
        from rocmlock.mirror.mirror import Mirror
        from rocmlock.mirror.store import Store

        location = location.strip()
        if location.lower().startswith("s3://"):
            from rocmlock.mirror.s3 import S3Store

            opened: Store = S3Store(location)
        elif urls.is_web(location):
            from rocmlock.mirror.web import WebStore

            opened = WebStore(web_address(location, "the mirror"), self.client)
        elif re.match(r"(?!file:)[a-z][a-z0-9]+:/", location, re.I):
            hint = "name a folder, s3://bucket/prefix, or an http(s) address"
            raise UsageError(f"`{urls.public(location)}` cannot be a mirror", hint=hint)
        else:
            folder = urls.local_path(location) or Path(location).expanduser()
            if any((base / folder / name).exists() for name in (OWN_FILE, PYPROJECT)):
                hint = "give the mirror a folder of its own"
                raise UsageError(f"`{location}` is a project, and cannot be a mirror", hint=hint)
            opened = FolderStore((base / folder).absolute())
        mirror = Mirror(opened, Cache(_cache_folder()), self.reporter)
        self._closing.callback(mirror.close)
        if urls.is_web(location):
            mirror.require_existing()
        return mirror


def _cache_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("rocmlock")


def _derived_name(root: Path) -> str:
    """The same in every clone. When in doubt it differs, and gc then keeps more."""
    from rocmlock.git import GitError, git

    try:
        remote = git(root, "config", "--get", "remote.origin.url")
        inside = git(root, "rev-parse", "--show-prefix")
    except GitError:
        return f"{os.uname().nodename}:{root}"
    host_and_path = re.sub(r"^(\w+://)?([^/]*@)?|(\.git)?/?$", "", remote).replace(":", "/")
    return f"{host_and_path.lower()}/{inside}".rstrip("/")
