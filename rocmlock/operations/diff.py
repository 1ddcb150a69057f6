"""`diff`: the working tree's locks against those at a git ref."""

from rocmlock.lockfile.diff import Diff, pair
from rocmlock.operations.steps.history import current_locks, locks_at
from rocmlock.settings.project import Project


def diff(project: Project, ref: str) -> list[Diff]:
    old, new = locks_at(project, ref), current_locks(project)
    targets = {target.name for target in project.targets}
    # The folder of a renamed target often lingers until its successor is committed.
    if new.keys() & targets - old.keys():
        new = {name: lock for name, lock in new.items() if name in targets}
    return pair(old, new)
