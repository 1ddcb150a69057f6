"""The `rocmlock history` command."""

from datetime import UTC, datetime

import click

from rocmlock.cli import options
from rocmlock.cli.output import print_json, print_table
from rocmlock.lockfile import folder, formats
from rocmlock.lockfile.diff import Diff
from rocmlock.mirror.inventory import Generation, predecessor_id
from rocmlock.operations.trail import Trails
from rocmlock.progress import plural

_ID_LENGTH = 12
_MOST_NAMES = 2


@click.command("history")
@options.target
@options.mirror
@options.as_json
def command(target: str | None, mirror: str | None, as_json: bool) -> None:
    """List this project's locks in the mirror, newest first.

    The column `back` counts the rollbacks that lead to a lock from this checkout's.
    """
    app = options.open_app(mirror)
    project = app.project()
    names = [chosen.name for chosen in project.select([target] if target else [])]
    locks = {name: lock for name in names if (lock := folder.readable_lock(project.locks / name))}
    current = set(map(formats.id_of, locks.values()))
    trails = Trails(project, app.mirror())
    everything = trails.known(locks)
    back: dict[str, int] = {}
    before = {g.id: predecessor_id(trails.generations, g) for g in trails.generations}
    for name in names:
        ids = [step.id for step in trails.of(name, locks.get(name))]
        # A lock that the target had twice counts where it is nearest.
        back |= reversed([(lock_id, count) for count, lock_id in enumerate(ids)])
        before |= reversed(list(zip(ids, [*ids[1:], None], strict=True)))
    # Without a target, it also shows those that the settings no longer have.
    shown = [g for g in everything if not target or g.lock.target in names]

    def changed(generation: Generation) -> list[str] | None:
        earlier_id, lock = before.get(generation.id), generation.lock
        if earlier_id and (earlier := trails.lock(earlier_id)):
            return [change.name for change in Diff(lock.target, earlier, lock).changes]
        return None

    if as_json:
        entries = [
            {
                "id": generation.id,
                "target": generation.lock.target,
                "night": generation.lock.night,
                "locked": _time(generation).isoformat(),
                "current": generation.id in current,
                "back": back.get(generation.id),
                "changed": changed(generation),
            }
            for generation in shown
        ]
        print_json({"locks": entries})
        return
    if not shown:
        click.echo(f"the mirror has no lock of the project {project.name}")
    for name in dict.fromkeys(generation.lock.target for generation in shown):
        click.echo(name)
        rows = [
            [
                "*" if g.id in current else "",
                g.id[:_ID_LENGTH],
                f"{_time(g):%Y-%m-%d %H:%M}",
                str(g.lock.night or "-"),
                str(back.get(g.id) or ""),
                _summary(changed(g)),
            ]
            for g in shown
            if g.lock.target == name
        ]
        print_table([["", "lock", "locked (UTC)", "night", "back", "changed"], *rows])


def _time(generation: Generation) -> datetime:
    return datetime.fromtimestamp(int(generation.since), UTC)


def _summary(names: list[str] | None) -> str:
    if names is None:
        return "-"
    return ", ".join(names) if 0 < len(names) <= _MOST_NAMES else plural(len(names), "package")
