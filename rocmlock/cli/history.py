"""The `rocmlock history` command."""

from datetime import UTC, datetime

import click

from rocmlock.cli import options
from rocmlock.cli.output import print_json, print_table
from rocmlock.lockfile import folder, formats
from rocmlock.lockfile.diff import Diff
from rocmlock.mirror.history import Generation, history, predecessor
from rocmlock.progress import plural

_ID_LENGTH = 12
_MOST_NAMES = 2


@click.command("history")
@options.target
@options.mirror
@options.as_json
def command(target: str | None, mirror: str | None, as_json: bool) -> None:
    """List this project's locks in the mirror, newest first."""
    app = options.open_app(mirror)
    project = app.project()
    names = [chosen.name for chosen in project.select([target] if target else [])]
    locks = filter(None, (folder.readable_lock(project.locks / name) for name in names))
    current = set(map(formats.id_of, locks))
    everything = history(app.mirror(), project.name)
    # Without a target, it also shows those that the settings no longer have.
    shown = [g for g in everything if not target or g.lock.target in names]

    def changed(generation: Generation) -> list[str] | None:
        name = generation.lock.target
        if earlier := predecessor(everything, name, generation.id):
            return [change.name for change in Diff(name, earlier.lock, generation.lock).changes]
        return None

    if as_json:
        entries = [
            {
                "id": generation.id,
                "target": generation.lock.target,
                "night": generation.lock.night,
                "locked": _time(generation).isoformat(),
                "current": generation.id in current,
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
                _summary(changed(g)),
            ]
            for g in shown
            if g.lock.target == name
        ]
        print_table([["", "lock", "locked (UTC)", "night", "changed"], *rows])


def _time(generation: Generation) -> datetime:
    return datetime.fromtimestamp(int(generation.since), UTC)


def _summary(names: list[str] | None) -> str:
    if names is None:
        return "-"
    return ", ".join(names) if 0 < len(names) <= _MOST_NAMES else plural(len(names), "package")
