"""`bundle create` and `bundle import`. A bundle that is refused leaves the project as it was."""

import tarfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from rocmlock import disk
from rocmlock.bundle.create import Contents, write_bundle
from rocmlock.bundle.format import MANIFEST
from rocmlock.bundle.incoming import IncomingBundle, open_bundle
from rocmlock.bundle.portable_settings import (
    PortableSettings,
    compare,
    files_read,
    is_in_project,
    is_vacant,
    pack,
    to_write,
    written,
)
from rocmlock.bundle.signing import AllowedSigners, SigningKey
from rocmlock.errors import Error, UsageError
from rocmlock.lockfile import folder
from rocmlock.lockfile.diff import Diff
from rocmlock.lockfile.history import locks_at
from rocmlock.lockfile.lock import Lock
from rocmlock.lockfile.staleness import changed_settings, current_lock
from rocmlock.mirror.mirror import Mirror
from rocmlock.mirror.records import FileId
from rocmlock.progress import Reporter
from rocmlock.project.document import find_settings
from rocmlock.project.project import LOCKS, LOCKS_GUARD, Project
from rocmlock.project.target import Target
from rocmlock.store.locks import LockStore


def require_replaceable(path: Path) -> None:
    """Raise UsageError if writing a bundle there would destroy anything but another bundle."""
    if not path.is_file() or not path.stat().st_size:
        return
    with suppress(tarfile.TarError, EOFError), tarfile.open(path) as tar:
        if (first := tar.next()) and first.name == MANIFEST:
            return
    raise UsageError(f"{path} exists and is not a bundle", hint="name another file, or delete it")


def create(
    project: Project,
    targets: list[Target],
    stream: IO[bytes],
    store: LockStore,
    since: str | None,
    key: SigningKey | None = None,
) -> None:
    """Write a bundle of the targets' current locks, less the files of the locks at a git ref."""
    reporter = store.reporter
    locks = [current_lock(project, target) for target in targets]
    sent = set() if since is None else _files_at(project, targets, since, reporter)
    settings = _with_diffs(pack(project, reporter), project)
    for thing in settings.not_carried:
        reporter.warn(f"the bundle does not carry {thing}")
    paths, records = {}, []
    for lock in locks:
        for file in lock.files:
            if FileId.of(file) not in sent and FileId.of(file) not in paths:
                paths[FileId.of(file)] = store.verified_copy(lock, file)
            records.append(store.record(lock, file))
    contents = Contents(
        project=project.name,
        settings=settings,
        locks=locks,
        records=records,
        paths=paths,
        since=since,
    )
    if key:
        reporter.say(f"signing with {key.path}")
    write_bundle(stream, contents, key, reporter)


def _with_diffs(settings: PortableSettings, project: Project) -> PortableSettings:
    """Add the patches' diff files as they are, since any change would make the locks stale."""
    names = sorted({patch.diff for patch in project.patches if patch.diff})
    diffs = {name: (project.root / name).read_bytes() for name in filter(is_in_project, names)}
    outside = (f"{n}, which is not one of the project's own files" for n in names if n not in diffs)
    return replace(
        settings, files={**settings.files, **diffs}, not_carried=(*settings.not_carried, *outside)
    )


def _files_at(project: Project, targets: list[Target], ref: str, reporter: Reporter) -> set[FileId]:
    """Return the files that a site has if it was sent these targets at a git ref."""
    locks = list(locks_at(project, ref).values())
    if len(targets) < len(project.targets):  # the site may never have had the others
        locks = [lock for lock in locks if lock.target in {target.name for target in targets}]
    if not locks:
        reporter.warn(f"`{ref}` has no lock of these targets, so nothing is left out")
    return {FileId.of(file) for lock in locks for file in lock.files}


@dataclass(frozen=True)
class Site:
    """The folder that a bundle is imported in, and its project if it has settings."""

    root: Path
    project: Project | None
    environ: Mapping[str, str]
    #: If set, only a bundle that one of them has signed comes in.
    signers: AllowedSigners | None = None


