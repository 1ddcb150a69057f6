"""`mirror gc`: find the locks that the project still wants, then collect the rest."""

import time
from collections.abc import Collection

from rocmlock.lockfile import history
from rocmlock.mirror.gc import Plan, Roots, collect, excluding_writers, plan
from rocmlock.mirror.mirror import Mirror
from rocmlock.project.project import Project

_DAY = 86400


def gc(
    project: Project,
    mirror: Mirror,
    keep_days: int,
    former_names: Collection[str],
    *,
    delete: bool,
    wait: float,
) -> Plan:
    """Return what gc would delete, and delete it if asked."""
    mirror.require_existing()
    history.require_whole_history(project)
    if not delete:
        return plan(mirror, _roots(project, keep_days, former_names))
    with excluding_writers(mirror, wait) as marker:
        made = plan(mirror, _roots(project, keep_days, former_names))
        collect(mirror, made, marker)
    return made


def _roots(project: Project, keep_days: int, former_names: Collection[str]) -> Roots:
    now = time.time()
    cutoff = now - keep_days * _DAY
    return Roots(
        projects={project.name, *former_names},
        now=now,
        cutoff=cutoff,
        in_worktrees=history.locks_in_every_worktree(project),
        at_git_refs=history.locks_at_every_ref(project),
        in_git_since_cutoff=history.locks_in_git_since(project, cutoff),
    )
