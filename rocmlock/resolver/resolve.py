"""From a request to a set of files, disturbing the old lock as little as possible."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta

from packaging.version import Version

from rocmlock.errors import Blocker, UsageError
from rocmlock.index.candidate import Candidate
from rocmlock.project.platform import Platform
from rocmlock.project.target import RootRequirement, Target
from rocmlock.resolver.explain.conflict import conflict_error
from rocmlock.resolver.finder import OTHER_TAGS, CandidateFinder
from rocmlock.resolver.graph import Conflict, Graph
from rocmlock.resolver.request import Provider, Request
from rocmlock.threads import gather
from rocmlock.wheel.metadata import exact_pin

#: How much older than a companion the core that it pins may be, for a rescue to look for it.
_RESCUE_REACH = timedelta(days=3)

#: A package, and the version or night of it to look for at an unlisted address.
_Probe = tuple[str, Version | date]


@dataclass(frozen=True)
class Resolution:
    """A set of candidates that meets every requirement, and the graph that explains it."""

    graph: Graph
    #: By identifier, with the provided packages that have a version.
    chosen: dict[str, Candidate]

    @property
    def files(self) -> list[Candidate]:
        """What is to be locked, by name."""
        files = (file for file in self.chosen.values() if file.origin != "provided")
        return sorted(files, key=lambda file: file.name)

    @property
    def platform(self) -> Platform:
        """The oldest platform that all its wheels run on, and at least the target's."""
        finder = self.graph.finder
        needs = filter(None, map(finder.platform_of, self.files))
        return max(needs, default=finder.target.platform)

    @property
    def night(self) -> date | None:
        finder = self.graph.finder
        return finder.stack.night_of_set({file.name: finder.night(file) for file in self.files})


def resolve(request: Request, provider: Provider) -> Resolution:
    """Choose a file for every package, or raise a Blocker with the reason."""
    pins = dated_pins(request.target)
    for root, night in pins:
        if request.night and request.night != night:
            raise UsageError(
                f"{root.place} pins {root.requirement}, so the night cannot move",
                hint=f"write plain `{root.name}` there; the lock keeps the night",
            )
    request = replace(request, anchor=pins[0][1] if pins else request.anchor)
    while True:
        try:
            resolution = _with_releases(_least_change(request, provider), request, provider)
        except Conflict as conflict:
            # Unless `platform` is set, it rises, one step at a time, until that works.
            if not (platform := _next_platform(conflict)):
                raise conflict_error(conflict) from None
        else:
            # If one wheel has raised it, no other package need be held back below it.
            if (platform := resolution.platform) <= request.platform:
                return resolution
        request = replace(request, raised_platform=platform)


def _with_releases(resolution: Resolution, request: Request, provider: Provider) -> Resolution:
    """Solve again with a release of each package that fell back to a pre-release, if that works.

    Once the newest numpy is chosen, the only numba that admits it may be an old beta with no cap.
    """
    if releases := resolution.graph.releases_passed_over():
        with suppress(Conflict, Blocker):
            other = _least_change(replace(request, held={**releases, **request.held}), provider)
            if not other.graph.releases_passed_over():
                return other
    return resolution


def _least_change(request: Request, provider: Provider) -> Resolution:
    *earlier, last = _attempts(request, provider)
    for attempt in earlier:
        with suppress(Conflict):
            return resolve_once(attempt, provider)
    return resolve_once(last, provider)


def _next_platform(conflict: Conflict) -> Platform | None:
    """Return the next platform that would give a conflicting requirement another wheel."""
    finder = conflict.graph.finder
    if finder.target.platform_is_set:
        return None
    needs = [
        finder.platform_of(file)
        for dependency in conflict.involved
        if dependency.name not in finder.request.held
        for file in finder.files(dependency.name)
        if finder.rejection(file) == OTHER_TAGS and dependency.admits(file, finder.stack)
    ]
    newer = (need for need in needs if need and need > finder.request.platform)
    return min(filter(finder.target.may_rise_to, newer), default=None)


def resolve_once(request: Request, provider: Provider) -> Resolution:
    """Make one attempt. Raises Conflict, which is not yet explained."""
    return _align_with_core(_solve(request, provider), provider)


def dated_pins(target: Target) -> list[tuple[RootRequirement, date]]:
    """Return the settings' exact pins of nightly builds, each with its night."""
    return [
        (root, night)
        for root in target.all_roots
        if target.stack.may_include(root.name)
        if (pin := exact_pin(root.requirement)) and (night := target.stack.night(root.name, pin))
    ]


