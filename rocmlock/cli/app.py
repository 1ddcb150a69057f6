"""Wiring one command's objects together, from its flags, working folder and environment.

Each object is created, and its module imported, only when it is first used. That keeps a command
with nothing to do quick, and it is why the imports in this file stand inside its methods.
"""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rocmlock import disk, urls
from rocmlock.errors import Error, UsageError
from rocmlock.progress import Reporter
from rocmlock.project.document import NoSettings, find_settings
from rocmlock.project.project import WORK, Project, for_machine, only_one
from rocmlock.project.target import Target
from rocmlock.threads import Once

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from rocmlock.build.builder import WheelBuilder
    from rocmlock.build.runner import BuildRunner
    from rocmlock.environment.installer import Installer, Tool
    from rocmlock.index.index import Index
    from rocmlock.index.pip_config import PipConfig
    from rocmlock.locker.provider import IndexProvider
    from rocmlock.lockfile.lock import Lock
    from rocmlock.mirror.mirror import Mirror
    from rocmlock.net.client import Client
    from rocmlock.net.settings import NetworkSettings
    from rocmlock.resolver.upgrades import UpgradePolicy
    from rocmlock.store.locked_files import LockedFiles
    from rocmlock.store.store import ArtifactStore
    from rocmlock.store.upstream import Upstream

_PREFETCH_THREADS = 16
_DEFAULT_CACHE_SIZE = "50GB"

Part = TypeVar("Part")


def _shared(create: Callable[["App"], Part]) -> Callable[["App"], Part]:
    """Make a method create its object once, however many threads call it."""

    @wraps(create)
    def get(app: "App") -> Part:
        part: Part = app.parts.get(create, lambda: create(app))
        return part

    return get


