"""`sync`: select the groups, plan, get verified wheels, and apply."""

import os
from collections.abc import Collection
from pathlib import Path

from rocmlock import disk
from rocmlock.environment.installer import Installer
from rocmlock.environment.order import install_order
from rocmlock.environment.plan import (
    SyncPlan,
    apply,
    plan_sync,
    require_platform,
    require_provided,
    with_overwritten,
)
from rocmlock.environment.venv import Environment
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
    installer: Installer,
    reporter: Reporter,
) -> SyncPlan:
    """Make an environment hold exactly the locked bytes, and return what that took.

    `root` is the project's folder. Without `groups`, every locked group is installed.
    The environment is not touched until every file is at hand.
    """
    selected = lock if groups is None else lock.select(groups)
    require_platform(selected)
    if own := predates_editables(target, lock):
        reporter.warn(f"this lock is too old to install {own} itself; run `rocmlock lock`")
    require_provided(environment, lock)
    order = install_order(lock, groups)
    if prune is None and not target.prune:
        prune = False
    settings = {folder.name: target.config_settings(folder.name) for folder in lock.folders}

    def current_plan() -> SyncPlan:
        return plan_sync(
            environment, selected, order, root, settings, reinstall=reinstall, prune=prune
        )

    if not os.access(work, os.W_OK):
        # In a read-only project there is no file lock to take, and no need for one.
        plan = current_plan()
        if plan.is_empty:
            return plan

    with disk.taking_turns(work / "syncing", reporter) as file_lock:
        installer = installer.holding(file_lock)
        plan = current_plan()
        interpreter = installer.require_python(target.python) if plan.create else None
        wheels = fetch(
            target, lock, work, open_files, reporter, only=selected.wheels, rehash=reinstall
        )
        plan = with_overwritten(plan, environment, selected, wheels)
        tools = {
            folder.name: fetch_tools(target, lock, folder, work, open_files, rehash=reinstall)
            for folder in plan.install_folders
        }
        if plan.installs:
            reporter.say(f"installing {plural(plan.installs, 'package')}")
        if interpreter:
            environment.create(interpreter, installer)
        apply(plan, environment, root, wheels, tools, installer)
        environment.equip(lock)
        if plan.install and lock.inputs.provided:
            if absent := sorted(lock.inputs.provided.keys() - environment.installed().keys()):
                where = environment.path
                reporter.warn(f"{absent[0]} is `provided` by the image, and is not in {where}")
    return plan
