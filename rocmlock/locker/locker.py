"""From targets to locks: resolve, align the targets, acquire and patch the wheels, compose."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import partial

from msgspec import structs

from rocmlock.build.exposure import steering_variables
from rocmlock.errors import Error
from rocmlock.index.candidate import Candidate
from rocmlock.locker.acquire import (
    Acquired,
    MetadataChanged,
    acquire_alias,
    acquire_wheels,
    preview_lock,
)
from rocmlock.locker.align import align
from rocmlock.locker.base_image import BaseImageLocker, held_to
from rocmlock.locker.builder import WheelBuilder
from rocmlock.locker.checks import wheel_warnings
from rocmlock.locker.compose import MirroredWheel, compose
from rocmlock.locker.direct import read_direct_sources
from rocmlock.locker.draft import Draft
from rocmlock.locker.interpreter import PythonChooser
from rocmlock.locker.patching import Patcher, require_wheels
from rocmlock.locker.provider import IndexProvider, Resources
from rocmlock.lockfile.folder import readable_lock
from rocmlock.lockfile.interpreter import LockedPython
from rocmlock.lockfile.lock import Lock, LockInputs
from rocmlock.lockfile.staleness import relabelling
from rocmlock.project.interpreter import INTERPRETER
from rocmlock.project.other_tools import earlier_pins
from rocmlock.project.remote_files import with_remote_files
from rocmlock.project.target import Target
from rocmlock.project.unhonoured import refuse
from rocmlock.resolver.check import check
from rocmlock.resolver.explain import report
from rocmlock.resolver.twins import Twin
from rocmlock.resolver.upgrades import UpgradePolicy

_MOST_CHANGES_OF_ONE_FILE = 5


class Locker:
    """Makes locks whose files are all in the mirror. It neither publishes nor writes them."""

    def __init__(self, resources: Resources) -> None:
        self._resources, self._reporter = resources, resources.reporter
        self._patcher = Patcher(resources.files, resources.reporter)
        self._base_images = BaseImageLocker(resources)

    @property
    def offline(self) -> bool:
        return self._resources.offline

    def may_be_steered(self, lock: Lock) -> bool:
        """Whether the shell has a variable that someone may have set for one of a lock's builds."""
        has_builds = any(package.build for package in lock.packages)
        return has_builds and bool(steering_variables(self._resources.host.environ))

    def provider(self, target: Target) -> IndexProvider:
        """Return a provider that only looks: it never downloads a whole wheel, and never builds."""
        return IndexProvider(target, self._resources)

    def lock(
        self,
        bases: Sequence[tuple[Target, Lock | None]],
        upgrades: UpgradePolicy,
        *,
        preview: bool = False,
    ) -> list[Lock]:
        """Return a new lock for each target, given its old one, or the nearest if it is new.

        With `preview`, the wheels are not acquired, and the locks are fit only to be compared.
        """
        names = [target.name for target, _ in bases]
        self._reporter.say(f"resolving {f'{len(names)} targets' if names[1:] else names[0]}")
        finish = self.preview if preview else self.finish

        # All of these are resolved before anything large is downloaded, so that they can agree.
        resolve = partial(self.resolve, preview=preview)
        drafts = [resolve(t, base, upgrades) for t, base in bases if not t.twin_of]
        align(drafts)
        locks = {draft.target.name: finish(draft) for draft in drafts}

        twins = [resolve(t, base, upgrades, locks) for t, base in bases if t.twin_of]
        for draft in twins:
            with _naming(draft.twin):
                locks[draft.target.name] = finish(draft)
        return [locks[name] for name in names]

    def resolve(
        self,
        target: Target,
        base: Lock | None,
        upgrades: UpgradePolicy,
        new_locks: Mapping[str, Lock] | None = None,
        *,
        preview: bool = False,
    ) -> Draft:
        """Read a target's remote files and direct sources, and choose a file for each package.

        A twin follows its sibling's lock, which is in `new_locks` if it has just been made.
        """
        resources, inputs = self._resources, LockInputs.of(target)
        image = self._base_images.choose(target, base, upgrades, preview=preview)
        target = held_to(target, image)
        base = base and base.with_labels(relabelling(target))
        if twin := self._as_twin(target, base, upgrades, new_locks or {}):
            base = twin.base
        target = self._with_remote_files(target)
        refuse(target.refused_settings({root.name: False for root in target.requirements}))
        originals = base and base.with_originals()
        if originals:
            _require_locked_bytes(target, originals, upgrades, self.provider(target))

        python = self._python(target, base, twin, upgrades)
        assets = [image.asset] if image else []
        if python:
            assets.append(python.as_asset(inputs.assets[INTERPRETER]))
        builder = WheelBuilder(
            target=target, previous=originals, python=python, upgrades=upgrades, resources=resources
        )
        direct = read_direct_sources(builder)
        target, builder = direct.target, builder.for_target(direct.target)
        provider = IndexProvider(target, resources, builder)
        for source in direct.found.values():
            if source.metadata:
                provider.tell(source.candidate, source.metadata)

        request = upgrades.request(target, originals, {} if base else earlier_pins(target).versions)
        request = twin.request(request) if twin else request
        held = {name: source.candidate for name, source in direct.found.items()}
        draft = Draft(
            inputs=inputs,
            base=base,
            twin=twin,
            direct=direct,
            builder=builder,
            provider=provider,
            request=replace(request, held=held),
            assets=tuple(sorted(assets, key=lambda asset: asset.name)),
        )
        with _naming(twin):
            draft.resolution = draft.resolve(draft.request)
        require_wheels(draft)
        return draft

    def finish(self, draft: Draft) -> Lock:
        """Acquire the wheels, check them by their real metadata, patch them, and compose."""
        target, acquired = draft.target, self.acquire(draft)
        wheels, final = acquired.wheels, {}
        for file in draft.resolution.chosen.values():
            # A source's wheel may have another version than the resolver assumed.
            real = Candidate.locked(wheels[file.name].file) if file.name in wheels else file
            final[real] = draft.provider.metadata(file)
        closure, warnings = check(target, final)
        wheels = self.patch(draft, wheels)
        warnings += wheel_warnings(target, wheels, closure)

        alias = target.stack.alias(draft.resolution.chosen)
        if alias and alias.name not in target.exclude:
            wheels[alias.name] = acquire_alias(alias, draft.builder)
            closure.edges[alias.name] = {alias.real}
            closure.groups[alias.name] = closure.groups[alias.real]

        lock = compose(draft, wheels, acquired.folder_tools, closure)
        self._resources.files.commit(file for asset in lock.assets for file in asset.files)
        self._report(draft, lock, warnings)
        return lock

    def acquire(self, draft: Draft) -> Acquired:
        """Mirror the wheels, and resolve again whenever one's real metadata is a surprise."""
        changes = Counter[Candidate]()
        while max(changes.values(), default=0) < _MOST_CHANGES_OF_ONE_FILE:
            try:
                return acquire_wheels(draft)
            except MetadataChanged as changed:
                changes.update(changed.files)
            draft.resolution = draft.resolve(draft.request)
        [(unsteady, _)] = changes.most_common(1)
        cause = f"the dependencies of {unsteady} change each time that it is built"
        raise Error(cause, hint="pin what it is built against, with `constraints`")

    def patch(self, draft: Draft, wheels: Mapping[str, MirroredWheel]) -> dict[str, MirroredWheel]:
        """Return the wheels, with a derived one in the place of each that has a [[patch]]."""
        return {name: self._patcher.patch(draft, wheels[name]) for name in sorted(wheels)}

    def preview(self, draft: Draft) -> Lock:
        """Return what the lock would hold, as far as that shows without the wheels."""
        chosen = draft.resolution.chosen.values()
        closure, warnings = check(draft.target, {f: draft.provider.metadata(f) for f in chosen})
        lock = preview_lock(draft, closure)
        packages = (self._patcher.preview(draft, package) for package in lock.packages)
        lock = structs.replace(lock, packages=tuple(packages))
        self._report(draft, lock, warnings)
        return lock

    def _python(
        self, target: Target, base: Lock | None, twin: Twin | None, upgrades: UpgradePolicy
    ) -> LockedPython | None:
        if not target.interpreter:
            return None
        chooser = PythonChooser(target, target.interpreter, upgrades, self._resources)
        return chooser.choose(base, twin.sibling if twin else None)

    def _with_remote_files(self, target: Target) -> Target:
        root = self._resources.project.root
        target, notices = with_remote_files(target, root, self.provider(target).document)
        for notice in notices:
            self._reporter.warn(notice)
        return target

    def _as_twin(
        self, target: Target, base: Lock | None, upgrades: UpgradePolicy, new: Mapping[str, Lock]
    ) -> Twin | None:
        """Return how a target follows its sibling, or None if it chooses for itself."""
        if not target.twin_of:
            return None
        before = readable_lock(self._resources.project.locks / target.twin_of)
        sibling = new.get(target.twin_of)
        if not sibling and upgrades.night in (None, date.max):  # a date for the twin alone stands
            sibling = before
        if not sibling:
            return None
        has_moved = not before or (before.stack, before.inputs) != (sibling.stack, sibling.inputs)
        return Twin(
            target=target,
            old=base if base and base.target == target.name else None,
            sibling=sibling,
            may_move=has_moved or bool(upgrades.night) or upgrades.upgrades(target.stack.core),
        )

    def _report(self, draft: Draft, lock: Lock, warnings: list[str]) -> None:
        reporter = self._reporter
        if draft.own_night:
            reporter.note(f"took {lock.night}, not {draft.own_night}, so that the targets agree")
        if unbound := [p.name for p in lock.packages if p.rocm and p.name in draft.target.hashes]:
            kind = draft.target.accelerator.name
            reporter.note(f"--hash does not bind the {kind} builds of {', '.join(unbound)}")
        report.tell(draft.request, draft.resolution, reporter)
        for warning in (*warnings, *(draft.twin.warnings(lock) if draft.twin else ())):
            reporter.warn(warning)


@contextmanager
def _naming(twin: Twin | None) -> Iterator[None]:
    """Make an error say which twin has it, since the sibling has been locked without it."""
    try:
        yield
    except Error as error:
        if not twin:
            raise
        raise twin.blamed(error) from None


def _require_locked_bytes(
    target: Target, lock: Lock, upgrades: UpgradePolicy, provider: IndexProvider
) -> None:
    """Raise Error if an address with a variable no longer leads to the bytes that are to stay.

    A lock holds `${NAME}` as it is written, so a new token changes nothing in it. But a variable
    may also choose the file, as `${CHANNEL}` would, and only the server can tell the two apart.
    """
    for package in lock.packages:
        file = package.upstream_file
        source = target.source_labelled(file.source)
        if not source or source.label != file.source or source.layout not in ("file", "archive"):
            continue
        if source.has_variables and not (source.sha256 or upgrades.upgrades(package.name)):
            if provider.sha256_at(source, file) not in (None, file.sha256):
                raise Error(
                    f"{source.label} leads to other bytes than the locked {package.file}",
                    hint="check its variables, or take the new file with\n"
                    f"`rocmlock lock --upgrade-package {package.name}`",
                )
