"""What the user should know or do after an import."""

from collections.abc import Iterator

from rocmlock.accelerators import packages
from rocmlock.accelerators.stamps import release, stamp_of
from rocmlock.importer.hints import version_of
from rocmlock.importer.result import Fact, ImportResult


def about_runs(result: ImportResult) -> Iterator[str]:
    """Name every RUN that the lock replaces, and every one that could undo its work."""
    locked = {entry.install.step for entry in result.entries if not entry.is_constraint}
    for step in result.steps:
        run = f"the RUN at {step.place}"
        if step in locked:
            replaced = f"the pip commands of {run}" if step.has_other_commands else run
            exception = ", except for what was skipped" if step.installs_more else ""
            yield f"the lines of `rocmlock dockerfile` replace {replaced}{exception}"
        elif step.installs_more:
            yield f"{run} installs outside the lock, and may clash with its pins"
        elif step.uninstalls:
            yield f"{run} uninstalls packages; after the lock's lines, it may remove locked ones"
        elif step.has_dropped_entries:
            yield f"{run} installs what the lock leaves out or replaces; remove its pip commands"
    if any(entry.is_folder for entry in result.entries):
        yield "those lines install no folder; add `pip install --no-deps FOLDER` after its COPY"


def about_torch(result: ImportResult, provided: list[Fact]) -> Iterator[str]:
    """Say where torch will come from, where the settings do not make that plain."""
    lines = [entry.line for entry in result.entries if packages.is_rocm_only(entry.name)]
    if any((pin := version_of(li)) and stamp_of(li.root.name, pin).night for li in lines):
        yield "the nightly pins can go after the first `rocmlock lock`: the lock keeps them"
    declared = [line for line in result.declared if line.root.name == packages.TORCH]
    if provided:
        yield (
            f"torch comes from the base image ({provided[0].place}), so it is `provided`, not "
            "locked; list the image's other packages there too"
        )
    elif declared and result.facts.get("provided"):
        yield f"{declared[0].root.place} requires torch, so the lock replaces the base image's"
    elif result.entries and not lines and not declared:
        yield (
            "nothing that was taken names torch; the lock adds it if a package needs it, "
            "unless you list it under `provided`"
        )


def rocm_conflicts(result: ImportResult) -> list[str]:
    """Return a warning for each place that names another ROCm version than the chosen one."""
    best = result.best("rocm")
    return [
        f"{fact.place} says ROCm {fact.value}, but {best.place} says {best.value}"
        for fact in dict.fromkeys(result.facts.get("rocm", []))
        if best and (*release(fact.value), 0)[:3] != (*release(best.value), 0)[:3]
    ]
