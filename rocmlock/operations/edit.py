"""`add` and `remove`: edit the requirements, and keep the edit only if it can be locked."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rocmlock import disk
from rocmlock.errors import Error, UsageError, suggest
from rocmlock.lockfile import folder
from rocmlock.lockfile.lock import Lock, LockInputs
from rocmlock.progress import Reporter
from rocmlock.project.document import find_settings
from rocmlock.project.editor import Editor, Entry, EntryReader
from rocmlock.project.project import LOCKS, Project
from rocmlock.project.roots import applies

_MOST_ORIGINS = 5


def entry_reader(root: Path) -> EntryReader:
    """Return a reader that knows the names which builds have told for nameless addresses."""
    names: dict[str, str] = {}
    for lock in _readable_locks(root):
        names |= lock.names_by_origin
    return EntryReader(root, names)


@contextmanager
def saved_unless_failed(
    editor: Editor, root: Path, environ: Mapping[str, str], reporter: Reporter
) -> Iterator[None]:
    """Save the edit. On any exception, give the edited files and `locks/` their old bytes.

    The exception may be a full disk, so undoing only renames and deletes.
    """
    with ExitStack() as backups:
        old_files = {
            file: backups.enter_context(disk.backup(path)) for path, file in editor.files.items()
        }
        # Not in `locks/`, whose folders are replaced as a whole.
        aside = backups.enter_context(disk.draft_of((root / LOCKS).resolve()))
        old_locks = {
            path: backups.enter_context(disk.backup(path, aside))
            for path in _lock_files(root / LOCKS)
        }
        project = None
        try:
            for file in old_files:
                file.save()
            project = Project.of(find_settings(root), environ)
            yield
        except BaseException:
            for file, restore in old_files.items():
                if file.holds_edit:
                    restore()
                elif file.was_edited_by_others:
                    reporter.warn(f"{file.path.name} was edited meanwhile, so it is left as it is")
            if project:
                _restore_locks(project, old_locks)
            raise


def _restore_locks(project: Project, old: Mapping[Path, Callable[[], object]]) -> None:
    """Undo the locks of an edited project. An interruption may come after some are written."""
    for target in project.targets:
        place = project.locks / target.name
        with suppress(Error):
            lock = folder.read_lock(place)
            if not lock or lock.inputs != LockInputs.of(target):
                continue  # it was not made from this edit
            kept = {path for path in old if path.is_relative_to(place)}
            for path in {place / name for name in folder.contents(lock)} - kept:
                path.unlink(missing_ok=True)
            for path in kept:
                old[path]()
            if not any(place.iterdir()):
                place.rmdir()


def check_added(project: Project, entries: Sequence[Entry], reporter: Reporter) -> None:
    """Refuse a requirement that the settings drop, and warn of one that they make idle."""
    for entry in entries:
        if not entry.line:
            continue
        targets = [target for target in project.targets if applies(target, entry.line)]
        if not targets:
            reporter.warn(f"the marker of `{entry.text}` holds on no target")
        elif all(entry.name in target.exclude for target in targets):
            hint = "take it out of `exclude`, or drop the override that bars it"
            raise UsageError(f"{entry.name} is excluded, so it would not be locked", hint=hint)
        for override in (one for target in targets for one in target.overrides):
            if override.name == entry.name and not entry.is_bare:
                reporter.warn(f"{override.place} overrides `{entry.text}`: {override.requirement}")


def not_listed_error(project: Project, editor: Editor, entry: Entry, group: str | None) -> Error:
    """Return the error for a name that `remove` did not find, with where it does come from."""
    name = entry.name or entry.text
    if groups := editor.groups_with(entry):
        cause = f"{name} is in the dependency group {groups[0]}"
        return UsageError(cause, hint=f"remove it with --group {groups[0]}")
    if editor.is_outside_groups(entry):
        return UsageError(f"{name} is not in the group {group}", hint="leave out --group")
    if origins := origins_of(project, name):
        if len(origins) > _MOST_ORIGINS:
            origins[_MOST_ORIGINS:] = [f"`rocmlock why {name}` shows the rest"]
        return UsageError(
            f"{name} is not in a list that `remove` edits",
            *origins,
            hint=f'to keep it out anyway, add exclude = ["{name}"] to the settings',
        )
    known = sorted({root.name for target in project.targets for root in target.requirements})
    hint = suggest(name, known, otherwise=f"the requirements start in {project.settings.name}")
    return UsageError(f"nothing requires {name}", hint=hint)


def origins_of(project: Project, name: str) -> list[str]:
    """Return a line for each place and each locked package that requires a package."""
    targets = {target.name for target in project.targets}
    roots = (root for target in project.targets for root in target.requirements)
    origins = [f"{root.place} asks for {root.requirement}" for root in roots if root.name == name]
    for lock in _readable_locks(project.root):
        if lock.target not in targets:
            continue
        origins += [f"{p.name} requires it" for p in lock.packages if name in p.dependencies]
        if not origins:  # a folder with static dependencies has been named by its place
            origins += [f"{f.name} requires it" for f in lock.folders if name in f.dependencies]
        package = lock.package(name)
        if package and package.alias_of:
            origins.append(f"it is generated, and stands for {package.alias_of}")
        elif package and not origins:
            origins.append("a folder's build backend says that it requires it")
    return list(dict.fromkeys(origins))


def _lock_files(place: Path) -> list[Path]:
    """Return the files in a folder, less links and the drafts of a `lock` that is running."""
    found = (path for path in place.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in found if disk.TEMPORARY not in str(path.relative_to(place))]


def _readable_locks(root: Path) -> Iterator[Lock]:
    """Yield the locks in the working tree. A damaged one is left for `lock` to deal with."""
    for name in folder.lock_names(root / LOCKS):
        with suppress(Error):
            if lock := folder.read_lock(root / LOCKS / name):
                yield lock
