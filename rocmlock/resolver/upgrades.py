"""Which of an old lock's pins may move."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date

from packaging.version import Version

from rocmlock.accelerators.stamps import spell_night
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import PYPI
from rocmlock.lockfile.lock import Lock, Package
from rocmlock.project.target import RootRequirement, Target
from rocmlock.resolver.request import Request


@dataclass(frozen=True, kw_only=True)
class UpgradePolicy:
    """The flags of `lock` that allow a change. With none set, every pin stays if it can."""

    upgrade_all: bool = False
    upgraded: frozenset[str] = frozenset()
    #: The versions that some of `upgraded` must have. They count for this run only.
    constraints: tuple[RootRequirement, ...] = ()
    #: `date.max` stands for the latest.
    night: date | None = None
    may_compile: bool = False

    @property
    def flags(self) -> list[str]:
        """The same, as `rocmlock lock` takes it."""
        flags = ["--upgrade"] if self.upgrade_all else []
        spelled = {root.name: shlex.quote(str(root.requirement)) for root in self.constraints}
        flags += [f"--upgrade-package {spelled.get(name, name)}" for name in sorted(self.upgraded)]
        if self.night:
            flags.append(f"--night {spell_night(self.night)}")
        if self.may_compile:
            flags.append("--build")
        return flags

    def upgrades(self, name: str) -> bool:
        """Whether the user asked for this package's newest version."""
        return self.upgrade_all or name in self.upgraded

    def request(
        self, target: Target, base: Lock | None, first_versions: Mapping[str, Version]
    ) -> Request:
        """Return the request that keeps those pins of `base` that this policy does not release.

        Without a base, `first_versions` take the place of its pins.
        """
        core = target.stack.core
        reusable = _reusable_packages(target, base) if base else []
        locked = {package.name: Candidate.locked(package.upstream_file) for package in reusable}
        versions = {name: pin.version for name, pin in locked.items()}
        general = {PYPI, *(index.label for index in target.general_indexes)}
        withdrawn = _withdrawn_options(target, base)
        if base is None:
            versions = dict(first_versions)
        elif base.inputs.python != target.python or "--no-binary" in withdrawn:
            # An sdist that had to be built may have a wheel that will do now.
            locked = {n: p for n, p in locked.items() if p.is_wheel or p.source not in general}
        if base and _has_earlier_cutoff(target, base):
            # Their versions stay the first choice, but only the index knows when they came.
            locked = {name: pin for name, pin in locked.items() if pin.source not in general}
        in_stack = {package.name for package in reusable if package.rocm}

        upgraded = self.upgraded | _ruled_out_by_settings(target, locked)
        released = set(versions) if self.upgrade_all else set(upgraded)
        if "--all-releases" in withdrawn:
            released |= {name for name, pin in versions.items() if pin.is_prerelease} - in_stack
        if self.upgrade_all or self.night or core in upgraded:
            upgraded |= {core}
            released |= in_stack

        # The core never moves as a side effect, only when a package of the stack is asked to.
        is_same_target = base is not None and base.target == target.name
        return Request(
            target=replace(target, constraints=target.constraints + self.constraints),
            locked=locked,
            preferred={name: pin for name, pin in versions.items() if name not in released},
            upgraded=upgraded,
            keep_core=is_same_target and in_stack.isdisjoint(released),
            has_new_indexes=bool(base and base.format >= 3 and _has_other_indexes(target, base)),
            night=self.night,
            use_mirror=self.night is not None,
            prefer_mirrored=self.night not in (None, date.max),
            rescue=True,
        )


def _reusable_packages(target: Target, base: Lock) -> list[Package]:
    """Return the packages of an old lock that are still candidates for this target."""
    was = base.inputs.rocm, base.inputs.index
    has_same_stack = was == (target.accelerator.rocm, target.index_label)
    reusable = []
    for package in base.packages:
        is_direct = package.build and (package.build.commit or package.build.origin)
        lost_its_source = package.name in base.inputs.sources and package.name not in target.sources
        if not (package.alias_of or is_direct or lost_its_source):
            if has_same_stack or not package.rocm:
                reusable.append(package)
    return reusable


def _withdrawn_options(target: Target, base: Lock | None) -> set[str]:
    """Return the names of the options that an old lock was made with, and that have changed."""
    gone = set(base.inputs.options if base else ()).difference(target.selection.spelled())
    return {option.split()[0] for option in gone}


def _has_other_indexes(target: Target, base: Lock) -> bool:
    before = [option for option in base.inputs.options if option.startswith("--index-url ")]
    return before != [f"--index-url {index.label}" for index in target.selection.indexes or ()]


def _has_earlier_cutoff(target: Target, base: Lock) -> bool:
    """Whether `exclude-newer` is now a fixed time that an old lock's files may have missed."""
    now = target.exclude_newer.recorded if target.exclude_newer else None
    before = base.inputs.exclude_newer
    return now is not None and (before is None or now < before)


def _ruled_out_by_settings(target: Target, locked: dict[str, Candidate]) -> set[str]:
    """Return the locked packages whose version the settings no longer allow.

    Editing a requirement in that way asks for a move, just as `--upgrade-package` does.
    """
    ruled_out = {name for name, pin in locked.items() if not target.admits(name, pin.version)}
    for name, source in target.sources.items():
        if name in locked and source.wanted_sha256 not in (None, locked[name].sha256):
            ruled_out.add(name)
    return ruled_out
