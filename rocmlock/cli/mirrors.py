"""Keep and carry the wheels: the `mirror` and `bundle` commands."""

import os
import sys
from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

import click

from rocmlock import disk
from rocmlock.bundle.signing import AllowedSigners, SigningKey
from rocmlock.cli import options
from rocmlock.cli.changes import print_changes
from rocmlock.cli.output import print_json, print_table, print_wrapped
from rocmlock.errors import Error, UsageError
from rocmlock.mirror.copy import copy
from rocmlock.mirror.inventory import MirroredLock, inventory
from rocmlock.mirror.server import MirrorServer
from rocmlock.operations import bundle
from rocmlock.operations.mirror import gc, publish_current_locks, set_pins, verify
from rocmlock.progress import format_size, plural
from rocmlock.wheel.artifact import parse_filename

_SIGNERS = "ROCMLOCK_ALLOWED_SIGNERS"


@click.group("mirror")
def mirror_() -> None:
    """Look after a mirror."""


def _lock_cells(mirrored: MirroredLock) -> list[str]:
    return [mirrored.id[:8], mirrored.lock.target, str(mirrored.lock.night or "-")]


def _lock_as_json(mirrored: MirroredLock) -> dict[str, object]:
    return {
        "id": mirrored.id,
        "target": mirrored.lock.target,
        "night": mirrored.lock.night,
        "projects": sorted(claim.project for claim in mirrored.claims),
        "mirrored": datetime.fromtimestamp(int(mirrored.mirrored), UTC).isoformat(),
        "pinned": mirrored.pin is not None,
        "note": mirrored.pin.note if mirrored.pin else "",
    }


@mirror_.command("list")
@options.mirror
@options.as_json
def list_(mirror: str | None, as_json: bool) -> None:
    """Show the locks, their sizes, and what each alone keeps alive."""
    held = inventory(options.open_app(mirror).endpoints.mirror)
    alone = held.held_alone()
    total = held.size_of(set(held.files))
    loose = held.size_of(held.loose)
    if as_json:
        locks = [
            _lock_as_json(m) | {"size": held.size_of(m.files), "alone": alone[m.id]}
            for m in held.locks
        ]
        print_json({"locks": locks, "files": len(held.files), "size": total, "in_no_lock": loose})
        return
    owners = {m.id: [claim.project for claim in m.claims] or ["(none)"] for m in held.locks}
    for project in sorted({name for names in owners.values() for name in names}):
        print_wrapped(f"project {project}")
        rows = [
            [
                *_lock_cells(m),
                format_size(held.size_of(m.files)),
                format_size(alone[m.id]),
                "pinned" if m.pin else "",
            ]
            for m in held.locks
            if project in owners[m.id]
        ]
        header = ["lock", "target", "night", "size", "alone", ""]
        print_table([header, *rows], right=[3, 4], indent="  ")
    click.echo(
        f"{plural(len(held.files), 'file')}, {format_size(total)}; {format_size(loose)} in no lock"
    )


@mirror_.command("verify")
@click.option(
    "--from", "others", metavar="LOCATION", multiple=True, help="Another mirror to repair from."
)
@options.offline
@options.mirror
@options.as_json
def verify_(others: tuple[str, ...], offline: bool, mirror: str | None, as_json: bool) -> None:
    """Rehash everything; set damage aside and repair it."""
    app = options.open_app(mirror, offline)
    report = verify(app.project_if_any(), app.store, list(map(app.endpoints.open_mirror, others)))
    if as_json:
        print_json(asdict(report))
    else:
        for fault in report.faults:
            repaired = ", repaired" if fault.repaired else ""
            click.echo(f"{fault.problem}{repaired}: {fault.key}")
        faults = plural(len(report.faults), "fault")
        click.echo(f"checked {plural(report.files, 'file')}, {format_size(report.size)}: {faults}")
    if unusable := [f.key.rpartition("/")[2] for f in report.faults if f.problem == "unusable"]:
        names = sorted({parsed.name for name in unusable if (parsed := parse_filename(name))})
        flags = "".join(f" --upgrade-package {name}" for name in names) or " --upgrade"
        raise Error(
            "a lock in use has a file that was already damaged when it was mirrored",
            *unusable,
            hint=f"in each project that has it, run `rocmlock lock{flags}`,\n"
            "and unpin the old lock if it is pinned",
        )
    if left := [fault.key for fault in report.faults if not fault.repaired]:
        hint = "with write access, repair from another mirror with --from, or import a bundle"
        raise Error(f"{plural(len(left), 'fault')} could not be repaired", hint=hint)


