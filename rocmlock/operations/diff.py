"""`diff`: the working tree's locks against those at a git ref, or those of two refs."""

import re

from rocmlock.lockfile.diff import Diff, pair
from rocmlock.lockfile.folder import read_locks
from rocmlock.lockfile.history import locks_at, merge_base
from rocmlock.project.project import Project


def diff(project: Project, ref: str) -> list[Diff]:
    """Compare each lock in the working tree with its predecessor at a git ref.

    As in `git diff`, `A..B` compares two commits, and `A...B` shows what B did since they parted.
    """
    if both := re.fullmatch(r"(.*?)(\.\.\.?)(.*)", ref):
        first, second = both[1] or "HEAD", both[3] or "HEAD"
        if both[2] == "...":
            first = merge_base(project, first, second)
        return pair(locks_at(project, first), locks_at(project, second))
    old, new = locks_at(project, ref), read_locks(project.locks)
    targets = {target.name for target in project.targets}
    # The folder of a renamed target often lingers until its successor is committed.
    if new.keys() & targets - old.keys():
        new = {name: lock for name, lock in new.items() if name in targets}
    return pair(old, new)
