"""Direct sources: the repositories, archives and folders that requirements name.

Each is the only candidate for its package, so all are read before resolving begins. That also tells
the names that requirements left out, and the further addresses that these sources require.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement

from rocmlock import urls
from rocmlock.build.tools import NeedsTheLock
from rocmlock.errors import Blocker
from rocmlock.index.candidate import UNKNOWN_VERSION, Candidate
from rocmlock.index.source import Source
from rocmlock.locker.builder import Build, WheelBuilder
from rocmlock.locker.folders import Folder, FolderFacts
from rocmlock.locker.sources import direct_source
from rocmlock.project.lines import parse_line, source_of
from rocmlock.project.target import RootRequirement, Target
from rocmlock.resolver.check import walk
from rocmlock.threads import gather
from rocmlock.wheel.metadata import Metadata, parse_metadata


@dataclass(frozen=True, kw_only=True)
class Direct:
    """What is known of one direct source."""

    candidate: Candidate
    #: None for a source that is built against the lock, and so not yet.
    metadata: Metadata | None = None
    build: Build | None = None
    folder: Folder | None = None
    #: Set once the folder's backend has been asked.
    facts: FolderFacts | None = None


@dataclass
class DirectSources:
    """A target's direct sources by name, and that target with their real names and addresses."""

    target: Target
    found: dict[str, Direct] = field(default_factory=dict)
    blockers: list[Blocker] = field(default_factory=list)


def read_direct_sources(builder: WheelBuilder) -> DirectSources:
    """Build or inspect every direct source of the builder's target, side by side."""
    target, root = builder.target, builder.resources.project.root
    result = DirectSources(target)
    attempted: set[str] = set()
    while names := _unread(result.target, attempted):
        attempted.update(names)
        outcomes = gather(partial(_read, builder.for_target(result.target)), names)
        for name, outcome in zip(names, outcomes, strict=True):
            if isinstance(outcome, Blocker):
                result.blockers.append(outcome)
            else:
                real_name = outcome.candidate.name
                attempted.add(real_name)
                result.found[real_name] = outcome
                result.target = _renamed(result.target, name, real_name)
        result.target = _with_required_addresses(result, target, root)
        result.target = replace(result.target, possible_sources=_not_yet_required(result))
    sources, unused = result.target.sources.items(), result.target.possible_sources
    result.target = replace(result.target, sources={n: s for n, s in sources if n not in unused})
    return result


def _not_yet_required(result: DirectSources) -> frozenset[str]:
    """Return the possible sources that nothing read so far leads to."""
    found = result.found.values()
    if any(one.folder and not one.facts for one in found):
        return frozenset()  # its backend can be asked only after resolving
    steps = walk(result.target, {one.candidate: one.metadata for one in found if one.metadata})
    return result.target.possible_sources - {step.dependency.name for step in steps}


def _unread(target: Target, attempted: set[str]) -> list[str]:
    names = sorted({*target.sources, *target.builds} - attempted - target.exclude)
    return [n for n in names if n not in target.possible_sources and direct_source(target, n)]


def _read(builder: WheelBuilder, name: str) -> Direct | Blocker:
    source = direct_source(builder.target, name)
    try:
        if source and source.layout == "folder":
            return _read_folder(Folder(name, source, builder))
        if builder.needs_the_lock(name):
            return Direct(candidate=Candidate.direct(name))
        build = builder.build(Candidate.direct(name))
    except NeedsTheLock:
        if source is None or source.is_named:
            return Direct(candidate=Candidate.direct(name))
        cause = f"{source.label} needs {builder.borrowed[name][0]} to build, and has no name"
        return Blocker(cause, hint="write the requirement as `NAME @ ADDRESS`").of(name)
    except Blocker as blocker:
        is_guess = source is not None and not source.is_named
        return _asking_for_a_name(blocker, name, builder.target) if is_guess else blocker
    wheel = Candidate.locked(build.record.file)
    candidate = Candidate.direct(wheel.name, wheel.version)
    return Direct(candidate=candidate, metadata=parse_metadata(build.record.metadata), build=build)


def _asking_for_a_name(blocker: Blocker, guess: str, target: Target) -> Blocker:
    """Take a guessed name out of the entry that a blocker shows, since it must be the real one."""
    guessed, blank = target.entry_to_paste(guess)[-1], target.entry_to_paste("NAME")[-1]
    if guessed not in blocker.facts:
        return blocker
    facts = (blank if fact == guessed else fact for fact in blocker.facts)
    hint = "write the requirement as `NAME @ ADDRESS`, with the package's name here and above;\n"
    return Blocker(blocker.cause, *facts, hint=hint + blocker.hint).of(guess)


def _read_folder(folder: Folder) -> Direct:
    inspected = None if folder.stack_tools else folder.inspect({})
    facts = inspected or folder.declared_facts()
    candidate = Candidate.direct(facts.name, facts.version or UNKNOWN_VERSION)
    return Direct(candidate=candidate, metadata=facts.metadata, folder=folder, facts=inspected)


def _renamed(target: Target, guess: str, name: str) -> Target:
    """Replace the name that a nameless requirement went by with the one that its build told."""
    if guess == name:
        return target
    if name in target.sources:
        cause = (
            f"{name} comes from both {target.sources[name].label} and {target.sources[guess].label}"
        )
        raise Blocker(cause, hint="keep one")

    def rename(root: RootRequirement) -> RootRequirement:
        if root.name != guess or root.is_named:
            return root
        requirement = Requirement(str(root.requirement))
        requirement.name = name
        return replace(root, requirement=requirement)

    return replace(
        target,
        requirements=tuple(map(rename, target.requirements)),
        sources={name if key == guess else key: source for key, source in target.sources.items()},
    )


def _with_required_addresses(result: DirectSources, settings: Target, root: Path) -> Target:
    """Add the addresses that direct sources require. As in uv, only they may require one."""
    target = result.target
    files = {one.candidate: one.metadata for one in result.found.values() if one.metadata}
    sources = dict(target.sources)
    for step in walk(target, files):
        dependency, parent = step.dependency, step.dependency.parent_name
        if not dependency.requirement.url or not parent or dependency.name in settings.sources:
            continue
        source = _required_source(dependency.text, parent, sources, root)
        if sources.setdefault(dependency.name, source).label != source.label:
            raise Blocker(
                f"{dependency.name} is required from two addresses",
                sources[dependency.name].label,
                source.label,
                hint="name one of them in `requirements`",
            )
    return replace(target, sources=sources)


def _required_source(text: str, parent: str, sources: Mapping[str, Source], root: Path) -> Source:
    place = f"the metadata of {parent}"
    located = parse_line(text, place, root).located
    assert located is not None
    source = source_of(located, place, root)
    parents_url = sources[parent].url if parent in sources else None
    if urls.local_path(source.url or "") and not urls.local_path(parents_url or ""):
        cause = f"{parent} requires a path on this machine, {text}"
        raise Blocker(cause, hint="if you trust it, add that to `requirements`")
    return source
