"""The `rocmlock rollback` command."""

from collections.abc import Sequence

import click

from rocmlock.cli import options
from rocmlock.cli.changes import print_changes, print_changes_json
from rocmlock.lockfile.folder import readable_lock
from rocmlock.lockfile.lock import Lock
from rocmlock.lockfile.staleness import staleness
from rocmlock.operations.rollback import rollback
from rocmlock.project.target import Target
from rocmlock.resolver.upgrades import UpgradePolicy


@click.command("rollback")
@options.target
@click.option("--to", metavar="ID", help="A lock from `rocmlock history`.  [default: the last]")
@options.offline
@options.mirror
@options.as_json
def command(
    target: str | None, to: str | None, offline: bool, mirror: str | None, as_json: bool
) -> None:
    """Go back to an earlier lock, from the mirror.

    Without a target, it undoes this checkout's last change, for every target that this touched.
    """
    app = options.open_app(mirror, offline)
    app.reporter.hold_warnings()
    project = app.project()
    targets = project.with_their_twins(app.named_targets(target) or project.targets)
    # If the locks are current, the mirror has all that the settings need, except upload times.
    is_stale = any(staleness(project, t, readable_lock(project.locks / t.name)) for t in targets)
    needs_index = is_stale or any(t.exclude_newer and t.exclude_newer.recorded for t in targets)

    def relock(bases: Sequence[tuple[Target, Lock | None]], upgrades: UpgradePolicy) -> list[Lock]:
        # Not sooner: a lock from git may have files that gc took, and that upstream still has.
        app.offline = offline or not needs_index
        return app.relock(bases, upgrades)

    diffs = rollback(
        project,
        targets,
        to,
        relock=relock,
        mirror=app.mirror(),
        open_files=app.locked_files,
        reporter=app.reporter,
    )
    if as_json:
        print_changes_json(diffs)
    else:
        print_changes(diffs)
