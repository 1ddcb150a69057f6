"""Explaining why no file meets one requirement."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, timedelta

from packaging.specifiers import SpecifierSet

from rocmlock.accelerators.sdk import sdk_index
from rocmlock.accelerators.stamps import stamp_of
from rocmlock.accelerators.twin import BUILT_FOR
from rocmlock.errors import Blocker, Error
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import PYPI, Source
from rocmlock.resolver.dependencies import Dependency
from rocmlock.resolver.explain.platforms import no_wheel_error
from rocmlock.resolver.finder import (
    NO_SDIST,
    OTHER_HASH,
    OTHER_STACK,
    OTHER_TAGS,
    RULED_OUT,
    SOURCE_ONLY,
    TOO_NEW,
    UPLOADED_LATER,
    YANKED,
    CandidateFinder,
)
from rocmlock.resolver.graph import Graph
from rocmlock.wheel.metadata import exact_pin

_MOST_VERSIONS = 3
_NEEDS_PYTHON = "requires Python "
_PYTHONS_TO_TRY = 10
#: The hint for a rejection reason, by how the reason starts.
_HINTS = {
    UPLOADED_LATER: "move it later, or ask for an older version",
    OTHER_HASH: "correct the hash or, to set it aside, name the package in `overrides`",
    RULED_OUT: "ask for another version, or take that option out of the project's files",
    YANKED: "pin it exactly to take it anyway",
    "has no device extra": "choose another arch or index",
    NO_SDIST: "remove the entry to take the wheel, or give it `git` and `rev`",
    "has invalid metadata": "pip refuses this wheel too; ask for another version",
}
_MOST_ROWS = 8
_MOST_SPANS = 3


def unmet_error(graph: Graph, dependency: Dependency) -> Blocker:
    """Return an error that names the nearest miss, and what would make it fit."""
    error = _nearest_miss(graph, dependency)
    return Blocker(error.cause, *error.facts, hint=error.hint).of(dependency.name)


def _nearest_miss(graph: Graph, dependency: Dependency) -> Error:
    finder, name, asked = graph.finder, dependency.name, str(dependency)
    source = finder.source(name)
    accelerator = finder.target.accelerator
    if source is None and finder.target.is_from_pypi:
        hint = f'set {accelerator.index_key} = "pytorch-stable", or name its index under `sources`'
        return Error(
            f"the general index has no {accelerator.name} build of {name}", asked, hint=hint
        )
    if source is None:
        cause = f'{name} comes only from a {accelerator.name} index, and `index` is "none"'
        hint = f"choose an index, or list {name} under `provided`"
        if any(root.name == name for root in finder.target.requirements):
            # A requirement replaces the image's package, so listing it as well changes nothing.
            hint = f"choose an index, or move {name} from the requirements to `provided`"
        return Error(cause, asked, hint=hint)
    if matches := graph.matches(dependency):
        reason = graph.rejected[matches[0]]
        return Error(f"{matches[0]} {reason}", asked, hint=_hint_for(finder, reason, dependency))
    if (direct := finder.request.held.get(name)) and direct.origin == "direct":
        hint = "name another revision, or replace that requirement with `overrides`"
        return Error(f"{source.label} is {direct}", asked, hint=hint)
    files = _best_first(finder, name)
    if not files:
        return _no_project(finder, dependency, source)
    admitted = [file for file in files if dependency.admits(file, finder.stack)]
    if any(finder.rejection(file) is None for file in admitted):
        return _ruled_out_by_settings(graph, dependency)
    if ours := [file for file in admitted if finder.rejection(file) != OTHER_STACK]:
        return _unusable(finder, ours, dependency)
    usable = [file for file in files if finder.rejection(file) in (None, TOO_NEW)]
    if admitted and (not usable or source.layout == "file"):
        return _only_other_rocm_versions(finder, source, files)
    if usable:
        return _no_version(finder, dependency, source, usable)
    return _nothing_usable(finder, dependency, source, files)


def _best_first(finder: CandidateFinder, name: str) -> list[Candidate]:
    own = [file for file in finder.files(name) if finder.in_stack(file)]
    general = [file for file in finder.files(name) if not finder.in_stack(file)]
    general.sort(key=lambda file: (not file.version.is_prerelease, file.version), reverse=True)
    return finder.stack.newest_first(own) + general


def why_unavailable(finder: CandidateFinder, dependency: Dependency) -> str | None:
    """Say what is wrong with the best file that a requirement admits, if there is one."""
    for file in _best_first(finder, dependency.name):
        if dependency.admits(file, finder.stack) and finder.rejection(file) != OTHER_STACK:
            same_version = (f for f in finder.files(file.name) if f.version == file.version)
            reasons = {finder.rejection(one) for one in same_version}
            if None in reasons:
                return None
            telling = sorted(filter(None, reasons - {OTHER_TAGS, OTHER_STACK}))
            return f"{file.version} {telling[0] if telling else OTHER_TAGS}"
    return None


def _python_hint(finder: CandidateFinder, needed: SpecifierSet, asked: Dependency | None) -> str:
    """Name the nearest Python that would do, and the package whose version the user can change."""
    own = finder.target.python_version.minor
    minors = range(max(own - _PYTHONS_TO_TRY, 8), own + _PYTHONS_TO_TRY)
    pythons = [f"3.{minor}" for minor in sorted(minors, key=lambda minor: abs(minor - own))]
    # "3.11" stands for 3.11.0, so a bound such as >=3.11.4 is met by naming it in full.
    pythons[1:1] = [s.version for s in needed if s.version.startswith(f"3.{own}.")]
    fitting = next((python for python in pythons if needed.contains(python)), None)
    change = f'set python = "{fitting}"' if fitting else "change `python`"
    if asked and asked.parent_name:
        return f"{change}, or do without this {asked.parent_name}, which needs that version"
    return f"{change}, or ask for another version"


def _hint_for(finder: CandidateFinder, reason: str, asked: Dependency | None) -> str:
    if reason.startswith(BUILT_FOR):
        key = finder.target.accelerator.index_key
        return f'set {key} = "pytorch-stable", or choose the `arch` that it is built for'
    if reason.startswith(_NEEDS_PYTHON):
        return _python_hint(finder, SpecifierSet(reason.removeprefix(_NEEDS_PYTHON)), asked)
    hints = (hint for start, hint in _HINTS.items() if reason.startswith(start))
    return next(hints, "ask for another version")


def _shown(finder: CandidateFinder, source: Source) -> str:
    if finder.provider.offline:
        return "the mirror"
    return "the general index" if source.label == PYPI else source.label


def _no_project(finder: CandidateFinder, dependency: Dependency, source: Source) -> Error:
    name, links = dependency.name, finder.target.selection.links
    cause = f"{_shown(finder, source)} has no {name}"
    if source.layout == "file":
        cause = f"{source.label.removeprefix('path:')} does not exist and is not in the mirror"
        hint = "check the path, or name the mirror with --mirror"
    elif not finder.target.general_indexes and source in (finder.target.pypi, *links):
        cause = f"--no-index is set, and no --find-links has {name}"
        hint = "put its files there, or name its index under `sources`"
    elif finder.provider.offline:
        hint = "lock without --offline, or import a bundle that has it"
    elif source.label == PYPI:
        hint = "check its spelling, or name its index under `sources`"
    elif source in finder.target.general_indexes:
        hint = f'check its spelling, or take it from the general index: sources.{name} = "pypi"'
    elif source.may_be_flat and source != finder.target.index:
        hint = f"check the address in sources.{name}, and that you may read it"
    elif finder.stack.is_runtime(name) and (home := sdk_index(finder.usable_files)):
        hint = f'take it from where the rest of the SDK is:\nsources.{name} = "{home}"'
    elif finder.provider.projects(source):
        hint = f"do without {name}, or name an index that has it under `sources`"
        if not any(root.name == name and root.is_own for root in finder.target.requirements):
            hint = f'add exclude = ["{name}"], or name an index that has it under `sources`'
    elif source.layout == "simple" and finder.provider.is_flat_listing(source):
        hint = "that page is a flat list of files: give it as `find-links`, not as `index`"
    elif versions := [
        v for v in finder.provider.sibling_versions(source) or () if v != source.rocm
    ]:
        hint = f"set `rocm` to a version that has an index: {', '.join(versions)}"
    elif (twin := finder.target.accelerator).is_twin:
        hint = f"check `{twin.index_key}`, and that there is an index for {twin.archs[0]}"
    else:
        rocm = finder.target.accelerator.rocm
        hint = f"check that there is an index for ROCm {rocm}, and that you may read it"
    return Error(cause, str(dependency), hint=hint)


def _ruled_out_by_settings(graph: Graph, dependency: Dependency) -> Error:
    finder, identifier = graph.finder, graph.identifier(dependency)
    facts = [
        f"{constraint.place} sets {constraint.requirement}"
        for constraint in finder.target.constraints
        if finder.stack.identifier(constraint.name) == identifier
    ]
    candidates = finder.candidates(identifier)
    if not facts and any(dependency.admits(candidate, finder.stack) for candidate in candidates):
        has = ", ".join(str(candidate.version) for candidate in candidates[:_MOST_VERSIONS])
        cause = f"no {dependency.name} belongs with {dependency.parent}"
        hint = f"ask for another version of {dependency.parent_name}, or do without it"
        return Error(cause, f"the choices for {dependency.name} begin with {has}", hint=hint)
    cause = f"{dependency.text} conflicts with {'a constraint' if facts else 'what is fixed'}"
    hint = "loosen one of these"
    if not facts and finder.target.provided.get(dependency.name):
        facts = [f"{candidates[0]} is listed under `provided`"]
        hint = f"loosen it, or name {dependency.name} in `requirements` to replace the image's"
    facts = facts or [f"{fixed} is fixed" for fixed in candidates[:1]]
    return Error(cause, str(dependency), *facts, hint=hint)


def _only_other_rocm_versions(
    finder: CandidateFinder, source: Source, files: Sequence[Candidate]
) -> Error:
    if (twin := finder.target.accelerator).is_twin:
        cause = f"{_shown(finder, source)} has no {files[0].name} for {twin.archs[0]}"
        return Error(cause, f"its newest is {files[0]}", hint="choose another index or address")
    versions = sorted({stamp_of(file.name, file.version).rocm for file in files} - {()})
    has = ", ".join(".".join(map(str, version)) for version in versions) or "none"
    cause = (
        f"{_shown(finder, source)} has no {files[0].name} for ROCm {finder.target.accelerator.rocm}"
    )
    facts = f"the ROCm versions that it has: {has}", f"its newest is {files[0]}"
    return Error(cause, *facts, hint="set `rocm` to one" if versions else "choose another index")


def _unusable(
    finder: CandidateFinder, files: Sequence[Candidate], dependency: Dependency | None = None
) -> Error:
    """Say what is wrong with the newest version, through its file that comes nearest to fitting."""
    asked = [str(dependency)] if dependency else []
    in_time = [file for file in files if finder.rejection(file) != TOO_NEW]
    if not in_time:
        cause = f"there is no {files[0].name} on or before {finder.request.night}"
        hint = "see `rocmlock nights` for the choices"
        return Error(cause, nights_on_offer(finder, files), hint=hint)
    newest = in_time[0]
    same_version = [file for file in in_time if file.version == newest.version]
    reasons = {finder.rejection(file) or "" for file in same_version}
    if other := sorted(reasons - {OTHER_TAGS, SOURCE_ONLY}):
        return Error(f"{newest} {other[0]}", *asked, hint=_hint_for(finder, other[0], dependency))
    if OTHER_TAGS in reasons:
        return no_wheel_error(finder, same_version, *asked)
    hint = "add the entry above to let this one be built"
    entry = finder.target.entry_to_paste(newest.name)
    return Error(f"{newest} {SOURCE_ONLY}, and `no-build` is set", *asked, *entry, hint=hint)


def _nothing_usable(
    finder: CandidateFinder, dependency: Dependency, source: Source, files: Sequence[Candidate]
) -> Error:
    """Say that the version is missing, and why no other one would do either."""
    if ours := [file for file in files if finder.rejection(file) != OTHER_STACK]:
        obstacle = _unusable(finder, ours)
    else:
        obstacle = _only_other_rocm_versions(finder, source, files)
    cause = f"{_shown(finder, source)} has no {dependency.text}"
    facts = str(dependency), f"and {obstacle.cause}", *obstacle.facts
    hint = f"{_how_to_ask(dependency, 'a version that it has')}, and\n{obstacle.hint}"
    return Error(cause, *facts, hint=hint)


def _how_to_ask(dependency: Dependency, version: str) -> str:
    """Say how to get another version. Only an override changes what a package requires."""
    return f"ask for {version}" if dependency.is_root else f"put {version} in `overrides`"


def _no_version(
    finder: CandidateFinder, dependency: Dependency, source: Source, files: list[Candidate]
) -> Error:
    stack, name, asked = finder.stack, dependency.name, str(dependency)
    pin, nights = exact_pin(dependency.requirement), sorted(filter(None, map(finder.night, files)))
    if pin and nights:
        if reason := finder.target.accelerator.wrong_version(name, pin, source):
            return Error(f"{name} {pin} {reason}", asked, hint="change `rocm`, or drop the pin")
        pruned = stack.night(name, pin)
        if pruned and pruned <= nights[-1] and pruned not in nights:
            following = next(night for night in nights if night > pruned)
            return Error(
                f"{name} {pin} is no longer on the index and is not in the mirror",
                nights_on_offer(finder, files),
                hint="name the mirror that holds it with --mirror, or drop the pin "
                f"({dependency.parent})\nand run `rocmlock lock --night {following}`",
            )
    versions = list(dict.fromkeys(str(file.version) for file in files))
    facts = [asked, f"it has {', '.join(versions[:_MOST_VERSIONS])}"]
    if len(versions) > _MOST_VERSIONS:
        facts[-1] += f" and {len(versions) - _MOST_VERSIONS} more"
    if nights:
        facts.append(nights_on_offer(finder, files))
    hint = _how_to_ask(dependency, "one of those")
    if stack.is_exclusive(name) and not stack.accelerator.is_twin:
        hint += f"; {name} is never taken from PyPI, whose build is not for ROCm"
    return Error(f"{_shown(finder, source)} has no {dependency.text}", *facts, hint=hint)


def nights_by_package(finder: CandidateFinder, identifiers: Iterable[str]) -> dict[str, set[date]]:
    """Return the usable nights of each of these packages that has any."""
    found = {}
    for identifier in sorted(identifiers):
        if nights := set(filter(None, map(finder.night, finder.candidates(identifier)))):
            found[identifier] = nights
    return found


def night_table(dated: dict[str, set[date]]) -> list[str]:
    """Return a table of which packages have a build on their newest nights."""
    newest = {night for nights in dated.values() for night in sorted(nights)[-3:]}
    rows = ["night       " + "  ".join(dated)]
    for night in sorted(newest, reverse=True)[:_MOST_ROWS]:
        cells = (("yes" if night in dated[name] else "-").ljust(len(name)) for name in dated)
        rows.append(f"{night}  {'  '.join(cells)}".rstrip())
    return rows


def nights_on_offer(finder: CandidateFinder, files: Iterable[Candidate]) -> str:
    """Say which nights of these files the index lists, and which the mirror has."""
    nights: dict[str, set[date]] = defaultdict(set)
    for file in files:
        if night := finder.night(file):
            nights["the index lists" if file.origin == "index" else "the mirror has"].add(night)
    return "; ".join(f"{place} {_spans(found)}" for place, found in sorted(nights.items()))


def _spans(nights: Iterable[date]) -> str:
    runs: list[list[date]] = []
    for night in sorted(nights):
        if runs and night - runs[-1][-1] == timedelta(days=1):
            runs[-1].append(night)
        else:
            runs.append([night])
    if len(runs) > _MOST_SPANS:
        return f"{runs[0][0]} to {runs[-1][-1]}, with gaps"
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else f"{run[0]}" for run in runs)
