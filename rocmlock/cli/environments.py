"""Work in a project's environment: `sync` and `run`."""

import os
import signal
from pathlib import Path
from typing import Any, NamedTuple

import click

from rocmlock.accelerators.gpus import host_archs
from rocmlock.cli import options
from rocmlock.cli.app import App
from rocmlock.cli.output import shown
from rocmlock.environment.environment import Environment
from rocmlock.environment.installer import Tool
from rocmlock.environment.plan import SyncOptions
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.errors import Error
from rocmlock.lockfile.lock import Lock
from rocmlock.operations.sync import Syncer
from rocmlock.progress import plural
from rocmlock.project.target import Target


@click.command("sync")
@options.target
@click.option("--check", is_flag=True, help="Only fail if the environment differs from the lock.")
@options.frozen
@options.environment
@options.offline
@options.mirror
def sync_(
    target: str | None, check: bool, frozen: bool, offline: bool, mirror: str | None, **flags: Any
) -> None:
    """Make an environment hold exactly the locked wheels.

    Prints the environment's folder.
    """
    if check and flags["reinstall"]:
        raise click.UsageError("choose --check or --reinstall")
    app = options.open_app(mirror, offline, is_frozen=frozen)
    job = _job(app, target, for_command=False, **flags)
    if check:
        job.syncer.check(job.target, job.lock, job.environment, job.options)
    else:
        _sync(app, job)
    variables = job.environment.activated(app.environ, job.target)
    for problem in job.environment.hidden_packages(job.lock, variables):
        app.reporter.warn(problem)
    click.echo(shown(job.environment.path))


@click.command("run", cls=options.WithCommand)
@options.target
@click.option("--no-sync", is_flag=True, help="Use the environment as it is. Implies --frozen.")
@options.frozen
@options.environment
@options.offline
@options.mirror
def run_(
    target: str | None,
    command: list[str],
    no_sync: bool,
    frozen: bool,
    offline: bool,
    mirror: str | None,
    **flags: Any,
) -> None:
    """Sync, then run a command in the environment."""
    if no_sync and any(flags[name] for name in ("reinstall", "prune", "groups", "no_groups")):
        raise click.UsageError("with --no-sync, no flag can change what is installed")
    app = options.open_app(mirror, offline, is_frozen=frozen or no_sync)
    job = _job(app, target, for_command=True, keep_editables=frozen, **flags)
    if no_sync:
        job.environment.hold()
        job.environment.require_whole()
    else:
        _sync(app, job)
    variables = job.environment.activated(app.environ, job.target)
    job.environment.require_visible(job.lock, variables)
    app.close()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would pass that on
    try:
        os.execvpe(command[0], command, variables)
    except OSError as failure:
        cause = f"cannot run {command[0]}: {failure.strerror}"
        raise Error(cause, hint="check the command after `--`") from None


class _Job(NamedTuple):
    """What the flags of `sync` or `run` come to."""

    target: Target
    lock: Lock
    environment: Environment
    options: SyncOptions
    syncer: Syncer


def _job(
    app: App,
    word: str | None,
    *,
    venv: Path | None,
    installer: Tool,
    groups: tuple[str, ...],
    no_groups: bool,
    **others: Any,
) -> _Job:
    target = app.target(word)
    lock, syncer = app.lock_of(target), app.syncer(installer)
    _warn_of_other_gpus(app, target)
    environment = syncer.environment_of(target, lock, venv and app.cwd / venv)
    wanted = SyncOptions(groups=_selected_groups(target, groups, no_groups), **others)
    return _Job(target, lock, environment, wanted, syncer)


def _sync(app: App, job: _Job) -> None:
    """Sync, and say what changed. A command that finds nothing to do opens no mirror."""
    work = app.project.work_folder(job.target)
    plan = job.syncer.sync(job.target, job.lock, job.environment, work, job.options)
    if plan.remove:
        app.reporter.say(f"removed {', '.join(sorted(plan.remove))}")
    if plan.added_by_user and job.target.prune and job.options.prune is None:
        app.reporter.say("to keep what pip or uv adds, set `prune = false`")
    if plan.installs:
        app.reporter.say(f"installed {plural(plan.installs, 'package')}")
    if plan.changes_packages or not job.options.for_command:
        app.store.renew_claim(job.lock, app.project.name, WheelFolder(work))


def _warn_of_other_gpus(app: App, target: Target) -> None:
    """Warn if the target is for none of this machine's GPUs. A login node may well have others."""
    accelerator, here = target.accelerator, host_archs()
    is_meant = accelerator.all_devices or "HSA_OVERRIDE_GFX_VERSION" in {*app.environ, *target.env}
    if here and accelerator.gpus and not accelerator.suits_machine(here) and not is_meant:
        app.reporter.warn(
            f"the lock is for {' and '.join(accelerator.gpus)}, but this machine has "
            f"{' and '.join(here)}; add that to `arch`"
        )


def _selected_groups(
    target: Target, groups: tuple[str, ...], no_groups: bool
) -> tuple[str, ...] | None:
    """Return the groups that the flags name, or None for all."""
    if groups and no_groups:
        raise click.UsageError("choose --group or --no-groups")
    return options.locked_groups(target, groups) if groups or no_groups else None
