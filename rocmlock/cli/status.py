"""The `rocmlock status` command."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import NamedTuple

import click

from rocmlock.accelerators.presets import PRESETS
from rocmlock.cli import options
from rocmlock.cli.output import print_json, print_table, print_wrapped
from rocmlock.errors import Error
from rocmlock.lockfile.diff import drift
from rocmlock.mirror.mirror import Mirror
from rocmlock.operations.status import Status, Yank, status
from rocmlock.progress import plural

_RUN_LOCK = "run `rocmlock lock`"


@click.command("status")
@options.targets
@click.option(
    "--check",
    is_flag=True,
    help="Fail if a lock is stale or unmirrored, a file is yanked, or the index has stopped.",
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
            for problem in _problems(one):
                print_wrapped(f"{one.target.name}: {problem.cause}; {problem.remark}")
            for yank in one.yanked:
                if yank.pinned:
                    print_wrapped(f"{one.target.name}: {_yanked(yank)}; the settings pin it")
        for difference in differences:
            print_wrapped(str(difference))
    if check and not all(one.is_healthy for one in found):
        raise _failed_check(found, app.mirror())


def _row(found: Status) -> list[str]:
    if not found.lock:
        return [found.target.name, "-", "-", "none", "-", "-"]
    listed = "-"
    if found.yanked:
        listed = "yanked"
    elif found.unlisted is not None:
        listed = "no" if found.unlisted else "yes"
    return [
        found.target.name,
        str(found.lock.night or "-"),
        "-" if found.age_days is None else f"{found.age_days}d",
        "stale" if found.stale else "current",
        "no" if found.unmirrored else "yes",
        listed,
    ]


class _Problem(NamedTuple):
    cause: str
    #: What the table's reader is told after the cause.
    remark: str
    #: What makes `--check` pass.
    hint: str


def _problems(found: Status) -> Iterator[_Problem]:
    if found.stale:
        yield _Problem(found.stale, _RUN_LOCK, _RUN_LOCK)
    if missing := found.unmirrored:
        hint = _RUN_LOCK
        if gone := sorted({*missing} & {*(found.unlisted or ())}):
            hint += (
                f"; the index no longer lists {', '.join(gone)}, so if that fails,\n"
                "use `rocmlock mirror copy` from another mirror, or `rocmlock lock --upgrade`"
            )
        cause = f"the mirror lacks {plural(len(missing), 'package')}"
        yield _Problem(cause, f"{_RUN_LOCK} soon", hint)
    for yank in found.yanked:
        if not yank.pinned:
            move = f"run `rocmlock lock -P '{yank.name}!={yank.version}'`"
            stay = f"to stay, add {yank.name}=={yank.version} to `constraints`"
            yield _Problem(_yanked(yank), move, f"{move}, or,\n{stay} and {_RUN_LOCK}")
    if (index := found.index) and index.frozen:
        since = f"had no builds since {index.newest_night}" if index.newest_night else "no builds"
        remark, change = "no successor is listed", "choose another `index` or `rocm`"
        if index.successors:
            remark, newest = (
                f"it is followed by {', '.join(index.successors)}",
                index.successors[-1],
            )
            key = "index" if newest in PRESETS else "rocm"
            change = f'set {key} = "{newest.removeprefix("rocm")}"'
        hint = f"{change} and {_RUN_LOCK}, or, to stay, check with --offline"
        yield _Problem(f"the index has {since}", remark, hint)


def _yanked(yank: Yank) -> str:
    return f"{yank.filename} is yanked ({yank.reason or 'no reason is given'})"


def _failed_check(found: list[Status], mirror: Mirror) -> Error:
    """Return an error that stands alone, since a script may have taken the table away."""
    problems = [(one.target.name, problem) for one in found for problem in _problems(one)]
    facts = [f"{name}: {problem.cause}" for name, problem in problems]
    hints = [problem.hint for _, problem in problems]
    if not mirror.exists and any(one.unmirrored for one in found):
        facts.append(f"there is no mirror at {mirror.location}")
        hints.insert(0, "check --mirror, ROCMLOCK_MIRROR and the `mirror` key, or")
    hint = "\n".join(dict.fromkeys(hints))
    if len(problems) == 1:
        return Error(*facts, hint=hint)
    return Error(f"the check found {len(problems)} problems", *facts, hint=hint)


def _as_json(found: Status) -> dict[str, object]:
    target, index = found.target, found.index
    return {
        "target": target.name,
        "rocm": target.accelerator.rocm,
        "archs": target.accelerator.archs,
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
        "yanked": list(map(asdict, found.yanked)),
        "frozen": index.frozen if index else None,
        "newest_night": index.newest_night if index else None,
        "successors": index.successors if index else [],
    }
