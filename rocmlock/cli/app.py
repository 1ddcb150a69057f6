"""One command's collaborators, built once from its flags, working folder and environment.

Each is built, and its module imported, only if the command asks for it. That keeps a command with
nothing to do quick, and it is why some imports here stand inside methods.
"""

import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rocmlock.accelerators.gpus import host_archs
from rocmlock.disk import Scratch
from rocmlock.errors import UsageError
from rocmlock.progress import Reporter
from rocmlock.project.document import NoSettings, find_settings
from rocmlock.project.project import Project, for_machine, only_one, require_image, why_no_gpu
from rocmlock.project.target import Target

if TYPE_CHECKING:
    from rocmlock.build.host import BuildHost
    from rocmlock.environment.installer import Tool
    from rocmlock.locker.locker import Locker
    from rocmlock.lockfile.lock import Lock
    from rocmlock.operations.image.maker import ImageMaker
    from rocmlock.operations.sync import Syncer
    from rocmlock.store.endpoints import Endpoints
    from rocmlock.store.locks import LockStore


class App:
    """Builds what a command passes to its operation, and closes it afterwards.

    Nothing below `cli/` is given the App itself.
    """

    def __init__(
        self,
        reporter: Reporter,
        mirror: str | None = None,
        offline: bool = False,
        *,
        is_dry_run: bool = False,
        is_frozen: bool = False,
    ) -> None:
        self._is_frozen = is_frozen
        self.reporter, self.offline, self._is_dry_run = reporter, offline, is_dry_run
        self.environ, self.cwd = dict(os.environ), Path.cwd()
        self._named_mirror = mirror or self.environ.get("ROCMLOCK_MIRROR")
        self._scratch, self._closing = Scratch(), ExitStack()

    def close(self) -> None:
        try:
            self._closing.close()
        finally:
            self._scratch.close()

    @cached_property
    def project(self) -> Project:
        settings = find_settings(self.cwd)
        if not self._is_frozen:
            return Project.of(settings, self.environ)
        from rocmlock.lockfile.frozen import frozen_project

        project = frozen_project(settings, self.environ)
        for notice in project.notices:
            self.reporter.warn(notice)
        return project

    def lock_of(self, target: Target) -> "Lock":
        """Return a target's lock. Without --frozen, it must match the settings."""
        from rocmlock.lockfile.folder import read_lock
        from rocmlock.lockfile.staleness import current_lock

        as_it_is = read_lock(self.project.locks / target.name) if self._is_frozen else None
        return as_it_is or current_lock(self.project, target)

    def project_if_any(self) -> Project | None:
        with suppress(NoSettings):
            return self.project
        return None

    def named_targets(self, word: str | None) -> list[Target]:
        """Return the targets that an argument names, else ROCMLOCK_TARGET, or none at all."""
        project = self.project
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
        among = among or self.project.targets
        named = [target for target in self.named_targets(word) if target in among]
        if len(candidates := named or among) == 1:
            return candidates[0]
        chosen = for_machine(candidates, archs := host_archs())
        if note := why_no_gpu(chosen, candidates, archs):
            self.reporter.note(note)
        return chosen

    def image_target(self, word: str | None) -> Target:
        """Return the target for an image. The machine that builds or audits it has no say."""
        return require_image(self.shipped_target(word))

    def shipped_target(self, word: str | None) -> Target:
        """Return the target that is named, or else the only one that is no twin."""
        candidates = self.named_targets(word) or self.project.targets
        return only_one([target for target in candidates if not target.twin_of] or candidates)

    @cached_property
    def endpoints(self) -> "Endpoints":
        try:
            project = self.project_if_any()
        except UsageError:
            if not self._named_mirror:
                raise
            project = None  # a command that needs the settings has read them by now
        return self._endpoints(project)

    @cached_property
    def endpoints_without_project(self) -> "Endpoints":
        """For `init`, whose settings may not be whole yet."""
        return self._endpoints(None)

    def _endpoints(self, project: Project | None) -> "Endpoints":
        from rocmlock.store.endpoints import Endpoints

        endpoints = Endpoints(
            project=project,
            named_mirror=self._named_mirror,
            cwd=self.cwd,
            environ=self.environ,
            scratch=self._scratch,
            reporter=self.reporter,
            offline=self.offline,
            is_dry_run=self._is_dry_run,
        )
        self._closing.callback(endpoints.close)
        return endpoints

    @cached_property
    def store(self) -> "LockStore":
        from rocmlock.store.files import FileStore
        from rocmlock.store.locks import LockStore

        files = FileStore(self.endpoints, self._scratch, self.reporter)
        targets = self.endpoints.project.targets if self.endpoints.project else ()
        return LockStore(files, self._build_host, targets, self.reporter)

    @cached_property
    def _build_host(self) -> "BuildHost":
        from rocmlock.build.host import BuildHost

        root = self.endpoints.project.root if self.endpoints.project else self.cwd
        host = BuildHost(root, self._scratch, self.environ, self.reporter, offline=self.offline)
        self._closing.callback(host.close)
        return host

    def locker(self, *, asks_indexes: bool = True) -> "Locker":
        from rocmlock.locker.locker import Locker
        from rocmlock.locker.provider import Resources

        resources = Resources(
            project=self.project,
            endpoints=self.endpoints,
            files=self.store.files,
            host=self._build_host,
            reporter=self.reporter,
            offline=self.offline or not asks_indexes,
        )
        self._closing.callback(resources.close)
        return Locker(resources)

    def syncer(self, tool: "Tool" = "uv") -> "Syncer":
        from rocmlock.environment.installer import Installer
        from rocmlock.operations.sync import Syncer

        return Syncer(
            root=self.project.root,
            store=self.store,
            host=self._build_host,
            installer=Installer(self.environ, self.reporter, tool),
            reporter=self.reporter,
        )

    def image_maker(
        self, target: Target, lock: "Lock", groups: Sequence[str], *, with_bytecode: bool
    ) -> "ImageMaker":
        from rocmlock.operations.image.maker import ImageMaker

        return ImageMaker(
            target=target,
            lock=lock,
            groups=groups,
            with_bytecode=with_bytecode,
            store=self.store,
            host=self._build_host,
            cache=self.endpoints.image_cache,
            reporter=self.reporter,
        )