@mirror_.command("copy")
@click.argument("source")
@click.argument("destination")
def copy_(source: str, destination: str) -> None:
    """Add to DESTINATION whatever SOURCE has and it lacks."""
    endpoints = options.open_app(source).endpoints
    done = copy(endpoints.mirror, endpoints.open_mirror(destination))
    files = plural(done.files, "file")
    click.echo(f"copied {files} ({format_size(done.size)}) and {plural(done.locks, 'lock')}")
    if done.holes:
        raise Error(
            "the copy is not whole, because this is damaged or missing in the source",
            *sorted(done.holes),
            hint="run `rocmlock mirror verify` on the source, or if that is read-only on the\n"
            "destination, then copy again",
        )


@mirror_.command("pin")
@options.targets
@click.option(
    "--id",
    "ids",
    metavar="LOCK",
    multiple=True,
    help="A lock from `mirror list`, instead of a target.",
)
@click.option("--note", metavar="TEXT", default="", help="Why it is kept.")
@click.option("--remove", is_flag=True, help="Unpin instead.")
@options.mirror
def pin(
    targets: tuple[str, ...], ids: tuple[str, ...], note: str, remove: bool, mirror: str | None
) -> None:
    """Keep the targets' current locks for good, whatever gc is told."""
    app = options.open_app(mirror)
    prefixes = list(ids)
    if targets or not ids:
        project = app.project
        prefixes += publish_current_locks(project, project.select(targets), app.store)
    for lock_id in set_pins(app.endpoints.mirror, prefixes, note, remove=remove):
        click.echo(f"{'unpinned' if remove else 'pinned'} {lock_id[:8]}")


@mirror_.command("gc")
@click.option(
    "--keep-days",
    metavar="DAYS",
    type=click.IntRange(0, 36500),
    required=True,
    help="Keep whatever was current this recently.",
)
@click.option("--delete", is_flag=True, help="Carry out the plan.")
@click.option(
    "--wait",
    metavar="SECONDS",
    type=click.IntRange(0),
    default=600,
    show_default=True,
    help="How long to wait for commands that are writing.",
)
@click.option(
    "--project", "projects", metavar="NAME", multiple=True, help="A former name of this project."
)
@options.mirror
@options.as_json
def gc_(
    keep_days: int,
    delete: bool,
    wait: int,
    projects: tuple[str, ...],
    mirror: str | None,
    as_json: bool,
) -> None:
    """Show, or delete, what nothing needs any more.

    Always kept: pinned locks, those in any git worktree, stash, branch or tag, and those of other
    projects.
    """
    app = options.open_app(mirror)
    plan = gc(app.project, app.endpoints.mirror, keep_days, projects, delete=delete, wait=wait)
    size = sum(plan.files.values())
    if as_json:
        locks = [_lock_as_json(mirrored) | {"kept": why} for mirrored, why in plan.locks]
        print_json({"deleted": delete, "locks": locks, "files": list(plan.files), "size": size})
        return
    rows = [
        [*_lock_cells(mirrored), f"keep: {why}" if why else "delete"]
        for mirrored, why in plan.locks
    ]
    print_table([["lock", "target", "night", "plan"], *rows])
    unneeded = [mirrored for mirrored, why in plan.locks if why is None]
    if unneeded or plan.files:
        files = plural(len(plan.files), "file")
        what = f"{plural(len(unneeded), 'lock')} and {files} ({format_size(size)})"
    else:
        what = plural(plan.leftovers, "leftover")
    if not (unneeded or plan.files or plan.leftovers):
        click.echo("nothing to delete")
    elif delete:
        click.echo(f"deleted {what}")
    else:
        click.echo(f"would delete {what}; add --delete to do it")


