"""Whether the locks still match the settings. This reads local files only."""

from msgspec.structs import replace

from rocmlock.errors import Error
from rocmlock.lockfile import folder
from rocmlock.lockfile.lock import Lock, LockInputs
from rocmlock.project.project import LOCKS, Project
from rocmlock.project.target import Target


def staleness(project: Project, target: Target, lock: Lock | None) -> str | None:
    """Say why a target's lock is out of date, or return None if it is current."""
    if lock is None:
        return "has no lock"
    if why := changed_settings(target, lock):
        return why
    if altered := folder.altered_files(project.locks / target.name, lock):
        return f"has missing or edited files: {', '.join(altered)}"
    return None


def changed_settings(target: Target, lock: Lock) -> str | None:
    """Say how a lock fails to match a target's settings, or return None if it matches."""
    changed = _inputs_to_compare(target, lock).differences(lock.inputs)
    if changed := changed or _broken_rules(target, lock):
        return f"was locked with other settings: {', '.join(changed)}"
    return f"was locked as {lock.target}" if lock.target != target.name else None


def predates_editables(target: Target, lock: Lock) -> str | None:
    """Return the project's name if a lock is from the first release, which read `-e .` as `.`.

    Such a lock stays valid. It does not install the project until `lock` has run again.
    """
    own = (name for name, source in target.sources.items() if source.label == "editable:.")
    return next(own, None) if lock.format == 1 else None


def _inputs_to_compare(target: Target, lock: Lock) -> LockInputs:
    inputs = LockInputs.of(target)
    if not (own := predates_editables(target, lock)):
        return inputs
    return replace(
        inputs,
        requirements=tuple(text for text in inputs.requirements if text.split("[")[0] != own),
        sources={name: label for name, label in inputs.sources.items() if name != own},
        folders={name: digest for name, digest in inputs.folders.items() if name != own},
    )


def _broken_rules(target: Target, lock: Lock) -> list[str]:
    """Return the settings that are not among a lock's inputs, and that it does not obey."""
    broken = []
    if target.platform_is_set and lock.platform not in (None, target.platform):
        broken.append("platform")
    built = [package.name for package in lock.packages if package.build]
    built += [package.name for package in lock.folders]
    if not all(map(target.may_build, built)):
        broken.append("no-build")
    for name, source in target.sources.items():
        package = lock.built_from(source.label) or lock.package(name)
        if package and source.sha256 not in (None, package.upstream_file.sha256):
            broken.append(f"the sha256 of {name}")
    return broken


def orphans(project: Project) -> list[str]:
    """Return the lock folders that no target owns."""
    names = {target.name for target in project.targets}
    found = (path.name for path in project.locks.glob("[!.]*/") if path.is_dir())
    return sorted(name for name in found if name not in names)


def check(project: Project, targets: list[Target]) -> None:
    """Raise one Error that names every stale lock and, for the whole project, every orphan."""
    problems, hints = [], []
    for target in targets:
        if why := staleness(project, target, folder.read_lock(project.locks / target.name)):
            problems.append(f"{target.name} {why}")
    if problems:
        hints.append("run `rocmlock lock`")
    if len(targets) == len(project.targets) and (stray := orphans(project)):
        problems += [f"{LOCKS}/{name} has no target" for name in stray]
        hints.append("remove the folders that have no target")
    if problems:
        raise Error("the locks are out of date", *problems, hint=", then ".join(hints))


def current_lock(project: Project, target: Target) -> Lock:
    """Return a target's lock, or raise Error if it is missing or out of date."""
    lock = folder.read_lock(project.locks / target.name)
    why = staleness(project, target, lock)
    if why or lock is None:
        raise Error(f"{target.name} {why}", hint="run `rocmlock lock`")
    return lock
