"""A virtual environment on disk, with rocmlock's notes of what it installed and is changing."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from rocmlock import disk
from rocmlock.accelerators.packages import SDK_DEVEL, SDK_DEVEL_TREE
from rocmlock.environment import activation
from rocmlock.environment.file_notes import FileNotes
from rocmlock.environment.installer import Installer, python_fits
from rocmlock.environment.site_packages import (
    Distribution,
    distributions_in,
    files_of_wheel,
    remove_files,
    remove_path,
)
from rocmlock.errors import Error
from rocmlock.lockfile.lock import Lock

_OURS = "rocmlock-created"
_INCOMPLETE = "rocmlock-incomplete"
_FILES_OF_UV_VENV = {"_virtualenv.pth", "_virtualenv.py"}
_RECEIPTS = "rocmlock-installed.json"
_JOURNAL = "rocmlock-journal.json"
_ORDER = "rocmlock-order.json"
_COMPILED = "rocmlock-compiled"


class Receipt(msgspec.Struct, frozen=True):
    """Ties the hash of a wheel, which installers do not record, to the RECORD that it left."""

    #: The wheel's sha256, or the folder's fingerprint.
    source: str
    record_size: int
    record_sha256: str

    @classmethod
    def of(cls, installed: Distribution, source: str) -> "Receipt":
        return cls(source, len(installed.record), hashlib.sha256(installed.record).hexdigest())

    def covers(self, installed: Distribution) -> bool:
        """Whether this is still the same install. `rocm-sdk init` may have added to its RECORD."""
        start = installed.record[: self.record_size]
        return hashlib.sha256(start).hexdigest() == self.record_sha256


class Journal(msgspec.Struct, frozen=True):
    """The packages that a sync is changing, and their files. Any part of them may be there."""

    names: frozenset[str] = frozenset()
    #: Relative to site-packages.
    files: frozenset[str] = frozenset()


class Venv:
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
        return disk.can_write(self.path)

    @property
    def unfinished(self) -> frozenset[str]:
        """The packages that an interrupted sync was changing."""
        return _read_journal(self.path).names

    @property
    def state(self) -> str:
        """A text that changes whenever a sync starts or finishes a change of its packages."""
        digest = hashlib.sha256()
        for name in (_INCOMPLETE, _JOURNAL, _RECEIPTS):
            with suppress(FileNotFoundError):
                digest.update(name.encode() + (self.path / name).read_bytes())
        return digest.hexdigest()

    @property
    def is_compiled(self) -> bool:
        """Whether bytecode was compiled since its packages last changed."""
        marker = self.path / _COMPILED
        return marker.exists() and marker.read_text() == self.state

    def compile_bytecode(self, installer: Installer) -> None:
        installer.compile_bytecode(self.path, self.site)
        disk.write_atomically(self.path / _COMPILED, self.state.encode(), durable=False)

    def read_notes(self) -> FileNotes:
        return FileNotes(self.path, self.site).load()

    def changed_files(self, notes: FileNotes, names: Iterable[str]) -> dict[str, list[str]]:
        """Return the files that are missing or have other bytes, for each package that has any."""
        changed = {name: notes.changed(name) for name in sorted(names)}
        if SDK_DEVEL in changed and (self.site / SDK_DEVEL_TREE).is_dir():
            changed[SDK_DEVEL] = [f for f in changed[SDK_DEVEL] if not re.search(r"\.tar\b", f)]
        return {name: files for name, files in changed.items() if files}

    def needs_creating(self, python: str) -> bool:
        """Whether it is absent or unfit for this Python. Raises Error if it is not ours to redo."""
        found = self.python
        if found and python_fits(found, python) and not (self.path / _INCOMPLETE).exists():
            return False
        others = [path for path in self.path.glob("*") if not path.name.startswith("rocmlock-")]
        if others and not self.is_ours:
            problem = f"has Python {found}" if found else "is not a working virtual environment"
            cause = f"{self.path} {problem}, and the target needs one with Python {python}"
            raise Error(cause, hint="give --venv or the `venv` key a new folder")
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
        for site in set(self.path.glob("lib/python*/site-packages")) - {self.site}:
            self._abandon(site)
        (self.path / _INCOMPLETE).unlink()

    def installed(self) -> dict[str, str | None]:
        """Return each installed package, with the hash that we recorded if we put it there."""
        receipts, unfinished = _read_receipts(self.path), self.unfinished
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

    def files_of(self, wheel: Path) -> dict[str, int | None]:
        """Return the paths that a wheel would have here, with their CRCs."""
        return files_of_wheel(wheel, self.site)

    def is_out_of_order(self, order: list[str]) -> bool:
        """Whether two of these wheels may have been installed the other way round."""
        noted = _read_order(self.path)
        if noted is None:
            return self.is_writable
        common = set(noted) & set(order)
        return [name for name in noted if name in common] != [n for n in order if n in common]

    def note_order(self, order: list[str]) -> None:
        if self.is_writable and _read_order(self.path) != order:
            _write_order(self.path, order)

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
        files |= _read_journal(self.path).files
        return {found.name for found in distributions if not files.isdisjoint(found.files)}

    def begin_change(
        self, names: Collection[str], new_files: set[str], installer: Installer
    ) -> None:
        """Remove these packages and all unfinished ones, in order to install `new_files`."""
        site, earlier = self.site, _read_journal(self.path)
        names = earlier.names.union(names)
        outgoing = [found for found in self._distributions() if found.name in names]
        old_files = earlier.files | _files(outgoing)
        files = old_files | new_files
        if eggs := {found.name for found in outgoing if found.is_egg}:
            # An egg has no RECORD. If the installer refuses it, `--no-prune` must still work.
            _write_journal(self.path, Journal(names - eggs, files))
            installer.uninstall(self.path, eggs)
        _write_journal(self.path, Journal(names, files))
        staying = _files(found for found in self._distributions() if found.name not in names)
        # uv may write into a file that is in its way, and a running program may have that mapped.
        doomed = (old_files - staying) | (new_files & staying)
        remove_files(site, doomed, with_drafts=bool(earlier.names))
        (self.path / _COMPILED).unlink(missing_ok=True)
        if SDK_DEVEL in names:
            remove_path(site / SDK_DEVEL_TREE)
        for found in outgoing:
            remove_path(found.info)

    def finish_change(self, hashes: Mapping[str, str], *, remaining: Collection[str]) -> None:
        """Note the hashes of packages that are now installed. Only `remaining` stay unfinished."""
        earlier, receipts = _read_receipts(self.path), {}
        for found in self._distributions():
            if found.name in hashes:
                receipts[found.name] = Receipt.of(found, hashes[found.name])
            elif found.name in earlier:
                receipts[found.name] = earlier[found.name]
        _write_receipts(self.path, receipts)
        _write_journal(self.path, Journal(frozenset(remaining)))

    def note_folder(self, name: str, folder: Path, *, editable: bool) -> None:
        """Record the folder that a package was built from (PEP 610), as pip and uv would."""
        origin = {
            "url": Path(os.path.normpath(folder)).as_uri(),
            "dir_info": {"editable": editable},
        }
        for found in self._distributions():
            if found.name == name:
                with (found.info / "RECORD").open("a") as record:
                    record.write(f"{found.info.name}/direct_url.json,,\n")
                (found.info / "direct_url.json").write_bytes(msgspec.json.encode(origin))

    def equip(self, lock: Lock, environ: Mapping[str, str]) -> None:
        """Give it working scripts, a pip and the lock's constraints."""
        site = self.site
        for folder in (self.path, self.path / "bin", self.path / activation.SUPPORT, site):
            for draft in disk.drafts_in(folder):
                remove_path(draft)
        if mended := activation.relocate_scripts(self.path, self._needs_mending):
            notes = self.read_notes()
            notes.accept([f"../../../bin/{name}" for name in mended])
            notes.save()
        activation.write_constraints(self.path, lock)
        activation.configure_pip(self.path, lock, environ)
        activation.offer_pip(self.path, site)

    def hidden_by(self, folders: Iterable[Path], names: Collection[str]) -> dict[str, Path]:
        """Return, for each of these packages, the first of the folders that has its module too."""
        site = self.site.resolve()
        others = [folder for folder in folders if folder.resolve() != site]
        hidden: dict[str, Path] = {}
        for found in self._distributions():
            if found.name in names:
                modules = [f for f in found.files if re.fullmatch(r"\w+(/__init__)?\.py", f)]
                for folder in others:
                    if any(os.path.exists(folder / module) for module in modules):
                        hidden.setdefault(found.name, folder)
        return hidden

    def _abandon(self, site: Path) -> None:
        """Remove the packages from the site-packages of a former Python, with their scripts."""
        outgoing, earlier = list(distributions_in(site)), _read_journal(self.path)
        names = earlier.names.union(found.name for found in outgoing)
        journal = Journal(names, earlier.files | _files(outgoing))
        _write_journal(self.path, journal)
        remove_files(site, journal.files | _FILES_OF_UV_VENV, with_drafts=bool(earlier.names))
        for found in outgoing:
            remove_path(found.info)
        remove_path(site / SDK_DEVEL_TREE)
        activation.withdraw_pip(self.path, site)
        with suppress(OSError):  # what no package has brought stays
            site.rmdir()
            site.parent.rmdir()

    def _needs_mending(self, script: Path, place: Path) -> bool:
        """Whether a package's script names a place that this environment has been taken from."""
        if os.path.exists(place):
            if not os.path.exists(place / _RECEIPTS) or place.samefile(self.path):
                return False
        return f"../../../bin/{script.name}" in _files(self._distributions())

    @property
    def site(self) -> Path:
        """Its site-packages: that of its Python or, if that is not known, any."""
        version = re.sub(r"^(\d+\.\d+)\.\d+", r"\1", self._configured_python() or "")
        site = self.path / f"lib/python{version}/site-packages"
        return site if version else next(self.path.glob("lib/python*/site-packages"), site)

    def _distributions(self) -> list[Distribution]:
        site = self.site
        return list(distributions_in(site)) if site.is_dir() else []

    @property
    def python(self) -> str | None:
        """The version of its Python, like 3.13.1t, if that is there."""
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