@mirror_.command("serve")
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Anyone who can reach it can read."
)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@options.mirror
def serve(host: str, port: int, mirror: str | None) -> None:
    """Serve the mirror read-only over HTTP, and print its address."""
    app = options.open_app(mirror)
    app.endpoints.mirror.require_existing()
    with MirrorServer(app.endpoints.mirror, host, port, app.reporter) as server:
        app.reporter.say(f"serving {app.endpoints.mirror.location}; Ctrl-C stops")
        click.echo(server.url)
        try:
            server.serve_forever()
        except KeyboardInterrupt:
            return


@click.group("bundle")
def bundle_() -> None:
    """Carry locks and their wheels across an air gap."""


@bundle_.command("create")
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path))
@options.targets
@click.option(
    "--since", metavar="GIT-REF", help="Leave out the files that the locks at this commit have."
)
@click.option("--sign", metavar="KEY", type=options.existing_file, help="Sign with an SSH key.")
@options.offline
@options.mirror
def create(
    file: Path,
    targets: tuple[str, ...],
    since: str | None,
    sign: Path | None,
    offline: bool,
    mirror: str | None,
) -> None:
    """Write one tar with the locks and all that they need. `-` is stdout."""
    app = options.open_app(mirror, offline)
    selected = app.project.select(targets)
    key = SigningKey(sign, app.environ) if sign else None

    def write(stream: IO[bytes]) -> None:
        bundle.create(app.project, selected, stream, app.store, since, key)

    if _is_stdout(file):
        if sys.stdout.isatty():
            raise click.UsageError("stdout is a terminal; name a file, or redirect it")
        write(sys.stdout.buffer)
        return
    bundle.require_replaceable(file)
    with disk.output_file(file) as stream:
        write(stream)
    if file.is_file():
        click.echo(f"wrote {file} ({format_size(file.stat().st_size)})")


def _is_stdout(file: Path) -> bool:
    """Whether a path means stdout, as `-` and /dev/stdout do."""
    return str(file) == "-" or (
        file.exists() and os.path.samestat(file.stat(), os.fstat(sys.stdout.fileno()))
    )


@bundle_.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, allow_dash=True))
@click.option(
    "--overwrite/--keep-settings",
    default=None,
    help="Take the bundle's settings files where these differ, or write none of them.",
)
@click.option("--allow-older", is_flag=True, help="Go back from a newer bundle to this one.")
@click.option(
    "--allowed-signers",
    metavar="FILE",
    type=options.existing_file,
    help=f"Take it only if a key in this list has signed it.  [default: ${_SIGNERS}]",
)
@options.mirror
def import_(
    file: str,
    overwrite: bool | None,
    allow_older: bool,
    allowed_signers: Path | None,
    mirror: str | None,
) -> None:
    """Check a bundle, mirror it, and write its locks. `-` is stdin.

    In an empty folder it writes the settings too.
    """
    app = options.open_app(mirror, offline=True)
    project = app.project_if_any()
    root = project.root if project else app.cwd
    site = bundle.Site(root, project, app.environ, _signers(allowed_signers, app.environ))
    with click.open_file(file, "rb") as stream:
        diffs = bundle.import_(
            stream, site, app.store, overwrite=overwrite, allow_older=allow_older
        )
    print_changes(diffs)


def _signers(flag: Path | None, environ: Mapping[str, str]) -> AllowedSigners | None:
    """Return the list that the flag or the variable names. An empty variable lets nothing in."""
    if flag:
        return AllowedSigners(flag, environ)
    if _SIGNERS not in environ:
        return None
    if not (path := Path(environ[_SIGNERS]).expanduser()).is_file():
        cause = f"{_SIGNERS}={environ[_SIGNERS]} names no file"
        raise UsageError(cause, hint="set it to the list of signers, or unset it to check nothing")
    return AllowedSigners(path, environ)
