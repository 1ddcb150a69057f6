"""Choosing the Python of a target that has the `interpreter` setting."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmlock import urls
from rocmlock.environment.installer import python_fits
from rocmlock.errors import Error, UsageError
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import Source
from rocmlock.locker.provider import Resources
from rocmlock.lockfile.interpreter import LockedPython
from rocmlock.lockfile.lock import Lock
from rocmlock.project.interpreter import INTERPRETER, STANDALONE
from rocmlock.project.platform import Linux
from rocmlock.project.target import Target
from rocmlock.resolver.upgrades import UpgradePolicy
from rocmlock.wheel.artifact import Artifact, safe_filename
from rocmlock.wheel.metadata import exact_pin
from rocmlock.wheel.python_archive import read_python


@dataclass(frozen=True)
class PythonChooser:
    """Keeps or chooses one target's Python. A new archive is staged, and not yet mirrored."""

    target: Target
    source: Source
    upgrades: UpgradePolicy
    resources: Resources

    def choose(self, base: Lock | None, sibling: Lock | None) -> LockedPython:
        """Return the Python of a twin's sibling, or that of `base` if it may stay, or a new one."""
        if shared := self._usable(sibling):
            return shared
        old = self._usable(base)
        if old and not self.upgrades.upgrades(INTERPRETER):
            return old
        candidate = self._standalone() if self.source == STANDALONE else self._at_its_address()
        if old and self._is_no_better(candidate, old):
            return old
        path = urls.local_path(candidate.url or "")
        if self.resources.offline and not (path and path.is_file()):
            return old if old and self.source != STANDALONE else self._from_mirror(old)
        new = self._read(self.resources.files.stage(candidate).file)
        if problem := self._misfit(new):
            raise problem
        return old if old and old.file.sha256 == new.file.sha256 else new

    def _usable(self, lock: Lock | None) -> LockedPython | None:
        """Return a lock's Python if the same setting chose it, and it fits this target."""
        python, asset = LockedPython.of(lock), lock.asset(INTERPRETER) if lock else None
        if not (python and asset and asset.asked == self.source.label) or self._misfit(python):
            return None
        return python if self.source.wanted_sha256 in (None, python.file.sha256) else None

    def _is_no_better(self, candidate: Candidate, old: LockedPython) -> bool:
        """Whether it is the same file, or an older one because this machine's list is older."""
        is_older = self.source == STANDALONE and candidate.version < old.version
        return is_older or candidate.sha256 == old.file.sha256

    @property
    def _asked_versions(self) -> SpecifierSet:
        """What `--upgrade-package interpreter==VERSION` allows."""
        roots = (root for root in self.upgrades.constraints if root.name == INTERPRETER)
        return SpecifierSet(",".join(str(root.requirement.specifier) for root in roots))

    def _standalone(self) -> Candidate:
        """Return the newest matching build in pbs-installer's list, which asks no server."""
        from pbs_installer import get_download_link  # its list is slow to load

        target, machine = self.target, self.target.platform.machine
        wanted = target.python
        for root in self.upgrades.constraints:
            if root.name == INTERPRETER and (pin := exact_pin(root.requirement)):
                wanted = Version(str(pin)).base_version + ("t" if target.is_free_threaded else "")
        try:
            # An empty `base_url` keeps PBS_INSTALLER_BASE_URL from steering the lock.
            _, (url, sha256) = get_download_link(wanted, machine, "linux", base_url="")
        except ValueError:
            url, sha256 = "", None
        filename = urls.last_part(url)
        named = re.fullmatch(r"cpython-(3[\w.]+\+\d+)-.*install_only.*\.tar\.gz", filename)
        if not (named and sha256):
            raise Error(
                f"python-build-standalone has no known archive of Python {wanted} for {machine}",
                hint="choose another `python`, upgrade pbs-installer beside rocmlock,\n"
                "or set `interpreter` to an archive's address",
            )
        return self._candidate(filename, named[1], url, sha256)

    def _at_its_address(self) -> Candidate:
        url = (self.source.url if self.resources.offline else self.source.address) or ""
        filename = safe_filename(urls.last_part(url))
        return self._candidate(filename, "0", url, self.source.wanted_sha256)

    def _candidate(self, filename: str, version: str, url: str, sha256: str | None) -> Candidate:
        return Candidate(
            name=INTERPRETER,
            version=Version(version),
            filename=filename,
            source=self.source.label,
            url=url,
            sha256=sha256,
            is_asset=True,
        )

    def _from_mirror(self, old: LockedPython | None) -> LockedPython:
        """Return the newest Python that fits, of those that the mirror has from this source."""
        mirror, label = self.resources.files.mirror, self.source.label
        latest_first = reversed(mirror.files_from(label, INTERPRETER))
        records = filter(None, (mirror.record(label, INTERPRETER, file) for file in latest_first))
        for file in self._newest_first(record.file for record in records):
            if old and Version(file.version) <= old.version:
                break
            if mirror.has_file(file) and not self._misfit(python := self._read(file)):
                return python
        if old:
            return old
        raise Error(
            f"the mirror has no Python {self.target.python} from {label}, and --offline is set",
            hint="lock once without --offline, or import a bundle that has it",
        )

    def _newest_first(self, files: Iterable[Artifact]) -> list[Artifact]:
        line = self.target.python_version.release[:2]
        fitting = (
            file
            for file in files
            if Version(file.version).release[:2] == line
            if self.source.wanted_sha256 in (None, file.sha256)
        )
        return sorted(fitting, key=lambda file: Version(file.version), reverse=True)

    def _read(self, file: Artifact) -> LockedPython:
        """Look into a staged or mirrored archive. Only its contents tell an address's version."""
        files = self.resources.files
        facts = read_python(files.local_copy(file), file.filename)
        version = Version(facts.version.removesuffix("t"))
        if Version(file.version).public != str(version):
            file = files.restage(file, replace(file, version=str(version)))
        platform = Linux.for_symbols(facts.machine, facts.needs)
        return LockedPython(file, facts.version.endswith("t"), platform)

    def _misfit(self, python: LockedPython) -> Error | None:
        """Return the error that says why a Python will not do for the target, if it will not."""
        target, name = self.target, python.file.filename
        another = "name another archive in `interpreter`"
        wanted = target.python_version.release
        is_other = self.source == STANDALONE and python.version.release[: len(wanted)] != wanted
        if is_other or not python_fits(python.python, target.python):
            cause = f"{name} holds Python {python.python}, and {target.name} needs {target.python}"
            hint = f"{another}, or change `python`;\neach [[target]] may have its own of both"
        elif python.platform.machine != target.platform.machine:
            cause = f"{name} is for {python.platform.kind}, and {target.name} for"
            cause, hint = f"{cause} {target.platform.kind}", f"{another}, or change `platform`"
        elif python.platform > target.platform:
            cause = f"{name} needs {python.platform.system}, and {target.name} has"
            cause = f"{cause} {target.platform.system}"
            hint = f'set platform = "{python.platform}", or {another}'
        elif not self._asked_versions.contains(python.version, prereleases=True):
            cause = f"{name} holds Python {python.python}, and not {self._asked_versions}"
            return UsageError(cause, hint=f'{another}, or with "standalone" give one ==VERSION')
        else:
            return None
        return Error(cause, hint=hint)
