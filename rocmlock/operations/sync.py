"""`fetch` and `sync`: get a lock's verified wheels, and make an environment hold exactly those."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rocmlock import disk
from rocmlock.build.environment import BuildEnvironment, BuildFailed, SourceTree
from rocmlock.build.host import BuildHost
from rocmlock.environment.environment import Environment, SyncOptions, SyncPlan, VerifiedWheels
from rocmlock.environment.installer import Installer
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.errors import Error
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import FolderPackage, Lock
from rocmlock.lockfile.staleness import predates_editables
from rocmlock.progress import Reporter, plural
from rocmlock.project.target import Target
from rocmlock.store.locks import LockStore
from rocmlock.wheel.artifact import Artifact

_TOOLS = "tools"


@dataclass(frozen=True, kw_only=True)
class Syncer:
    """Fills wheel folders and environments. `root` is the project's folder."""

    root: Path
    store: LockStore
    host: BuildHost
    installer: Installer
    reporter: Reporter

    def environment(self, path: Path) -> Environment:
        return Environment(path, self.root, self.installer)

    def fetch(
        self, lock: Lock, work: Path, needed: Sequence[Artifact], *, rehash: bool = False
    ) -> WheelFolder:
        """Make the wheel folder in `work` hold these of the locked wheels, and no unlocked ones.

        `rehash` also hashes the files that seem untouched.
        """
        folder = WheelFolder(work, rehash=rehash)
        with disk.taking_turns(work / "fetching", self.reporter):
            for each in (folder, *map(WheelFolder, work.glob(f"{_TOOLS}/*/"))):
                each.unshare()
            self.store.fill(folder, lock, needed)
            folder.keep_only(lock.wheels, needed=needed)
            folder.arrange_layers(formats.layers(lock))
        return folder

    def sync(
        self, target: Target, lock: Lock, environment: Environment, work: Path, options: SyncOptions
    ) -> SyncPlan:
        """Make an environment hold exactly the locked bytes, and return what that took.

        The environment is not touched until every wheel is verified, and every folder built.
        """
        if own := predates_editables(target, lock):
            self.reporter.warn(f"this lock is too old to install {own} itself; run `rocmlock lock`")
        if not os.access(work, os.W_OK):
            # In a read-only project there is no file lock to take, and no need for one.
            plan = environment.plan(target, lock, options)
            if plan.is_empty:
                return plan

        with disk.taking_turns(work / "syncing", self.reporter) as file_lock:
            environment = environment.holding(file_lock)
            plan = environment.plan(target, lock, options)
            wheels = self.fetch(lock, work, plan.selected.wheels, rehash=options.reinstall)
            plan = environment.with_overwritten(plan, wheels)
            if plan.installs:
                self.reporter.say(f"installing {plural(plan.installs, 'package')}")
            python = plan.interpreter or str(environment.path / "bin/python")
            built = {
                folder.name: self._build_folder(folder, plan, work, python, file_lock)
                for folder in plan.install_folders
            }
            environment.apply(plan, VerifiedWheels(wheels, built))
            if plan.install and (absent := environment.lacks_provided(lock)):
                where = environment.path
                self.reporter.warn(f"{absent[0]} is `provided` by the image, and is not in {where}")
        return plan

    def _build_folder(
        self, package: FolderPackage, plan: SyncPlan, work: Path, python: str, file_lock: int
    ) -> Path:
        """Return the wheel of one of the user's folders, built with its locked tools."""
        tools = WheelFolder(work / _TOOLS / package.name, rehash=plan.options.reinstall)
        self.store.fill(tools, plan.lock, package.tools)
        tools.keep_only(package.tools, needed=package.tools)
        path = Path(os.path.normpath(self.root / package.path))
        tree = SourceTree(
            name=package.name,
            root=path,
            is_folder=True,
            editable=package.editable,
            python=python,
            file_locks=(file_lock,),
        )
        scratch = self.host.scratch.lasting_folder()
        build = BuildEnvironment(self.host, plan.target, tree, scratch)
        build.install({tool: tools.path / tool.filename for tool in package.tools})
        try:
            return build.build_wheel()
        except BuildFailed as failure:
            hint = "correct that; after a change to its build requirements, run `rocmlock lock`"
            raise Error(f"installing {path} failed", *failure.facts, hint=hint) from None
