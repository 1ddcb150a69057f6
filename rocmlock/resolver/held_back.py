"""Naming each package that is not the newest or the only fitting one, with the reason."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rocmlock.index.candidate import Candidate
from rocmlock.resolver.check import walk
from rocmlock.resolver.dependencies import Dependency, dependencies_of
from rocmlock.resolver.finder import OTHER_TAGS, SOURCE_ONLY, UPLOADED_LATER
from rocmlock.resolver.resolve import Resolution


class HeldBack(NamedTuple):
    text: str
    #: A user would not expect it. The opposite is a dependent's cap within one major version.
    is_surprising: bool


def held_back(resolution: Resolution) -> Iterator[HeldBack]:
    """Yield a line for each newly chosen package that the settings would allow to be newer."""
    finder = resolution.graph.finder
    files = {file: finder.metadata(file) for file in resolution.chosen.values()}
    required = defaultdict(list)
    for dependency in (
        *(step.dependency for step in walk(finder.target, files)),
        *map(Dependency.of, finder.target.constraints + finder.target.overrides),
    ):
        required[dependency.name].append(dependency)
    for file in resolution.files:
        if file.origin == "index" and finder.request.preferred.get(file.name) != file.version:
            yield from _other_builds(resolution, file, required[file.name])
            if not finder.in_stack(file) and (line := _explain(resolution, file, required)):
                yield line


def _other_builds(
    resolution: Resolution, file: Candidate, on_it: Sequence[Dependency]
) -> Iterator[HeldBack]:
    """Yield a line if the stack's index has another build that the user may have meant."""
    finder, name = resolution.graph.finder, file.name
    stack, others = finder.stack, finder.candidates(finder.stack.identifier(name))
    admitted = [c for c in others if c.name == name and all(d.admits(c, stack) for d in on_it)]
    if not finder.in_stack(file):
        own = [f for f in finder.files(name) if finder.in_stack(f) and stack.displaces(f, file)]
        if own:
            newest = stack.newest_first(own)[0]
            reason = finder.rejection(newest) or "does not fit the requirements"
            text = (
                f"took {file} from the general index, "
                f"since the ROCm index's {newest.version} {reason}"
            )
            yield HeldBack(
                text, is_surprising=stack.forbids_fallback(own) or not stack.may_include(name)
            )
        return
    if tied := next((other for other in admitted if stack.are_tied(file, other)), None):
        text = (
            f"took {file}, and nothing tells it from {tied.version}; "
            f"to take that one, require `{name}=={tied.version}`"
        )
        yield HeldBack(text, is_surprising=True)
    newer = [c for c in admitted if not finder.in_stack(c) and c.version > file.version]
    if newer and not stack.may_include(name):
        text = (
            f"took the ROCm index's own {file}, not the general index's {newer[0].version}; "
            f'for that one, set sources.{name} = "pypi"'
        )
        yield HeldBack(text, is_surprising=False)


def _explain(
    resolution: Resolution, file: Candidate, required: Mapping[str, Sequence[Dependency]]
) -> HeldBack | None:
    finder, on_it = resolution.graph.finder, required[file.name]
    newer = [
        other
        for other in finder.files(file.name)
        if other.version > file.version and not other.version.is_prerelease and not other.yanked
        if other.source == file.source and finder.rejection(other) != UPLOADED_LATER
        if all(own.admits(other, finder.stack) for own in on_it if own.is_root)
    ]
    if not newer:
        return None
    newest = max(newer, key=lambda other: other.version)
    is_major = newest.version.major > file.version.major
    uncapped = [other for other in newer if all(d.admits(other, finder.stack) for d in on_it)]
    if not uncapped:
        cap = next(d for d in on_it if not d.admits(newest, finder.stack))
        return HeldBack(f"took {file}, not {newest.version}, since {cap}", is_major)

    version = max(other.version for other in uncapped)
    same_version = [other for other in uncapped if other.version == version]
    usable = [c for c in finder.candidates(file.name) if c.version == version]
    if usable and finder.request.shared.get(file.name) == file.version:
        return HeldBack(f"took {file}, not {version}, as the other targets do", is_major)
    if usable:
        return HeldBack(f"took {file}, since {_own_obstacle(resolution, usable[0], on_it)}", True)
    reasons = {finder.rejection(other) or "" for other in same_version}
    if other_reasons := sorted(reasons - {OTHER_TAGS, SOURCE_ONLY}):
        return HeldBack(f"took {file}, since {version} {other_reasons[0]}", is_major)
    if OTHER_TAGS not in reasons:
        return HeldBack(f"took {file}, since {version} {SOURCE_ONLY}, and `no-build` is set", True)
    text = f"took {file}, since {version} {OTHER_TAGS}"
    if glibc := min(filter(None, map(finder.glibc_of, same_version)), default=None):
        text += f'; it needs platform = "{finder.target.platform_with(glibc)}"'
    return HeldBack(text, True)


def _own_obstacle(resolution: Resolution, newer: Candidate, on_it: Sequence[Dependency]) -> str:
    """Say what, in the metadata of a version that everyone would accept, rules it out."""
    graph, finder = resolution.graph, resolution.graph.finder
    if newer in graph.rejected:
        return f"{newer} {graph.rejected[newer]}"
    metadata = finder.provider.peek(newer)
    extras = sorted({"", *(extra for dependency in on_it for extra in dependency.extras)})
    for extra in extras if metadata else ():
        assert metadata is not None
        for dependency in dependencies_of(finder.target, newer, metadata, extra):
            chosen = resolution.chosen.get(graph.identifier(dependency))
            if chosen and not dependency.admits(chosen, finder.stack):
                return f"{dependency}, and the lock has {chosen}"
            if not chosen and dependency in graph.unmet:
                return f"{dependency}, of which there is no usable version"
    return f"the dependencies of {newer} conflict with the rest of the lock"
