"""`sync`: get verified wheels, plan, and apply."""

from pathlib import Path

from rocmlock import disk
from rocmlock.environment.installer import Installer
from rocmlock.environment.plan import SyncPlan, apply, plan_sync
from rocmlock.environment.venv import Environment
from rocmlock.lockfile.lock import Lock
from rocmlock.operations.factories import OpenFiles
from rocmlock.operations.fetch import fetch
from rocmlock.progress import Reporter, plural
from rocmlock.project.target import Target


def sync(
    target: Target,
    lock: Lock,
    environment: Environment,
    work: Path,
    *,
    reinstall: bool = False,
    prune: bool | None = None,
    open_files: OpenFiles,
    installer: Installer,
    reporter: Reporter,
) -> SyncPlan:
    """Make an environment hold exactly the locked bytes, and return what that took."""
    with disk.taking_turns(work / "syncing", reporter):
        with environment.preparing(target.python_version, installer, afresh=reinstall):
            plan = plan_sync(environment, lock, reinstall=reinstall, prune=prune)
            wheels = fetch(target, lock, work, open_files, reporter)
        if plan.install:
            reporter.say(f"installing {plural(len(plan.install), 'package')}")
        apply(plan, environment, lock, wheels, installer)
        if plan.install and lock.inputs.provided:
            if absent := sorted(lock.inputs.provided.keys() - environment.installed().keys()):
                where = environment.path
                reporter.warn(f"{absent[0]} is `provided` by the image, and is not in {where}")
    return plan
