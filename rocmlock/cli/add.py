"""The `rocmlock add` command."""

import click

from rocmlock.cli import editing, options
from rocmlock.cli.lock import lock_and_report
from rocmlock.operations.edit import check_added
from rocmlock.operations.init import storable
from rocmlock.project.values import package_name
from rocmlock.resolver.upgrades import UpgradePolicy


@click.command("add")
@click.argument("requirements", metavar="REQUIREMENT...", nargs=-1)
@click.option("-e", "--editable", metavar="FOLDER", multiple=True, help="Add `-e FOLDER`.")
@editing.group
@click.option("-P", "--upgrade-package", metavar="NAME", multiple=True, help="Move this package.")
@editing.build
@options.offline
@options.mirror
@options.as_json
def command(
    requirements: tuple[str, ...],
    editable: tuple[str, ...],
    group: str | None,
    upgrade_package: tuple[str, ...],
    build: bool,
    offline: bool,
    mirror: str | None,
    as_json: bool,
) -> None:
    """Add requirements to the project's list, and lock.

    If locking fails, no file changes.
    """
    if not (texts := [*requirements, *(f"-e {folder.strip()}" for folder in editable)]):
        raise click.UsageError("name a requirement to add")
    upgraded = frozenset(package_name(name, "--upgrade-package") for name in upgrade_package)
    upgrades = UpgradePolicy(upgraded=upgraded, may_compile=build)
    app = options.open_app(mirror, offline)
    with editing.open_editor(app) as (editor, reader):
        entries = [reader.typed(storable(text, app.reporter), app.cwd) for text in texts]
        for entry in entries:
            editor.add(entry, group)
        with editing.saved(app, editor, reader):
            check_added(app.project(), entries, app.reporter)
            lock_and_report(app, list(app.project().targets), upgrades, as_json)
