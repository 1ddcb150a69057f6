"""`fetch` and `sync`: get a lock's verified wheels, and make an environment hold exactly those."""

import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rocmlock import disk
from rocmlock.build.environment import BuildEnvironment, BuildFailed, SourceTree
from rocmlock.build.host import BuildHost
from rocmlock.disk import taking_turns
from rocmlock.environment import sharing
from rocmlock.environment.environment import Environment
from rocmlock.environment.installer import Installer
from rocmlock.environment.plan import SyncOptions, SyncPlan, VerifiedWheels
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.errors import Error, abridged
from rocmlock.lockfile import formats
from rocmlock.lockfile.interpreter import LockedPython
from rocmlock.lockfile.lock import FolderPackage, Lock
from rocmlock.lockfile.staleness import predates_editables
from rocmlock.progress import Reporter, plural
from rocmlock.project.target import Target
from rocmlock.project.templates import venv_path
from rocmlock.store.locks import LockStore
from rocmlock.store.pythons import unpacked
from rocmlock.wheel.artifact import Artifact

#: In an environment, the folder that stands in for that of a read-only project.
_SPARE_WORK = "rocmlock-work"


@dataclass(frozen=True, kw_only=True)
class Syncer:
    """Fills wheel folders and environments. `root` is the project's folder."""

    root: Path
    store: LockStore
    host: BuildHost
    installer: Installer
    reporter: Reporter

    def environment(self, path: Path) -> Environment:
        return Environment(path, self.root, self.installer, self.host.environ)

    def environment_of(self, target: Target, lock: Lock, venv: Path | None = None) -> Environment:
        """Return the environment at `venv`, or else where the settings keep that of this lock."""
        lock_id = formats.id_of(lock) if "{lock}" in target.venv else ""
        path = venv or self.root / venv_path(target.venv, target.name, lock_id, self.host.environ)
        return self.environment(Path(os.path.normpath(path)))

    def fetch(self, lock: Lock, work: Path) -> WheelFolder:
        """Make the wheel folder in `work` hold a lock's wheels, tools and Python, and no others."""
        folder = self._fill(lock, lock, WheelFolder(work), lock.folder_tools)
        with taking_turns(work / "fetching", self.reporter):
            if python := LockedPython.of(lock):
                self.store.fill(folder.python, lock, [python.file])
                folder.python.keep_only([python.file], needed=[python.file])
                folder.python.open_to_all()
            else:
                shutil.rmtree(folder.python.path, ignore_errors=True)
        return folder

    def check(self, target: Target, lock: Lock, env: Environment, options: SyncOptions) -> None:
        """Raise Error if an environment differs from a lock. This changes nothing."""
        plan = env.plan(target, lock, options)
        if plan.differences:
            hint = f"run `rocmlock sync{' --reinstall' if plan.changed_files else ''}`"
            raise Error(f"{env.path} differs from the lock", *abridged(plan.differences), hint=hint)

    def sync(
        self, target: Target, lock: Lock, environment: Environment, work: Path, options: SyncOptions
    ) -> SyncPlan:
        """Make an environment hold exactly the locked bytes, and return what that took.

        The environment is not touched until every wheel is verified, and every folder built.
        """
        if own := predates_editables(target, lock):
            self.reporter.warn(f"this lock is too old to install {own} itself; run `rocmlock lock`")
        # Jobs that start together on an environment which is in sync must not queue for a turn.
        while options.for_command or not environment.is_writable:
            plan = environment.plan(target, lock, options)
            if not environment.is_writable:
                environment.require_possible(plan)
            if not plan.is_empty:
                break
            if environment.use_as_it_is(plan):
                return plan

        with ExitStack() as turns:
            file_locks, is_read_only = [], not disk.can_write(work)
            if not is_read_only:
                file_locks += [turns.enter_context(taking_turns(work / "syncing", self.reporter))]
            file_locks += [turns.enter_context(sharing.turn(environment.path, self.reporter))]
            plan = environment.plan(target, lock, options)
            environment.require_possible(plan)
            folder = WheelFolder(work, rehash=options.reinstall)
            if plan.interpreter and (python := LockedPython.of(lock)):
                unpacked(python, self.store.files, self.host, folder)
            if is_read_only:
                spare = environment.path / _SPARE_WORK
                turns.callback(shutil.rmtree, spare, ignore_errors=True)
                folder = self._copy_of(folder, spare, plan)
            if plan.changes_packages or not is_read_only:
                tools = [tool for package in plan.install_folders for tool in package.tools]
                self._fill(lock, plan.selected, folder, tools)
            return self._install(environment, plan, folder, tuple(file_locks))

    def _fill(
        self, lock: Lock, part: Lock, folder: WheelFolder, tools: Sequence[Artifact]
    ) -> WheelFolder:
        """Make a folder hold the wheels of a part of a lock and these tools, and none unlocked."""
        work = folder.path.parent
        with taking_turns(work / "fetching", self.reporter):
            folder.unshare()
            folder.tools.unshare()
            self.store.fill(folder, lock, part.wheels)
            folder.keep_only(lock.wheels, needed=part.wheels)
            folder.arrange_layers(formats.layers(lock))
            if not lock.folders:
                shutil.rmtree(folder.tools.path, ignore_errors=True)
            elif tools:
                self.store.fill(folder.tools, lock, tools)
                folder.tools.keep_only(lock.folder_tools, needed=tools)
                folder.tools.open_to_all()
        return folder

    def _copy_of(self, read_only: WheelFolder, work: Path, plan: SyncPlan) -> WheelFolder:
        """Return a folder in `work` with what a plan needs and a read-only project has fetched."""
        folder = WheelFolder(work)
        for source, copy, wheels in (
            (read_only, folder, plan.selected.wheels),
            (read_only.tools, folder.tools, plan.selected.folder_tools),
        ):
            for wheel in wheels if plan.changes_packages else ():
                if path := source.find(wheel):
                    copy.put(wheel, path)
        return folder

    def _install(
        self,
        environment: Environment,
        plan: SyncPlan,
        wheels: WheelFolder,
        file_locks: tuple[int, ...],
    ) -> SyncPlan:
        """Build the folders of a plan whose wheels are all at hand, and then carry it out."""
        plan = environment.with_overwritten(plan, wheels)
        if plan.installs:
            self.reporter.say(f"installing {plural(plan.installs, 'package')}")
        python = plan.interpreter or str(environment.path / "bin/python")
        built = {
            folder.name: self._build_folder(folder, plan, wheels.tools, python, file_locks)
            for folder in plan.install_folders
        }
        environment.apply(plan, VerifiedWheels(wheels, built), file_locks)
        if plan.install and (absent := environment.lacks_provided(plan.lock)):
            where = environment.path
            self.reporter.warn(f"{absent[0]} is `provided` by the image, and is not in {where}")
        return plan

    def _build_folder(
        self,
        package: FolderPackage,
        plan: SyncPlan,
        tools: WheelFolder,
        python: str,
        file_locks: tuple[int, ...],
    ) -> Path:
        """Return the wheel of one of the user's folders, built with its locked tools."""
        self.store.fill(tools, plan.lock, package.tools)
        path = Path(os.path.normpath(self.root / package.path))
        tree = SourceTree(
            name=package.name,
            root=path,
            is_folder=True,
            editable=package.editable,
            python=python,
            file_locks=file_locks,
        )
        scratch = self.host.scratch.lasting_folder()
        build = BuildEnvironment(self.host, plan.target, tree, scratch)
        build.install({tool: tools.path / tool.filename for tool in package.tools})
        try:
            return build.build_wheel()
        except BuildFailed as failure:
            hint = "correct that; after a change to its build requirements, run `rocmlock lock`"
            raise Error(f"installing {path} failed", *failure.facts, hint=hint) from None
