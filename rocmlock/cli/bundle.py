import os
import sys
from pathlib import Path
from typing import IO

import click

from rocmlock import disk
from rocmlock.cli import options
from rocmlock.cli.changes import print_changes
from rocmlock.operations import bundle, bundle_import
from rocmlock.progress import format_size
from rocmlock.project.document import find_settings
from rocmlock.project.project import Project


@click.group("bundle")
def command() -> None:
    """Carry locks and their wheels across an air gap."""


@command.command("create")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@options.targets
@click.option(
    "--since", metavar="GIT-REF", help="Leave out the files that the locks at this commit have."
)
@options.offline
@options.mirror
def create(
    file: Path, targets: tuple[str, ...], since: str | None, offline: bool, mirror: str | None
) -> None:
    """Write one tar with the locks and all that they need. `-` is stdout."""
    app = options.open_app(mirror, offline)
    selected = app.project().select(targets)

    def write(stream: IO[bytes]) -> None:
        bundle.create(app.project(), selected, stream, app.locked_files, app.reporter, since=since)

    if _is_stdout(file):
        if sys.stdout.isatty():
            raise click.UsageError("stdout is a terminal; name a file, or redirect it")
        write(sys.stdout.buffer)
        return
    bundle.require_replaceable(file)
    with disk.output_file(file) as stream:
        write(stream)
    if file.is_file():
        click.echo(f"wrote {file} ({format_size(file.stat().st_size)})")


def _is_stdout(file: Path) -> bool:
    """Whether a path means stdout, as `-` and /dev/stdout do."""
    return str(file) == "-" or (
        file.exists() and os.path.samestat(file.stat(), os.fstat(sys.stdout.fileno()))
    )


@command.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option(
    "--overwrite/--keep-settings",
    default=None,
    help="Take the bundle's settings files where these differ, or write none of them.",
)
@click.option("--allow-older", is_flag=True, help="Go back from a newer bundle to this one.")
@options.mirror
def import_(file: str, overwrite: bool | None, allow_older: bool, mirror: str | None) -> None:
    """Check a bundle, mirror it, and write its locks. `-` is stdin.

    In an empty folder it writes the settings too.
    """
    app = options.open_app(mirror)
    project = app.project_if_any()
    root = project.root if project else app.cwd
    site = bundle_import.Site(root, project, lambda: Project.of(find_settings(root), app.environ))
    with click.open_file(file, "rb") as stream:
        diffs = bundle_import.import_(
            stream,
            site,
            app.mirror(),
            app.reporter,
            overwrite=overwrite,
            allow_older=allow_older,
        )
    print_changes(diffs)
