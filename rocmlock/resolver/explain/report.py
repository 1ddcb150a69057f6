"""Telling the user why a resolution is not the one that they may have expected."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import NamedTuple

from rocmlock.errors import Error
from rocmlock.index.candidate import Candidate
from rocmlock.progress import Reporter
from rocmlock.resolver.check import walk
from rocmlock.resolver.dependencies import Dependency, dependencies_of
from rocmlock.resolver.explain.conflict import misnamed_error
from rocmlock.resolver.explain.unmet import nights_by_package
from rocmlock.resolver.finder import OTHER_TAGS, SOURCE_ONLY, UPLOADED_LATER
from rocmlock.resolver.request import Request
from rocmlock.resolver.resolve import Resolution

_MOST_REASONS = 3


def tell(request: Request, resolution: Resolution, reporter: Reporter) -> None:
    """Report what was held back, then the warnings. Raise Error if a choice was a guess."""
    _refuse_blind_choices(resolution)
    _refuse_former_names(request, resolution)
    for note in _night_notes(request, resolution):
        reporter.note(note)
    for line in sorted(held_back(resolution), key=lambda line: line.is_surprising):
        if line.is_surprising:
            reporter.warn(line.text)
        else:
            reporter.note(line.text)
    for warning in _warnings(request, resolution):
        reporter.warn(warning)


def _refuse_blind_choices(resolution: Resolution) -> None:
    """Raise Error for compiled packages that the stack's index could not be asked about.

    That index may have the build for the accelerator. A pure wheel is the same for all of them.
    """
    unasked = resolution.graph.finder.unasked
    names = [
        file.name
        for file in resolution.files
        if file.name in unasked and file.origin == "index"
        if not file.filename.endswith("-any.whl")
    ]
    if names:
        kind = resolution.graph.finder.target.accelerator.name
        lines = "\n".join(f'sources.{name} = "pypi"' for name in names)
        raise Error(
            f"cannot tell whether the {kind} index has its own build of {', '.join(names)}",
            unasked[names[0]].cause,
            hint=f"try again when it answers, or take the general index's with\n{lines}",
        )


def _refuse_former_names(request: Request, resolution: Resolution) -> None:
    """Raise Error if a requirement's former name has led to an older core than the newest."""
    graph, stack = resolution.graph, request.target.stack
    core = resolution.chosen.get(stack.core)
    if not core or core.origin in ("lock", "provided"):
        return
    for root in map(Dependency.of, request.target.requirements):
        if stack.is_former_name(root.name) and (error := misnamed_error(graph, root)):
            hint = f"{error.hint},\nor ask for an older {core.name}, such as {core.version}"
            raise Error(error.cause, *error.facts, hint=hint)


def _warnings(request: Request, resolution: Resolution) -> Iterator[str]:
    """Yield warnings about the packages that were chosen just now."""
    stack = request.target.stack
    yield from stack.warnings(resolution.chosen)
    for file in resolution.files:
        if file.origin == "rescued":
            yield f"rescued {file}, which the index no longer lists; its hash was first seen now"
    finder = resolution.graph.finder
    if unasked := sorted(finder.unasked.keys() & resolution.chosen.keys()):
        yield (
            f"took {', '.join(unasked)} from the general index without knowing whether the "
            f"{stack.accelerator.name} index has its own build: {finder.unasked[unasked[0]].cause}"
        )
    if resolution.platform > request.target.platform:
        needed = resolution.platform
        raisers = [str(file) for file in resolution.files if finder.platform_of(file) == needed]
        yield (
            f"the lock needs {needed.system}, because of {', '.join(raisers)}; "
            "the `platform` key sets a hard limit"
        )
    kept, core = request.preferred.get(stack.core), resolution.chosen.get(stack.core)
    if kept and core and core.version != kept and not request.upgraded:
        yield f"took {core}: {kept} cannot be had for this target; see --night"


def _night_notes(request: Request, resolution: Resolution) -> list[str]:
    """Say why a freely chosen night is not the newest, or not the one asked for."""
    finder, night = resolution.graph.finder, resolution.night
    was_pinned = any(finder.in_stack(f) and f.name in request.preferred for f in resolution.files)
    if not night or was_pinned or finder.request.anchor:
        return []
    notes = _held_back(resolution, night)
    skipped = [s for s in request.target.skip_nights if night < s <= (request.night or date.max)]
    if skipped:
        return [
            f"passed over {', '.join(map(str, sorted(skipped)))}, as `skip-nights` says",
            *notes,
        ]
    if not notes and request.night not in (None, night, date.max):
        return [f"neither index nor mirror has {request.night}; took {night}"]
    return notes


def _dependencies_in(resolution: Resolution) -> list[Dependency]:
    """Return the dependencies of the settings, then of ordinary packages, then of the stack."""
    finder = resolution.graph.finder
    found = list(map(Dependency.of, finder.target.all_roots))
    for file in sorted(resolution.chosen.values(), key=finder.in_stack):
        found += dependencies_of(finder.target, file, finder.metadata(file), "")
    return found


def _held_back(resolution: Resolution, night: date) -> list[str]:
    finder = resolution.graph.finder
    dated = [identifier for identifier, file in resolution.chosen.items() if finder.night(file)]
    dated = [one for one in dated if not finder.stack.is_runtime(one)] or dated
    last_nights = {name: max(nights) for name, nights in nights_by_package(finder, dated).items()}
    newest = max(last_nights.values(), default=night)
    if newest <= night:
        return []
    reasons = _what_holds_back(resolution, last_nights)[:_MOST_REASONS]
    return [f"held back from {newest} to {night} by {reason}" for reason in reasons]


def _what_holds_back(resolution: Resolution, last_nights: dict[str, date]) -> list[str]:
    """Return the likeliest reasons why the newest night was not taken."""
    graph, finder = resolution.graph, resolution.graph.finder
    caps = [
        dependency
        for dependency in _dependencies_in(resolution)
        if (identifier := graph.identifier(dependency)) in last_nights
        and not dependency.admits(finder.candidates(identifier)[0], finder.stack)
    ]
    if own := [f"{cap.text} ({cap.parent})" for cap in caps if cap.is_root]:
        return own
    newest = max(last_nights.values())
    if lagging := {name: night for name, night in last_nights.items() if night < newest}:
        return [f"{name}, whose newest build is of {night}" for name, night in lagging.items()]
    if graph.rejected:
        file, reason = next(iter(graph.rejected.items()))
        return [f"{file}, which {reason}"]
    if graph.unmet:
        return [f"{graph.unmet[0].parent}, which needs the missing {graph.unmet[0].text}"]
    if caps:
        return [f"{caps[0].parent}, which requires {caps[0].text}"]
    return ["packages that do not match on the later nights"]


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
            if finder.in_stack(file) or finder.stack.accelerator.is_needed(file.name):
                continue  # it is no news that the core decides these
            if line := _explain(resolution, file, required):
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
                f"since the {stack.accelerator.name} index's {newest.version} {reason}"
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
            f"took the {stack.accelerator.name} index's own {file}, "
            f"not the general index's {newer[0].version}; "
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
    if needed := min(filter(None, map(finder.platform_of, same_version)), default=None):
        text += f'; it needs platform = "{needed}"'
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
