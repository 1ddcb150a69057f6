"""The dependency graph as the solver sees it.

A version is a position in a package's list of candidates, and a range of versions is a bit mask
over those positions. Position 0 is the best candidate, and the solver takes the lowest it may.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date
from enum import IntEnum, auto
from functools import partial
from itertools import islice
from typing import NamedTuple

from rocmlock.errors import Blocker
from rocmlock.index.candidate import Candidate
from rocmlock.resolver import pubgrub
from rocmlock.resolver.dependencies import (
    Dependency,
    dependencies_of,
    root_dependencies,
    unfit,
)
from rocmlock.resolver.explain.platforms import no_wheel_error
from rocmlock.resolver.finder import CandidateFinder
from rocmlock.threads import Once

_ANY = -1
_MOST_LOOKAHEAD = 24


class Node(NamedTuple):
    """A package, or one extra of it."""

    identifier: str
    extra: str = ""


#: Every package with a build id depends on one version of this node, so all must agree.
_BUILD = Node("<build>")


class Turn(IntEnum):
    """The order in which packages are decided. An earlier one gets its best version at the
    expense of a later one."""

    ONLY_CHOICE = auto()
    UPGRADED_IN_STACK = auto()
    #: Before the core, because what is built against the core names the one that it needs.
    COMPANION = auto()
    CORE = auto()
    REST_OF_STACK = auto()
    UPGRADED = auto()
    LOCKED = auto()
    NEW = auto()


class Priority(NamedTuple):
    """The solver decides the lowest first."""

    turn: Turn
    #: The night of a companion's best candidate. The one that lags most decides the core.
    night: date
    first_seen: int
    #: An extra goes before its package, which it then pins.
    is_package: bool


class Conflict(Exception):
    """There is no solution. `involved` holds the dependencies that the proof rests on."""

    def __init__(self, graph: "Graph", involved: list[Dependency], mixes_builds: bool) -> None:
        self.graph, self.involved, self.mixes_builds = graph, involved, mixes_builds


class Graph:
    """Answers the solver's questions for one attempt, and remembers what stood in the way."""

    def __init__(self, finder: CandidateFinder) -> None:
        self.finder, self._target, self._stack = finder, finder.target, finder.stack
        #: Dependencies that no candidate meets.
        self.unmet: list[Dependency] = []
        #: Candidates that their metadata ruled out, with the reason.
        self.rejected: dict[Candidate, str] = {}
        #: For each package, the first sdist that could not be built while backtracking.
        self._unbuildable: dict[str, tuple[Candidate, Blocker]] = {}
        self._declared: dict[tuple[Node | None, int], list[Dependency]] = {}
        self._ranges: dict[tuple[Node, int], dict[Node, int]] = {}
        self._root_ranges: dict[Node, int] = {}
        self._solution: dict[Node, int] = {}
        self._ordinary_masks: Once[int] = Once()
        self._first_seen: dict[str, int] = {}
        self._build_positions: dict[str, int] = {}
        self._tried: dict[str, set[Candidate]] = defaultdict(set)
        self._prefetched: set[object] = set()
        #: Whether only the stack's likely partners count, and whether that has cost a candidate.
        self._is_choosy, self._has_passed_over = True, False

    def solve(self) -> dict[str, Candidate]:
        """Return the chosen candidate for each identifier, or raise Conflict."""
        chosen = self._choose_positions()
        solution = {
            node.identifier: self.finder.candidates(node.identifier)[position]
            for node, position in chosen.items()
            if node != _BUILD
        }
        # A version is never given up to avoid a build.
        for identifier, (sdist, blocker) in self._unbuildable.items():
            if identifier in solution and solution[identifier].version < sdist.version:
                raise blocker
        return solution

    def releases_passed_over(self) -> dict[str, Candidate]:
        """Return, for each chosen ordinary pre-release, a release that its dependents admit."""
        allowed = dict(self._root_ranges)
        for parent, position in self._solution.items():
            for node, mask in self.dependencies(parent, position).items():
                if node.identifier != parent.identifier:
                    allowed[node] = allowed.get(node, _ANY) & mask
        releases: dict[str, Candidate] = {}
        for node, position in self._solution.items():
            if node != _BUILD and not node.extra:
                candidates = self.finder.candidates(node.identifier)
                chosen, better = candidates[position], allowed.get(node, 0) & ((1 << position) - 1)
                if chosen.version.is_prerelease and not self.finder.in_stack(chosen):
                    for candidate in map(candidates.__getitem__, _positions(better)):
                        if not candidate.version.is_prerelease:
                            releases.setdefault(chosen.name, candidate)
        return releases

    def identifier(self, dependency: Dependency) -> str:
        return self._stack.identifier(dependency.name)

    def matches(self, dependency: Dependency) -> list[Candidate]:
        """Return the candidates that meet a dependency and the constraints, best first."""
        candidates = self.finder.candidates(self.identifier(dependency))
        return [candidates[position] for position in _positions(self._mask(dependency))]

    def choose(self, node: Node, allowed: int) -> int | None:
        """Return the best allowed position that its metadata does not rule out."""
        if node == _BUILD:
            return next(_positions(allowed))
        candidates = self.finder.candidates(node.identifier)
        allowed &= (1 << len(candidates)) - 1
        for position in _positions(allowed):
            self._read_ahead(node, allowed, position)
            if not (reason := self._metadata_rejection(node, candidates[position])):
                return position
            self.rejected[candidates[position]] = reason
        return None

    def dependencies(self, node: Node, position: int) -> dict[Node, int]:
        """Return the range of each node that this version depends on."""
        if node == _BUILD:
            return {}
        if (node, position) not in self._ranges:
            self._ranges[node, position] = self._find_ranges(node, position)
        return self._ranges[node, position]

    def priority(self, node: Node, allowed: int) -> Priority:
        """Return a node's place in the order of decisions."""
        is_package = not node.extra
        if node == _BUILD or allowed.bit_count() == 1:
            return Priority(Turn.ONLY_CHOICE, date.min, 0, is_package)
        best = self.finder.candidates(node.identifier)[0]
        turn, night = self._turn(best), date.min
        if turn is Turn.COMPANION:
            night = self.finder.night(best) or date.max
        return Priority(turn, night, self._first_seen[node.identifier], is_package)

    def _choose_positions(self) -> dict[Node, int]:
        """Solve with the stack's likely partners, and if they are in the way, with any that fit."""
        roots = root_dependencies(self._target, self._target.requirements)
        while True:
            try:
                self._root_ranges = self._masks(None, 0, roots)
                self._solution = pubgrub.solve(self, self._root_ranges)
                return self._solution
            except pubgrub.Unsolvable as proof:
                if not (self._is_choosy and self._has_passed_over):
                    raise self._conflict(proof.edges) from None
            self._is_choosy = False
            self._ranges.clear()
            self.unmet.clear()

    def _metadata_rejection(self, node: Node, candidate: Candidate) -> str | None:
        """Read a candidate's metadata. Raise Blocker if the first version tried cannot be built.

        A later one that cannot is only rejected, and so are all sdists after it. Otherwise a plain
        conflict would be reported as the failed build of some ancient version.
        """
        tried = self._tried[node.identifier]
        tried.add(candidate)
        older = f", after {len(tried) - 1} other versions" if len(tried) > 1 else ""
        self.finder.provider.progress(f"resolving: at {candidate}{older}")
        if not candidate.is_wheel and node.identifier in self._unbuildable:
            return "cannot be built"
        try:
            if wheels := self.finder.would_be_compiled(candidate):
                raise no_wheel_error(self.finder, [*wheels, candidate]).of(candidate.name)
            reason = unfit(self._target, candidate, self.finder.metadata(candidate))
            return reason or self.finder.metadata_rejection(candidate)
        except Blocker as blocker:
            if len(tried) == 1:
                raise
            self._unbuildable[node.identifier] = candidate, blocker
            return "cannot be built"

    def _turn(self, candidate: Candidate) -> Turn:
        request, name = self.finder.request, candidate.name
        if not self.finder.in_stack(candidate):
            if name in request.upgraded:
                return Turn.UPGRADED
            return Turn.LOCKED if name in request.preferred else Turn.NEW
        if name in request.upgraded and self._stack.core not in request.upgraded:
            return Turn.UPGRADED_IN_STACK
        if self._stack.leads(name):
            return Turn.COMPANION
        return Turn.CORE if name == self._stack.core else Turn.REST_OF_STACK

    def _find_ranges(self, node: Node, position: int) -> dict[Node, int]:
        candidate = self.finder.candidates(node.identifier)[position]
        metadata = self.finder.metadata(candidate)
        declared = dependencies_of(self._target, candidate, metadata, node.extra)
        masks = self._masks(node, position, declared)
        if node.extra:
            package = Node(node.identifier)
            masks[package] = masks.get(package, _ANY) & (1 << position)
        elif self.finder.in_stack(candidate) and (build := self._stack.build_id(candidate)):
            masks[_BUILD] = 1 << self._build_positions.setdefault(build, len(self._build_positions))
        if _holds(masks.get(node, 0), position):
            del masks[node]  # it requires itself, as old sdists of AMD's SDK do
        return masks

    def _masks(
        self, parent: Node | None, position: int, dependencies: Sequence[Dependency]
    ) -> dict[Node, int]:
        dependencies = [one for one in dependencies if self._is_solved_for(one)]
        self._declared[parent, position] = dependencies
        for dependency in dependencies:
            self._prefetch_closure(dependency)
            self._prefetch(("build", dependency.text), partial(self._build_ahead, dependency))
        masks: dict[Node, int] = defaultdict(lambda: _ANY)
        for dependency in dependencies:
            identifier = self.identifier(dependency)
            self._first_seen.setdefault(identifier, len(self._first_seen))
            if not (mask := self._mask(dependency)):
                self.unmet.append(dependency)
            for extra in ("", *dependency.extras):
                masks[Node(identifier, extra)] &= mask
        # The solver leaves an empty range out of its proof, so a position past the last candidate
        # stands in for it.
        return {
            node: mask or 1 << len(self.finder.candidates(node.identifier))
            for node, mask in masks.items()
        }

    def _is_solved_for(self, dependency: Dependency) -> bool:
        name, target, stack = dependency.name, self._target, self._stack
        if name in self.finder.request.ignored:
            return False
        if self.finder.request.stack_only:
            is_known = stack.may_include(name) or name in target.sources or self._is_root(name)
            return stack.is_exclusive(name) or (
                is_known and name not in target.builds and self.finder.source(name) == target.index
            )
        # `check` refuses these two kinds. Solving for them would only backtrack to some ancient
        # version of their parent.
        is_unvetted_url = dependency.requirement.url and name not in (
            *target.sources,
            *target.builds,
        )
        return not (stack.is_foreign(name) or is_unvetted_url)

    def _is_root(self, name: str) -> bool:
        return any(root.name == name for root in self._target.requirements)

    def _mask(self, dependency: Dependency) -> int:
        """Return the positions of the candidates that meet a dependency and the constraints."""
        if self._stack.may_include(dependency.name):
            return self._find_mask(dependency)  # here it matters who asks
        key = dependency.name, str(dependency.requirement.specifier)
        return self._ordinary_masks.get(key, lambda: self._find_mask(dependency))

    def _find_mask(self, dependency: Dependency) -> int:
        identifier, parent = self.identifier(dependency), dependency.parent
        constraints = [
            Dependency.of(constraint)
            for constraint in self._target.constraints
            if self._stack.identifier(constraint.name) == identifier
        ]

        candidates = self.finder.candidates(identifier)
        if len(candidates) > 1 and not self._stack.may_include(dependency.name):
            return _versions_mask(candidates, [dependency, *constraints])

        def is_allowed(candidate: Candidate) -> bool:
            if not dependency.admits(candidate, self._stack):
                return False
            for constraint in constraints:
                is_about_it = constraint.name in (candidate.name, identifier)
                if is_about_it and not constraint.admits(candidate, self._stack):
                    return False
            return True

        allowed = sum(1 << position for position, one in enumerate(candidates) if is_allowed(one))
        if isinstance(parent, str):
            return allowed
        question = parent, dependency.requirement, self.finder.usable_files
        allowed = _narrowed(allowed, candidates, self._stack.partners(*question))
        if not self._is_choosy:
            return allowed
        likely = _narrowed(allowed, candidates, self._stack.likely_partners(*question))
        if likely != allowed:
            self._has_passed_over = True
        return likely

    def _conflict(self, edges: list[tuple[Node | None, int, Node]]) -> Conflict:
        involved = []
        for parent, versions, child in edges:
            for (node, position), declared in self._declared.items():
                if node == parent and (parent is None or _holds(versions, position)):
                    involved += [d for d in declared if self.identifier(d) == child.identifier]
        mixes_builds = any(child == _BUILD for _, _, child in edges)
        return Conflict(self, list(dict.fromkeys(involved)), mixes_builds)

    def _read_ahead(self, node: Node, allowed: int, position: int) -> None:
        """Prefetch the metadata of the next versions: the more have failed, the more of them."""
        candidates = self.finder.candidates(node.identifier)
        count = min(2 * len(self._tried[node.identifier] - {candidates[position]}), _MOST_LOOKAHEAD)
        for later in islice((p for p in _positions(allowed) if p > position), count):
            self._prefetch(candidates[later], partial(self.finder.provider.peek, candidates[later]))

    def _prefetch_closure(self, dependency: Dependency) -> None:
        """Follow the likeliest candidates ahead of the solver, so that their requests overlap."""
        key = self.identifier(dependency), *dependency.extras
        self._prefetch(key, partial(self._follow, dependency))

    def _follow(self, dependency: Dependency) -> None:
        if not self._is_solved_for(dependency) or not (matches := self.matches(dependency)):
            return
        best = matches[0]
        if best.origin != "provided" and (metadata := self.finder.provider.peek(best)):
            for extra in ("", *dependency.extras):
                for further in dependencies_of(self._target, best, metadata, extra):
                    self._prefetch_closure(further)

    def _build_ahead(self, dependency: Dependency) -> None:
        """Start the build that the solver is about to wait for, so that builds run side by side."""
        roots = [Dependency.of(r) for r in self._target.requirements if r.name == dependency.name]
        for candidate in self.matches(dependency):
            if all(root.admits(candidate, self._stack) for root in roots):
                if not candidate.is_wheel and not self.finder.would_be_compiled(candidate):
                    self.finder.metadata(candidate)
                return

    def _prefetch(self, key: object, work: Callable[[], object]) -> None:
        if key not in self._prefetched:
            self._prefetched.add(key)
            self.finder.provider.prefetch(work)


def _versions_mask(candidates: Sequence[Candidate], dependencies: Sequence[Dependency]) -> int:
    """Return the positions of an ordinary package's candidates that meet all the dependencies.

    Only their versions count, and one `filter` is several times faster than asking for each.
    """
    versions = [candidate.version for candidate in candidates]
    positions: Iterable[int] = range(len(versions))
    for dependency in dependencies:
        specifier = dependency.requirement.specifier
        positions = specifier.filter(positions, prereleases=True, key=versions.__getitem__)
    return sum(1 << position for position in positions)


def _narrowed(mask: int, candidates: Sequence[Candidate], test: Callable[[Candidate], bool]) -> int:
    """Return those positions of a mask whose candidates pass a test."""
    return sum(1 << position for position in _positions(mask) if test(candidates[position]))


def _holds(mask: int, position: int) -> bool:
    return bool(mask >> position & 1)


def _positions(mask: int) -> Iterator[int]:
    """Yield the positions in a mask, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
