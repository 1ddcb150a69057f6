"""Work in a project's environment: `sync` and `run`."""

import os
import signal
from pathlib import Path
from typing import Any

import click

from rocmlock.cli import options
from rocmlock.cli.app import App
from rocmlock.cli.output import shown
from rocmlock.environment.environment import Environment, SyncOptions
from rocmlock.environment.installer import Tool
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.errors import Error
from rocmlock.lockfile.lock import Lock
from rocmlock.lockfile.staleness import current_lock
from rocmlock.progress import plural
from rocmlock.project.target import Target


@click.command("sync")
@options.target
@options.environment
@options.offline
@options.mirror
def sync_(target: str | None, offline: bool, mirror: str | None, **flags: Any) -> None:
    """Make an environment hold exactly the locked wheels.

    Prints the environment's folder.
    """
    app = options.open_app(mirror, offline)
    environment, lock = _synced(app, target, always_claim=True, **flags)
    for problem in environment.hidden_packages(lock, app.environ):
        app.reporter.warn(problem)
    click.echo(shown(environment.path))


@click.command("run", cls=options.WithCommand)
@options.target
@options.environment
@options.offline
@options.mirror
def run_(
    target: str | None, command: list[str], offline: bool, mirror: str | None, **flags: Any
) -> None:
    """Sync, then run a command in the environment."""
    app = options.open_app(mirror, offline)
    environment, lock = _synced(app, target, always_claim=False, **flags)
    environment.require_visible(lock, app.environ)
    app.close()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on
    try:
        os.execvpe(command[0], command, environment.activated(app.environ))
    except OSError as failure:
        cause = f"cannot run {command[0]}: {failure.strerror}"
        raise Error(cause, hint="check the command after `--`") from None


def _synced(
    app: App,
    word: str | None,
    *,
    always_claim: bool,
    venv: Path | None,
    installer: Tool,
    reinstall: bool,
    prune: bool | None,
    groups: tuple[str, ...],
    no_groups: bool,
) -> tuple[Environment, Lock]:
    """Sync the environment of the target that `word` names, and return it with its lock.

    Without `always_claim`, the mirror is not opened when there is nothing to do.
    """
    project = app.project
    target = app.target(word)
    work = project.work_folder(target)
    syncer = app.syncer(installer)
    environment = syncer.environment(app.cwd / venv if venv else work / "venv")
    lock = current_lock(project, target)
    selected = _selected_groups(target, groups, no_groups)
    wanted = SyncOptions(groups=selected, reinstall=reinstall, prune=prune)
    plan = syncer.sync(target, lock, environment, work, wanted)
    if plan.remove:
        app.reporter.say(f"removed {', '.join(sorted(plan.remove))}")
    if plan.added_by_user and target.prune and prune is None:
        app.reporter.say("to keep what pip or uv adds, set `prune = false`")
    if plan.installs:
        app.reporter.say(f"installed {plural(plan.installs, 'package')}")
    if always_claim or not plan.is_empty:
        app.store.renew_claim(lock, project.name, WheelFolder(work))
    return environment, lock


def _selected_groups(
    target: Target, groups: tuple[str, ...], no_groups: bool
) -> tuple[str, ...] | None:
    """Return the groups that the flags name, or None for all."""
    if groups and no_groups:
        raise click.UsageError("choose --group or --no-groups")
    return options.locked_groups(target, groups) if groups or no_groups else None
