from datetime import date

import click

from rocmlock.cli import options
from rocmlock.cli.app import App
from rocmlock.lockfile.staleness import check
from rocmlock.progress import plural
from rocmlock.project.target import Target
from rocmlock.project.values import package_name
from rocmlock.resolver.upgrades import UpgradePolicy


@click.command("lock")
@options.targets
@click.option("-U", "--upgrade", is_flag=True, help="Move every package to its newest version.")
@click.option("-P", "--upgrade-package", metavar="NAME", multiple=True, help="Move this package.")
@click.option(
    "--night",
    metavar="latest|DATE",
    callback=options.night,
    help="Move the ROCm packages to the newest complete night on or before DATE.",
)
@click.option("--build", is_flag=True, help="Compile the native [[build]] entries that need it.")
@click.option("--check", "check_only", is_flag=True, help="Only fail if the locks are out of date.")
@options.offline
@options.mirror
@options.as_json
def command(
    targets: tuple[str, ...],
    upgrade: bool,
    upgrade_package: tuple[str, ...],
    night: date | None,
    build: bool,
    check_only: bool,
    offline: bool,
    mirror: str | None,
    as_json: bool,
) -> None:
    """Resolve, mirror the wheels, and write locks/.

    Existing pins stay, pruned or not, unless a flag moves them.
    """
    if check_only and (upgrade or upgrade_package or night or build or as_json):
        raise click.UsageError("--check changes nothing and prints no data, so it stands alone")
    app = options.open_app(mirror, offline)
    selected = app.project().select(targets)
    if check_only:
        check(app.project(), selected)
        app.reporter.say(f"{plural(len(selected), 'lock')} up to date")
        return

    upgraded = frozenset(package_name(name, "--upgrade-package") for name in upgrade_package)
    upgrades = UpgradePolicy(upgrade_all=upgrade, upgraded=upgraded, night=night, may_compile=build)
    lock_and_report(app, selected, upgrades, as_json)


def lock_and_report(
    app: App, selected: list[Target], upgrades: UpgradePolicy, as_json: bool = False
) -> None:
    """Lock these targets, and print what changed."""
    from rocmlock.cli.changes import print_changes, print_changes_json
    from rocmlock.operations.lock import lock

    app.reporter.hold_warnings()
    if app.has_default_mirror() and app.environ.get("CI"):
        app.reporter.warn(app.mirror().reminder)
    diffs = lock(
        app.project(),
        selected,
        upgrades,
        relock=app.relock,
        mirror=app.mirror(),
        open_files=app.locked_files,
        reporter=app.reporter,
    )
    if as_json:
        print_changes_json(diffs)
    else:
        print_changes(diffs)
