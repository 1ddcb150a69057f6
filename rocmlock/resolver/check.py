"""Checking a finished set against the real METADATA of its wheels, without the solver."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import NamedTuple

from rocmlock.errors import Blocker, Error
from rocmlock.index.candidate import Candidate
from rocmlock.progress import plural
from rocmlock.project.target import Target
from rocmlock.resolver.dependencies import (
    Dependency,
    declared_dependencies,
    dependencies_of,
    is_left_out,
    root_dependencies,
)
from rocmlock.wheel.metadata import Metadata, exact_pin

#: How alike two names must be, from 0 to 1, for one to count as a misspelling of the other.
_MISSPELT_FROM = 0.85


@dataclass(frozen=True, kw_only=True)
class Closure:
    """How the packages of a set depend on each other."""

    #: Each package's dependencies, by the names that it uses for them.
    edges: dict[str, set[str]] = field(default_factory=dict)
    #: The groups that lead to each package. None stands for the plain requirements.
    groups: dict[str, set[str | None]] = field(default_factory=dict)
    #: The shortest chain of requirements that leads to each package, as text.
    chains: dict[str, list[str]] = field(default_factory=dict)

    def groups_of(self, name: str) -> tuple[str, ...]:
        """Return the groups that need a package, or none if it is needed without any."""
        groups = self.groups[name]
        return () if None in groups else tuple(sorted(filter(None, groups)))


class Step(NamedTuple):
    """A dependency that the roots lead to."""

    dependency: Dependency
    #: The shortest chain of dependencies that ends in this one.
    chain: tuple[Dependency, ...]
    #: The group whose requirement starts the chain.
    group: str | None


def check(target: Target, files: Mapping[Candidate, Metadata]) -> tuple[Closure, list[str]]:
    """Return how the files depend on each other, and warnings. Raise Error if one is missing."""
    stack, closure, warnings = target.stack, Closure(), []
    chosen = {stack.identifier(file.name): file for file in files}
    for dependency, chain, group in walk(target, files):
        file = chosen.get(stack.identifier(dependency.name))
        if file is None or not dependency.admits(file, stack):
            raise Error(
                f"{dependency}, but the set has {file or 'none'}",
                hint="change the requirement, or the [[build]] entry that made that version",
            )
        if file.name not in closure.chains:
            closure.chains[file.name] = list(map(str, chain))
        closure.groups.setdefault(file.name, set()).add(group)
        if dependency.parent_name and dependency.parent_name != file.name:
            closure.edges.setdefault(dependency.parent_name, set()).add(dependency.name)
        if file.origin == "provided":
            continue
        _refuse_unknown_core(target, file)
        for extra in ("", *dependency.extras):
            if extra and extra not in files[file].extras:
                _refuse_misspelt_extra(dependency, file, extra, files[file].extras)
                warnings.append(f"{file} has no extra `{extra}`")
            for declared in declared_dependencies(target, file, files[file], extra):
                warnings += _broken_by_settings(target, declared, chosen)
    stack.check(chosen, closure.edges)
    return closure, warnings


def unlockable(target: Target, files: Mapping[Candidate, Metadata]) -> Iterator[Error]:
    """Yield an error for each dependency that the solver skipped: on CUDA, or on an address."""
    foreign: dict[str, Step] = {}
    for step in walk(target, files):
        dependency, name = step.dependency, step.dependency.name
        if target.stack.is_foreign(name):
            foreign.setdefault(name, step)
        elif dependency.requirement.url and name not in (*target.sources, *target.builds):
            yield Error(
                f"{dependency.parent} requires {name} from an address of its own choosing",
                hint=f"if you trust it, add `{dependency.text}` to `requirements`",
            )
    if foreign:
        first, *others = foreign
        are = f"{first} and {plural(len(others), 'other')} are" if others else f"{first} is"
        hint = f"add exclude = {json.dumps(sorted(foreign))} to the settings"
        if all(step.dependency.is_root for step in foreign.values()):
            hint = f"remove it from the requirements, or, if it is in someone else's file,\n{hint}"
        whose = target.stack.whose(first)
        cause = f"{are} {whose}, which has no place in a {target.accelerator.name} lock"
        blocker = Blocker(cause, *map(str, foreign[first].chain), hint=hint)
        blocker.droppable = sorted(foreign)
        yield blocker


def walk(target: Target, files: Mapping[Candidate, Metadata]) -> Iterator[Step]:
    """Yield every dependency that the requirements lead to, then those of each group."""
    chosen = {target.stack.identifier(file.name): file for file in files}
    followed_by_all: set[tuple[Candidate, str]] = set()
    for group in (None, *target.groups):
        roots = root_dependencies(target, (r for r in target.requirements if r.group == group))
        pending = [Step(root, (root,), group) for root in roots]
        followed = followed_by_all if group is None else set(followed_by_all)
        for step in pending:
            yield step
            file = chosen.get(target.stack.identifier(step.dependency.name))
            for extra in ("", *step.dependency.extras):
                if file and (file, extra) not in followed:
                    followed.add((file, extra))
                    further = dependencies_of(target, file, files[file], extra)
                    pending += [Step(one, (*step.chain, one), group) for one in further]


def _refuse_misspelt_extra(
    dependency: Dependency, file: Candidate, extra: str, extras: Collection[str]
) -> None:
    """Raise Error if the user asks for an extra that is nearly one of a file's.

    Any other is no error, as with pip: projects drop an extra once it has nothing left to add.
    """
    if dependency.is_root and (near := get_close_matches(extra, extras, 1, _MISSPELT_FROM)):
        hint = f"write `{near[0]}` if you meant that, or drop the extra"
        raise Error(f"{file} has no extra `{extra}`", str(dependency), hint=hint)


def _refuse_unknown_core(target: Target, file: Candidate) -> None:
    """Raise Error if a file needs one build of the core, and the image's has no version."""
    stack, core = target.stack, target.stack.core
    if core not in target.provided or target.provided[core] is not None:
        return
    if stack.is_companion(file.name) and stack.includes(file.name, file.source):
        raise Error(
            f"{file} is built for one {core}, and the image's has no version under `provided`",
            hint=f'write it as "{core}==VERSION", with the version that `pip list` shows there',
        )


def _broken_by_settings(
    target: Target, declared: Dependency, chosen: Mapping[str, Candidate]
) -> Iterator[str]:
    """Yield a warning if the settings leave a declared dependency unmet."""
    stack, name = target.stack, declared.name
    file = chosen.get(stack.identifier(name))
    is_overridden = any(override.name == name for override in target.overrides)
    if name in target.provided:
        if target.provided[name] is None and exact_pin(declared.requirement):
            yield f"{declared}; give the image's version under `provided` to get a match"
    if is_overridden and file and not declared.admits(file, stack):
        yield f"`overrides` will make `pip check` fail: {declared}"
    elif name in target.exclude:
        yield f"`exclude` will make `pip check` fail: {declared}"
    elif declared.parent_name == stack.core and name not in target.provided:
        if is_left_out(target, name):
            yield f"`provided` will make `pip check` fail: {declared}"
