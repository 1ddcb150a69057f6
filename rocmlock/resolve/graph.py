"""Packages and extras as the solver sees them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import partial
from itertools import islice
from typing import NamedTuple

from rocmlock.resolve import needs, pubgrub
from rocmlock.resolve.needs import Need
from rocmlock.resolve.shelf import Shelf
from rocmlock.rocm import routing
from rocmlock.target import exact_pin
from rocmlock.wheel.files import Link

_MOST_LOOKAHEAD = 24


class Node(NamedTuple):
    slot: str
    extra: str = ""


#: Every package with a build stamp depends on one version of this, so all must agree.
_BUILD = Node("<build>")


class Conflict(Exception):
    def __init__(self, graph: "Graph", involved: list[Need], mixes_builds: bool) -> None:
        self.graph, self.involved, self.mixes_builds = graph, involved, mixes_builds


class Graph:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf, self._target = shelf, shelf.target
        #: Needs that no candidate meets.
        self.unmet: list[Need] = []
        #: Candidates that their metadata ruled out.
        self.flaws: dict[Link, str] = {}
        self._needs: dict[tuple[Node | None, int], list[Need]] = {}
        self._dependencies: dict[tuple[Node, int], dict[Node, int]] = {}
        self._order: dict[str, int] = {}
        self._builds: dict[str, int] = {}
        self._tries: Counter[str] = Counter()
        self._warmed: set[object] = set()

    def solve(self) -> dict[str, Link]:
        """The chosen file for each slot."""
        try:
            chosen = pubgrub.solve(self, self._masks(None, 0, needs.roots(self._target)))
        except pubgrub.Unsolvable as proof:
            involved = [
                need
                for asker, mask, dependency in proof.edges
                for (node, position), asked in self._needs.items()
                if node == asker and (asker is None or mask >> position & 1)
                for need in asked
                if need.slot == dependency.slot
            ]
            mixes_builds = any(dependency == _BUILD for _, _, dependency in proof.edges)
            raise Conflict(self, list(dict.fromkeys(involved)), mixes_builds) from None
        slots = {node.slot: position for node, position in chosen.items() if node != _BUILD}
        return {slot: self.shelf.candidates(slot)[position] for slot, position in slots.items()}

    def matches(self, need: Need) -> list[Link]:
        candidates = self.shelf.candidates(need.slot)
        return [candidates[position] for position in _positions(self._mask(need))]

    def choose(self, node: Node, allowed: int) -> int | None:
        if node == _BUILD:
            return next(_positions(allowed))
        candidates = self.shelf.candidates(node.slot)
        allowed &= (1 << len(candidates)) - 1
        for position in _positions(allowed):
            # The more of a package's versions have failed, the more are read ahead.
            ahead = min(2 * self._tries[node.slot], _MOST_LOOKAHEAD)
            for later in islice(_positions(allowed >> position << position), 1, 1 + ahead):
                self._soon(candidates[later], partial(self.shelf.catalogue.peek, candidates[later]))
            self._tries[node.slot] += not node.extra and allowed.bit_count() > 1
            if not (flaw := self.shelf.flaw(candidates[position])):
                return position
            self.flaws[candidates[position]] = flaw
        return None

    def dependencies(self, node: Node, position: int) -> dict[Node, int]:
        if node == _BUILD:
            return {}
        if (node, position) not in self._dependencies:
            link = self.shelf.candidates(node.slot)[position]
            asked = needs.needs_of(self._target, link, self.shelf.metadata(link), node.extra)
            masks = self._masks(node, position, asked)
            if node.extra:
                masks[Node(node.slot)] = masks.get(Node(node.slot), -1) & 1 << position
            elif link.stamp.build and self.shelf.is_rocm(link):
                masks[_BUILD] = 1 << self._builds.setdefault(link.stamp.build, len(self._builds))
            if masks.get(node, 0) >> position & 1:  # old `rocm` sdists require themselves
                del masks[node]
            self._dependencies[node, position] = masks
        return self._dependencies[node, position]

    def priority(self, node: Node, allowed: int) -> tuple[int, date, int, bool]:
        """The companion that lags most goes first: its pin names the newest possible torch."""
        if node == _BUILD or allowed.bit_count() == 1:
            return 0, date.min, 0, not node.extra
        request, best = self.shelf.request, self.shelf.candidates(node.slot)[0]
        upgraded = best.name in request.upgraded
        if not self.shelf.is_rocm(best):
            rank = 5 if upgraded else 6 if best.name in request.preferred else 7
        elif upgraded and routing.TORCH not in request.upgraded:
            rank = 1
        else:
            rank = 2 if routing.follows_torch(node.slot) else 3 if node.slot == routing.TORCH else 4
        newest = (self.shelf.night(best) or date.max) if rank == 2 else date.min
        return rank, newest, self._order[node.slot], not node.extra

    def _masks(self, node: Node | None, position: int, asked: Sequence[Need]) -> dict[Node, int]:
        asked = [need for need in asked if self._counts(need)]
        self._needs[node, position] = asked
        for need in asked:
            self._warm(need)
        masks: dict[Node, int] = defaultdict(lambda: -1)
        for need in asked:
            self._order.setdefault(need.slot, len(self._order))
            if not (mask := self._mask(need)):
                self.unmet.append(need)
            for extra in ("", *need.extras):
                masks[Node(need.slot, extra)] &= mask
        # An empty range would drop out of the proof. One past the last candidate stays in it.
        return {n: mask or 1 << len(self.shelf.candidates(n.slot)) for n, mask in masks.items()}

    def _counts(self, need: Need) -> bool:
        name, target = need.name, self._target
        if self.shelf.request.rocm_only:
            return routing.is_rocm_only(name) or (
                (routing.prefers_rocm(name) or name in target.sources)
                and name not in target.builds
                and self.shelf.source(name) == target.index
            )
        # The check reports these. Solving for them would only backtrack to some ancient version.
        is_direct = need.requirement.url and name not in (*target.sources, *target.builds)
        return not (needs.is_forbidden(target, name) or is_direct)

    def _mask(self, need: Need) -> int:
        limits = [Need(w.requirement, w.place) for w in self._target.constraints]
        limits = [limit for limit in limits if limit.slot == need.slot]
        mask = 0
        for position, link in enumerate(self.shelf.candidates(need.slot)):
            if need.admits(link) and _is_same_line(need, link):
                mask |= (
                    all(c.admits(link) for c in limits if c.name in (link.name, need.slot))
                    << position
                )
        return mask

    def _soon(self, key: object, work: Callable[[], object]) -> None:
        if key not in self._warmed:
            self._warmed.add(key)
            self.shelf.catalogue.soon(work)

    def _warm(self, need: Need) -> None:
        """Follow the likeliest candidates ahead of the solver, so that their requests overlap."""
        self._soon((need.slot, *need.extras), partial(self._follow, need))

    def _follow(self, need: Need) -> None:
        for link in self.matches(need)[:1] if self._counts(need) else ():
            metadata = None if link.found == "provided" else self.shelf.catalogue.peek(link)
            for extra in ("", *need.extras):
                for further in (
                    needs.needs_of(self._target, link, metadata, extra) if metadata else ()
                ):
                    self._warm(further)


def _is_same_line(need: Need, link: Link) -> bool:
    asker = need.asker
    if isinstance(asker, str) or link.name != routing.TORCH or exact_pin(need.requirement):
        return True
    return not asker.stamp.build or routing.pairs_with_torch(
        asker.name, asker.version, link.version
    )


def _positions(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
