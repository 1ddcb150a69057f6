"""Choosing the packages that a source is built with."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement

from rocmlock.errors import Blocker
from rocmlock.index.candidate import Candidate
from rocmlock.project.target import RootRequirement, Target
from rocmlock.resolver.request import Request
from rocmlock.wheel.artifact import Artifact

#: Any Python that runs rocmlock can run tools that were chosen for this one.
OLDEST_HOST_PYTHON = "3.11"


def build_requirements(name: str, texts: Iterable[str]) -> list[RootRequirement]:
    """Parse what a source or its backend asks to be built with."""
    place = f"the build of {name}"
    try:
        return [RootRequirement(Requirement(text), place) for text in texts]
    except InvalidRequirement as failure:
        cause = f"{place} asks for {str(failure).splitlines()[0]}"
        raise Blocker(cause, hint="correct its pyproject.toml") from None


def tools_request(
    target: Target,
    python: str,
    name: str,
    requirements: Sequence[RootRequirement],
    pinned: Sequence[Artifact],
    locked: Mapping[str, Artifact],
) -> Request:
    """Return the request that resolves a source's build environment for one Python.

    `pinned` are the tools of its last build. They stay, so that the build key does. `locked` are
    the lock's own wheels so far. The build must see the same stack as they have, and the same
    version of whatever its [[build]] entry `requires`, where that fits.
    """
    entry = target.builds.get(name)
    named = entry.requires if entry else ()
    only_wheels = {name: True for name, only in target.selection.wheels.items() if only}
    environment = replace(
        target,
        python=python,
        groups=(),
        constraints=(),
        overrides=(),
        builds={},
        # A tool is taken from the same indexes. Building each from source would never end.
        selection=replace(target.selection, prereleases={}, wheels=only_wheels, config_settings={}),
        exclude=target.exclude
        if entry
        else frozenset(filter(target.stack.is_foreign, target.exclude)),
        sources={n: source for n, source in target.sources.items() if not source.is_source_tree},
        # The image's packages are visible only to a build that asks for one of them.
        provided=target.provided if any(root.name in target.provided for root in named) else {},
    )
    roots = [
        root
        for root in (*requirements, *named)
        if environment.applies(root.requirement) and root.name not in environment.provided
    ]
    environment = replace(environment, requirements=tuple(roots))
    shared = {name: Candidate.locked(file) for name, file in locked.items()}
    held = {n: pin for n, pin in shared.items() if environment.stack.includes(n, pin.source)}
    for root in named:
        pin = shared.get(root.name)
        if pin and root.requirement.specifier.contains(pin.version, prereleases=True):
            held[root.name] = pin
    pins = shared | {tool.name: Candidate.locked(tool) for tool in pinned}
    preferred = {name: pin.version for name, pin in pins.items()}
    return Request(target=environment, locked=pins, preferred=preferred, held=held)