@dataclass(frozen=True)
class _SettingsPlan:
    write: dict[Path, bytes] = field(default_factory=dict)
    #: The files that differ from the bundle's, and stay as they are.
    kept: Sequence[str] = ()


def import_(
    stream: IO[bytes],
    site: Site,
    store: LockStore,
    *,
    overwrite: bool | None = None,
    allow_older: bool = False,
) -> list[Diff]:
    """Mirror a bundle and publish its locks. In a project or an empty folder, also write them.

    `overwrite` says whether the bundle's settings replace those that differ. Without it, they
    may differ only in ways that leave the bundle's locks current.
    """
    mirror, reporter = store.mirror, store.reporter
    with open_bundle(stream, mirror, site.signers) as bundle:

        def checked_plan() -> _SettingsPlan:
            if site.project and not allow_older:
                _require_newer(bundle, site.project, mirror, overwrite)
            plan = _plan_settings(bundle, site, mirror, overwrite)
            _require_signers_stay(plan, site)
            return plan

        plan = checked_plan()
        bundle.read_files()
        if bundle.signer:
            reporter.say(f"signed by {bundle.signer}")
        elif bundle.is_signed:
            reporter.warn("the bundle's signature was not checked; give --allowed-signers FILE")
        if not site.project and not plan.write:
            bundle.add_to_mirror()
            diffs = _publish(bundle, store, bundle.project, {})
            reporter.warn("there are no settings here, so the locks are only in the mirror")
            if bundle.settings and overwrite is None:
                reporter.say("to get the settings too, use an empty folder or give --overwrite")
            return diffs
        with disk.taking_turns(site.root / LOCKS_GUARD, reporter):
            plan = checked_plan()  # reading a large bundle takes long enough for things to change
            bundle.add_to_mirror()
            return _update_project(bundle, plan, site, store, must_fit=overwrite is not False)


def _require_signers_stay(plan: _SettingsPlan, site: Site) -> None:
    """Raise Error if a bundle would decide who may sign the next one."""
    if site.signers and site.signers.path.resolve() in map(Path.resolve, plan.write):
        raise Error(
            f"the bundle would replace {site.signers.path}, the list of signers",
            hint="keep that list outside the project",
        )


def _require_newer(
    bundle: IncomingBundle, project: Project, mirror: Mirror, overwrite: bool | None
) -> None:
    """Raise Error if the bundle would undo what a newer one brought."""
    present = _present_locks(project.locks)
    changes_settings = bool(
        overwrite and bundle.settings and compare(bundle.settings, project.root, project).different
    )
    changed = {lock.target for lock in bundle.locks if lock != present.get(lock.target)}
    # A target's name changes with its ROCm version, so a new name may be an old lock's too.
    affects_all = changes_settings or not changed <= {target.name for target in project.targets}
    for name, lock in present.items():
        if (affects_all or name in changed) and (newer := mirror.bundled_at(lock)) > bundle.created:
            raise Error(
                f"this bundle is older than the one that brought {name}",
                f"this one: {_shown_time(bundle.created)}",
                f"that one: {_shown_time(newer)}",
                hint="to go back to it, give --allow-older",
            )


def _shown_time(seconds: float) -> str:
    if not seconds:
        return "created by the first release of rocmlock"
    return f"created {datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC"


def _plan_settings(
    bundle: IncomingBundle, site: Site, mirror: Mirror, overwrite: bool | None
) -> _SettingsPlan:
    settings, project = bundle.settings, site.project
    if not settings or overwrite is False:
        return _SettingsPlan()
    found = compare(settings, site.root, project)
    if not overwrite and not project:
        if found.different or not is_vacant(site.root, settings, mirror.location):
            return _SettingsPlan()
    if not overwrite and project and found.different:
        if not _fits(project, bundle.locks):
            raise Error(
                "the bundle's locks do not fit the settings here, and these files differ",
                *found.different,
                hint="give --overwrite to take the bundle's, or --keep-settings to keep these",
            )
        return _SettingsPlan(kept=found.different)
    names_to_write = found.absent + found.different
    return _SettingsPlan(to_write(settings, names_to_write, site.root, project))


