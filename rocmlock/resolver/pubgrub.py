"""The only module that knows nab-resolver.

A package's versions are the positions in its list of candidates, and a range is a set of them.
So any rule that can be tested on a file can be a dependency, whatever PEP 440 can express.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

from nab_resolver.errors import ResolutionError, ResolutionTerminatedError
from nab_resolver.resolver import BaseProvider, Resolver
from nab_resolver.root import ROOT
from nab_resolver.types import IncompatibilityCause

from rocmlock.errors import Error

Node = TypeVar("Node", bound=Hashable)


class Graph(Protocol[Node]):
    """Sets of positions are bit masks."""

    def choose(self, node: Node, allowed: int) -> int | None: ...

    def dependencies(self, node: Node, position: int) -> Mapping[Node, int]: ...

    def priority(self, node: Node, allowed: int) -> Any:
        """Lower is decided first, and so is the last to give way."""


@dataclass
class Unsolvable(Exception, Generic[Node]):
    #: The dependencies that the proof rests on: (node, its positions, dependency).
    #: The node is None for a root.
    edges: list[tuple[Node | None, int, Node]]


def solve(graph: Graph[Node], roots: Mapping[Node, int]) -> dict[Node, int]:
    resolver: Resolver[Node, int] = Resolver(_Provider(graph), range_type=_Positions)
    try:
        return resolver.resolve({node: _Positions(mask) for node, mask in roots.items()})
    except ResolutionTerminatedError as failure:
        cause = f"the resolver gave up: {failure}"
        raise Error(cause, hint="narrow the requirements with `constraints`") from None
    except ResolutionError as failure:
        edges: list[tuple[Node | None, int, Node]] = []
        for clause in failure.incompatibility.walk() if failure.incompatibility else ():
            if clause.cause in (IncompatibilityCause.ROOT, IncompatibilityCause.DEPENDENCY):
                terms: list[Any] = clause.terms
                asker = None if terms[0].package is ROOT else terms[0].package
                edges.append((asker, terms[0].constraint.mask, terms[-1].package))
        raise Unsolvable(edges) from None


class _Relation(NamedTuple):
    is_subset: bool
    is_disjoint: bool


@dataclass(frozen=True, slots=True)
class _Positions:
    """Python's negative integers have endless leading ones, which gives complements for free."""

    mask: int

    @classmethod
    def empty(cls) -> Self:
        return cls(0)

    @classmethod
    def full(cls) -> Self:
        return cls(-1)

    @classmethod
    def singleton(cls, version: int) -> Self:
        return cls(1 << version)

    @property
    def is_empty(self) -> bool:
        return not self.mask

    def __contains__(self, version: int, /) -> bool:
        return bool(self.mask >> version & 1)

    def __and__(self, other: Any) -> Self:
        return type(self)(self.mask & other.mask)

    def __or__(self, other: Any) -> Self:
        return type(self)(self.mask | other.mask)

    def __sub__(self, other: Any) -> Self:
        return type(self)(self.mask & ~other.mask)

    def __invert__(self) -> Self:
        return type(self)(~self.mask)

    def is_subset(self, other: Self) -> bool:
        return not self.mask & ~other.mask

    def is_superset(self, other: Self) -> bool:
        return other.is_subset(self)

    def is_disjoint(self, other: Self) -> bool:
        return not self.mask & other.mask

    def relation(self, other: Self) -> _Relation:
        return _Relation(self.is_subset(other), self.is_disjoint(other))


class _Provider(BaseProvider[Node, int]):
    def __init__(self, graph: Graph[Node]) -> None:
        self._graph = graph

    def choose_version(self, package: Node, version_range: Any) -> int | None:
        return self._graph.choose(package, version_range.mask)

    def has_satisfying_version(self, package: Node, version_range: Any) -> bool:
        return self.choose_version(package, version_range) is not None

    def get_dependencies(self, package: Node, version: int) -> dict[Node, _Positions]:
        masks = self._graph.dependencies(package, version)
        return {node: _Positions(mask) for node, mask in masks.items()}

    def prioritize(
        self, package: Node, version_range: Any, conflict_counts: Any, culprit_counts: Any = None
    ) -> Any:
        return self._graph.priority(package, version_range.mask)

    def widen_decision(self, package: Node, version: int) -> None:
        return None
