"""Turning the solver's proof of a conflict into the few lines that matter."""

from collections import defaultdict

from rocmlock.errors import Blocker, Error
from rocmlock.index.candidate import Candidate
from rocmlock.resolver.dependencies import Dependency, dependencies_of
from rocmlock.resolver.explain.unmet import (
    night_table,
    nights_by_package,
    unmet_error,
    why_unavailable,
)
from rocmlock.resolver.finder import CandidateFinder
from rocmlock.resolver.graph import Conflict, Graph

_MOST_LINES = 8


class Unsatisfiable(Blocker):
    """No set of files meets the requirements."""


def conflict_error(conflict: Conflict) -> Blocker:
    """Return the error that best explains a conflict."""
    error = _explain(conflict)
    package = error.package if isinstance(error, Blocker) else None
    return Unsatisfiable(error.cause, *error.facts, hint=error.hint).of(package)


def _explain(conflict: Conflict) -> Error:
    graph, finder, involved = conflict.graph, conflict.graph.finder, conflict.involved
    identifiers = list(dict.fromkeys(map(graph.identifier, involved)))
    rivals = _rival_roots(conflict, identifiers)
    for dependency in () if rivals else sorted(involved, key=lambda d: not d.is_root):
        if misnamed := misnamed_error(graph, dependency):
            return misnamed
    unmet = [d for d in involved if all(match in graph.rejected for match in graph.matches(d))]
    unmet.sort(key=lambda dependency: _parents_rank(finder, dependency))
    if unmet and (unmet[0].is_root or _is_hopeless(graph, unmet[0])):
        return unmet_error(graph, unmet[0])

    held_core = finder.request.held.get(finder.stack.core)
    for identifier in identifiers:
        for candidate in finder.candidates(identifier):
            if candidate.origin == "provided" or candidate is held_core:
                return _clash_with_fixed(conflict, candidate)

    if rivals:
        return Error(
            f"{' and '.join(rivals)} install the same files, so a lock can hold only one",
            *(str(d) for d in involved if d.is_root and d.name in rivals),
            hint=f"drop them from the requirements: {finder.stack.core} brings the right one",
        )

    dated = nights_by_package(finder, identifiers)
    has_no_common_night = len(dated) > 1 and not set.intersection(*dated.values())
    if has_no_common_night and len(dated) == len(identifiers):
        return Error(
            f"no night has a matching set of {', '.join(dated)}",
            *night_table(dated),
            *_chains(conflict)[:3],
            hint="drop a package or a pin, or try another ROCm version or Python",
        )

    # Every version of one package needs something that is not there.
    missing = set(map(graph.identifier, unmet))
    others = [d for d in involved if d not in unmet and not _only_names(graph, d, missing)]
    if len(missing) == 1 and len(others) <= 1:
        return unmet_error(graph, unmet[0])
    return Error(
        "the requirements conflict",
        *_chains(conflict),
        hint="loosen one of these, or replace what a package asks for with `overrides`",
    )


def _rival_roots(conflict: Conflict, identifiers: list[str]) -> list[str]:
    """Return the names under which the user asks for one package, if there are several."""
    roots = [dependency for dependency in conflict.involved if dependency.is_root]
    for identifier in identifiers:
        names = {root.name for root in roots if conflict.graph.identifier(root) == identifier}
        if len(names) > 1:
            return sorted(names)
    return []


def misnamed_error(graph: Graph, dependency: Dependency) -> Error | None:
    """Return an error if the best core knows the required package by another name."""
    if not (cores := _cores_name_for(graph, dependency)):
        return None
    name, stack = dependency.name, graph.finder.stack
    cause = f"{name} and {cores.name} install the same files, so a lock can hold only one"
    if stack.is_former_name(name):
        cause = f"{name} was renamed to {cores.name}"
    way = "remove that line" if dependency.is_root else f'add exclude = ["{name}"]'
    hint = f"{way}: {stack.core} brings its own {cores.name}"
    return Error(cause, str(dependency), str(cores), hint=hint)


