"""`sync`: select the groups, plan, get verified wheels, and apply."""

import os
from collections.abc import Collection
from pathlib import Path

from rocmlock import disk
from rocmlock.environment.environment import Environment, SyncOptions, SyncPlan, VerifiedWheels
from rocmlock.lockfile.lock import Lock
from rocmlock.lockfile.staleness import predates_editables
from rocmlock.operations.factories import OpenFiles
from rocmlock.operations.fetch import fetch, fetch_tools
from rocmlock.progress import Reporter, plural
from rocmlock.project.target import Target


def sync(
    target: Target,
    lock: Lock,
    environment: Environment,
    root: Path,
    work: Path,
    *,
    groups: Collection[str] | None = None,
    reinstall: bool = False,
    prune: bool | None = None,
    open_files: OpenFiles,
    reporter: Reporter,
) -> SyncPlan:
    """Make an environment hold exactly the locked bytes, and return what that took.

    `root` is the project's folder. Without `groups`, every locked group is installed.
    The environment is not touched until every file is at hand.
    """
    if own := predates_editables(target, lock):
        reporter.warn(f"this lock is too old to install {own} itself; run `rocmlock lock`")
    options = SyncOptions(
        root=root,
        config_settings={f.name: target.config_settings(f.name) for f in lock.folders},
        groups=groups,
        reinstall=reinstall,
        prune=False if prune is None and not target.prune else prune,
    )
    if not os.access(work, os.W_OK):
        # In a read-only project there is no file lock to take, and no need for one.
        plan = environment.plan(lock, options)
        if plan.is_empty:
            return plan

    with disk.taking_turns(work / "syncing", reporter) as file_lock:
        environment = environment.holding(file_lock)
        plan = environment.plan(lock, options)
        wheels = fetch(
            target, lock, work, open_files, reporter, only=plan.selected.wheels, rehash=reinstall
        )
        plan = environment.with_overwritten(plan, wheels)
        tools = {
            folder.name: fetch_tools(target, lock, folder, work, open_files, rehash=reinstall)
            for folder in plan.install_folders
        }
        if plan.installs:
            reporter.say(f"installing {plural(plan.installs, 'package')}")
        environment.apply(plan, VerifiedWheels(wheels, tools))
        if plan.install and (absent := environment.lacks_provided(lock)):
            where = environment.path
            reporter.warn(f"{absent[0]} is `provided` by the image, and is not in {where}")
    return plan
