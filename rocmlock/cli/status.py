"""The `rocmlock status` command."""

from collections.abc import Iterator
from dataclasses import asdict

import click

from rocmlock.cli import options
from rocmlock.cli.output import print_json, print_table, print_wrapped
from rocmlock.errors import Error
from rocmlock.lockfile.drift import drift
from rocmlock.operations.status import Status, status
from rocmlock.progress import plural


@click.command("status")
@options.targets
@click.option(
    "--check", is_flag=True, help="Fail if a lock is stale or unmirrored, or its index has stopped."
)
@options.offline
@options.mirror
@options.as_json
def command(
    targets: tuple[str, ...], check: bool, offline: bool, mirror: str | None, as_json: bool
) -> None:
    """Show how each lock stands with the settings, mirror and index."""
    app = options.open_app(mirror, offline)
    project = app.project()
    provider_for = None if offline else app.provider
    found = [
        status(project, target, app.mirror(), provider_for) for target in project.select(targets)
    ]
    differences = drift(one.lock for one in found if one.lock)
    if as_json:
        print_json(
            {"targets": list(map(_as_json, found)), "differences": list(map(asdict, differences))}
        )
    else:
        header = ["target", "night", "age", "lock", "mirrored", "listed"]
        print_table([header, *map(_row, found)], right=[2])
        for one in found:
            for warning in _warnings(one):
                print_wrapped(f"{one.target.name}: {warning}")
        for difference in differences:
            print_wrapped(str(difference))
    if check and (unhealthy := [one.target.name for one in found if not one.is_healthy]):
        raise Error("some targets need attention", *unhealthy, hint="`rocmlock status` says why")


def _row(found: Status) -> list[str]:
    if not found.lock:
        return [found.target.name, "-", "-", "none", "-", "-"]
    listed = "-"
    if found.unlisted is not None:
        listed = "no" if found.unlisted else "yes"
    return [
        found.target.name,
        str(found.lock.night or "-"),
        "-" if found.age_days is None else f"{found.age_days}d",
        "stale" if found.stale else "current",
        "no" if found.unmirrored else "yes",
        listed,
    ]


def _warnings(found: Status) -> Iterator[str]:
    if found.stale:
        yield f"{found.stale}; run `rocmlock lock`"
    if missing := found.unmirrored:
        yield f"the mirror lacks {plural(len(missing), 'package')}; run `rocmlock lock` soon"
    if (index := found.index) and index.frozen:
        since = f"had no builds since {index.newest_night}" if index.newest_night else "no builds"
        if index.successors:
            yield f"the index has {since}; it is followed by {', '.join(index.successors)}"
        else:
            yield f"the index has {since}; no successor is listed"


def _as_json(found: Status) -> dict[str, object]:
    target, index = found.target, found.index
    return {
        "target": target.name,
        "rocm": target.rocm,
        "archs": target.archs,
        "python": target.python,
        "healthy": found.is_healthy,
        "locked": found.lock is not None,
        "current": found.stale is None,
        "night": found.lock.night if found.lock else None,
        "age_days": found.age_days,
        "mirrored": found.lock is not None and not found.unmirrored,
        "unmirrored": found.unmirrored,
        "listed": None if found.unlisted is None else not found.unlisted,
        "unlisted": found.unlisted or (),
        "frozen": index.frozen if index else None,
        "newest_night": index.newest_night if index else None,
        "successors": index.successors if index else [],
    }