def _cores_name_for(graph: Graph, dependency: Dependency) -> Dependency | None:
    """Return the best core's requirement on the same package, if that uses another name."""
    finder, identifier = graph.finder, graph.identifier(dependency)
    target, core = finder.target, finder.stack.core
    if dependency.name == identifier or dependency.parent_name == core:
        return None
    best = next(
        (file for file in finder.candidates(core) if target.admits(core, file.version)), None
    )
    if not best or best.origin == "provided" or not (metadata := finder.provider.peek(best)):
        return None
    for cores in dependencies_of(target, best, metadata, ""):
        if graph.identifier(cores) == identifier and cores.name != dependency.name:
            return cores
    return None


def _only_names(graph: Graph, dependency: Dependency, identifiers: set[str]) -> bool:
    """Whether the user asks for one of these packages, at any version."""
    is_open = dependency.is_root and not dependency.requirement.specifier
    return is_open and graph.identifier(dependency) in identifiers


def _parents_rank(finder: CandidateFinder, dependency: Dependency) -> int:
    """Return a key that sorts the user's requirements first, then those of the best versions."""
    parent = dependency.parent
    if isinstance(parent, str):
        return -1
    return finder.candidates(finder.stack.identifier(parent.name)).index(parent)


def _is_hopeless(graph: Graph, dependency: Dependency) -> bool:
    """Whether the fault lies with the required package's own files, not with the range."""
    candidates = graph.finder.candidates(graph.identifier(dependency))
    return all(candidate in graph.rejected for candidate in candidates) or any(
        match in graph.rejected for match in graph.matches(dependency)
    )


def _clash_with_fixed(conflict: Conflict, fixed: Candidate) -> Error:
    if fixed.origin == "provided":
        return Error(
            f"the lock would conflict with {fixed}, which is listed under `provided`",
            *_chains(conflict),
            hint=f"loosen these, or name {fixed.name} in `requirements` to replace the image's",
        )
    return Error(
        f"the requirements cannot be met with the locked {fixed}",
        *_chains(conflict),
        hint=f"let it move with `rocmlock lock --upgrade-package {fixed.name}`",
    )


def _chains(conflict: Conflict) -> list[str]:
    """Return one line for each pair of packages, with the newest version that has a say."""
    graph, finder = conflict.graph, conflict.graph.finder
    pairs = defaultdict(list)
    for dependency in sorted(conflict.involved, key=lambda d: (_parents_rank(finder, d), str(d))):
        # That the user asks for a package at any version is no news.
        if not dependency.is_root or dependency.requirement.specifier:
            pairs[dependency.parent_name or dependency, dependency.name].append(dependency)
    lines = []
    for newest, *older in pairs.values():
        line = str(newest)
        matches, candidates = graph.matches(newest), finder.candidates(graph.identifier(newest))
        held = finder.request.held.get(newest.name)
        if not matches and not held:
            reason = why_unavailable(finder, newest)
            line += f", and {reason}" if reason else ", which is not available"
        elif not matches and held and held.origin == "direct":
            line += f", and its source has {held.version}"
        elif not newest.requirement.specifier and len(matches) < len(candidates):
            line += f", and belongs with {matches[0].version if matches else 'another'}"
        lines.append(f"{line} (and {len(older)} older)" if older else line)
    identifiers = set(map(graph.identifier, conflict.involved))
    for root in finder.target.constraints + finder.target.overrides:
        if finder.stack.identifier(root.name) in identifiers:
            lines.append(f"{root.place} sets {root.requirement}")
    lines += [f"{file} {reason}" for file, reason in list(graph.rejected.items())[:1]]
    if conflict.mixes_builds:
        lines += [*_builds_on_offer(conflict), "ROCm packages must all come from one build"]
    lines = lines or [str(dependency) for dependency in conflict.involved]
    if len(lines) > _MOST_LINES:
        return [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more"]
    return lines


def _builds_on_offer(conflict: Conflict) -> list[str]:
    """Return a line for each conflicting package with its best version, which shows its build."""
    graph, stack = conflict.graph, conflict.graph.finder.stack
    best: dict[str, tuple[Candidate, Dependency]] = {}
    for dependency in sorted(conflict.involved, key=lambda d: _parents_rank(graph.finder, d)):
        for match in graph.matches(dependency)[:1]:
            best.setdefault(match.name, (match, dependency))
    return [
        f"the best {name} is {file.version}"
        for name, (file, dependency) in sorted(best.items())
        # A pin of the whole version already shows the build.
        if stack.build_id(file) and str(file.version) not in dependency.text
    ]
