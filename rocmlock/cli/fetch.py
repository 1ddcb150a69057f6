import click

from rocmlock.cli import options
from rocmlock.cli.output import shown
from rocmlock.lockfile.staleness import current_lock
from rocmlock.operations.fetch import fetch, renew_claim


@click.command("fetch")
@options.targets
@options.offline
@options.mirror
def command(targets: tuple[str, ...], offline: bool, mirror: str | None) -> None:
    """Fill the wheel folders for a Docker build.

    Prints each folder. Wheels come from the mirror, else from upstream.
    """
    app = options.open_app(mirror, offline)
    project = app.project()
    for target in project.select(targets):
        lock = current_lock(project, target)
        work = project.work_folder(target)
        wheels = fetch(target, lock, work, app.locked_files, app.reporter)
        renew_claim(target, lock, work, app.locked_files, app.reporter, project.name)
        click.echo(shown(wheels.path))
