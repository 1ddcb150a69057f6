"""Whether the locks answer the settings. This reads local files only."""

from rocmlock.errors import Error
from rocmlock.lockfile import folder
from rocmlock.lockfile.lock import Asked, Lock
from rocmlock.settings.project import LOCKS, Project
from rocmlock.target import Target


def staleness(project: Project, target: Target, lock: Lock | None) -> str | None:
    if lock is None:
        return "has no lock"
    if changed := Asked.of(target).differences(lock.asked):
        return f"was locked with other settings: {', '.join(changed)}"
    if lock.target != target.name:
        return f"was locked as {lock.target}"
    if altered := folder.altered_files(project.locks / target.name, lock):
        return f"has missing or edited files: {', '.join(altered)}"
    return None


def orphans(project: Project) -> list[str]:
    """Lock folders that no target owns."""
    names = {target.name for target in project.targets}
    found = (path.name for path in project.locks.glob("[!.]*/") if path.is_dir())
    return sorted(name for name in found if name not in names)


def check(project: Project, targets: list[Target]) -> None:
    problems = []
    for target in targets:
        if why := staleness(project, target, folder.read_lock(project.locks / target.name)):
            problems.append(f"{target.name} {why}")
    hints = ["run `rocmlock lock`"] * bool(problems)
    if stray := orphans(project) if len(targets) == len(project.targets) else []:
        problems += [f"{LOCKS}/{name} has no target" for name in stray]
        hints.append("remove the folders that have no target")
    if problems:
        raise Error("the locks are out of date", *problems, hint=", then ".join(hints))


def current_lock(project: Project, target: Target) -> Lock:
    lock = folder.read_lock(project.locks / target.name)
    why = staleness(project, target, lock)
    if why or lock is None:
        raise Error(f"{target.name} {why}", hint="run `rocmlock lock`")
    return lock