class App:
    """Creates the collaborators that a command passes to its operation, and closes them after."""

    def __init__(
        self, reporter: Reporter, mirror: str | None = None, offline: bool = False
    ) -> None:
        self.reporter, self.offline = reporter, offline
        #: Set it before anything is opened. Writes to the mirror then go to a scratch folder.
        self.is_dry_run = False
        self.environ, self.cwd = dict(os.environ), Path.cwd()
        self.parts: Once[Any] = Once()
        self._named_mirror = mirror or self.environ.get("ROCMLOCK_MIRROR")
        self._closing = ExitStack()

    def close(self) -> None:
        self._closing.close()

    @_shared
    def project(self) -> Project:
        return Project.of(find_settings(self.cwd), self.environ)

    def project_if_any(self) -> Project | None:
        with suppress(NoSettings):
            return self.project()
        return None

    def named_targets(self, word: str | None) -> list[Target]:
        """Return the targets that an argument names, else ROCMLOCK_TARGET, or none at all."""
        project = self.project()
        if word:
            return project.select([word])
        if not (default := self.environ.get("ROCMLOCK_TARGET", "").strip()):
            return []
        try:
            return project.select([default])
        except UsageError as failure:
            cause = f"ROCMLOCK_TARGET: {failure.cause}"
            raise UsageError(cause, *failure.facts, hint=failure.hint) from None

    def target(self, word: str | None, among: Sequence[Target] = ()) -> Target:
        """Return the target to use on this machine, of the project's or of those given."""
        among = among or self.project().targets
        named = [target for target in self.named_targets(word) if target in among]
        if len(candidates := named or among) == 1:
            return candidates[0]
        from rocmlock.accelerators.gpus import host_archs

        return for_machine(candidates, host_archs())

    def image_target(self, word: str | None) -> Target:
        """Return the target for an image. The machine that builds or audits it has no say."""
        candidates = self.named_targets(word) or self.project().targets
        return only_one([target for target in candidates if not target.twin_of] or candidates)

    def has_default_mirror(self) -> bool:
        """Whether no flag, variable or setting names a mirror."""
        project = None if self._named_mirror else self.project_if_any()
        return not (self._named_mirror or (project and project.mirror))

    @_shared
    def mirror(self) -> "Mirror":
        import platformdirs

        if self._named_mirror:
            return self.open_mirror(self._named_mirror)
        if self.has_default_mirror():
            return self.open_mirror(
                str(platformdirs.user_data_path("rocmlock") / "mirror"), is_default=True
            )
        return self.open_mirror(self.project().mirror_location(self.environ), self.project().root)

    def open_mirror(
        self, location: str, base: Path | None = None, *, is_default: bool = False
    ) -> "Mirror":
        """Open any mirror. A relative path starts at `base`, or else at the working folder."""
        from rocmlock.mirror.cache import Cache
        from rocmlock.mirror.locations import open_backend, without_writes
        from rocmlock.mirror.mirror import Mirror

        location = location.strip()
        client = self.client() if urls.is_web(location) else None
        backend = open_backend(location, base or self.cwd, self.environ, client)
        limit = _parse_size(self.environ.get("ROCMLOCK_CACHE_SIZE") or _DEFAULT_CACHE_SIZE)
        cache = Cache(_cache_folder(), limit)
        if self.is_dry_run:
            backend, is_default = without_writes(backend, self.scratch() / "mirror"), True
            cache = Cache(self.scratch() / "cache", limit)
        mirror = Mirror(
            backend, cache, self.reporter, is_default=is_default, project_work=self._project_work()
        ).open()
        self._closing.callback(mirror.close)
        if urls.is_web(location):
            mirror.require_existing()
        return mirror

    def _project_work(self) -> Path | None:
        with suppress(Error, OSError):  # a named mirror needs no settings, nor sound ones
            return find_settings(self.cwd).path.parent / WORK
        return None

    @_shared
    def client(self) -> "Client":
        from rocmlock.net.client import Client

        client = Client(self.environ, self._network_settings)
        self._closing.callback(client.close)
        return client

    def _network_settings(self) -> "NetworkSettings":
        """Return pip's settings, with the addresses and trusted hosts of the project's files.

        A locked file's address has no login, so the client must know those of the settings first.
        """
        network = self.pip_config().network
        try:
            project = self.project()
        except UsageError:  # this command does without a project, or else it says so itself
            return network
        return replace(
            network,
            index_urls=(*project.addresses, *network.index_urls),
            trusted_hosts=(*network.trusted_hosts, *project.trusted_hosts),
        )

    @_shared
    def pip_config(self) -> "PipConfig":
        from rocmlock.index.pip_config import read_pip_config

        return read_pip_config(self.environ, _cache_folder() / "pip")

    @_shared
    def index(self) -> "Index":
        from rocmlock.index.index import Index

        return Index(self.client(), _cache_folder(), self.pip_config)

    @_shared
    def upstream(self) -> "Upstream":
        from rocmlock.store.upstream import Upstream

        project = self.project_if_any()
        return Upstream(
            self.index(),
            project.targets if project else (),
            self.reporter,
            self.mirror().find_donors,
            mirror_location=self.mirror().location,
            offline=self.offline,
        )

    @_shared
    def store(self) -> "ArtifactStore":
        from rocmlock.store.store import ArtifactStore

        return ArtifactStore(self.mirror(), self.upstream, self.scratch, self.reporter)

    @_shared
    def build_runner(self) -> "BuildRunner":
        from rocmlock.build.runner import BuildRunner

        runner = BuildRunner(
            self.project().root, self.scratch(), self.environ, self.reporter, offline=self.offline
        )
        self._closing.callback(runner.close)
        return runner

    @_shared
    def scratch(self) -> Path:
        """Return a folder that lasts until the command ends."""
        return self._closing.enter_context(disk.scratch_folder())

    @_shared
    def background(self) -> "Executor":
        from concurrent.futures import ThreadPoolExecutor

        pool = ThreadPoolExecutor(_PREFETCH_THREADS)
        self._closing.callback(pool.shutdown, wait=False, cancel_futures=True)
        return pool

    def installer(self, tool: "Tool" = "uv") -> "Installer":
        from rocmlock.environment.installer import Installer

        return Installer(self.environ, self.reporter, tool)

    def locked_files(self, target: Target, lock: "Lock") -> "LockedFiles":
        from rocmlock.store.locked_files import LockedFiles

        return LockedFiles(target, lock, self.store(), self.build_runner)

    def provider(self, target: Target, builder: "WheelBuilder | None" = None) -> "IndexProvider":
        """Return a provider. Without a builder, it never downloads a whole wheel."""
        from rocmlock.locker.provider import IndexProvider

        return IndexProvider(
            target,
            self.index(),
            self.store(),
            self.background(),
            self.reporter,
            builder,
            offline=self.offline,
            locked_before=self._locked_before,
        )

    @_shared
    def _locked_before(self) -> set[str]:
        """Return the hash of every file that the mirror knows this project to have locked."""
        from rocmlock.mirror.inventory import history

        generations = history(self.mirror(), self.project().name)
        return {file.sha256 for generation in generations for file in generation.lock.files}

    def relock(
        self, targets: "Sequence[tuple[Target, Lock | None]]", upgrades: "UpgradePolicy"
    ) -> "list[Lock]":
        """Call `operations.relock` with its collaborators."""
        if not self.offline:
            self.background().submit(self.pip_config)  # it takes as long as the import below

        from rocmlock.locker.locker import relock
        from rocmlock.lockfile.folder import readable_lock

        return relock(
            targets,
            upgrades,
            root=self.project().root,
            lock_of=lambda name: readable_lock(self.project().locks / name),
            preview=self.is_dry_run,
            provider_for=lambda builder: self.provider(builder.target, builder),
            store=self.store(),
            runner=self.build_runner(),
            reporter=self.reporter,
        )


def _cache_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("rocmlock")


def _parse_size(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt]?)(i?)b?", text.strip().lower())):
        raise UsageError(f"ROCMLOCK_CACHE_SIZE={text} is not a size", hint="write it like 50GB")
    base: int = 1024 if match[3] else 1000
    return float(match[1]) * float(base ** " kmgt".index(match[2] or " "))