def _update_project(
    bundle: IncomingBundle, plan: _SettingsPlan, site: Site, store: LockStore, *, must_fit: bool
) -> list[Diff]:
    """Write the settings and the locks, and say what still keeps `sync` from using them."""
    project, reporter = site.project, store.reporter
    with written(plan.write):
        try:
            project = Project.of(find_settings(site.root), site.environ)
            problems = _problems(project, bundle)
        except UsageError as failure:  # they need something that no bundle carries
            problems = [f"the settings do not work yet: {failure.cause}"]
        else:
            if must_fit:
                _require_fit(project, bundle, problems)
        name = project.name if project else bundle.project
        diffs = _publish(bundle, store, name, _present_locks(site.root / LOCKS))
        folder.write_locks(site.root / LOCKS, bundle.locks)
    for path in plan.write:
        reporter.say(f"wrote {path.relative_to(site.root)}")
    for kept in plan.kept:
        reporter.warn(f"kept {kept}, which differs from the bundle's; --overwrite replaces it")
    if bundle.settings and (plan.write or problems):
        problems += [f"the bundle does not carry {thing}" for thing in bundle.settings.not_carried]
    for problem in problems:
        reporter.warn(problem)
    return diffs


def _publish(
    bundle: IncomingBundle, store: LockStore, project: str, present: dict[str, Lock]
) -> list[Diff]:
    store.publish(bundle.locks, project, replacing=present)
    for lock in bundle.locks:
        store.mirror.transaction().note_bundle(lock, project, bundle.created)
    return [Diff(lock.target, present.get(lock.target), lock) for lock in bundle.locks]


def _present_locks(locks: Path) -> dict[str, Lock]:
    found = ((name, folder.readable_lock(locks / name)) for name in folder.lock_names(locks))
    return {name: lock for name, lock in found if lock}


def _stale(project: Project, locks: Sequence[Lock]) -> list[str]:
    """Say of each lock that does not match its target's settings why it does not."""
    targets = {target.name: target for target in project.targets}
    return [
        f"{lock.target} {why}"
        for lock in locks
        if lock.target in targets and (why := changed_settings(targets[lock.target], lock))
    ]


def _fits(project: Project, locks: Sequence[Lock]) -> bool:
    """Whether some of the locks are for the project's targets, and all of those are current."""
    names = {target.name for target in project.targets}
    return any(lock.target in names for lock in locks) and not _stale(project, locks)


def _require_fit(project: Project, bundle: IncomingBundle, problems: Sequence[str]) -> None:
    """Raise Error unless `sync` would use the locks, or only lacks what no bundle carries."""
    if _fits(project, bundle.locks):
        return
    if _files_of_its_own(project, bundle):
        hint = "delete the files that are not in the bundle, and run this again"
    elif bundle.settings and bundle.settings.not_carried:
        return
    else:
        hint = "make the settings match, or give --keep-settings to write the locks anyway"
    raise Error("the bundle's locks do not fit the settings here", *problems, hint=hint)


def _files_of_its_own(project: Project, bundle: IncomingBundle) -> list[str]:
    """Return the files that the settings read and the bundle lacks, such as a glob's old match."""
    if not bundle.settings:
        return []
    return [name for name in files_read(project) if name not in bundle.settings.files]


def _problems(project: Project, bundle: IncomingBundle) -> list[str]:
    if problems := _stale(project, bundle.locks):
        extra = _files_of_its_own(project, bundle)
        problems += [f"the settings here read {name}, which is not in the bundle" for name in extra]
    names = {target.name for target in project.targets}
    unowned = [lock.target for lock in bundle.locks if lock.target not in names]
    return problems + [f"the settings here have no target {name}" for name in unowned]
