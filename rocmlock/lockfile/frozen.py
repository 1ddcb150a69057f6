"""`--frozen`: a project whose targets are the locks as they stand, whatever the settings say."""

from collections.abc import Mapping
from dataclasses import replace

from rocmlock.accelerators.accelerator import accelerator_for
from rocmlock.errors import Error, UsageError
from rocmlock.index.source import PYPI, Source
from rocmlock.lockfile import folder
from rocmlock.lockfile.lock import Lock
from rocmlock.project import templates
from rocmlock.project.document import Table
from rocmlock.project.platform import Platform
from rocmlock.project.project import LOCKS, Project
from rocmlock.project.target import Target

#: The keys that no lock records, and that say what a command finds in its environment.
_ENVIRONMENT_KEYS = {"venv", "env", "prune"}


def frozen_project(top: Table, environ: Mapping[str, str]) -> Project:
    """Return the project with one target for each lock.

    The settings still name the mirror and describe the environment. If someone has broken the rest
    of them, a job that was queued before that can run all the same.
    """
    # Once the settings have changed, there is no telling which lock such a table was for.
    needs_tables = any(_ENVIRONMENT_KEYS & table.data.keys() for table in top.tables("target"))
    try:
        project = Project.of(top, environ)
    except UsageError as failure:
        if needs_tables:
            raise
        project = replace(Project.without_targets(top), notices=(failure.cause,))
    else:
        project = replace(project, notices=())
    written = {target.name: target for target in project.targets}
    locks = folder.read_locks(project.locks)
    if not locks:
        raise Error(f"there is no lock in {LOCKS}/", hint="run `rocmlock lock`")
    if needs_tables and (gone := sorted(locks.keys() - written.keys())):
        raise Error(
            f"the settings no longer have {gone[0]}, so its `env` and `venv` are not known",
            hint="restore its [[target]] table, or run `rocmlock lock`",
        )
    targets = (_target_of(name, lock, written.get(name), top) for name, lock in locks.items())
    return replace(project, targets=tuple(targets))


def _target_of(name: str, lock: Lock, written: Target | None, top: Table) -> Target:
    inputs = lock.inputs
    accelerator = accelerator_for(inputs.rocm, inputs.archs, all_devices=inputs.all_devices)
    target = written or Target(
        name=name,
        accelerator=accelerator,
        python=inputs.python,
        index=None,
        pypi=Source(label=PYPI, url=None),
        requirements=(),
        venv=templates.read_venv(top),
        env=templates.read_env(top),
        prune=top.flag("prune", default=True),
    )
    return replace(
        target,
        accelerator=accelerator,
        python=inputs.python,
        platform=Platform.named(inputs.platform),
        groups=tuple(inputs.groups),
    )
