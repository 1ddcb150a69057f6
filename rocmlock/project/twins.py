"""Making a target the twin of a ROCm target, from settings that were written for that one."""

from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from rocmlock.accelerators.packages import NAMESAKES, TRITON
from rocmlock.project.target import RootRequirement, Target


def with_twins(targets: Sequence[Target]) -> tuple[list[Target], list[str]]:
    """Tie each twin to the first ROCm target with its ROCm version and Python, if any.

    Also returns a notice for each twin that has to do without a package.
    """
    result, notices = [], []
    for target in targets:
        sibling = _sibling_of(target, targets) if target.accelerator.is_twin else None
        if sibling and (names := _only_for_gpus(target, sibling)):
            kind = "AMD GPUs" if target.accelerator.gpu_maker else "GPUs"
            notices.append(f"{target.name} leaves out what is only for {kind}: {', '.join(names)}")
        result.append(_twin(target, sibling) if sibling else target)
    return result, notices


def _sibling_of(twin: Target, targets: Sequence[Target]) -> Target | None:
    for target in targets:
        if not target.accelerator.is_twin:
            if (target.accelerator.rocm, target.python) == (twin.accelerator.rocm, twin.python):
                return target
    return None


def _twin(target: Target, sibling: Target) -> Target:
    """Drop what the target shares with its sibling and that only a ROCm build could satisfy."""
    stack, left_out = target.stack, frozenset(_only_for_gpus(target, sibling))

    def follows(root: RootRequirement) -> bool:
        is_framework = root.name == stack.core or stack.is_companion(root.name)
        return (is_framework or _is_siblings_triton(target, root)) and root in sibling.all_roots

    def adapted(roots: Sequence[RootRequirement]) -> tuple[RootRequirement, ...]:
        return tuple(_unpinned(r) if follows(r) else r for r in roots if r.name not in left_out)

    requirements = adapted(target.requirements)
    if stack.core in sibling.provided and stack.core not in target.provided:
        requirements += (RootRequirement(Requirement(stack.core), f"the image of {sibling.name}"),)
    return replace(
        target,
        twin_of=sibling.name,
        selection=target.selection.without(sibling.index),
        requirements=requirements,
        constraints=adapted(target.constraints),
        overrides=adapted(target.overrides),
        exclude=target.exclude | left_out,
        builds={name: entry for name, entry in target.builds.items() if name not in left_out},
        sources={
            name: source
            for name, source in target.sources.items()
            if name not in left_out
            if not _is_siblings_source(target, sibling, name)
        },
    )


def _is_siblings_triton(target: Target, root: RootRequirement) -> bool:
    """Whether a line chooses a Triton, where the twin's torch has its own or none like it."""
    is_labelled = "+" in str(root.requirement.specifier)
    return root.name == TRITON and (is_labelled or TRITON in target.accelerator.tritons)


def _is_siblings_source(target: Target, sibling: Target, name: str) -> bool:
    """Whether a shared source is there to give a ROCm build of torch or a companion."""
    if (source := target.sources[name]) != sibling.sources.get(name):
        return False
    is_for_rocm = target.stack.is_companion(name) and "rocm" in source.label.lower()
    return is_for_rocm or sibling.stack.is_exclusive(name)


def _only_for_gpus(target: Target, sibling: Target) -> list[str]:
    """Return the shared requirements and entries that only a ROCm build could satisfy."""
    stack = target.stack
    names = {
        root.name
        for root in target.requirements
        if root in sibling.requirements and not stack.has_framework([root.name])
        if stack.is_exclusive(root.name)
        or (
            target.accelerator.is_foreign(root.name)
            and not sibling.accelerator.is_foreign(root.name)
        )
        or (root.name in NAMESAKES and root.name not in (*target.sources, *target.builds))
    }

    def needs_rocm_build(name: str) -> bool:
        return name != TRITON and sibling.stack.is_exclusive(name)

    for name, entry in target.builds.items():
        if (theirs := sibling.builds.get(name)) and theirs.place == entry.place:
            names_gpus = theirs.env != entry.env or theirs.archs != sibling.accelerator.archs
            if names_gpus or any(map(needs_rocm_build, (root.name for root in entry.requires))):
                names.add(name)
    return sorted(names)


def _unpinned(root: RootRequirement) -> RootRequirement:
    """Drop a root's versions, since the sibling's lock decides, and its GPU extras."""
    requirement = Requirement(str(root.requirement))
    requirement.specifier, requirement.url = SpecifierSet(), None
    requirement.extras = {extra for extra in requirement.extras if not extra.startswith("device")}
    return replace(root, requirement=requirement)
