"""`nights`: which nights exist, and where. No wheel is downloaded."""

from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

from packaging.requirements import Requirement

from rocmlock.index.candidate import Candidate
from rocmlock.locker.locker import Locker
from rocmlock.locker.provider import NeedsDownload
from rocmlock.lockfile.lock import Lock
from rocmlock.project.target import RootRequirement, Target
from rocmlock.resolver.finder import CandidateFinder
from rocmlock.resolver.night_sets import NightSets
from rocmlock.resolver.request import Request
from rocmlock.resolver.resolve import dated_pins
from rocmlock.threads import gather

Place = Literal["index", "mirror", "both"]


@dataclass(frozen=True, kw_only=True)
class Night:
    """One row of the table."""

    night: date
    #: Where each package's file of that night is, if it has one.
    packages: dict[str, Place | None]
    #: `lock --night` would find a set for this very night.
    complete: bool
    #: It is in `skip-nights`.
    skipped: bool
    locked: bool
    mirrored: bool
    only_in_mirror: bool


def nights(
    target: Target,
    lock: Lock | None,
    locker: Locker,
    since: date = date.min,
    until: date = date.max,
) -> list[Night]:
    """Describe a target's nights, newest first."""
    skipped, target = target.skip_nights, replace(_unpinned(target, lock), skip_nights=frozenset())
    finder = CandidateFinder(
        Request(target=target, use_mirror=True, stack_only=True), locker.provider(target)
    )
    names = dict.fromkeys(root.name for root in target.requirements)
    columns = {name: by_night for name in names if (by_night := _files_by_night(finder, name))}
    sets = NightSets(finder, columns.keys())

    def describe(night: date) -> Night:
        found = {name: by_night.get(night, []) for name, by_night in columns.items()}
        chosen = _matching_set(sets, night, found)
        return Night(
            night=night,
            packages={name: _place(files) for name, files in found.items()},
            complete=bool(chosen),
            skipped=night in skipped,
            locked=lock is not None and lock.night == night,
            mirrored=bool(chosen) and all(_is_mirrored(finder, file) for file in chosen),
            only_in_mirror=any(file.origin == "mirror" for file in chosen),
        )

    dates = {night for by_night in columns.values() for night in by_night}
    return gather(describe, sorted((d for d in dates if since <= d <= until), reverse=True))


def _files_by_night(finder: CandidateFinder, name: str) -> dict[date, list[Candidate]]:
    by_night: dict[date, list[Candidate]] = {}
    source = finder.source(name)
    if source and finder.stack.includes(name, source.label):
        for file in finder.files(name):
            if (night := finder.night(file)) and not finder.rejection(file):
                by_night.setdefault(night, []).append(file)
    return by_night


def _matching_set(
    sets: NightSets, night: date, found: dict[str, list[Candidate]]
) -> list[Candidate]:
    """Return the files that `lock --night` would take, or none if the night is incomplete."""
    try:
        return sets.files_of(night)
    except NeedsDownload:  # the listing is all there is to go by
        return [files[0] for files in found.values()] if all(found.values()) else []


def _is_mirrored(finder: CandidateFinder, file: Candidate) -> bool:
    source = finder.source(file.name)
    held = finder.provider.mirrored(source, file.name) if source else ()
    return any(file.filename == other.filename for other in held)


def _place(files: list[Candidate]) -> Place | None:
    origins = {file.origin for file in files}
    if "index" in origins:
        return "both" if "mirror" in origins else "index"
    return "mirror" if origins else None


def _unpinned(target: Target, lock: Lock | None) -> Target:
    """Drop the target's pins to a night, and add the frameworks that only its packages ask for."""
    stack, pinned = target.stack, [root for root, _ in dated_pins(target)]
    names = [root.name for root in pinned if root in target.requirements]
    for package in lock.packages if lock else ():
        if package.rocm and (package.name == stack.core or stack.is_companion(package.name)):
            names.append(package.name)
    bare = [RootRequirement(Requirement(name), "the lock") for name in names]
    return replace(
        target,
        requirements=(*(root for root in target.requirements if root not in pinned), *bare),
        constraints=tuple(root for root in target.constraints if root not in pinned),
        overrides=tuple(root for root in target.overrides if root not in pinned),
    )
