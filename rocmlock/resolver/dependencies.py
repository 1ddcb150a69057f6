"""What a package depends on for a target, once markers and the settings are applied."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rocmlock.accelerators.stack import Stack
from rocmlock.index.candidate import UNKNOWN_VERSION, Candidate
from rocmlock.project.target import RootRequirement, Target
from rocmlock.wheel.metadata import Metadata, name_of


@dataclass(frozen=True)
class Dependency:
    """A requirement, and who has it."""

    requirement: Requirement
    #: The package that requires it, or the place in the settings.
    parent: Candidate | str

    @classmethod
    def of(cls, root: RootRequirement) -> "Dependency":
        return cls(root.requirement, root.place)

    def __str__(self) -> str:
        return f"{self.parent} {'asks for' if self.is_root else 'requires'} {self.text}"

    @property
    def is_root(self) -> bool:
        """Whether the user wrote it."""
        return isinstance(self.parent, str)

    @property
    def parent_name(self) -> str | None:
        return None if isinstance(self.parent, str) else self.parent.name

    @cached_property
    def name(self) -> str:
        return name_of(self.requirement)

    @property
    def extras(self) -> list[str]:
        return sorted(map(canonicalize_name, self.requirement.extras))

    @property
    def text(self) -> str:
        """The requirement without its marker."""
        return str(self.requirement).partition(";")[0].strip()

    def admits(self, candidate: Candidate, stack: Stack) -> bool:
        """Whether a candidate satisfies the requirement."""
        if candidate.version == UNKNOWN_VERSION:
            return True
        version = stack.version_as(candidate, self.name, self.parent_name)
        if version is None:
            return False
        return self.requirement.specifier.contains(version, prereleases=True)


def root_dependencies(target: Target, roots: Iterable[RootRequirement]) -> list[Dependency]:
    """Return some of the target's requirements, with its overrides applied."""
    return [one for root in roots for one in _overridden(target, Dependency.of(root))]


def declared_dependencies(
    target: Target, candidate: Candidate, metadata: Metadata, extra: str
) -> list[Dependency]:
    """Return what a file's metadata requires for one extra, or for none if that is empty.

    The device extras that the target's GPUs select count as part of it, and replace one that
    asks for every GPU.
    """
    extras = target.stack.extras_for(candidate, metadata, extra)
    return [
        Dependency(requirement, candidate)
        for requirement in metadata.requires
        if any(_applies(target, requirement, one) for one in extras)
        if not (extra and _applies(target, requirement, ""))
    ]


def implied_dependencies(
    target: Target, candidate: Candidate, metadata: Metadata
) -> list[Dependency]:
    """Return what a file needs although its metadata does not say so for this target."""
    stated = tuple(one for one in metadata.requires if _applies(target, one, ""))
    implied = target.stack.implied_requirements(candidate, replace(metadata, requires=stated))
    return [Dependency(requirement, candidate) for requirement in implied]


def dependencies_of(
    target: Target, candidate: Candidate, metadata: Metadata, extra: str
) -> list[Dependency]:
    """Return the declared and implied dependencies, after `exclude`, `provided` and `overrides`."""
    own = declared_dependencies(target, candidate, metadata, extra)
    if not extra and candidate.origin != "provided":
        own += implied_dependencies(target, candidate, metadata)
    dependencies = []
    for declared in own:
        if not is_left_out(target, declared.name):
            dependencies += _overridden(target, declared)
    return dependencies


def unfit(target: Target, candidate: Candidate, metadata: Metadata) -> str | None:
    """Say why a file's metadata shows that it is not for the target's GPUs, unless allowed."""
    if candidate.name in target.allow_missing_arch:
        return None
    return target.stack.unfit(candidate, metadata, partial(_applies, target))


def is_left_out(target: Target, name: str) -> bool:
    """Whether requirements on a package are dropped: it is excluded, or provided at any version."""
    is_provided = name in target.provided and target.provided[name] is None
    return is_provided or name in target.exclude or target.stack.comes_with_image(name)


def _applies(target: Target, requirement: Requirement, extra: str) -> bool:
    try:
        return target.applies(requirement, extra)
    except (UndefinedComparison, UndefinedEnvironmentName):
        return False


def _overridden(target: Target, dependency: Dependency) -> list[Dependency]:
    """Return the overrides of a dependency, which keep its extras, or else the dependency."""
    replacements = []
    for override in target.overrides:
        if override.name == dependency.name:
            requirement = Requirement(str(override.requirement))
            requirement.extras |= dependency.requirement.extras
            replacements.append(Dependency(requirement, dependency.parent))
    return replacements or [dependency]
