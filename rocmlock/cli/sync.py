from pathlib import Path
from typing import Any

import click

from rocmlock.cli import options
from rocmlock.cli.output import shown
from rocmlock.operations.check import current_lock
from rocmlock.operations.session import Session
from rocmlock.operations.sync import Options, sync
from rocmlock.progress import plural


@click.command("sync")
@options.target
@options.environment
@options.offline
@options.mirror
def command(target: str | None, offline: bool, mirror: str | None, **environment: Any) -> None:
    """Make an environment hold exactly the locked wheels.

    Prints the environment's folder.
    """
    click.echo(shown(synced(options.open_session(mirror, offline), target, Options(**environment))))


def synced(session: Session, word: str | None, how: Options) -> Path:
    project = session.project
    target = project.select_one(word)
    done = sync(session, target, current_lock(project, target), project.work_folder(target), how)
    if done.removed:
        session.reporter.say(f"removed {', '.join(done.removed)}")
    if done.installed:
        session.reporter.say(f"installed {plural(len(done.installed), 'package')}")
    return done.venv
