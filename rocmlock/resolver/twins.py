"""Keeping a twin on the versions of its ROCm sibling. The sibling never waits for it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.version import Version

from rocmlock.errors import Error
from rocmlock.lockfile.lock import Lock, Package
from rocmlock.project.target import Target
from rocmlock.resolver.request import Request


@dataclass(frozen=True, kw_only=True)
class Twin:
    """A twin, its old lock, and the lock of the sibling that it follows."""

    target: Target
    old: Lock | None
    sibling: Lock
    #: The sibling's stack has just changed, or the flags ask for the newest.
    may_move: bool

    @property
    def base(self) -> Lock:
        """The lock to start from: its own, with the sibling's ordinary pins."""
        if self.old is None:
            return self.sibling
        return self.old.with_pins(self._shared_packages, of=self.sibling)

    def request(self, alone: Request) -> Request:
        """Turn the request that the target would make alone into one that follows the sibling."""
        stack, own_stack = self.target.stack, self._own_stack
        provided = self.sibling.inputs.provided_pins
        shared = {name: Version(v) for name, v in provided.items() if not stack.may_include(name)}
        shared |= {package.name: _version(package) for package in self._shared_packages}
        request = replace(
            alone,
            # `--upgrade-package torch==…` names the sibling's build.
            target=replace(alone.target, constraints=self.target.constraints),
            preferred={n: v for n, v in alone.preferred.items() if n not in own_stack} | shared,
            upgraded=alone.upgraded - shared.keys() - own_stack.keys(),
            night=None,
        )
        if own_stack and not (self.may_move and any(self._mismatches(own_stack))):
            preferred = {**request.preferred, **own_stack}
            return replace(request, preferred=preferred, keep_core=True, use_mirror=False)
        return replace(
            request,
            keep_core=False,
            anchor=self.sibling.night,
            like=self._siblings_stack,
            use_mirror=True,
            prefer_mirrored=True,
        )

    def warnings(self, lock: Lock) -> Iterator[str]:
        """Yield where the twin's new lock could not have what the sibling has.

        Raise Error if it has a package that may share only its name with the sibling's.
        """
        kind = self.target.accelerator.name
        taken = {package.name: _version(package) for package in lock.stack}
        if missing := list(self._mismatches(taken)):
            name = self.target.stack.core if self.target.stack.core in missing else missing[0]
            yield (
                f"{lock.target} takes the nearest {kind} build, {name} {taken[name]}: "
                f"there is none to match {self._siblings_stack[name]}"
            )
        general = [index.label for index in self.target.general_indexes]
        for package in lock.packages:
            theirs = self.sibling.package(package.name)
            if theirs and theirs.rocm and package.upstream_file.source in general:
                # PyPI's Triton is the real one.
                if package.name not in (*self.sibling.remove, *self.target.sources):
                    self._refuse_namesake(package, theirs)
                    yield f"{lock.target} takes {package.file} from the general index"

    def _refuse_namesake(self, package: Package, theirs: Package) -> None:
        name, accelerator = package.name, self.target.accelerator
        is_known = self.target.stack.may_include(name) or bool(self.old and self.old.package(name))
        if not is_known and _version(package).public != _version(theirs).public:
            raise Error(
                f"the general index's {package.file} may be unrelated to the ROCm index's",
                f"{self.sibling.target} has {theirs.file}, and there is no {accelerator.name} "
                "build of it",
                hint=f'give arch = "{accelerator.archs[0]}" a [[target]] of its own, and there '
                "leave it out of\n"
                f'`requirements`, `exclude` it, or accept it with sources.{name} = "pypi"',
            )

    @property
    def _shared_packages(self) -> list[Package]:
        """The sibling's ordinary packages, as far as the twin's own settings allow them."""
        in_a_stack = {package.name for package in self.sibling.stack} | self._own_stack.keys()
        return [
            package
            for package in self.sibling.packages
            if package.name not in in_a_stack
            if self.target.admits(package.name, _version(package))
        ]

    @property
    def _own_stack(self) -> dict[str, Version]:
        index = self.target.index.label if self.target.index else None
        if not self.old or self.old.inputs.index != index:
            return {}
        return {package.name: _version(package) for package in self.old.packages if package.rocm}

    @property
    def _siblings_stack(self) -> dict[str, Version]:
        provided = self.sibling.inputs.provided_pins
        versions = {name: Version(version) for name, version in provided.items()}
        return versions | {package.name: _version(package) for package in self.sibling.stack}

    def _mismatches(self, versions: dict[str, Version]) -> Iterator[str]:
        """Yield the packages whose version differs from the sibling's in more than its label."""
        for name, theirs in self._siblings_stack.items():
            if name in versions and versions[name].public != theirs.public:
                yield name


def _version(package: Package) -> Version:
    return Version(package.file.version)
