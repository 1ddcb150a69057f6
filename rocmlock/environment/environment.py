"""Making an environment hold a lock: plan the difference, then apply it from verified wheels."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet

from rocmlock.accelerators.packages import TRITONS
from rocmlock.environment import activation, pythons, sharing
from rocmlock.environment.folders import fingerprint, locked_part
from rocmlock.environment.installer import Installer
from rocmlock.environment.plan import SyncOptions, SyncPlan, VerifiedWheels, batches, install_order
from rocmlock.environment.venv import Venv
from rocmlock.environment.wheel_folder import WheelFolder
from rocmlock.errors import Error, abridged
from rocmlock.lockfile.interpreter import LockedPython
from rocmlock.lockfile.lock import FolderPackage, Lock
from rocmlock.project.platform import Platform, kind_here
from rocmlock.project.target import Target
from rocmlock.project.templates import env_values
from rocmlock.wheel.artifact import Artifact

# `python -m venv` and its like put these in, so their presence says nothing about the user.
_SEED_PACKAGES = {"pip", "setuptools", "wheel"}


class Environment:
    """A virtual environment that is kept to a lock. Only `apply` changes it.

    `root` is the project's folder, where the paths of a lock's folders start.
    """

    def __init__(
        self, path: Path, root: Path, installer: Installer, environ: Mapping[str, str]
    ) -> None:
        self.path, self._root, self._environ = path, root, environ
        self._venv, self._installer = Venv(path), installer
        self._holds = sharing.Holds(path, environ)

    @property
    def is_writable(self) -> bool:
        return self._venv.is_writable

    def plan(self, target: Target, lock: Lock, options: SyncOptions) -> SyncPlan:
        """Compare the environment with a lock. Raises Error if it cannot be made to hold it."""
        venv, state = self._venv, self._venv.state
        selected = lock if options.groups is None else lock.select(options.groups)
        _require_platform(selected)
        self._require_provided(lock)
        order = install_order(lock, options.groups)
        interpreter = self._new_interpreter(lock)
        present, unfinished = venv.installed(), venv.unfinished
        prune = False if options.prune is None and not target.prune else options.prune
        remove = self._unlocked(present, selected, True if interpreter else prune, options)
        hashes = {wheel.name: wheel.sha256 for wheel in selected.wheels}
        hashes |= {folder.name: self._fingerprint(target, folder) for folder in selected.folders}
        anew = interpreter or options.reinstall
        stale = {name for name in hashes if anew or present.get(name) != hashes[name]}
        # Installing a folder again harms no running command, unless it is another checkout's.
        same_folders = {f.name for f in selected.folders if self._has_as_locked(f, present)}
        if options.keep_editables and not anew:
            stale -= same_folders & {f.name for f in selected.folders if f.editable}
        notes = None if options.for_command else venv.read_notes()
        if venv.is_writable:
            stale |= venv.hard_linked() & hashes.keys()
            stale |= hashes.keys() - notes.packages if notes else set()
        if not interpreter and venv.is_out_of_order([wheel.name for wheel in order]):
            stale |= venv.overlapping() & hashes.keys()
        # A file that two packages share may hold the bytes of the one that goes.
        if not (stale | remove | unfinished).isdisjoint(TRITONS):
            stale.update(TRITONS)
        outgoing = remove | unfinished | (stale & present.keys())
        if outgoing and not interpreter:
            stale |= venv.sharing_files_with(outgoing)
        replaced = remove | (stale & hashes.keys() & present.keys())
        return SyncPlan(
            target=target,
            lock=lock,
            options=options,
            selected=selected,
            interpreter=interpreter,
            remove=remove,
            added_by_user={name for name in remove - set(selected.remove) if present[name] is None},
            unfinished=unfinished,
            order=order,
            install=[wheel for wheel in order if wheel.name in stale],
            install_folders=[folder for folder in selected.folders if folder.name in stale],
            disturbed=frozenset(replaced - same_folders),
            notes=notes,
            changed_files=venv.changed_files(notes, hashes.keys() - stale) if notes else {},
            compile_bytecode=options.compile_bytecode and venv.is_writable and not venv.is_compiled,
            state=state,
        )

    def require_possible(self, plan: SyncPlan) -> None:
        """Raise Error if carrying out a plan would not give the lock, or would harm a command."""
        if plan.changed_files:
            files = [file for files in plan.changed_files.values() for file in files]
            raise Error(
                f"installed files of {', '.join(plan.changed_files)} are missing or changed",
                *abridged(files),
                f"in {self._venv.site}",
                hint="`rocmlock sync --reinstall` undoes that. To keep a change, first record\n"
                "it as a [[patch]] in the settings, and run `rocmlock lock`",
            )
        if not plan.is_empty and not self.is_writable:
            raise Error(
                f"{self.path} differs from the lock, and is read-only",
                *abridged(plan.differences),
                hint="sync it where it can be written, or name another folder with --venv",
            )
        with self._holds.kept_out(sorted(plan.disturbed)):
            pass  # `apply` asks again. Asking now spares a download that would be in vain.

    def with_overwritten(self, plan: SyncPlan, wheels: WheelFolder) -> SyncPlan:
        """Add to a plan the installed packages that would lose a file to a wheel before them.

        Only the wheels themselves tell that, so this comes between `plan` and `apply`.
        """
        if plan.interpreter or not plan.install:
            return plan
        stale = {package.name for package in plan.install} | {f.name for f in plan.install_folders}
        installed, written = self._venv.files(), set[str]()
        for wheel in plan.order:
            if wheel.name in stale or not written.isdisjoint(installed.get(wheel.name, ())):
                stale.add(wheel.name)
                written.update(self._venv.files_of(wheels.path / wheel.filename))
        losers = {name for name, files in installed.items() if not written.isdisjoint(files)}
        folders = plan.selected.folders
        return msgspec.structs.replace(
            plan,
            install=[wheel for wheel in plan.order if wheel.name in stale],
            install_folders=[folder for folder in folders if folder.name in stale | losers],
            disturbed=plan.disturbed | (losers - plan.unfinished - {f.name for f in folders}),
        )

    def apply(self, plan: SyncPlan, wheels: VerifiedWheels, file_locks: Sequence[int]) -> None:
        """Carry out a plan, and give the environment working scripts, a pip and constraints.

        The caller has the turn. The installers keep `file_locks`, should they outlive rocmlock.
        """
        installer = self._installer.holding(*file_locks)
        if plan.notes:
            plan.notes.save()  # with the times of files that had to be read, and were sound
        with self._holds.kept_out(sorted(plan.disturbed)):
            if plan.interpreter:
                self._venv.create(plan.interpreter, installer)
            if plan.changes_packages:
                self._change_wheels(plan, wheels, installer)
                self._install_folders(plan, wheels.of_folders, installer)
        self._equip(plan)
        if plan.options.compile_bytecode and not self._venv.is_compiled:
            self._venv.compile_bytecode(installer)
        if plan.options.for_command:
            self.hold()

    def use_as_it_is(self, plan: SyncPlan) -> bool:
        """Do what `apply` would for an empty plan, but wait for nobody and need no write access.

        Returns False if another command has changed the environment since the plan was made.
        """
        with sharing.turn_if_free(self.path) as has_turn:
            if has_turn and self._venv.state == plan.state:
                self._equip(plan)
        if plan.options.for_command:
            self.hold()
        if self._venv.state != plan.state:
            self._holds.release()
            return False
        return True

    def hold(self) -> None:
        """Keep others from replacing a package, for as long as this process lives."""
        self._holds.take()
        if not self._venv.python:
            raise Error(f"there is no environment at {self.path}", hint="run `rocmlock sync`")

    def require_whole(self) -> None:
        """Raise Error if a sync was interrupted, or is under way."""
        if names := sorted(self._venv.unfinished):
            cause = f"a sync of {self.path} has not finished with {', '.join(abridged(names))}"
            raise Error(cause, hint="run `rocmlock sync`")

    def lacks_provided(self, lock: Lock) -> list[str]:
        """Return, sorted, the `provided` packages that are not installed here."""
        provided = lock.inputs.provided
        return sorted(provided.keys() - self._venv.installed().keys()) if provided else []

    def activated(self, environ: Mapping[str, str], target: Target) -> dict[str, str]:
        """Return the variables for a command that runs in it."""
        env = env_values(target.env, self.path, self._venv.site)
        return activation.variables(self.path, environ, env) | self._holds.variables

    def hidden_packages(self, lock: Lock, environ: Mapping[str, str]) -> list[str]:
        """Say of each package that is locked for the GPU if PYTHONPATH hides it from `import`."""
        if not (search_path := environ.get("PYTHONPATH")):
            return []
        folders = (Path(entry).absolute() for entry in search_path.split(os.pathsep))
        hidden = self._venv.hidden_by(folders, lock.pinned)
        return [f"PYTHONPATH hides the locked {n} behind the one in {hidden[n]}" for n in hidden]

    def require_visible(self, lock: Lock, environ: Mapping[str, str]) -> None:
        """Raise Error if a command would import another torch, or the like, than the locked one."""
        if hidden := self.hidden_packages(lock, environ):
            hint = "take that folder out of PYTHONPATH; to use it on purpose, start the command\n"
            raise Error(*hidden, hint=hint + "with `env PYTHONPATH=FOLDER`")

    def _require_provided(self, lock: Lock) -> None:
        """Raise Error if a `provided` package is installed at another version than stated."""
        pins = lock.inputs.provided_pins
        for name, version in self._venv.versions(pins).items():
            if not SpecifierSet(f"=={pins[name]}").contains(version, prereleases=True):
                raise Error(
                    f"{name} {pins[name]} is `provided`, but {self.path} has {version}",
                    hint="install that version, or correct `provided` and run `rocmlock lock`",
                )

    def _new_interpreter(self, lock: Lock) -> str | None:
        """Return the Python that the environment needs, unless it has that one already.

        A locked one may still have to be unpacked there.
        """
        wanted, archive = lock.inputs.python, pythons.archive_of(self.path / "bin/python")
        is_unfit = self._venv.needs_creating(wanted)
        if locked := LockedPython.of(lock):
            if not is_unfit and archive == locked.file.sha256:
                return None
            if not (is_unfit or self._venv.is_ours):
                cause = f"{self.path} has another Python than the locked {locked}"
                raise Error(cause, hint="give --venv or the `venv` key a new folder")
            return str(pythons.program_of(locked))
        if is_unfit or (archive and self._venv.is_ours and not _runs_rocmlock(archive)):
            return self._installer.require_python(wanted)
        if self._venv.python != wanted and self._venv.is_ours and self.is_writable:
            return self._installer.find_exact_python(wanted)
        return None

    def _unlocked(
        self,
        present: Mapping[str, str | None],
        lock: Lock,
        prune: bool | None,
        options: SyncOptions,
    ) -> set[str]:
        """Return the packages to remove for good."""
        locked = {package.name for package in lock.packages} | {f.name for f in lock.folders}
        unlocked = set(present) - locked - lock.inputs.provided.keys()
        if prune is None and options.for_command:
            added = {name for name in unlocked if not present[name]} - {*lock.remove, *lock.barred}
            if added:  # they stay, unless one has overwritten a locked file
                unlocked -= added - self._venv.sharing_files_with(locked)
        if not self._venv.is_ours:
            unlocked -= _SEED_PACKAGES
            if unlocked and prune is None:
                raise Error(
                    f"{self.path} holds unlocked packages, and rocmlock did not create it",
                    ", ".join(sorted(unlocked)),
                    hint="pass --prune to remove them, or --no-prune to keep them",
                )
        return unlocked & set(lock.remove) if prune is False else unlocked

    def _change_wheels(
        self, plan: SyncPlan, verified: VerifiedWheels, installer: Installer
    ) -> None:
        """Remove all that goes or is replaced, and install the wheels."""
        wheels, hashes = verified.locked.path, {wheel.name: wheel.sha256 for wheel in plan.install}
        folders = {folder.name for folder in plan.install_folders}
        paths = {wheel: self._venv.files_of(wheels / wheel.filename) for wheel in plan.install}
        incoming = set[str]().union(
            *paths.values(), *map(self._venv.files_of, verified.of_folders.values())
        )
        changing = plan.remove | hashes.keys() | folders
        self._venv.begin_change(changing, incoming, installer)
        self._venv.note_order([wheel.name for wheel in plan.order])
        for batch in batches(paths):
            installer.install(self.path, wheels, batch)
        notes = self._venv.read_notes()
        notes.forget(changing | plan.unfinished)
        for wheel, crcs in paths.items():
            notes.add(wheel.name, crcs)
        notes.save()
        self._venv.finish_change(hashes, remaining=folders)

    def _install_folders(
        self, plan: SyncPlan, wheels: Mapping[str, Path], installer: Installer
    ) -> None:
        remaining = {folder.name for folder in plan.install_folders}
        for folder in plan.install_folders:
            wheel = wheels[folder.name]
            installer.install(self.path, wheel.parent, [Artifact.built(wheel, folder.name)])
            self._venv.note_folder(folder.name, self._root / folder.path, editable=folder.editable)
            notes = self._venv.read_notes()
            notes.add(folder.name, self._venv.files_of(wheel))
            notes.save()
            remaining.remove(folder.name)
            installed = {folder.name: self._fingerprint(plan.target, folder)}
            self._venv.finish_change(installed, remaining=remaining)

    def _equip(self, plan: SyncPlan) -> None:
        self._venv.note_order([wheel.name for wheel in plan.order])
        self._venv.equip(plan.lock, self._environ)
        self._holds.prepare()

    def _fingerprint(self, target: Target, folder: FolderPackage) -> str:
        return fingerprint(folder, self._root, target.config_settings(folder.name))

    def _has_as_locked(self, folder: FolderPackage, present: Mapping[str, str | None]) -> bool:
        return (present.get(folder.name) or "").startswith(locked_part(folder, self._root))


def _runs_rocmlock(archive: str) -> bool:
    """Whether a Python that was once locked is by now this machine's own, as in an image."""
    return pythons.archive_of(Path(sys.executable)) == archive


def _require_platform(lock: Lock) -> None:
    """Raise Error if a lock is for another system than this machine's, or for a newer one."""
    if not (platform := Platform.named(lock.inputs.platform)).is_system_here:
        raise Error(
            f"{lock.target} is for {platform.kind}, and this machine is {kind_here()}",
            hint='name a target for this machine, or add one to `arch`, such as "macos" or "cpu"',
        )
    needed = lock.newest_platform
    if needed and (found := needed.platform.older_system_here()):
        raise Error(
            f"the locked {needed.package} needs {needed.platform.system}",
            f"this machine has {found}",
            hint="use a newer system, or set `platform` to this one's and run `rocmlock lock`",
        )
