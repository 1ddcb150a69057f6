"""A virtual environment, and which bytes are in it."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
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


class Environment:
    """A virtual environment that knows which wheel each of its packages came from.

    A package is changed only between `begin_change` and `finish_change`. Until then a journal
    names it and its files, so a sync that was killed leaves nothing that the next cannot find.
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
        """Create it, in place of whatever its folder holds. `finish_change` completes it."""
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / _OURS).touch()
        (self.path / _INCOMPLETE).touch()
        self._empty()
        installer.create_venv(interpreter, self.path, relocatable=True)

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
        self, names: Collection[str], wheels: Iterable[Path], installer: Installer
    ) -> None:
        """Remove these packages and all unfinished ones, in order to install `wheels`."""
        if (self.path / _INCOMPLETE).exists():
            return  # it is empty, and would be created again after an interruption
        from rocmlock.environment.wheel_files import files_of_wheel  # slow, and often not needed

        site, earlier = self._site(), state.read_journal(self.path)
        names = earlier.names.union(names)
        outgoing = [found for found in self._distributions() if found.name in names]
        old_files = earlier.files | _files(outgoing)
        new_files = {file for wheel in wheels for file in files_of_wheel(wheel, site)}
        files = old_files | new_files
        if eggs := {found.name for found in outgoing if found.is_egg}:
            # An egg has no RECORD. If the installer refuses it, `--no-prune` must still work.
            state.write_journal(self.path, Journal(names - eggs, files))
            installer.uninstall(self.path, eggs)
        state.write_journal(self.path, Journal(names, files))
        staying = _files(found for found in self._distributions() if found.name not in names)
        # When uv copies over a file, it writes to every environment that has a link to that file.
        remove_files(site, (old_files - staying) | (new_files & staying))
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
        (self.path / _INCOMPLETE).unlink(missing_ok=True)

    def equip(self, lock: Lock) -> None:
        """Give it working scripts, a pip and the lock's constraints, unless it is read-only."""
        if not self.is_writable:
            return
        site = self._site()
        for folder in (self.path, self.path / "bin", self.path / activation.SUPPORT, site):
            for draft in folder.glob(f"{disk.TEMPORARY}*"):
                remove_path(draft)
        relocate_scripts(self.path, self._is_former_place)
        activation.write_constraints(self.path, lock)
        activation.offer_pip(self.path, site)

    def activated(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Return the environment variables for a command that runs in it."""
        return activation.variables(self.path, environ)

    def shadowed(self, names: Collection[str], folders: Iterable[Path]) -> dict[str, Path]:
        """Return those of the packages that one of `folders` hides from `import`, and where."""
        site = self._site().resolve()
        others = [folder for folder in folders if folder.resolve() != site]
        hidden: dict[str, Path] = {}
        for found in self._distributions() if others else ():
            if found.name in names:
                modules = [f for f in found.files if re.fullmatch(r"\w+(/__init__)?\.py", f)]
                for folder in others:
                    if any(os.path.exists(folder / module) for module in modules):
                        hidden.setdefault(found.name, folder)
        return hidden

    def _empty(self) -> None:
        """Delete all but the marks that let the next sync do so, should this one be killed."""
        for name in set(os.listdir(self.path)) - {_OURS, _INCOMPLETE}:
            remove_path(self.path / name)

    def _is_former_place(self, other: Path) -> bool:
        if not os.path.exists(other):
            return True
        return os.path.exists(other / state.RECEIPTS) and not other.samefile(self.path)

    def _site(self) -> Path:
        """Return its site-packages: that of its Python or, if that is gone, any."""
        version = re.sub(r"^(\d+\.\d+)\.\d+", r"\1", self._python() or "")
        site = self.path / f"lib/python{version}/site-packages"
        return site if version else next(self.path.glob("lib/python*/site-packages"), site)

    def _distributions(self) -> list[Distribution]:
        site = self._site()
        return list(distributions_in(site)) if site.is_dir() else []

    def _python(self) -> str | None:
        config = self.path / "pyvenv.cfg"
        if not config.is_file() or not (self.path / "bin/python").exists():
            return None
        found = re.search(r"^version(?:_info)? *= *(\d+(\.\d+){1,2})", config.read_text(), re.M)
        is_free_threaded = any(self.path.glob("lib/python3.*t"))
        return found[1] + ("t" if is_free_threaded else "") if found else None


def _files(distributions: Iterable[Distribution]) -> set[str]:
    return {file for found in distributions for file in found.files}
