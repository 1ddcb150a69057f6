"""The `rocmlock lock` command."""

from collections.abc import Callable
from contextlib import suppress
from datetime import date

import click
from packaging.requirements import InvalidRequirement, Requirement

from rocmlock.cli import options
from rocmlock.cli.app import App
from rocmlock.lockfile.diff import Diff
from rocmlock.lockfile.staleness import check
from rocmlock.progress import plural
from rocmlock.project.target import RootRequirement, Target
from rocmlock.project.values import invalid
from rocmlock.resolver.upgrades import UpgradePolicy


@click.command("lock")
@options.targets
@click.option("-U", "--upgrade", is_flag=True, help="Move every package to its newest version.")
@click.option(
    "-P",
    "--upgrade-package",
    metavar="NAME[==VERSION]",
    multiple=True,
    help="Move this package, to its newest version or to that one.",
)
@click.option(
    "--night",
    metavar="latest|DATE",
    callback=options.night,
    help="Move the ROCm packages to the newest complete night on or before DATE.",
)
@click.option(
    "--build",
    is_flag=True,
    help="Compile the native [[build]] entries that need it, and wheels that the mirror has lost.",
)
@click.option("--test", metavar="COMMAND", help="Keep the change only if this succeeds with it.")
@click.option("--dry-run", is_flag=True, help="Show what would change, and write nothing.")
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
    test: str | None,
    dry_run: bool,
    check_only: bool,
    offline: bool,
    mirror: str | None,
    as_json: bool,
) -> None:
    """Resolve, mirror the wheels, and write locks/.

    Existing pins stay, pruned or not, unless a flag moves them.
    """
    if check_only and any((upgrade, upgrade_package, night, build, test, dry_run, as_json)):
        raise click.UsageError("--check changes nothing and prints no data, so it stands alone")
    if test is not None and (dry_run or not test.strip()):
        raise click.UsageError("--test needs a command, and the wheels that --dry-run leaves out")
    if dry_run and build:
        raise click.UsageError("--dry-run compiles nothing; leave out --build")
    app = options.open_app(mirror, offline)
    app.is_dry_run = dry_run
    selected = app.project().with_their_twins(app.project().select(targets))
    if check_only:
        check(app.project(), selected)
        app.reporter.say(f"{plural(len(selected), 'lock')} up to date")
        return

    roots = list(map(_upgraded_package, upgrade_package))
    upgrades = UpgradePolicy(
        upgrade_all=upgrade,
        upgraded=frozenset(root.name for root in roots),
        constraints=tuple(root for root in roots if root.requirement.specifier),
        night=night,
        may_compile=build,
    )
    if dry_run:
        _show_dry_run(app, selected, upgrades, as_json)
    elif test:
        _lock_if_it_passes(app, selected, upgrades, as_json, test)
    else:
        lock_and_report(app, selected, upgrades, as_json)


def _upgraded_package(text: str) -> RootRequirement:
    place = "--upgrade-package"
    with suppress(InvalidRequirement):
        requirement = Requirement(text)
        if not (requirement.url or requirement.marker):
            requirement.extras = set()
            return RootRequirement(requirement, place)
    raise invalid(place, f"`{text}` is not a package", "give NAME or NAME==VERSION")


def _show_dry_run(app: App, selected: list[Target], upgrades: UpgradePolicy, as_json: bool) -> None:
    from rocmlock.cli.changes import print_changes, print_changes_json
    from rocmlock.operations.lock import dry_run

    app.reporter.hold_warnings()
    diffs = dry_run(
        app.project(),
        selected,
        upgrades,
        preview=app.relock,
        reporter=app.reporter,
        offline=app.offline,
    )
    (print_changes_json if as_json else print_changes)(diffs)
    app.reporter.say("this was a dry run; nothing was written")


def _lock_if_it_passes(
    app: App, selected: list[Target], upgrades: UpgradePolicy, as_json: bool, command: str
) -> None:
    """Lock with a test of this machine's target. What that needs is checked before any download."""
    from rocmlock.operations.trial import require_coverage, try_lock, up_to_testable_night

    project, target = app.project(), app.target(None, among=selected)
    installer = app.installer()
    installer.require_python(target.python)
    app.reporter.hold_warnings()
    upgrades = up_to_testable_night(upgrades, project, selected, target, app.provider, app.reporter)

    def test(diffs: list[Diff]) -> None:
        require_coverage(target, diffs, app.reporter)
        tested = next(diff for diff in diffs if diff.target == target.name)
        try_lock(
            command,
            target,
            tested,
            root=project.root,
            work=project.work_folder(target) / "trial",
            environ=app.environ,
            open_files=app.locked_files,
            installer=installer,
            reporter=app.reporter,
        )

    lock_and_report(app, selected, upgrades, as_json, test=test)


def lock_and_report(
    app: App,
    selected: list[Target],
    upgrades: UpgradePolicy,
    as_json: bool = False,
    *,
    test: Callable[[list[Diff]], None] | None = None,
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
        offline=app.offline,
        test=test,
    )
    if as_json:
        print_changes_json(diffs)
    else:
        print_changes(diffs)
