"""Choosing the packages that a source is built with."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import InvalidRequirement, Requirement

from rocmlock.errors import Blocker
from rocmlock.index.candidate import Candidate
from rocmlock.project.target import BuildEntry, RootRequirement, Target
from rocmlock.resolver.request import Request
from rocmlock.wheel.artifact import Artifact

#: Any Python that runs rocmlock can run tools that were chosen for this one.
OLDEST_HOST_PYTHON = "3.11"


class NeedsTheLock(Exception):
    """A source has to be built against the lock's other wheels, which are not yet chosen."""


def build_requirements(name: str, texts: Iterable[str]) -> list[RootRequirement]:
    """Parse what a source or its backend asks to be built with."""
    place = f"the build of {name}"
    try:
        return [RootRequirement(Requirement(text), place) for text in texts]
    except InvalidRequirement as failure:
        cause = f"{place} asks for {str(failure).splitlines()[0]}"
        raise Blocker(cause, hint="correct its pyproject.toml") from None


def split_off_stack(
    target: Target, requirements: Sequence[RootRequirement]
) -> tuple[list[RootRequirement], list[str]]:
    """Return the ordinary requirements, and the names of those that only the lock can meet."""
    of_stack = [root for root in requirements if target.stack.is_exclusive(root.name)]
    names = [root.name for root in of_stack if target.applies(root.requirement)]
    return [root for root in requirements if root not in of_stack], names


@dataclass(frozen=True, kw_only=True)
class ToolsRequest:
    """What one source asks to be built with, on one Python."""

    name: str
    python: str
    requirements: Sequence[RootRequirement]
    #: The tools of its last build. They stay, so that the build key does.
    pinned: Sequence[Artifact]
    #: The lock's own wheels so far. The build must see the same stack as they have, and the same
    #: version of whatever its [[build]] entry `requires`, where that fits.
    against: Mapping[str, Artifact]
    #: The tools must run on any Python, so that one build serves every target.
    is_portable: bool = False
    #: For a source without an entry, the packages of the stack that it gets from the lock. They are
    #: no part of `requirements`. None for an entry or a folder, whose tools may be anything.
    borrowed: Sequence[str] | None = None

    def with_more(
        self, added: Sequence[RootRequirement], keeping: Sequence[Artifact]
    ) -> "ToolsRequest":
        """Return this request with the requirements that the backend adds."""
        requirements = [*self.requirements, *added]
        return replace(self, requirements=requirements, pinned=[*self.pinned, *keeping])

    def for_borrowed(self, target: Target) -> "ToolsRequest":
        """Return the request for the borrowed packages and all that they need."""
        roots = build_requirements(self.name, self.borrowed or ())
        return replace(self, python=target.python, requirements=roots, pinned=(), is_portable=False)

    def for_resolver(self, target: Target) -> Request:
        """Return the request that resolves these tools from a target's indexes."""
        entry = target.builds.get(self.name)
        named = entry.requires if entry else ()
        environment = _for_tools(target, self.python, entry)
        roots = [
            root
            for root in (*self.requirements, *named)
            if environment.applies(root.requirement) and root.name not in environment.provided
        ]
        environment = replace(environment, requirements=tuple(roots))
        shared = {name: Candidate.locked(file) for name, file in self.against.items()}
        held = {n: pin for n, pin in shared.items() if environment.stack.includes(n, pin.source)}
        for root in named:
            pin = shared.get(root.name)
            if pin and root.requirement.specifier.contains(pin.version, prereleases=True):
                held[root.name] = pin
        pins = shared | {tool.name: Candidate.locked(tool) for tool in self.pinned}
        preferred = {name: pin.version for name, pin in pins.items()}
        return Request(target=environment, locked=pins, preferred=preferred, held=held)


def _for_tools(target: Target, python: str, entry: BuildEntry | None) -> Target:
    """Return a target with the same indexes, and none of the settings that are for its own lock."""
    only_wheels = {name: True for name, only in target.selection.wheels.items() if only}
    # The image's packages are visible only to a build that asks for one of them.
    sees_image = entry is not None and any(r.name in target.provided for r in entry.requires)
    foreign = frozenset(filter(target.stack.is_foreign, target.exclude))
    return replace(
        target,
        python=python,
        groups=(),
        constraints=(),
        overrides=(),
        builds={},
        # Building each tool from source would never end.
        selection=replace(target.selection, prereleases={}, wheels=only_wheels, config_settings={}),
        exclude=target.exclude if entry else foreign,
        sources={n: source for n, source in target.sources.items() if not source.is_source_tree},
        provided=target.provided if sees_image else {},
    )
