"""The `rocmlock remove` command."""

import click

from rocmlock.cli import editing, options
from rocmlock.cli.lock import lock_and_report
from rocmlock.operations.edit import not_listed_error, origins_of
from rocmlock.resolver.upgrades import UpgradePolicy


@click.command("remove")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@editing.group
@editing.build
@options.offline
@options.mirror
@options.as_json
def command(
    names: tuple[str, ...],
    group: str | None,
    build: bool,
    offline: bool,
    mirror: str | None,
    as_json: bool,
) -> None:
    """Remove requirements from the project's list, and lock.

    A line without a name may be given as it is written. If locking fails, no file changes.
    """
    app = options.open_app(mirror, offline)
    with editing.open_editor(app) as (editor, reader):
        entries = {one.name or one.text: one for one in map(reader.listed, names)}
        for entry in entries.values():
            if not editor.remove(entry, group):
                raise not_listed_error(app.project(), editor, entry, group)
        with editing.saved(app, editor, reader):
            targets = list(app.project().targets)
            lock_and_report(app, targets, UpgradePolicy(may_compile=build), as_json)
    for name in entries:
        if origins := origins_of(app.project(), name):
            app.reporter.warn(f"{name} stays in the lock, since {origins[0]}")
