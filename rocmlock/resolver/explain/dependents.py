"""Who requires each package of a lock: its dependency graph, inverted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from packaging.requirements import Requirement

from rocmlock.index.candidate import Candidate
from rocmlock.lockfile.lock import Lock
from rocmlock.project.document import PYPROJECT
from rocmlock.project.target import RootRequirement, Target
from rocmlock.resolver.dependencies import Dependency, declared_dependencies, implied_dependencies
from rocmlock.wheel.metadata import Metadata


class Node(NamedTuple):
    """A package, or one of its extras."""

    name: str
    extra: str = ""


@dataclass(frozen=True)
class Edge:
    """A requirement, and the package or the place in the user's files that has it."""

    parent: Node | str
    dependency: Dependency


class Dependents:
    """The requirements on each package. Where `metadata` lacks a wheel, they are only names."""

    def __init__(self, target: Target, lock: Lock, metadata: Mapping[str, Metadata]) -> None:
        self._target, self._lock, self._metadata = target, lock, metadata
        self._edges: dict[str, list[Edge]] = defaultdict(list)
        for root in target.requirements:
            self._add(self._parent_of(root), self._with_real_name(root))
        self._follow_metadata()
        self._add_by_name()

    def of(self, node: Node) -> list[Edge]:
        """Return the requirements that bring in a package or its extra, the user's own first."""
        edges = self._edges.get(node.name, [])
        asking = [edge for edge in edges if node.extra in edge.dependency.extras]
        from_others = [e for e in edges if isinstance(e.parent, str) or e.parent.name != node.name]
        return sorted(asking or from_others, key=lambda e: (isinstance(e.parent, Node), e.parent))

    def _add(self, parent: Node | str, requirement: Requirement) -> None:
        dependency = Dependency(requirement, str(parent))
        edges = self._edges[dependency.name]
        if not any(e.parent == parent and e.dependency.text == dependency.text for e in edges):
            edges.append(Edge(parent, dependency))

    def _parent_of(self, root: RootRequirement) -> Node | str:
        """Return the installed folder that declares a requirement, or else its place."""
        file, _, section = root.place.rpartition(", ")
        for folder in self._lock.folders:
            if file == str(PurePosixPath(folder.path, PYPROJECT)):
                if section == "[project]":
                    return Node(folder.name)
                if section.startswith("extra "):
                    return Node(folder.name, section.removeprefix("extra "))
        return root.place

    def _with_real_name(self, root: RootRequirement) -> Requirement:
        """Return a requirement under the name that its build told, if it was only an address."""
        requirement = Requirement(str(root.requirement))
        if source := self._target.sources.get(root.name):
            requirement.name = self._lock.names_by_origin.get(source.label, requirement.name)
        return requirement

    def _follow_metadata(self) -> None:
        """Add what each wheel requires, by itself and for each extra that something asks of it."""
        pending = [Node(package.name) for package in self._lock.packages]
        asked = [edge.dependency for edges in self._edges.values() for edge in edges]
        for dependency in (*asked, *map(Dependency.of, self._target.overrides)):
            pending += [Node(dependency.name, extra) for extra in dependency.extras]
        followed = set()
        for node in pending:
            if node not in followed:
                followed.add(node)
                for dependency in self._declared_by(node):
                    self._add(node, dependency.requirement)
                    pending += [Node(dependency.name, extra) for extra in dependency.extras]

    def _declared_by(self, node: Node) -> Iterator[Dependency]:
        package, metadata = self._lock.package(node.name), self._metadata.get(node.name)
        if package and metadata:
            file = Candidate.locked(package.original)
            yield from declared_dependencies(self._target, file, metadata, node.extra)
            if not node.extra:
                yield from implied_dependencies(self._target, file, metadata)

    def _add_by_name(self) -> None:
        """Add the edges that only the lock knows: of wheels without metadata, and of backends."""
        lock = self._lock
        by_parent = {p.name: p.dependencies for p in lock.packages}
        by_parent |= {folder.name: folder.dependencies for folder in lock.folders}
        for parent, names in by_parent.items():
            for name in names:
                parents = (edge.parent for edge in self._edges[name])
                if not any(isinstance(one, Node) and one.name == parent for one in parents):
                    self._add(Node(parent), Requirement(name))
        # The lock has no entry for a `.` with dynamic dependencies. It marks those as direct.
        sources = self._target.sources.values()
        if any(source.layout == "folder" and source.install == "none" for source in sources):
            for package in lock.packages:
                parents = (edge.parent for edge in self._edges[package.name])
                if package.direct and not any(map(self._is_users_own, parents)):
                    self._add("this project's build backend", Requirement(package.name))

    def _is_users_own(self, parent: Node | str) -> bool:
        return isinstance(parent, str) or any(f.name == parent.name for f in self._lock.folders)
