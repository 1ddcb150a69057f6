"""Checking a finished set against the real METADATA of its wheels, without the solver."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from rocmlock.errors import Error
from rocmlock.index.candidate import Candidate
from rocmlock.project.requirements import git_build_entry
from rocmlock.project.target import Target
from rocmlock.resolver.dependencies import (
    Dependency,
    declared_dependencies,
    dependencies_of,
    is_left_out,
    root_dependencies,
)
from rocmlock.wheel.metadata import Metadata, exact_pin


@dataclass
class Closure:
    """What the check learned about a set."""

    #: Each package's dependencies, by the names that it uses for them.
    edges: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    warnings: list[str] = field(default_factory=list)


def check(target: Target, files: Mapping[Candidate, Metadata]) -> Closure:
    """Raise Error unless the files meet every requirement that the roots lead to."""
    stack, closure = target.stack, Closure()
    chosen = {stack.identifier(file.name): file for file in files}
    for dependency, _ in _walk(target, files):
        file = chosen.get(stack.identifier(dependency.name))
        if file is None or not dependency.admits(file, stack):
            raise Error(
                f"{dependency}, but the set has {file or 'none'}",
                hint="change the requirement, or the [[build]] entry that made that version",
            )
        if dependency.parent_name and dependency.parent_name != file.name:
            closure.edges[dependency.parent_name].add(dependency.name)
        if file.origin == "provided":
            continue
        for extra in ("", *dependency.extras):
            if extra and extra not in files[file].extras:
                closure.warnings.append(f"{file} has no extra `{extra}`")
            for declared in declared_dependencies(target, file, files[file], extra):
                closure.warnings += _broken_by_settings(target, declared, chosen)
    stack.check(chosen, closure.edges.get(stack.core, ()))
    return closure


def refuse_unlockable(target: Target, files: Mapping[Candidate, Metadata]) -> None:
    """Raise Error for a dependency that the solver skipped: a CUDA package, or one by address."""
    for dependency, chain in _walk(target, files):
        name, url = dependency.name, dependency.requirement.url
        if target.stack.is_foreign(name):
            keep_out = f'add exclude = ["{name}"] to the settings'
            raise Error(
                f"{name} is part of CUDA, which has no place in a ROCm lock",
                *chain,
                hint="remove that requirement" if dependency.is_root else keep_out,
            )
        if url and name not in (*target.sources, *target.builds):
            cause = f"{dependency.parent} requires {name} from an address of its own choosing"
            if url.startswith("git+"):
                hint = "add the entry above to the settings, and run `rocmlock lock --build`"
                raise Error(cause, *git_build_entry(name, url), hint=hint)
            raise Error(cause, hint=f"if you trust it, add `{dependency.text}` to `requirements`")


def _walk(
    target: Target, files: Mapping[Candidate, Metadata]
) -> Iterator[tuple[Dependency, list[str]]]:
    """Yield every dependency that the roots lead to, with the shortest chain that asks for it."""
    chosen = {target.stack.identifier(file.name): file for file in files}
    pending = [(root, [str(root)]) for root in root_dependencies(target)]
    seen = set()
    for dependency, chain in pending:
        yield dependency, chain
        file = chosen.get(target.stack.identifier(dependency.name))
        for extra in ("", *dependency.extras):
            if file and (file, extra) not in seen:
                seen.add((file, extra))
                further = dependencies_of(target, file, files[file], extra)
                pending += [(one, [*chain, str(one)]) for one in further]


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
