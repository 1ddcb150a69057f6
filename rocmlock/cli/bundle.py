import sys
import tarfile
from pathlib import Path

import click

from rocmlock import disk
from rocmlock.cli import options
from rocmlock.cli.changes import print_changes
from rocmlock.operations import bundle
from rocmlock.progress import format_size


@click.group("bundle")
def command() -> None:
    """Carry locks and their wheels across an air gap."""


@command.command("create")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@options.targets
@options.offline
@options.mirror
def create(file: Path, targets: tuple[str, ...], offline: bool, mirror: str | None) -> None:
    """Write one tar with the locks and all that they need. `-` is stdout."""
    app = options.open_app(mirror, offline)
    selected = app.project().select(targets)
    if str(file) == "-":
        if sys.stdout.isatty():
            raise click.UsageError("stdout is a terminal; name a file, or redirect it")
        bundle.create(app.project(), selected, sys.stdout.buffer, app.locked_files, app.reporter)
        return
    if file.is_file() and file.stat().st_size and not tarfile.is_tarfile(file):
        raise click.UsageError(f"{file} exists and is not a bundle; name another file")
    with disk.draft_of(file.absolute()) as draft:
        with draft.open("wb") as stream:
            bundle.create(app.project(), selected, stream, app.locked_files, app.reporter)
        disk.flush(draft)
        draft.replace(file)
    click.echo(f"wrote {file} ({format_size(file.stat().st_size)})")


@command.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@options.mirror
def import_(file: str, mirror: str | None) -> None:
    """Check a bundle, mirror it, and write its locks. `-` is stdin."""
    app = options.open_app(mirror)
    with click.open_file(file, "rb") as stream:
        print_changes(bundle.import_(app.project_if_any(), stream, app.mirror(), app.reporter))
    if not app.project_if_any():
        app.reporter.warn("there are no settings here, so the locks are only in the mirror")
