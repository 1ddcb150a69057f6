from collections.abc import Iterator

import click

from rocmlock.cli import options
from rocmlock.cli.output import print_json, print_table, print_wrapped
from rocmlock.errors import Error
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
    project, provider_for = app.project(), None if offline else app.listing_provider
    found = [
        status(project, target, app.mirror(), provider_for) for target in project.select(targets)
    ]
    if as_json:
        print_json({"targets": list(map(_as_json, found))})
    else:
        print_table(
            [["target", "night", "age", "lock", "mirrored", "listed"], *map(_row, found)], [2]
        )
        for one in found:
            for remark in _remarks(one):
                print_wrapped(f"{one.target.name}: {remark}")
    if check and (ailing := [one.target.name for one in found if not one.is_healthy]):
        raise Error("some targets need attention", *ailing, hint="`rocmlock status` says why")


def _row(found: Status) -> list[str]:
    if not found.lock:
        return [found.target.name, "-", "-", "none", "-", "-"]
    return [
        found.target.name,
        str(found.lock.night or "-"),
        "-" if found.age_days is None else f"{found.age_days}d",
        "stale" if found.stale else "current",
        "no" if found.unmirrored else "yes",
        "-" if found.unlisted is None else "no" if found.unlisted else "yes",
    ]


def _remarks(found: Status) -> Iterator[str]:
    if found.stale:
        yield f"{found.stale}; run `rocmlock lock`"
    if missing := found.unmirrored:
        yield f"the mirror lacks {plural(len(missing), 'package')}; run `rocmlock lock` soon"
    if (index := found.index) and index.frozen:
        since = f"had no builds since {index.newest_night}" if index.newest_night else "no builds"
        later = ", ".join(index.successors)
        yield f"the index has {since}; " + (
            f"it is followed by {later}" if later else "no successor is listed"
        )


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
