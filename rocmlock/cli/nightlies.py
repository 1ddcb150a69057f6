"""Follow the nightlies: `status`, `nights`, `diff`, `history`, `rollback` and `bisect`."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import date
from typing import NamedTuple

import click

from rocmlock.accelerators.presets import PRESETS
from rocmlock.cli import options
from rocmlock.cli.changes import print_changes, print_markdown
from rocmlock.cli.output import print_json, print_table, print_wrapped
from rocmlock.errors import Error
from rocmlock.lockfile.diff import drift
from rocmlock.lockfile.folder import read_lock
from rocmlock.lockfile.staleness import current_lock
from rocmlock.mirror.mirror import Mirror
from rocmlock.operations.bisect import NightTester, bisect, without_native_builds
from rocmlock.operations.history import PastLock, commit_ranges, diff, history
from rocmlock.operations.nights import Night, nights
from rocmlock.operations.rollback import needs_index, rollback
from rocmlock.operations.status import BaseState, Status, Yank, status
from rocmlock.progress import plural

_RUN_LOCK = "run `rocmlock lock`"
_ID_LENGTH = 12
_MOST_NAMES = 2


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
def status_(
    targets: tuple[str, ...], check: bool, offline: bool, mirror: str | None, as_json: bool
) -> None:
    """Show how each lock stands with the settings, mirror and index."""
    app = options.open_app(mirror, offline)
    project, locker = app.project, app.locker()
    found, unreachable = [], None
    for target in project.select(targets):
        provider = None if offline or unreachable else locker.provider(target)
        try:
            found.append(status(project, target, app.endpoints, provider))
        except Error as failure:  # what needs no index is still worth showing
            found.append(status(project, target, app.endpoints, None))
            unreachable = failure
    differences = drift([one.lock for one in found if one.lock], project.siblings)
    if as_json:
        print_json(
            {
                "targets": list(map(_status_as_json, found)),
                "differences": list(map(asdict, differences)),
            }
        )
    else:
        header = ["target", "night", "age", "lock", "mirrored", "listed"]
        print_table([header, *map(_status_row, found)], right=[2])
        for one in found:
            if one.lock and one.lock.assets:
                print_wrapped(f"{one.target.name}: {', '.join(map(str, one.lock.assets))}")
            for problem in _problems(one):
                print_wrapped(f"{one.target.name}: {problem.cause}; {problem.remark}")
            for yank in one.yanked:
                if yank.pinned:
                    print_wrapped(f"{one.target.name}: {_yanked(yank)}; the settings pin it")
        for base in dict.fromkeys(one.base for one in found):
            if base and base.current != base.locked:
                print_wrapped(_what_became_of(base))
        for difference in differences:
            print_wrapped(str(difference))
    if unreachable:
        hint = f"{unreachable.hint};\nwith --offline, no index is asked"
        raise Error(unreachable.cause, *unreachable.facts, hint=hint)
    if check and not all(one.is_healthy for one in found):
        raise _failed_check(found, app.endpoints.mirror)


def _status_row(found: Status) -> list[str]:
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
        assets = [a.name for a in found.lock.assets if a.name in missing] if found.lock else []
        packages = [plural(count, "package")] if (count := len(missing) - len(assets)) else []
        cause = f"the mirror lacks {' and '.join([*packages, *(f'the {name}' for name in assets)])}"
        yield _Problem(cause, f"{_RUN_LOCK} soon", hint)
    for yank in found.yanked:
        if not yank.pinned:
            move = f"run `rocmlock lock -P '{yank.name}!={yank.version}'`"
            stay = f"to stay, add {yank.name}=={yank.version} to `constraints`"
            yield _Problem(_yanked(yank), move, f"{move}, or,\n{stay} and {_RUN_LOCK}")
    if (index := found.index) and index.frozen:
        since = f"had no builds since {index.newest_night}" if index.newest_night else "no builds"
        accelerator = found.target.accelerator
        keys = f"`{accelerator.index_key}` or `{'arch' if accelerator.is_twin else 'rocm'}`"
        remark, change = "no successor is listed", f"choose another {keys}"
        if index.successors:
            remark, newest = (
                f"it is followed by {', '.join(index.successors)}",
                index.successors[-1],
            )
            key = "index" if newest in PRESETS else "rocm"
            change = f'set {key} = "{newest.removeprefix("rocm")}"'
        hint = f"{change} and {_RUN_LOCK}, or, to stay, check with --offline"
        yield _Problem(f"the index has {since}", remark, hint)


def _what_became_of(base: BaseState) -> str:
    if not base.current:
        return f"cannot tell whether {base.name} has moved: {base.failure}"
    return f"{base.name} has moved to {base.current[:19]}; `rocmlock lock -P base-image` follows it"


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


def _status_as_json(found: Status) -> dict[str, object]:
    target, index = found.target, found.index
    return {
        "target": target.name,
        "rocm": target.accelerator.rocm,
        "archs": target.accelerator.archs,
        "python": target.python,
        "assets": {asset.name: asset.label for asset in found.lock.assets} if found.lock else {},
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
        "base_image": asdict(found.base) if found.base else None,
    }


@click.command("nights")
@options.target
@options.offline
@options.mirror
@options.as_json
def nights_(target: str | None, offline: bool, mirror: str | None, as_json: bool) -> None:
    """Show which nights exist, in the index and in the mirror."""
    app = options.open_app(mirror, offline)
    chosen = app.target(target)
    app.reporter.say(f"reading the nights of {chosen.name}")
    found = nights(chosen, read_lock(app.project.locks / chosen.name), app.locker())
    if not found:
        hint = "check `rocm`, `python` and `index`; only nightly indexes have nights"
        raise Error(f"there are no nightly builds for {chosen.name}", hint=hint)
    if as_json:
        print_json({"target": chosen.name, "nights": list(map(asdict, found))})
    else:
        print_table([["night", *found[0].packages, "state"], *map(_night_row, found)])


def _night_row(night: Night) -> list[str]:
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


@click.command("diff")
@click.argument("ref", metavar="[GIT-REF]", default="HEAD")
@click.option("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
@options.mirror
@options.as_json
def diff_(ref: str, markdown: bool, mirror: str | None, as_json: bool) -> None:
    """Show how the locks differ from those at a git ref (HEAD).

    A..B and A...B compare two commits, as `git diff` does.
    """
    if markdown and as_json:
        raise click.UsageError("choose --markdown or --json")
    app = options.open_app(mirror)
    diffs = diff(app.project, ref)
    if markdown:
        print_markdown(diffs, commit_ranges(diffs, app.endpoints))
    else:
        print_changes(diffs, as_json=as_json)


@click.command("history")
@options.target
@options.mirror
@options.as_json
def history_(target: str | None, mirror: str | None, as_json: bool) -> None:
    """List this project's locks in the mirror, newest first.

    The column `back` counts the rollbacks that lead to a lock from this checkout's.
    """
    app = options.open_app(mirror)
    past = history(app.project, app.endpoints.mirror, target)
    if as_json:
        print_json({"locks": list(map(_past_lock_as_json, past))})
        return
    if not past:
        click.echo(f"the mirror has no lock of the project {app.project.name}")
    for name in dict.fromkeys(one.lock.target for one in past):
        click.echo(name)
        rows = [_past_lock_row(one) for one in past if one.lock.target == name]
        print_table([["", "lock", "locked (UTC)", "night", "back", "changed"], *rows])


def _past_lock_as_json(past: PastLock) -> dict[str, object]:
    return {
        "id": past.id,
        "target": past.lock.target,
        "night": past.lock.night,
        "locked": past.locked.isoformat(),
        "current": past.is_current,
        "back": past.back,
        "changed": past.changed,
    }


def _past_lock_row(past: PastLock) -> list[str]:
    changed = "-"
    if (names := past.changed) is not None:
        changed = (
            ", ".join(names) if 0 < len(names) <= _MOST_NAMES else plural(len(names), "package")
        )
    return [
        "*" if past.is_current else "",
        past.id[:_ID_LENGTH],
        f"{past.locked:%Y-%m-%d %H:%M}",
        str(past.lock.night or "-"),
        str(past.back or ""),
        changed,
    ]


@click.command("rollback")
@options.target
@click.option("--to", metavar="ID", help="A lock from `rocmlock history`.  [default: the last]")
@options.offline
@options.mirror
@options.as_json
def rollback_(
    target: str | None, to: str | None, offline: bool, mirror: str | None, as_json: bool
) -> None:
    """Go back to an earlier lock, from the mirror.

    Without a target, it undoes this checkout's last change, for every target that this touched.
    """
    app = options.open_app(mirror, offline)
    app.reporter.hold_warnings()
    project = app.project
    targets = project.with_their_twins(app.named_targets(target) or project.targets)
    # The store may still go upstream: a lock from git can have files that gc took.
    locker = app.locker(asks_indexes=needs_index(project, targets))
    print_changes(rollback(project, targets, to, locker, app.store), as_json=as_json)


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
def bisect_(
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
    project = app.project
    chosen = replace(app.target(target), twin_of=None)  # each night is its own, not the sibling's
    tester = NightTester(
        lock=current_lock(project, chosen),
        target=chosen if build else without_native_builds(chosen, app.reporter),
        command=command,
        may_compile=build,
        work=project.work_folder(chosen) / "bisect",
        environ=app.environ,
        locker=app.locker(),
        syncer=app.syncer(),
        reporter=app.reporter,
    )
    outcome = bisect(tester, good, bad, restart=restart)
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
