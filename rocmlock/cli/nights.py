"""The `rocmlock nights` command."""

from dataclasses import asdict

import click

from rocmlock.cli import options
from rocmlock.cli.output import print_json, print_table
from rocmlock.errors import Error
from rocmlock.lockfile.folder import read_lock
from rocmlock.operations.nights import Night, nights


@click.command("nights")
@options.target
@options.offline
@options.mirror
@options.as_json
def command(target: str | None, offline: bool, mirror: str | None, as_json: bool) -> None:
    """Show which nights exist, in the index and in the mirror."""
    app = options.open_app(mirror, offline)
    chosen = app.target(target)
    app.reporter.say(f"reading the nights of {chosen.name}")
    found = nights(chosen, read_lock(app.project().locks / chosen.name), app.provider)
    if not found:
        hint = "check `rocm`, `python` and `index`; only nightly indexes have nights"
        raise Error(f"there are no nightly builds for {chosen.name}", hint=hint)
    if as_json:
        print_json({"target": chosen.name, "nights": list(map(asdict, found))})
    else:
        print_table([["night", *found[0].packages, "state"], *map(_row, found)])


def _row(night: Night) -> list[str]:
    if night.only_in_mirror:
        state = "only in mirror"
    elif night.mirrored:
        state = "complete, mirrored"
    elif night.complete:
        state = "complete"
    else:
        state = "incomplete"
    if night.skipped:
        state += ", skipped"
    if night.locked:
        state += ", locked"
    places = (place or "-" for place in night.packages.values())
    return [str(night.night), *places, state]
