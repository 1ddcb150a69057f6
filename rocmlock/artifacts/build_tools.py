"""Choosing the packages that a source is built with."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement

from rocmlock.errors import Error
from rocmlock.index.candidate import Candidate
from rocmlock.mirror.records import Record
from rocmlock.project.target import RootRequirement, Target
from rocmlock.resolver.request import Request
from rocmlock.wheel.artifact import Artifact

# Any Python that runs rocmlock can run tools chosen for this one, so `rocm` has one key everywhere.
_OLDEST_HOST_PYTHON = "3.11"


def tools_request(
    target: Target, source: Record, pinned: Sequence[Artifact], locked: Mapping[str, Artifact]
) -> Request:
    """Return the request that resolves a source's build environment.

    `pinned` are the tools of its last build. They stay, so that the build key does. `locked` are
    the lock's own wheels so far. The build must see the same stack as they have, and the same
    version of whatever its [[build]] entry `requires`.
    """
    entry = target.builds.get(source.file.name)
    environment = _build_environment(target, source)
    shared = {name: Candidate.locked(file) for name, file in locked.items()} if entry else {}
    named = {root.name for root in entry.requires} if entry else set()
    held = {
        name: candidate
        for name, candidate in shared.items()
        if name in named or environment.stack.includes(name, candidate.source)
    }
    pins = shared | {tool.name: Candidate.locked(tool) for tool in pinned}
    preferred = {name: pin.version for name, pin in pins.items()}
    return Request(target=environment, locked=pins, preferred=preferred, held=held)


def _build_environment(target: Target, source: Record) -> Target:
    """Return a target whose requirements are the source's build requirements."""
    entry = target.builds.get(source.file.name)
    named = entry.requires if entry else ()
    environment = replace(target, constraints=(), overrides=(), builds={})
    if not entry:
        environment = replace(environment, python=_OLDEST_HOST_PYTHON, exclude=frozenset())
    # The image's packages are visible only to a build that asks for one of them.
    if not any(root.name in target.provided for root in named):
        environment = replace(environment, provided={})
    requirements = [
        root
        for root in (*_declared(source), *named)
        if environment.applies(root.requirement) and root.name not in environment.provided
    ]
    return replace(environment, requirements=tuple(requirements))


def _declared(source: Record) -> list[RootRequirement]:
    place = f"the build of {source.file.name}"
    try:
        return [RootRequirement(Requirement(text), place) for text in source.build_requires]
    except InvalidRequirement as failure:
        raise Error(f"{place} asks for {failure}", hint="correct its pyproject.toml") from None
