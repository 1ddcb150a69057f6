"""Keeping a twin on the versions of its ROCm sibling. The sibling never waits for it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace

from msgspec import structs
from packaging.version import Version

from rocmlock.errors import Blocker, Error
from rocmlock.lockfile.lock import Lock, Package
from rocmlock.project.platform import Platform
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
            packages = tuple(filter(self._can_share_file, self.sibling.packages))
            return structs.replace(self.sibling, packages=packages)
        shared = self._shared_packages
        moved = (theirs for theirs in shared if not self._has_same_release(theirs))
        files = filter(self._can_share_file, shared)
        return self.old.with_pins(files, of=self.sibling, without=moved)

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
            like=self._siblings_stack,
        )
        if own_stack and not (self.may_move and any(self._mismatches(own_stack))):
            preferred = {**request.preferred, **own_stack}
            return replace(request, preferred=preferred, keep_core=True, use_mirror=False)
        return replace(
            request,
            keep_core=False,
            anchor=None if self.target.is_from_pypi else self.sibling.night,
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
                f"there is none to match {self._siblings_stack[name]} within the requirements"
            )
        general = [index.label for index in self.target.general_indexes]
        for package in lock.packages:
            theirs = self.sibling.package(package.name)
            if (
                theirs
                and theirs.rocm
                and not package.rocm
                and package.upstream_file.source in general
            ):
                # PyPI's Triton is the real one.
                if package.name not in (*self.sibling.remove, *self.target.sources):
                    self._refuse_namesake(package, theirs)
                    yield f"{lock.target} takes {package.file} from the general index"

    def blamed(self, error: Error) -> Error:
        """Return an error of the twin's with its name, and with how to change it for that alone."""
        target, hint = self.target, error.hint
        facts = [*error.facts, f"in {target.name}, the twin of {self.sibling.target}"]
        if isinstance(error, Blocker):
            arch = target.accelerator.archs[0]
            hint += f';\nto change the twin alone, move "{arch}" from `arch` to a table of its own'
            table = [f"[[{target.key_prefix}target]]", f'arch = "{arch}"']
            names = [name for name in error.droppable if not target.stack.has_framework([name])]
            if names:
                hint += f".\nThis one does without {', '.join(names)}"
                table.append(f"exclude = {json.dumps(sorted({*target.exclude, *names}))}")
            hint += ":" + "".join(f"\n    {line}" for line in table)
        error.facts, error.hint = tuple(facts), hint
        return error

    def _can_share_file(self, package: Package) -> bool:
        """Whether the sibling's very file will do. Another system may have a better one."""
        if Platform.named(self.sibling.inputs.platform).kind == self.target.platform.kind:
            return True
        source = self.target.sources.get(package.name)
        is_named = source is not None and source.layout not in ("simple", "flat")
        return is_named or bool(package.build and (package.build.commit or package.build.origin))

    def _has_same_release(self, theirs: Package) -> bool:
        ours = self.old.package(theirs.name) if self.old else None
        return ours is not None and _version(ours) == _version(theirs)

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
            if not self.target.stack.includes(package.name, package.original.source)
            if self.target.admits(package.name, _version(package))
        ]

    @property
    def _own_stack(self) -> dict[str, Version]:
        if not self.old or self.old.inputs.index != self.target.index_label:
            return {}
        return {package.name: _version(package) for package in self.old.packages if package.rocm}

    @property
    def _siblings_stack(self) -> dict[str, Version]:
        provided = self.sibling.inputs.provided_pins
        versions = {name: Version(version) for name, version in provided.items()}
        companions = (p for p in self.sibling.packages if self.target.stack.is_companion(p.name))
        return versions | {p.name: _version(p) for p in (*self.sibling.stack, *companions)}

    def _mismatches(self, versions: dict[str, Version]) -> Iterator[str]:
        """Yield the packages whose version differs from the sibling's in more than its label."""
        for name, theirs in self._siblings_stack.items():
            if name in versions and versions[name].public != theirs.public:
                if not self.target.stack.is_named_by_core(name):
                    yield name


def _version(package: Package) -> Version:
    return Version(package.file.version)
