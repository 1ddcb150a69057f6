"""What a user should know about a solution that they did not get."""

from collections.abc import Iterator

from rocmlock.resolve import needs
from rocmlock.resolve.explain import nights_by_package
from rocmlock.resolve.needs import Need
from rocmlock.resolve.resolver import Solution
from rocmlock.resolve.shelf import OTHER_TAGS, SOURCE_ONLY
from rocmlock.rocm import routing
from rocmlock.target import PYPI
from rocmlock.wheel.files import Link


def _needs_in(solution: Solution) -> list[Need]:
    """Those of the settings, then of ordinary packages, then of ROCm packages."""
    shelf = solution.graph.shelf
    found = [Need(wanted.requirement, wanted.place) for wanted in shelf.target.all_wanted]
    for link in sorted(solution.chosen.values(), key=shelf.is_rocm):
        found += needs.needs_of(shelf.target, link, shelf.metadata(link), "")
    return found


def held_back(solution: Solution) -> list[str]:
    """Why the solution is older than the newest night on offer, if it is."""
    graph, shelf, night = solution.graph, solution.graph.shelf, solution.night
    slots = [slot for slot, link in solution.chosen.items() if shelf.night(link)]
    slots = [slot for slot in slots if not routing.is_sdk(slot)] or slots
    last = {slot: max(nights) for slot, nights in nights_by_package(shelf, slots).items()}
    if night is None or (newest := max(last.values(), default=night)) <= night:
        return []
    pins = [
        need
        for need in _needs_in(solution)
        if need.slot in last and not need.admits(shelf.candidates(need.slot)[0])
    ]
    reasons = (
        [f"{need.text} ({need.asker})" for need in pins if isinstance(need.asker, str)]
        or [
            f"{slot}, whose newest build is of {last[slot]}" for slot in last if last[slot] < newest
        ]
        or [f"{link}, which {flaw}" for link, flaw in graph.flaws.items()][:1]
        or [f"{need.asker}, which needs the missing {need.text}" for need in graph.unmet][:1]
        or [f"{need.asker}, which requires {need.text}" for need in pins][:1]
        or ["packages that do not match on the later nights"]
    )
    return [f"held back from {newest} to {night} by {reason}" for reason in reasons[:3]]


def surprises(solution: Solution) -> Iterator[str]:
    """Warnings about the packages that were chosen just now."""
    shelf = solution.graph.shelf
    target, asked = shelf.target, _needs_in(solution)
    for link in solution.links:
        if link.found == "rescued":
            yield f"rescued {link}, which the index no longer lists; its hash was first seen now"
        if link.found != "index" or link.source != PYPI:
            continue
        if target.index and link.name in routing.COMPANIONS and link.name not in target.sources:
            yield (
                f"the ROCm index has no {link.name}, and PyPI's may be for CUDA or unrelated; "
                f'to accept it, set sources.{link.name} = "pypi"'
            )
        if link.name not in shelf.request.preferred:
            yield from _passed_over(solution, link, [n for n in asked if n.name == link.name])


def _passed_over(solution: Solution, link: Link, asked: list[Need]) -> Iterator[str]:
    shelf = solution.graph.shelf
    newer = [
        other
        for other in shelf.files(link.name)
        if other.version > link.version and not other.version.is_prerelease and not other.yanked
        if all(need.admits(other) for need in asked)
    ]
    newest = max((other.version for other in newer), default=None)
    obstacles = {shelf.obstacle(other) for other in newer if other.version == newest}
    if obstacles == {SOURCE_ONLY}:
        yield f"took {link}, since {newest} {SOURCE_ONLY}; a [[build]] entry would build it"
    elif OTHER_TAGS in obstacles and obstacles <= {OTHER_TAGS, SOURCE_ONLY}:
        yield f"took {link}, since {newest} {OTHER_TAGS}; see the `platform` key"
    for need in solution.graph.unmet:
        if isinstance(need.asker, Link) and (need.asker.name, need.asker.version) == (
            link.name,
            newest,
        ):
            if {shelf.obstacle(f) for f in shelf.files(need.name) if need.admits(f)} == {
                SOURCE_ONLY
            }:
                yield f"took {link}, since {need}, which needs a [[build]] entry"
