"""Whether the locks still match the settings. This reads local files only."""

from rocmlock.errors import Error
from rocmlock.lockfile import folder
from rocmlock.lockfile.lock import Lock, LockInputs
from rocmlock.project.project import LOCKS, Project
from rocmlock.project.target import Target


def staleness(project: Project, target: Target, lock: Lock | None) -> str | None:
    """Say why a target's lock is out of date, or return None if it is current."""
    if lock is None:
        return "has no lock"
    if changed := LockInputs.of(target).differences(lock.inputs):
        return f"was locked with other settings: {', '.join(changed)}"
    if lock.target != target.name:
        return f"was locked as {lock.target}"
    if altered := folder.altered_files(project.locks / target.name, lock):
        return f"has missing or edited files: {', '.join(altered)}"
    return None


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
