import click

from rocmlock.cli import options
from rocmlock.cli.output import shown
from rocmlock.operations.check import current_lock
from rocmlock.operations.fetch import fetch


@click.command("fetch")
@options.targets
@options.offline
@options.mirror
def command(targets: tuple[str, ...], offline: bool, mirror: str | None) -> None:
    """Fill the wheel folders for a Docker build.

    Prints each folder. Wheels come from the mirror, else from upstream.
    """
    session = options.open_session(mirror, offline)
    project = session.project
    for target in project.select(targets):
        lock = current_lock(project, target)
        click.echo(shown(fetch(session, target, lock, project.work_folder(target))))