def _attempts(request: Request, provider: Provider) -> Iterator[Request]:
    """Yield the requests to try in turn, from the least change to the most."""
    finder = CandidateFinder(request, provider)
    pins = {name: pin for name, pin in _usable_pins(finder).items() if name not in request.held}
    core = pins.get(finder.stack.core) if request.keep_core else None
    if core:
        request = replace(
            request, anchor=finder.night(core), held={core.name: core, **request.held}
        )

    # First, hold the old pins. That needs no page of theirs, so it works with their index gone.
    # An upgrade may have to move any ordinary package, so it holds only a stack that is to stay.
    if request.upgraded:
        pins = {name: pin for name, pin in pins.items() if core and finder.in_stack(pin)}
    if pins and not request.night and not request.use_mirror:
        yield replace(request, held={**pins, **request.held})

    # Then let them move, among the files that the indexes list.
    if not request.use_mirror:
        yield request

    # Last, add the files that only the mirror still has.
    yield replace(request, use_mirror=True)


def _usable_pins(finder: CandidateFinder) -> dict[str, Candidate]:
    """Return the locked files that are to stay, still suit the target, and have the same source."""
    request = finder.request
    pins = [
        pin
        for name, pin in request.locked.items()
        if name in request.preferred and finder.rejection(pin) is None
    ]

    def stays(pin: Candidate) -> bool:
        with suppress(Blocker):  # it is raised again if anything still requires the package
            return finder.is_from_its_source(pin)
        return False

    # With several indexes, each answer takes a request.
    answers = gather(stays, pins) if request.target.general_indexes[1:] else map(stays, pins)
    return {pin.name: pin for pin, is_kept in zip(pins, answers, strict=True) if is_kept}


def _solve(request: Request, provider: Provider) -> Resolution:
    """Solve, and again for as long as probing turns up files that the index does not list."""
    rescued: list[Candidate] = []
    probed: set[_Probe] = set()
    while True:
        graph = Graph(CandidateFinder(request, provider, rescued))
        outcome: Resolution | Conflict
        try:
            outcome = Resolution(graph, graph.solve())
            names = {file.name for file in outcome.files}
        except Conflict as conflict:
            outcome = conflict
            names = {dependency.name for dependency in conflict.involved}
        if request.rescue and request.use_mirror:
            probes = (_unlisted_pins(graph) | _unlisted_nights(graph.finder, names)) - probed
            probed |= probes
            if found := _probe(graph.finder, probes):
                rescued = rescued + found
                continue
        if isinstance(outcome, Conflict):
            raise outcome
        return outcome


def _unlisted_pins(graph: Graph) -> set[_Probe]:
    """Return the exact pins that no listed file meets, and that are worth looking for.

    A nightly's pin is worth it only near the night that was asked for. Otherwise every old
    companion on the page would send for its pruned core.
    """
    finder = graph.finder
    wanted_night = finder.request.night or finder.request.anchor
    probes: set[_Probe] = set()
    for dependency in graph.unmet:
        parent, pin = dependency.parent, exact_pin(dependency.requirement)
        parents_night = None if isinstance(parent, str) else finder.night(parent)
        if parents_night is None:
            is_worth_it = True
        else:
            is_worth_it = bool(wanted_night and abs(parents_night - wanted_night) <= _RESCUE_REACH)
        if pin and is_worth_it:
            probes.add((dependency.name, pin))
    return probes


def _unlisted_nights(finder: CandidateFinder, names: set[str]) -> set[_Probe]:
    """Return those of these stack packages that have no usable file for the night asked for."""
    night = finder.request.night or finder.request.anchor
    if night is None or night == date.max:
        return set()
    probes: set[_Probe] = set()
    for name in names - finder.request.held.keys():
        nights = set(map(finder.night, finder.usable_files(name)))
        if any(nights) and night not in nights:
            probes.add((name, night))
    return probes


def _probe(finder: CandidateFinder, probes: set[_Probe]) -> list[Candidate]:
    def look_for(probe: _Probe) -> list[Candidate]:
        name, wanted = probe
        listed = [
            file
            for file in finder.usable_files(name)
            if file.origin == "index" and finder.in_stack(file)
        ]
        return list(finder.provider.unlisted(listed, wanted))

    return [file for found in gather(look_for, sorted(probes, key=str)) for file in found]


def _align_with_core(resolution: Resolution, provider: Provider) -> Resolution:
    """Solve again with the chosen core held, and each package taking the night nearest to it."""
    finder = resolution.graph.finder
    request, core = finder.request, resolution.chosen.get(finder.stack.core)
    night = finder.night(core) if core else None
    if not core or night in (None, request.anchor):
        return resolution
    if all(finder.night(file) in (None, night) for file in resolution.files):
        return resolution
    preferred = dict(request.preferred)
    if preferred.get(core.name) != core.version:  # the core moved, so the stack's pins are stale
        for file in filter(finder.in_stack, resolution.files):
            preferred.pop(file.name, None)
    again = replace(
        request, anchor=night, held={**request.held, core.name: core}, preferred=preferred
    )
    return replace(_solve(again, provider), graph=resolution.graph)
