"""Lock a project: `init`, `lock`, `add`, `remove`, `list` and `why`.

`lock --check` must be quick, so each command imports its own operation.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import click
from packaging.requirements import InvalidRequirement, Requirement

from rocmlock import disk
from rocmlock.cli import options
from rocmlock.cli.app import App
from rocmlock.cli.changes import print_changes
from rocmlock.cli.terminal import printable
from rocmlock.errors import Error
from rocmlock.lockfile.diff import Diff
from rocmlock.lockfile.staleness import check
from rocmlock.progress import plural
from rocmlock.project.document import OWN_FILE, PYPROJECT, find_settings
from rocmlock.project.project import WORK
from rocmlock.project.target import RootRequirement, Target
from rocmlock.project.values import invalid, package_name
from rocmlock.resolver.upgrades import UpgradePolicy

if TYPE_CHECKING:
    from rocmlock.operations.lock import LockUpdater
    from rocmlock.project.editor import Editor, EntryReader


@click.command("init")
@click.argument("requirements", metavar="[REQUIREMENT]...", nargs=-1)
@click.option("--rocm", metavar="VERSION", multiple=True, help="Like 7.2. Repeat for a matrix.")
@click.option("--arch", metavar="GPU", multiple=True, help="Like gfx942 or MI300X. Likewise.")
@click.option("--python", metavar="VERSION", multiple=True, help="The image's Python. Likewise.")
@click.option("--index", metavar="PRESET|URL", help="The ROCm index.  [default: pytorch-nightly]")
@options.mirror
@click.option(
    "--from",
    "source",
    type=options.existing_file,
    help="A Dockerfile, shell script, requirements file, pyproject.toml or uv.lock to take over.",
)
@click.option("--build-arg", metavar="KEY=VALUE", multiple=True, help="As for `docker build`.")
@click.option("--stage", metavar="NAME", help="The Dockerfile's stage.  [default: the last]")
@click.option(
    "--settings",
    "settings_name",
    type=click.Choice([OWN_FILE, PYPROJECT]),
    help="The file to write.  [default: pyproject.toml if there is one]",
)
def init_(
    requirements: tuple[str, ...],
    rocm: tuple[str, ...],
    arch: tuple[str, ...],
    python: tuple[str, ...],
    index: str | None,
    mirror: str | None,
    source: Path | None,
    build_arg: tuple[str, ...],
    stage: str | None,
    settings_name: str | None,
) -> None:
    """Write the settings.

    They go into pyproject.toml if there is one, else into rocmlock.toml. The requirements default
    to the project in this folder with its dependency groups, or else to torch, torchvision and
    torchaudio.
    """
    from rocmlock.cli.interview import Adopted, write_settings

    if (build_arg or stage) and not source:
        raise click.UsageError("--build-arg and --stage need --from")
    flags = {"requirements": requirements, "rocm": rocm, "arch": arch, "python": python}
    write_settings(
        {**flags, "index": [index], "mirror": [mirror]},
        Adopted(source, build_arg, stage) if source else None,
        settings_name,
        options.open_app(),
    )


@click.command("lock")
@options.targets
@click.option("-U", "--upgrade", is_flag=True, help="Move every package to its newest version.")
@click.option(
    "-P",
    "--upgrade-package",
    metavar="NAME[==VERSION]",
    multiple=True,
    help="Move this package, to its newest version or to that one.",
)
@click.option(
    "--night",
    metavar="latest|DATE",
    callback=options.night,
    help="Move the ROCm packages to the newest complete night on or before DATE.",
)
@click.option(
    "--build",
    is_flag=True,
    help="Compile the native [[build]] entries that need it, and wheels that the mirror has lost.",
)
@click.option("--test", metavar="COMMAND", help="Keep the change only if this succeeds with it.")
@click.option("--dry-run", is_flag=True, help="Show what would change, and write nothing.")
@click.option("--check", "check_only", is_flag=True, help="Only fail if the locks are out of date.")
@options.offline
@options.mirror
@options.as_json
def lock_(
    targets: tuple[str, ...],
    upgrade: bool,
    upgrade_package: tuple[str, ...],
    night: date | None,
    build: bool,
    test: str | None,
    dry_run: bool,
    check_only: bool,
    offline: bool,
    mirror: str | None,
    as_json: bool,
) -> None:
    """Resolve, mirror the wheels, and write locks/.

    Existing pins stay, pruned or not, unless a flag moves them.
    """
    if check_only and any((upgrade, upgrade_package, night, build, test, dry_run, as_json)):
        raise click.UsageError("--check changes nothing and prints no data, so it stands alone")
    if test is not None and (dry_run or not test.strip()):
        raise click.UsageError("--test needs a command, and the wheels that --dry-run leaves out")
    if dry_run and build:
        raise click.UsageError("--dry-run compiles nothing; leave out --build")
    app = options.open_app(mirror, offline, is_dry_run=dry_run)
    selected = app.project.with_their_twins(app.project.select(targets))
    if check_only:
        check(app.project, selected)
        app.reporter.say(f"{plural(len(selected), 'lock')} up to date")
        return

    roots = list(map(_upgraded_package, upgrade_package))
    upgrades = UpgradePolicy(
        upgrade_all=upgrade,
        upgraded=frozenset(root.name for root in roots),
        constraints=tuple(root for root in roots if root.requirement.specifier),
        night=night,
        may_compile=build,
    )
    if dry_run:
        print_changes(_updater(app).dry_run(selected, upgrades), as_json=as_json)
        app.reporter.say("this was a dry run; nothing was written")
    else:
        print_changes(_lock(app, selected, upgrades, test), as_json=as_json)


def _upgraded_package(text: str) -> RootRequirement:
    place = "--upgrade-package"
    with suppress(InvalidRequirement):
        requirement = Requirement(text)
        if not (requirement.url or requirement.marker):
            requirement.extras = set()
            return RootRequirement(requirement, place)
    raise invalid(place, f"`{text}` is not a package", "give NAME or NAME==VERSION")


def _updater(app: App) -> "LockUpdater":
    from rocmlock.operations.lock import LockUpdater

    app.reporter.hold_warnings()
    return LockUpdater(
        project=app.project, locker=app.locker(), store=app.store, reporter=app.reporter
    )


def _lock(
    app: App, targets: list[Target], upgrades: UpgradePolicy, command: str | None = None
) -> list[Diff]:
    """Lock these targets. What a test `command` needs is checked before any download."""
    from rocmlock.operations.trial import LockTest

    updater, test = _updater(app), None
    if command:
        test = LockTest(
            command=command,
            target=app.target(None, among=targets),
            project=app.project,
            syncer=app.syncer(),
            environ=app.environ,
            reporter=app.reporter,
        )
        if not test.target.interpreter:
            test.syncer.installer.require_python(test.target.python)
        upgrades = test.up_to_testable_night(upgrades, targets, updater.locker)
    mirror = app.endpoints.mirror
    if mirror.is_default and app.environ.get("CI"):
        app.reporter.warn(mirror.reminder)
    return updater.lock(targets, upgrades, test)


def _group_name(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    return None if text is None else package_name(text, "--group")


_group = click.option(
    "--group", metavar="NAME", callback=_group_name, help="Edit this dependency group."
)
_build = click.option(
    "--build", is_flag=True, help="Compile the native [[build]] entries that need it."
)


@click.command("add")
@click.argument("requirements", metavar="REQUIREMENT...", nargs=-1)
@click.option("-e", "--editable", metavar="FOLDER", multiple=True, help="Add `-e FOLDER`.")
@_group
@click.option("-P", "--upgrade-package", metavar="NAME", multiple=True, help="Move this package.")
@_build
@options.offline
@options.mirror
@options.as_json
def add_(
    requirements: tuple[str, ...],
    editable: tuple[str, ...],
    group: str | None,
    upgrade_package: tuple[str, ...],
    build: bool,
    offline: bool,
    mirror: str | None,
    as_json: bool,
) -> None:
    """Add requirements to the project's list, and lock.

    If locking fails, no file changes.
    """
    from rocmlock.operations.edit import check_added
    from rocmlock.operations.init import storable

    if not (texts := [*requirements, *(f"-e {folder.strip()}" for folder in editable)]):
        raise click.UsageError("name a requirement to add")
    upgraded = frozenset(package_name(name, "--upgrade-package") for name in upgrade_package)
    upgrades = UpgradePolicy(upgraded=upgraded, may_compile=build)
    app = options.open_app(mirror, offline)
    with _open_editor(app) as (editor, reader):
        entries = [reader.typed(storable(text, app.reporter), app.cwd) for text in texts]
        for entry in entries:
            editor.add(entry, group)
        with _saved(app, editor, reader):
            check_added(app.project, entries, app.reporter)
            print_changes(_lock(app, list(app.project.targets), upgrades), as_json=as_json)


@click.command("remove")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@_group
@_build
@options.offline
@options.mirror
@options.as_json
def remove_(
    names: tuple[str, ...],
    group: str | None,
    build: bool,
    offline: bool,
    mirror: str | None,
    as_json: bool,
) -> None:
    """Remove requirements from the project's list, and lock.

    A line without a name may be given as it is written. If locking fails, no file changes.
    """
    from rocmlock.operations.edit import not_listed_error, origins_of

    app = options.open_app(mirror, offline)
    with _open_editor(app) as (editor, reader):
        entries = {one.name or one.text: one for one in map(reader.listed, names)}
        for entry in entries.values():
            if not editor.remove(entry, group):
                raise not_listed_error(app.project, editor, entry, group)
        with _saved(app, editor, reader):
            targets = list(app.project.targets)
            print_changes(_lock(app, targets, UpgradePolicy(may_compile=build)), as_json=as_json)
    for name in entries:
        if origins := origins_of(app.project, name):
            app.reporter.warn(f"{name} stays in the lock, since {origins[0]}")


@contextmanager
def _open_editor(app: App) -> Iterator[tuple["Editor", "EntryReader"]]:
    """Yield an editor, and keep other edits waiting. `app.project` must wait for `_saved`."""
    from rocmlock.operations.edit import entry_reader
    from rocmlock.project.editor import Editor

    root = find_settings(app.cwd).path.parent
    app.reporter.hold_warnings()
    with disk.taking_turns(root / WORK / "editing", app.reporter):
        reader = entry_reader(root)
        yield Editor(find_settings(app.cwd), reader), reader


@contextmanager
def _saved(app: App, editor: "Editor", reader: "EntryReader") -> Iterator[None]:
    """Save an edit while it is locked, and tell the user what became of it."""
    from rocmlock.operations.edit import saved_unless_failed

    try:
        with saved_unless_failed(editor, reader.root, app.environ, app.reporter):
            yield
    except Error as error:
        error.facts = (*error.facts, "the edit was undone")
        # `lock` would not see the edit, so a flag that the hint gives it belongs on this command.
        name = click.get_current_context().command.name
        flags = "--build|--upgrade-package" if name == "add" else "--build"
        with_lock = re.compile(rf"`rocmlock lock (?:\w[^\s`]* )*(?={flags})")
        instead = f"`rocmlock {name} … "
        error.hint = with_lock.sub(instead, error.hint)
        error.facts = tuple(with_lock.sub(instead, fact) for fact in error.facts)
        raise
    for line in editor.log:
        app.reporter.say(line)


@click.command("list")
@options.target
@options.as_json
def list_(target: str | None, as_json: bool) -> None:
    """List a lock's packages, with source, size and GPU verdict."""
    from rocmlock.cli.listing import print_lock

    app = options.open_app()
    print_lock(app.lock_of(app.image_target(target)), as_json=as_json)


@click.command("why")
@click.argument("name")
@options.target
@options.mirror
def why_(name: str, target: str | None, mirror: str | None) -> None:
    """Show what requires a package, up to the settings."""
    from rocmlock.operations.why import why

    name = package_name(name, "why")
    app = options.open_app(mirror, offline=True)
    app.reporter.hold_warnings()
    lines = why(app.project, app.target(target), name, app.store)
    click.echo("\n".join(map(printable, lines)))
