"""A lock's wheels as an image sees them. A wheel is read only for what no note tells."""

import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from rocmlock.doctor.loader import GPU_SECTIONS
from rocmlock.image.contents import Binary
from rocmlock.image.layout import FORM
from rocmlock.image.places import minor_of
from rocmlock.image.wheel_files import WheelFiles
from rocmlock.lockfile.lock import Lock
from rocmlock.store.image_notes import ImageNotes
from rocmlock.store.locks import LockStore
from rocmlock.threads import Once, gather
from rocmlock.wheel import elf
from rocmlock.wheel.archive import open_zip
from rocmlock.wheel.artifact import Artifact
from rocmlock.wheel.binaries import open_binary

_LIBRARY = re.compile(r"\.so(\.[^/]*)?$")
#: More would cost memory, and the disk is the limit by then.
THREADS = min(os.cpu_count() or 1, 4) + 1


class _Files(msgspec.Struct):
    fingerprints: dict[str, int]


class Libraries(msgspec.Struct):
    """A wheel's shared libraries, by their paths in the image."""

    binaries: dict[str, Binary]
    with_gpu_code: list[str]


class ImageWheels:
    """Threads may share it."""

    def __init__(self, lock: Lock, store: LockStore, notes: ImageNotes) -> None:
        self._lock, self._store, self._notes = lock, store, notes
        self._python = minor_of(lock.inputs.python)
        self._copies: Once[Path] = Once()
        self._libraries: Once[Libraries] = Once()

    def copy_of(self, file: Artifact) -> Path:
        """Return a copy of any locked file, with its hash checked."""
        return self._copies.get(file, lambda: self._store.verified_copy(self._lock, file))

    @contextmanager
    def opened(self, wheel: Artifact) -> Iterator[tuple[zipfile.ZipFile, WheelFiles]]:
        with open_zip(self.copy_of(wheel), wheel.filename) as archive:
            yield archive, WheelFiles(archive, wheel, self._python)

    def fingerprints(self, wheel: Artifact) -> dict[str, int]:
        """Return the files that a wheel installs. This refuses one that could do harm."""
        subject = f"files {FORM} {self._python}"
        if not (note := self._notes.get(wheel, subject, _Files)):
            with self.opened(wheel) as (_, files):
                self._notes.put(wheel, subject, note := _Files(files.fingerprints()))
        return note.fingerprints

    def libraries(self, wheel: Artifact) -> Libraries:
        return self._libraries.get(wheel, lambda: self._find_libraries(wheel))

    def _find_libraries(self, wheel: Artifact) -> Libraries:
        subject = f"libraries {FORM} {self._python}"
        if note := self._notes.get(wheel, subject, Libraries):
            return note
        self._store.reporter.working(f"reading the libraries of {wheel}")
        note = Libraries({}, [])
        with self.opened(wheel) as (archive, files):

            def read(path: str) -> None:
                with suppress(elf.DamagedElf), open_binary(archive, files.copied[path]) as file:
                    note.binaries[path] = Binary.of(elf.read_linking(file), None)
                    if elf.find_sections(file, GPU_SECTIONS):
                        note.with_gpu_code.append(path)

            gather(read, filter(_LIBRARY.search, files.copied), THREADS)
        self._notes.put(wheel, subject, note)
        return note
