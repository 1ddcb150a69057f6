"""The Python of an image: finding it, and running it on this machine."""

import platform
import posixpath
import re
import shutil
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rocmlock.build.host import BuildHost
from rocmlock.build.sandbox import Access, is_switched_off
from rocmlock.doctor.loader import Loader
from rocmlock.environment.installer import python_fits
from rocmlock.errors import Error
from rocmlock.image import tars
from rocmlock.image.bytecode import CannotRun, Runner
from rocmlock.image.contents import BaseContents
from rocmlock.image.manifest import Image
from rocmlock.image.places import LOCK, PYTHON, minor_of
from rocmlock.image.venv import DEFAULT_PATH, VenvPython
from rocmlock.lockfile.base_image import LockedBase
from rocmlock.lockfile.interpreter import LockedPython
from rocmlock.lockfile.lock import Lock
from rocmlock.operations.image.wheels import ImageWheels
from rocmlock.store import pythons
from rocmlock.store.files import FileStore
from rocmlock.store.image_notes import ImageNotes
from rocmlock.threads import shared_property
from rocmlock.wheel.artifact import Artifact

#: The parts of a standard library that compiling does without.
_UNUSED = re.compile(r"/((site|dist)-packages|test|__pycache__|config-[^/]*|idlelib|ensurepip)/")
_USED_MODULES = re.compile(r"/lib-dynload/(zlib|unicodedata)\.")
_LINKER = re.compile(r"ld(-linux.*|64)\.so\.\d")


class _Version(msgspec.Struct):
    version: str


@dataclass(frozen=True)
class Base:
    """A lock's base image."""

    locked: LockedBase
    image: Image
    contents: BaseContents


