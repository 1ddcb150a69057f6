"""From a request to a set of files, disturbing the old lock as little as possible."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta

from packaging.version import Version

from rocmlock.errors import UsageError
from rocmlock.resolve import explain
from rocmlock.resolve.graph import Conflict, Graph
from rocmlock.resolve.request import Catalogue, Request
from rocmlock.resolve.shelf import Shelf
from rocmlock.rocm import routing
from rocmlock.rocm.stamps import night_of, stamp_of
from rocmlock.target import Target, Wanted, exact_pin
from rocmlock.threads import gather
from rocmlock.wheel.files import Link

#: How much older than a companion the torch that it pins may be, for a rescue to look for it.
_RESCUE_REACH = timedelta(days=3)


@dataclass(frozen=True)
class Solution:
    graph: Graph
    #: By slot, with the provided packages that have a version.
    chosen: dict[str, Link]

    @property
    def links(self) -> list[Link]:
        links = (link for link in self.chosen.values() if link.found != "provided")
        return sorted(links, key=lambda link: link.name)

    @property
    def night(self) -> date | None:
        return night_of({link.name: self.graph.shelf.night(link) for link in self.links})


def resolve(request: Request, catalogue: Catalogue) -> Solution:
    pins = dated_pins(request.target)
    for wanted, night in pins:
        if request.night and request.night != night:
            raise UsageError(
                f"{wanted.place} pins {wanted.requirement}, so the night cannot move",
                hint=f"write plain `{wanted.name}` there; the lock keeps the night",
            )
    request = replace(request, anchor=pins[0][1] if pins else None)
    *earlier, last = _attempts(request, catalogue)
    for attempt in earlier:
        if solution := solvable(attempt, catalogue):
            return solution
    try:
        return _gather_round_torch(_solve(last, catalogue), catalogue)
    except Conflict as conflict:
        raise explain.conflict_error(conflict) from None


def solvable(request: Request, catalogue: Catalogue) -> Solution | None:
    """One attempt, whose failure needs no explanation."""
    with suppress(Conflict):
        return _gather_round_torch(_solve(request, catalogue), catalogue)
    return None


def dated_pins(target: Target) -> list[tuple[Wanted, date]]:
    return [
        (wanted, night)
        for wanted in target.all_wanted
        if routing.is_rocm_only(wanted.name) or routing.prefers_rocm(wanted.name)
        if (pin := exact_pin(wanted.requirement)) and (night := stamp_of(wanted.name, pin).night)
    ]


def _attempts(request: Request, catalogue: Catalogue) -> Iterator[Request]:
    shelf = Shelf(request, catalogue, [])
    kept = {
        name: link
        for name, link in request.locked.items()
        if name in request.preferred and shelf.obstacle(link) is None
        if (source := shelf.source(name)) and source.label == link.source
    }
    torch = {name: kept[name] for name in kept if name == routing.TORCH and request.keep_torch}
    if torch:
        request = replace(request, anchor=torch[routing.TORCH].stamp.night)
    if request.upgraded:
        kept = {name: link for name, link in kept.items() if torch and shelf.is_rocm(link)}
    if kept and not request.night and not request.use_mirror:
        # This needs no page of a held package, so it works with its index gone.
        yield replace(request, held={**kept, **request.held})
    request = replace(request, held={**torch, **request.held})
    if not request.use_mirror:
        yield request
    yield replace(request, use_mirror=True)


def _solve(request: Request, catalogue: Catalogue) -> Solution:
    """Solve, and again for as long as probing turns up files that the index does not list."""
    rescued: list[Link] = []
    probed: set[tuple[str, Version | date]] = set()
    while True:
        graph = Graph(Shelf(request, catalogue, rescued))
        outcome: Solution | Conflict
        try:
            outcome = Solution(graph, graph.solve())
        except Conflict as conflict:
            outcome = conflict
        wishes = (
            _wishes(graph, outcome) - probed if request.rescue and request.use_mirror else set()
        )
        probed |= wishes
        asks = [(graph.shelf.siblings(name), wish) for name, wish in sorted(wishes, key=str)]
        found = [link for links in gather(lambda a: catalogue.rescued(*a), asks) for link in links]
        if found:
            rescued = rescued + found
        elif isinstance(outcome, Conflict):
            raise outcome
        else:
            return outcome


def _wishes(graph: Graph, outcome: Solution | Conflict) -> set[tuple[str, Version | date]]:
    shelf = graph.shelf
    night = shelf.request.night or shelf.request.anchor
    wishes: set[tuple[str, Version | date]] = set()
    for need in graph.unmet:
        built = shelf.night(need.asker) if isinstance(need.asker, Link) else None
        is_near = not (built and night) or abs(built - night) <= _RESCUE_REACH
        if (pin := exact_pin(need.requirement)) and is_near and (night or not built):
            wishes.add((need.name, pin))
    if isinstance(outcome, Solution):
        names = {link.name for link in outcome.links}
    else:
        names = {need.name for need in outcome.involved}
    for name in names - shelf.request.held.keys() if night and night != date.max else ():
        source = shelf.source(name)
        if night and source and shelf.target.is_rocm(name, source.label):
            nights = {link.stamp.night for link in shelf.files(name) if not shelf.obstacle(link)}
            if night not in nights:
                wishes.add((name, night))
    return wishes


def _gather_round_torch(solution: Solution, catalogue: Catalogue) -> Solution:
    """Give packages that do not pin torch the night nearest to the torch that was chosen."""
    shelf = solution.graph.shelf
    request, torch = shelf.request, solution.chosen.get(routing.TORCH)
    night = torch.stamp.night if torch else None
    if not torch or night in (None, request.anchor):
        return solution
    if all(shelf.night(link) in (None, night) for link in solution.links):
        return solution
    stale = {link.name for link in solution.links if shelf.is_rocm(link)}
    if request.preferred.get(routing.TORCH) == torch.version:
        stale = set()
    again = replace(
        request,
        anchor=night,
        held={**request.held, routing.TORCH: torch},
        preferred={name: pin for name, pin in request.preferred.items() if name not in stale},
    )
    return replace(_solve(again, catalogue), graph=solution.graph)
