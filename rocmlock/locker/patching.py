"""Replacing a target's wheels with patched ones, and seeing that every patch has a use."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date

from msgspec import structs

from rocmlock.errors import Error, suggest
from rocmlock.index.candidate import Candidate
from rocmlock.locker.compose import MirroredWheel
from rocmlock.locker.draft import Draft
from rocmlock.lockfile.lock import PATCHED, Lock, Package, Patched, PatchInputs
from rocmlock.lockfile.staleness import changed_settings
from rocmlock.mirror.records import Record
from rocmlock.progress import Reporter
from rocmlock.project.patches import Patch
from rocmlock.project.project import Project
from rocmlock.store.derive import mirror_derived
from rocmlock.store.files import FileStore
from rocmlock.threads import Once
from rocmlock.wheel.artifact import Artifact
from rocmlock.wheel.edit import Misfit


class PatchFailed(Error):
    """A package's patches do not fit the wheel that was chosen for it."""


class Patcher:
    """Patches the wheels of one command, each only once however many targets have it."""

    def __init__(self, store: FileStore, reporter: Reporter) -> None:
        self._store, self._reporter = store, reporter
        self._derived: Once[Record] = Once()

    def patch(self, draft: Draft, wheel: MirroredWheel) -> MirroredWheel:
        """Return the mirrored result of a wheel's patches, or the wheel if it has none."""
        if not (patches := _patches_for(draft, wheel.file)):
            return wheel
        patched = _recorded(wheel.file, patches)
        if (kept := _from_old_lock(draft, patched)) and self._store.mirror.has_file(kept):
            record = self._store.acquire(Candidate.locked(kept))
        else:
            record = self._derived.get(
                (wheel.file.sha256, wheel.file.filename, patched.patches),
                lambda: self._derive(wheel.file, patches, draft.resolution.night),
            )
        name = wheel.file.name
        if kept and kept != record.file and not draft.builder.upgrades.upgrades(name):
            raise Error(
                f"{kept.filename} is not in the mirror, and patching it again gave other bytes",
                hint="name the mirror that holds it with --mirror, or take the new bytes with\n"
                f"`rocmlock lock --upgrade-package {name}`",
            )
        return replace(
            wheel,
            file=record.file,
            libraries=record.libraries,
            has_cuda=record.has_cuda,
            members=record.members,
            patched=patched,
        )

    def preview(self, draft: Draft, package: Package) -> Package:
        """Return a dry run's package with its patches. A new derived wheel's hash is left empty."""
        if not (patches := _patches_for(draft, package.file)):
            return package
        patched = _recorded(package.file, patches)
        if not (file := _from_old_lock(draft, patched)):
            self._reporter.note(f"a dry run does not try the patches of {package.file}")
            file = structs.replace(package.file, sha256="", source=PATCHED, url=None)
        return structs.replace(package, file=file, patched=patched)

    def _derive(self, original: Artifact, patches: Sequence[Patch], night: date | None) -> Record:
        self._reporter.say(f"patching {original}")
        try:
            return mirror_derived(self._store, original, patches)
        except Misfit as misfit:
            raise PatchFailed(
                f"cannot patch {original}" + (f" (night {night})" if night else ""),
                misfit.cause,
                f"the wheel is in the mirror, as {self._store.mirror.place_of(original)}",
                hint=misfit.hint,
            ) from None


def _patches_for(draft: Draft, file: Artifact) -> list[Patch]:
    """Return a wheel's patches. Only now does it show whether a twin's package is of the stack."""
    siblings = [package.name for package in draft.twin.sibling.stack] if draft.twin else []
    in_stack = file.name in siblings or draft.target.stack.includes(file.name, file.source)
    own = (patch for patch in draft.target.patches if patch.name == file.name)
    return [patch for patch in own if not (patch.is_inherited and in_stack)]


def _recorded(original: Artifact, patches: Sequence[Patch]) -> Patched:
    return Patched(original=original, patches=tuple(map(PatchInputs.of, patches)))


def _from_old_lock(draft: Draft, wanted: Patched) -> Artifact | None:
    """Return the derived wheel that the old lock has for the same original and patches."""
    new = wanted.original
    old = draft.base.package(new.name) if draft.base else None
    if not old or not old.patched or old.patched.patches != wanted.patches:
        return None
    is_same = (old.original.sha256, old.original.filename) == (new.sha256, new.filename)
    return old.file if is_same else None


def require_wheels(draft: Draft) -> None:
    """Raise Error for a patch whose package is locked, but has no wheel of its own to change."""
    alias = draft.target.stack.alias(draft.resolution.chosen)
    for patch in draft.target.patches:
        if alias and patch.name == alias.name and patch.name not in draft.target.exclude:
            raise Error(
                f"{patch.place}: in {draft.target.name}, {alias.name} only stands for {alias.real}",
                hint=f'write name = "{alias.real}"',
            )
        if (direct := draft.direct.found.get(patch.name)) and direct.folder:
            cause = f"{patch.place}: {patch.name} is a folder, which cannot be patched"
            raise Error(cause, hint="delete the patch, and edit the folder's files")


def check_use(project: Project, locks: Mapping[str, Lock]) -> Iterator[str]:
    """Raise Error for a patch that no target's lock has applied.

    Yield a warning instead while a target that may still apply it has no current lock.
    """
    for patch in project.patches:
        targets = [target for target in project.targets if patch in target.patches]
        current = {
            target.name: lock
            for target in targets
            if (lock := locks.get(target.name)) and not changed_settings(target, lock)
        }
        packages = [package for lock in current.values() for package in lock.packages]
        if any(package.name == patch.name and package.patched for package in packages):
            continue
        cause = f"{patch.place}: no target applies this patch of {patch.name}"
        if waiting := [target.name for target in targets if target.name not in current]:
            yield f"{cause} so far; {waiting[0]} is still to be locked"
            continue
        names = {package.name for package in packages}
        if not targets or patch.name in names:
            hint = "put it into the [[target]] that it is for: a target's own patches replace\n"
            hint += "the top ones, and a twin inherits none of the stack"
        elif any(patch.name in target.provided for target in targets):
            hint = f"the image's {patch.name} cannot be patched; take it out of `provided`"
        else:
            hint = suggest(
                patch.name, names, f"add {patch.name} to `requirements`, or delete the patch"
            )
        raise Error(cause, hint=hint)