def _read_receipts(venv: Path) -> dict[str, Receipt]:
    try:
        return msgspec.json.decode((venv / _RECEIPTS).read_bytes(), type=dict[str, Receipt])
    except (FileNotFoundError, msgspec.DecodeError):
        return {}


def _write_receipts(venv: Path, receipts: dict[str, Receipt]) -> None:
    data = msgspec.json.encode(receipts, order="sorted")
    disk.write_atomically(venv / _RECEIPTS, data, durable=False)


def _read_order(venv: Path) -> list[str] | None:
    """Return the names of the wheels in the order that decided their shared files, if known."""
    try:
        return msgspec.json.decode((venv / _ORDER).read_bytes(), type=list[str])
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _write_order(venv: Path, names: list[str]) -> None:
    disk.write_atomically(venv / _ORDER, msgspec.json.encode(names), durable=False)


def _read_journal(venv: Path) -> Journal:
    try:
        return msgspec.json.decode((venv / _JOURNAL).read_bytes(), type=Journal)
    except FileNotFoundError:
        return Journal()
    except msgspec.DecodeError:
        hint = "delete that file, and run `rocmlock sync --reinstall`"
        raise Error(f"{venv / _JOURNAL} is damaged", hint=hint) from None


def _write_journal(venv: Path, journal: Journal) -> None:
    if journal.names:
        disk.write_atomically(venv / _JOURNAL, msgspec.json.encode(journal))
    else:
        (venv / _JOURNAL).unlink(missing_ok=True)
