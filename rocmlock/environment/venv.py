"""A virtual environment, and which bytes are in it."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from rocmlock import disk
from rocmlock.environment import activation, state
from rocmlock.environment.distributions import Distribution, distributions_in
from rocmlock.environment.installer import Installer, python_fits
from rocmlock.environment.removal import remove_files, remove_path
from rocmlock.environment.scripts import relocate_scripts
from rocmlock.environment.state import Journal, Receipt
from rocmlock.errors import Error
from rocmlock.lockfile.lock import Lock

_OURS = "rocmlock-created"
_INCOMPLETE = "rocmlock-incomplete"
_FILES_OF_UV_VENV = {"_virtualenv.pth", "_virtualenv.py"}


class Environment:
    """A virtual environment that knows which wheel each of its packages came from.

    A package is changed only between `begin_change` and `finish_change`. Until then a journal
    names it and its files, so a sync that was killed leaves nothing that the next cannot find.
    No folder is ever emptied, since users keep checkouts and settings in their environments.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def is_ours(self) -> bool:
        """Whether rocmlock created it."""
        return (self.path / _OURS).exists()

    @property
    def is_writable(self) -> bool:
        return os.access(self.path, os.W_OK)

    @property
    def unfinished(self) -> frozenset[str]:
        """The packages that an interrupted sync was changing."""
        return state.read_journal(self.path).names

    def needs_creating(self, python: str) -> bool:
        """Whether it is absent or unfit for this Python. Raises Error if it is not ours to redo."""
        found = self._python()
        if found and python_fits(found, python) and not (self.path / _INCOMPLETE).exists():
            return False
        if not self.is_ours and self.path.exists() and any(self.path.iterdir()):
            problem = f"has Python {found}" if found else "is not a working virtual environment"
            cause = f"{self.path} {problem}, and the target needs one with Python {python}"
            raise Error(cause, hint="give --venv a new folder")
        return True

    def create(self, interpreter: str, installer: Installer) -> None:
        """Create it, or give it another Python and remove the packages of the former one."""
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / _OURS).touch()
        (self.path / _INCOMPLETE).touch()
        for link in self.path.glob("bin/python*"):
            if re.fullmatch(r"python[\d.]*t?", link.name):
                link.unlink()
        installer.create_venv(interpreter, self.path, relocatable=True)
        for site in set(self.path.glob("lib/python*/site-packages")) - {self._site()}:
            self._abandon(site)
        (self.path / _INCOMPLETE).unlink()

    def installed(self) -> dict[str, str | None]:
        """Return each installed package, with the hash that we recorded if we put it there."""
        receipts, unfinished = state.read_receipts(self.path), self.unfinished
        hashes: dict[str, str | None] = {}
        for found in self._distributions():
            receipt = receipts.get(found.name)
            # Of two installs under one name, either may have written a file.
            if receipt and receipt.covers(found) and found.name not in hashes:
                hashes[found.name] = receipt.source
            else:
                hashes[found.name] = None
        return {name: hash for name, hash in hashes.items() if name not in unfinished}

    def versions(self, names: Collection[str]) -> dict[str, str]:
        """Return the versions of those of the packages that are installed."""
        found = self._distributions() if names else []
        return {each.name: each.version for each in found if each.name in names and each.version}

    def files(self) -> dict[str, set[str]]:
        """Return the files of each installed package, relative to site-packages."""
        return {found.name: found.files for found in self._distributions()}

    def files_of(self, wheel: Path) -> set[str]:
        """Return the paths that a wheel would have here, relative to site-packages."""
        from rocmlock.environment.wheel_files import files_of_wheel  # slow, and often not needed

        return files_of_wheel(wheel, self._site())

    def is_out_of_order(self, order: list[str]) -> bool:
        """Whether two of these wheels may have been installed the other way round."""
        noted = state.read_order(self.path)
        if noted is None:
            return self.is_writable
        common = set(noted) & set(order)
        return [name for name in noted if name in common] != [n for n in order if n in common]

    def note_order(self, order: list[str]) -> None:
        if self.is_writable and state.read_order(self.path) != order:
            state.write_order(self.path, order)

    def overlapping(self) -> set[str]:
        """Return the packages that have a file in common with another."""
        files = self.files()
        owners = Counter(file for each in files.values() for file in each)
        return {name for name, each in files.items() if any(owners[file] > 1 for file in each)}

    def hard_linked(self) -> set[str]:
        """Return the packages whose files are also another environment's, or a cache's."""
        return {found.name for found in self._distributions() if found.is_hard_linked}

    def sharing_files_with(self, names: Collection[str]) -> set[str]:
        """Return the packages that have a file in common with these or with unfinished ones."""
        distributions = self._distributions()
        files = _files(found for found in distributions if found.name in names)
        files |= state.read_journal(self.path).files
        return {found.name for found in distributions if not files.isdisjoint(found.files)}

    def begin_change(
        self, names: Collection[str], new_files: set[str], installer: Installer
    ) -> None:
        """Remove these packages and all unfinished ones, in order to install `new_files`."""
        site, earlier = self._site(), state.read_journal(self.path)
        names = earlier.names.union(names)
        outgoing = [found for found in self._distributions() if found.name in names]
        old_files = earlier.files | _files(outgoing)
        files = old_files | new_files
        if eggs := {found.name for found in outgoing if found.is_egg}:
            # An egg has no RECORD. If the installer refuses it, `--no-prune` must still work.
            state.write_journal(self.path, Journal(names - eggs, files))
            installer.uninstall(self.path, eggs)
        state.write_journal(self.path, Journal(names, files))
        staying = _files(found for found in self._distributions() if found.name not in names)
        # uv may write into a file that is in its way, and a running program may have that mapped.
        doomed = (old_files - staying) | (new_files & staying)
        remove_files(site, doomed, with_drafts=bool(earlier.names))
        for found in outgoing:
            remove_path(found.info)

    def finish_change(self, hashes: Mapping[str, str], *, remaining: Collection[str]) -> None:
        """Note the hashes of packages that are now installed. Only `remaining` stay unfinished."""
        earlier, receipts = state.read_receipts(self.path), {}
        for found in self._distributions():
            if found.name in hashes:
                receipts[found.name] = Receipt.of(found, hashes[found.name])
            elif found.name in earlier:
                receipts[found.name] = earlier[found.name]
        state.write_receipts(self.path, receipts)
        state.write_journal(self.path, Journal(frozenset(remaining)))

    def equip(self, lock: Lock) -> None:
        """Give it working scripts, a pip and the lock's constraints, unless it is read-only."""
        if not self.is_writable:
            return
        site = self._site()
        for folder in (self.path, self.path / "bin", self.path / activation.SUPPORT, site):
            for draft in disk.drafts_in(folder):
                remove_path(draft)
        relocate_scripts(self.path, self._needs_mending)
        activation.write_constraints(self.path, lock)
        activation.offer_pip(self.path, site)

    def activated(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Return the environment variables for a command that runs in it."""
        return activation.variables(self.path, environ)

    def hidden_packages(self, lock: Lock, environ: Mapping[str, str]) -> list[str]:
        """Say of each package that is locked for the GPU if PYTHONPATH hides it from `import`."""
        if not (search_path := environ.get("PYTHONPATH")):
            return []
        site = self._site().resolve()
        folders = (Path(entry).absolute() for entry in search_path.split(os.pathsep))
        others = [folder for folder in folders if folder.resolve() != site]
        hidden: dict[str, Path] = {}
        for found in self._distributions():
            if found.name in lock.pinned:
                modules = [f for f in found.files if re.fullmatch(r"\w+(/__init__)?\.py", f)]
                for folder in others:
                    if any(os.path.exists(folder / module) for module in modules):
                        hidden.setdefault(found.name, folder)
        return [f"PYTHONPATH hides the locked {n} behind the one in {hidden[n]}" for n in hidden]

    def require_visible(self, lock: Lock, environ: Mapping[str, str]) -> None:
        """Raise Error if a command would import another torch, or the like, than the locked one."""
        if hidden := self.hidden_packages(lock, environ):
            hint = "take that folder out of PYTHONPATH; to use it on purpose, start the command\n"
            raise Error(*hidden, hint=hint + "with `env PYTHONPATH=FOLDER`")

    def _abandon(self, site: Path) -> None:
        """Remove the packages from the site-packages of a former Python, with their scripts."""
        outgoing, earlier = list(distributions_in(site)), state.read_journal(self.path)
        names = earlier.names.union(found.name for found in outgoing)
        journal = Journal(names, earlier.files | _files(outgoing))
        state.write_journal(self.path, journal)
        remove_files(site, journal.files | _FILES_OF_UV_VENV, with_drafts=bool(earlier.names))
        for found in outgoing:
            remove_path(found.info)
        activation.withdraw_pip(self.path, site)
        with suppress(OSError):  # what no package has brought stays
            site.rmdir()
            site.parent.rmdir()

    def _needs_mending(self, script: Path, place: Path) -> bool:
        """Whether a package's script names a place that this environment has been taken from."""
        if os.path.exists(place):
            if not os.path.exists(place / state.RECEIPTS) or place.samefile(self.path):
                return False
        return f"../../../bin/{script.name}" in _files(self._distributions())

    def _site(self) -> Path:
        """Return its site-packages: that of its Python or, if that is not known, any."""
        version = re.sub(r"^(\d+\.\d+)\.\d+", r"\1", self._configured_python() or "")
        site = self.path / f"lib/python{version}/site-packages"
        return site if version else next(self.path.glob("lib/python*/site-packages"), site)

    def _distributions(self) -> list[Distribution]:
        site = self._site()
        return list(distributions_in(site)) if site.is_dir() else []

    def _python(self) -> str | None:
        return self._configured_python() if (self.path / "bin/python").exists() else None

    def _configured_python(self) -> str | None:
        """Return the version that it was made for, like 3.13.1t. That Python may be gone."""
        config = self.path / "pyvenv.cfg"
        text = config.read_text() if config.is_file() else ""
        if not (found := re.search(r"^version(?:_info)? *= *((\d+\.\d+)(\.\d+)?)", text, re.M)):
            return None
        # A user's files may keep the other build's folder in `lib/`, so the link in `bin/` decides.
        is_free_threaded = os.path.lexists(self.path / f"bin/python{found[2]}t") or (
            (self.path / f"lib/python{found[2]}t").exists()
            and not (self.path / f"lib/python{found[2]}").exists()
        )
        return found[1] + ("t" if is_free_threaded else "")


def _files(distributions: Iterable[Distribution]) -> set[str]:
    return {file for found in distributions for file in found.files}
