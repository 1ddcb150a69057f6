"""Getting any locked file onto this machine, by making it from its fixed inputs if need be."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from packaging.version import Version

from rocmlock import disk
from rocmlock.build import alias, checkout, frontend, repack, selector
from rocmlock.errors import Error
from rocmlock.install import installers, pythons
from rocmlock.lockfile.lock import Build, Lock
from rocmlock.mirror.layout import FileId, Record
from rocmlock.mirror.mirror import Damaged
from rocmlock.operations.session import Session
from rocmlock.rocm import routing
from rocmlock.target import Target
from rocmlock.wheel.archive import unpack_source
from rocmlock.wheel.files import BUILT, Artifact, Link


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="rocmlock-") as folder:
        yield Path(folder)


class Workshop:
    def __init__(self, session: Session, target: Target, lock: Lock | None = None) -> None:
        """`lock` tells how its generated files can be made again."""
        self._session, self._target, self._lock = session, target, lock

    def local(self, file: Artifact) -> Path:
        """A checked copy: from the mirror, else from upstream or its inputs, and then mirrored."""
        session, damaged = self._session, False
        try:
            if path := session.mirror.local(file):
                return path
        except Damaged as damage:
            session.reporter.warn(f"{damage}; looking for another copy")
            damaged = True
        try:
            if file.source != BUILT:
                return session.intake.from_upstream(file, repair=damaged)
            return self._make_again(file)
        except Error as failure:
            if not damaged:
                raise
            cause = f"{file.filename} is damaged in the mirror, and there is no other copy"
            hint = "repair it from another mirror with `rocmlock mirror verify --from MIRROR`"
            raise Error(cause, *failure.facts, hint=hint) from None

    def restore(self, file: Artifact) -> None:
        """Put a file and its record into the mirror."""
        path = self.local(file)
        if self._session.mirror.lacks([file]):
            self._session.intake.add_local(path, file)

    def add_made(self, path: Path, name: str) -> Record:
        """Mirror a wheel, or an archive of a git revision, that was made here."""
        link = Link.parse(path.name, BUILT)
        if path.suffix == ".whl" and (not link or link.name != name):
            raise Error(f"building {name} made {path.name}", hint="correct the entry's `name`")
        file = Artifact(
            name=name,
            version=str(link.version) if link else "0",
            filename=path.name,
            sha256=disk.sha256_of(path),
            size=path.stat().st_size,
            source=BUILT,
        )
        return self._session.intake.recorded(file.link("lock")) or self._session.intake.add_local(
            path, file
        )

    def archive_git(self, name: str, rev: str, scratch: Path) -> Path:
        repository, root = self._target.builds[name].git or "", self._session.project.root
        if self._session.offline and not (root / repository).exists():
            cause = f"the source of {name} is not in the mirror, and --offline is set"
            raise Error(cause, hint="lock once without --offline")
        self._session.reporter.say(f"checking out {name} at {rev}")
        return checkout.archive_revision(repository, rev, name, root, scratch)

    def build(self, name: str, build: Build, scratch: Path) -> Path:
        reporter, entry = self._session.reporter, self._target.builds.get(name)
        reporter.say(f"building {name} from {build.source.filename}")
        tree = unpack_source(self.local(build.source), build.source.filename, scratch / "source")
        venv, wheels = scratch / "venv", scratch / "tools"
        self._create_environment(name, build, venv)
        wheels.mkdir()
        for tool in build.tools:
            disk.link_or_copy(self.local(tool), wheels / tool.filename)
        if build.tools:
            installers.install(venv, wheels, build.tools, "uv", reporter)
        log = reporter.say if entry and entry.is_native else lambda _: None
        wheel = frontend.build_wheel(name, tree, venv, build.env, log)
        if wheel.name.endswith("-any.whl"):
            archs = build.archs if name == routing.SDK_SELECTOR else ()
            repack.repack(wheel, lambda metadata: selector.narrow(metadata, archs))
        return wheel

    def _create_environment(self, name: str, build: Build, venv: Path) -> None:
        target, entry = self._target, self._target.builds.get(name)
        if entry and any(wanted.name in target.provided for wanted in entry.requires):
            # What the image provides is seen through its own Python, the one on PATH.
            python = shutil.which("python3") or pythons.require_python(target.python_version)
            installers.create_venv(python, venv)
            ask = [python, "-c", "import site; print(*site.getsitepackages(), sep='\\n')"]
            [site] = venv.glob("lib/python*/site-packages")
            (site / "provided.pth").write_bytes(subprocess.run(ask, capture_output=True).stdout)
        elif not entry:
            installers.create_venv(sys.executable, venv)
        elif entry.is_native or not all(tool.link("lock").is_pure for tool in build.tools):
            installers.create_venv(pythons.require_python(target.python_version), venv)
        else:
            installers.create_venv(
                pythons.find_python(target.python_version) or sys.executable, venv
            )

    def _make_again(self, file: Artifact) -> Path:
        mirror, lock = self._session.mirror, self._lock
        package = lock.package(file.name) if lock else None
        real = lock.package(package.alias_of) if lock and package and package.alias_of else None
        build, entry = package.build if package else None, self._target.builds.get(file.name)
        hint = "name the mirror that holds it with --mirror, or run `rocmlock lock --build`"
        with scratch_folder() as scratch:
            if real:
                path = alias.write_alias(real.name, Version(real.file.version), scratch)
            elif build and build.commit and file == build.source and entry:
                path = self.archive_git(file.name, build.commit, scratch)
            elif build and file.link("lock").is_pure and not (entry and entry.is_native):
                path = self.build(file.name, build, scratch)
            else:
                raise Error(f"{file} was compiled, and is not in the mirror", hint=hint)
            if (sha256 := disk.sha256_of(path)) != file.sha256:
                cause = (
                    f"{file.filename} is not in the mirror, and making it again gave other bytes"
                )
                raise Error(
                    cause, f"locked sha256 {file.sha256}", f"made   sha256 {sha256}", hint=hint
                )
            if mirror.is_writable():
                self._session.intake.add_local(path, file, repair=True)
            with disk.draft_in(mirror.cache.incoming) as draft:
                disk.link_or_copy(path, draft)
                return mirror.cache.keep(draft, FileId.of(file))
