"""The `rocmlock bisect` command."""

from dataclasses import replace
from datetime import date

import click

from rocmlock.cli import options
from rocmlock.cli.output import print_json
from rocmlock.errors import Error
from rocmlock.lockfile.staleness import current_lock
from rocmlock.operations.bisect import NightTester, bisect, without_native_builds


@click.command("bisect", cls=options.WithCommand)
@options.target
@click.option(
    "--good", metavar="DATE", required=True, callback=options.night, help="A night that works."
)
@click.option(
    "--bad",
    metavar="latest|DATE",
    required=True,
    callback=options.night,
    help="A later one that fails.",
)
@click.option("--build", is_flag=True, help="Compile native [[build]] entries for each night.")
@click.option("--restart", is_flag=True, help="Forget the runs of an interrupted bisection.")
@options.offline
@options.mirror
@options.as_json
def command(
    target: str | None,
    command: list[str],
    good: date,
    bad: date,
    build: bool,
    restart: bool,
    offline: bool,
    mirror: str | None,
    as_json: bool,
) -> None:
    """Find the first night on which a command fails.

    As with `git bisect run`, exit status 0 is good, 125 skips the night, any other up to 127 is
    bad, and a higher one stops. locks/ is left alone.
    """
    app = options.open_app(mirror, offline)
    project = app.project()
    chosen = replace(app.target(target), twin_of=None)  # each night is its own, not the sibling's
    tester = NightTester(
        lock=current_lock(project, chosen),
        target=chosen if build else without_native_builds(chosen, app.reporter),
        command=command,
        may_compile=build,
        root=project.root,
        work=project.work_folder(chosen) / "bisect",
        environ=app.environ,
        relock=app.relock,
        mirror=app.mirror(),
        open_files=app.locked_files,
        installer=app.installer(),
        reporter=app.reporter,
    )
    outcome = bisect(tester, good, bad, app.provider, restart=restart)
    before, after = outcome.last_good, outcome.first_bad
    commits = f"{before.commit}..{after.commit}" if before.commit and after.commit else None
    if as_json:
        nights = {"last_good": before.night, "first_bad": after.night, "skipped": outcome.skipped}
        print_json({**nights, "torch_commits": commits})
    else:
        if commits:
            click.echo(f"PyTorch commits: {commits}")
        which = "first known bad night" if outcome.skipped else "first bad night"
        click.echo(f"last good night: {before.night}\n{which}: {after.night}")
    if outcome.skipped:
        raise Error(
            "the first bad night may be one that was skipped",
            *map(str, outcome.skipped),
            hint="make the command judge those nights, or list them in `skip-nights`",
        )
