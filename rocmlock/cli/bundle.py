import sys
import tarfile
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

    if str(file) == "-":
        if sys.stdout.isatty():
            raise click.UsageError("stdout is a terminal; name a file, or redirect it")
        write(sys.stdout.buffer)
        return
    if file.is_file() and file.stat().st_size and not tarfile.is_tarfile(file):
        raise click.UsageError(f"{file} exists and is not a bundle; name another file")
    with disk.draft_of(file.absolute()) as draft:
        with draft.open("wb") as stream:
            write(stream)
        disk.flush(draft)
        draft.replace(file)
    click.echo(f"wrote {file} ({format_size(file.stat().st_size)})")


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