@dataclass(kw_only=True)
class ImagePython:
    """The locked Python if there is one, and else the base's."""

    lock: Lock
    machine: str
    base: Base
    wheels: ImageWheels
    files: FileStore
    notes: ImageNotes
    host: BuildHost

    @property
    def locked(self) -> LockedPython | None:
        return LockedPython.of(self.lock)

    @property
    def identity(self) -> str:
        """What names this very build of Python."""
        return self.locked.file.sha256 if self.locked else self.base.locked.digest

    @shared_property
    def for_venv(self) -> VenvPython:
        """Where it is in the image. Raises Error if the base lacks it."""
        wanted = self.lock.inputs.python
        if self.locked:
            return self._in_archive(self.locked.file)
        found = self.base.contents.pythons(self.base.image.environ.get("PATH", DEFAULT_PATH))
        for python in found:
            if python.version == minor_of(wanted):
                return VenvPython.among(self.base.contents.texts, python.path, wanted)
        raise self._lacking([python.version for python in found])

    def require_version(self) -> None:
        """Raise Error unless the image will have the Python that the lock is for."""
        wanted, _ = self.lock.inputs.python, self.for_venv
        if self.locked or wanted == minor_of(wanted):
            return
        manifest, subject = self.base.locked.manifest, f"python {self.for_venv.program}"
        if not (note := self.notes.get(manifest, subject, _Version)):
            try:
                note = _Version(self.runner.version())
            except CannotRun as failure:
                raise Error(
                    f"the base's Python does not run on this machine, to say if it is {wanted}",
                    *failure.facts,
                    hint=f'use a machine like the image\'s, or set python = "{minor_of(wanted)}"',
                ) from None
            self.notes.put(manifest, subject, note)
        if not python_fits(note.version, wanted.removesuffix("t")):
            raise self._lacking([note.version])

    def _in_archive(self, file: Artifact) -> VenvPython:
        if not (note := self.notes.get(file, "python", VenvPython)):
            with tars.decompressed(self.wheels.copy_of(file), file.filename) as stream:
                paths = [f"{LOCK}/{member.name}" for member in tars.members(stream, file.filename)]
            note = VenvPython.among(paths, f"{PYTHON}/bin/python3", self.lock.inputs.python)
            self.notes.put(file, "python", note)
        return note

    def _lacking(self, found: list[str]) -> Error:
        wanted = self.lock.inputs.python
        return Error(
            f"the base image has no Python {wanted}",
            f"it has {', '.join(found) or 'none'}",
            hint='set interpreter = "standalone" to lock one, or lock a base that has\n'
            f"python{minor_of(wanted)} installed",
        )

    @shared_property
    def runner(self) -> Runner:
        """It, ready to run here. The base's is taken out of the layers, and runs in the sandbox."""
        if (platform.system(), platform.machine()) != ("Linux", self.machine):
            raise CannotRun(f"it is for {self.machine} Linux")
        if self.locked:
            return Runner([str(pythons.unpacked(self.locked, self.files, self.host))], {})
        self.host.reporter.working("taking Python out of the base image")
        root, program = self.host.scratch.lasting_folder(), self.for_venv.program
        library, libraries = self._standard_library(), self._libraries()
        self._extract(root, library, {program, *libraries.values()})
        (links := root / "libraries").mkdir()
        for name, path in libraries.items():
            (links / name).symlink_to(f"..{path}")
        linker = next(filter(_LINKER.fullmatch, libraries), "ld.so")
        command = [str(links / linker), "--library-path", str(links), f"{root}{program}"]
        if self.host.sandbox and not is_switched_off(self.host.environ):
            access = Access(readable=[root], writable=[], network=False)
            command = self.host.sandbox.wrap(command, access)
        environ = {
            "PYTHONHOME": f"{root}{program.rpartition('/bin/')[0]}",
            "PYTHONPATH": f"{root}{library}:{root}{library}/lib-dynload",
        }
        return Runner(command, environ)

    def _standard_library(self) -> str:
        contents, prefix = self.base.contents, self.for_venv.program.rpartition("/bin/")[0]
        name = f"python{minor_of(self.lock.inputs.python)}"
        marks = (contents.real_path(f"{prefix}/{lib}/{name}/os.py") for lib in ("lib", "lib64"))
        return posixpath.dirname(next(mark for mark in marks if mark in contents.texts))

    def _libraries(self) -> dict[str, str]:
        """Return the path in the base of each shared library that its Python needs to compile."""
        contents, library = self.base.contents, self._standard_library()
        loader = Loader(contents, self.base.image.environ, self.machine)
        modules = (
            p for p in contents.binaries if p.startswith(library) and _USED_MODULES.search(p)
        )
        program = loader.open(self.for_venv.program)
        assert program
        chains = deque([(program,), *((one, program) for one in map(loader.open, modules) if one)])
        libraries: dict[str, str] = {}
        while chains:
            chain = chains.popleft()
            for name in chain[0].linking.needed.keys() - libraries.keys():
                if "/" not in name and (found := loader.find(name, chain)):
                    libraries[name] = found.binary.path
                    chains.append((found.binary, *chain))
        return libraries

    def _extract(self, root: Path, library: str, binaries: Collection[str]) -> None:
        """Copy these binaries and the standard library from the base's layers. No link is made."""
        for layer in self.base.image.layers:
            path = self.wheels.copy_of(self.base.locked.layers[layer.digest])
            if linked := self._extract_layer(path, root, library, binaries):
                self._extract_layer(path, root, library, {*binaries, *linked.values()})
                for name, original in linked.items():
                    Path(f"{root}{name}").parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(f"{root}{original}", f"{root}{name}")

    def _extract_layer(
        self, layer: Path, root: Path, library: str, binaries: Collection[str]
    ) -> Mapping[str, str]:
        """Copy one layer's wanted files, and return the original of each that is a hard link."""
        linked, subject = {}, str(self.base.locked.asset)

        def real(name: str) -> str:
            folder, name = posixpath.split(tars.inside(name, subject))
            return posixpath.join(self.base.contents.real_path(folder), name)

        with tars.decompressed(layer, subject) as stream:
            for member in tars.members(stream, subject):
                path = real(member.name)
                in_library = path.startswith(f"{library}/") and not _UNUSED.search(path)
                if member.islnk() and (path in binaries or in_library):
                    linked[path] = real(member.linkname)
                elif member.isfile() and (path in binaries or in_library):
                    (copy := Path(f"{root}{path}")).parent.mkdir(parents=True, exist_ok=True)
                    with copy.open("wb") as file:
                        file.writelines(tars.read_chunks(stream, member.size, subject))
                    copy.chmod(0o755)
        return linked
