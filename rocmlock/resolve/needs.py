"""What a package needs on a target, once the settings have had their say."""

import re
from dataclasses import dataclass

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rocmlock.rocm import routing
from rocmlock.rocm.gpus import arch_order
from rocmlock.target import Target, name_of
from rocmlock.wheel.files import Link
from rocmlock.wheel.metadata import Metadata


@dataclass(frozen=True)
class Need:
    requirement: Requirement
    #: The package that asks, or the place in the settings.
    asker: Link | str

    def __str__(self) -> str:
        return (
            f"{self.asker} {'asks for' if isinstance(self.asker, str) else 'requires'} {self.text}"
        )

    @property
    def name(self) -> str:
        return name_of(self.requirement)

    @property
    def slot(self) -> str:
        return slot_of(self.name)

    @property
    def extras(self) -> list[str]:
        return sorted(map(canonicalize_name, self.requirement.extras))

    @property
    def text(self) -> str:
        return str(self.requirement).partition(";")[0].strip()

    def admits(self, link: Link) -> bool:
        if link.found == "git":
            return True  # its version is unknown until it is built
        version = link.version
        if link.name != self.name:
            # Only `triton` can be met by another name, and torch means it literally.
            is_torch = isinstance(self.asker, Link) and self.asker.name == routing.TORCH
            if self.name != routing.TRITON or is_torch:
                return False
            version = routing.alias_version(version)
        return self.requirement.specifier.contains(version, prereleases=True)


def slot_of(name: str) -> str:
    """The three Tritons compete for one place in a solution."""
    return routing.TRITON if name in routing.TRITONS else name


def roots(target: Target) -> list[Need]:
    overridden = {wanted.name for wanted in target.overrides}
    needs = []
    for wanted in target.requirements:
        need = Need(wanted.requirement, wanted.place)
        needs += _overrides(target, need) if wanted.name in overridden else [need]
    return needs


def declared(target: Target, link: Link, metadata: Metadata, extra: str) -> list[Need]:
    """What the file itself asks for, with the device extras that the target's GPUs select."""
    extras = [extra, *_device_extras(target, link, metadata, extra)]
    return [
        Need(requirement, link)
        for requirement in metadata.requires
        if any(_applies(target, requirement, one) for one in extras)
        if not (extra and _applies(target, requirement, ""))
    ]


def _applies(target: Target, requirement: Requirement, extra: str) -> bool:
    try:
        return target.applies(requirement, extra)
    except (UndefinedComparison, UndefinedEnvironmentName):
        return False


def needs_of(target: Target, link: Link, metadata: Metadata, extra: str) -> list[Need]:
    needs = []
    for need in declared(target, link, metadata, extra):
        if not is_left_out(target, need.name):
            needs += _overrides(target, need) or [need]
    return needs


def is_left_out(target: Target, name: str) -> bool:
    if name in routing.TRITONS and name not in target.provided:
        # The image's torch has its own Triton, which another would overwrite.
        if not target.provided.keys().isdisjoint((routing.TORCH, *routing.TRITONS)):
            return True
    return name in target.exclude or (name in target.provided and target.provided[name] is None)


def is_forbidden(target: Target, name: str) -> bool:
    return routing.is_cuda(name) and name not in target.sources and name not in target.provided


def _overrides(target: Target, need: Need) -> list[Need]:
    replaced = []
    for wanted in target.overrides:
        if wanted.name == need.name:
            requirement = Requirement(str(wanted.requirement))
            requirement.extras |= need.requirement.extras
            replaced.append(Need(requirement, need.asker))
    return replaced


def device_archs(link: Link, metadata: Metadata) -> list[str]:
    """The archs for which a ROCm package has a `device-…` extra."""
    if not routing.is_rocm_only(link.name):
        return []
    found = (re.fullmatch(r"device-(gfx\w+)", extra) for extra in metadata.extras)
    return sorted((match[1] for match in found if match), key=arch_order)


def _device_extras(target: Target, link: Link, metadata: Metadata, extra: str) -> list[str]:
    # The SDK's kernels belong to its libraries; a framework is useless without its own.
    selecting = ("libraries", "device") if link.name == routing.SDK_SELECTOR else ("",)
    if extra not in selecting or not (offered := device_archs(link, metadata)):
        return []
    return [f"device-{arch}" for arch in (offered if target.all_devices else target.archs)]
