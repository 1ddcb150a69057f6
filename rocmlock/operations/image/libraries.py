"""`doctor`'s check of shared libraries, on an image that does not exist yet."""

import posixpath
import re
from collections.abc import Collection, Mapping

from rocmlock.doctor.libraries import Installation, Surveyor, check_libraries, check_shadowing
from rocmlock.errors import Error
from rocmlock.image.contents import BaseContents
from rocmlock.lockfile.lock import Lock
from rocmlock.operations.image.wheels import ImageWheels
from rocmlock.wheel import elf
from rocmlock.wheel.artifact import Artifact

_PACKAGE = re.compile(r"/site-packages/(\w+)/__init__\.py$")


class ImageFiles:
    """The `Files` of a base with wheels on top. `paths` has the files that each wheel installs."""

    def __init__(
        self, base: BaseContents, wheels: ImageWheels, paths: Mapping[Artifact, Collection[str]]
    ) -> None:
        self._base, self._wheels = base, wheels
        self.contents = {wheel.name: each for wheel, each in paths.items()}
        libraries = ((p, wheel) for wheel, each in paths.items() for p in each if ".so" in p)
        #: By its real path, each library's wheel and the path that the wheel gives it.
        self._owners = {base.real_path(path): (wheel, path) for path, wheel in libraries}

    def real_path(self, path: str) -> str:
        return self._base.real_path(path)

    def read(self, path: str) -> bytes:
        return self._base.read(path)

    def linking(self, path: str) -> elf.Linking | None:
        if not (owner := self._owners.get(self.real_path(path))):
            return self._base.linking(path)
        binary = self._wheels.libraries(owner[0]).binaries.get(owner[1])
        return binary.linking if binary else None

    def has_gpu_code(self, path: str) -> bool:
        owner = self._owners.get(self.real_path(path))
        return bool(owner and owner[1] in self._wheels.libraries(owner[0]).with_gpu_code)

    def base_has_package(self, name: str, folder: str) -> bool:
        """Whether a folder of the base has a wheel's package too. Only compiled ones show."""
        matches = map(_PACKAGE.search, self.contents.get(name, ()))
        places = tuple(f"{self.real_path(f'{folder}/{m[1]}')}/" for m in matches if m)
        return any(path.startswith(places) for path in self._base.binaries)


def check_image(
    files: ImageFiles, lock: Lock, python: str, environ: Mapping[str, str], allowed: Collection[str]
) -> list[str]:
    """Raise Error if a GPU package would lack a library, or get the base's in place of its own.

    Returns a warning for each that only might.
    """
    installation = Installation(
        files=files, lock=lock, python=python, contents=files.contents, environ=environ
    )
    survey = Surveyor(installation, allowed).survey()
    finding, shadowing = check_libraries(survey, installation), check_shadowing(survey, environ)
    if finding.has_failed:
        mends = (_for_an_image(command) for command in finding.commands)
        raise Error(
            f"the base image cannot load the GPU packages' libraries: {finding.summary}",
            *finding.facts,
            *mends,
            hint="lock a base that has them, or list in `allow-missing-libraries` those that\n"
            "are mounted when the container starts",
        )
    if shadowing.has_failed:
        hint = "set LD_LIBRARY_PATH in `env` without that, or lock a base that has no ROCm"
        raise Error(f"in the image, {shadowing.summary}", *shadowing.facts, hint=hint)
    for folder in filter(posixpath.isabs, environ.get("PYTHONPATH", "").split(":")):
        if hidden := [name for name in lock.pinned if files.base_has_package(name, folder)]:
            cause = f"the image's PYTHONPATH hides the locked {hidden[0]} behind that in {folder}"
            raise Error(cause, hint="set PYTHONPATH in `env` without that folder")
    return [each.summary for each in (finding, shadowing) if each.status == "warning"]


def _for_an_image(command: str) -> str:
    """Turn a command that would mend a machine into what mends an image."""
    if command.startswith("export LD_LIBRARY_PATH="):
        folders = command.partition("=")[2].partition("$")[0]
        return f"set LD_LIBRARY_PATH in `env` to {folders}"
    return f"in the base's Dockerfile: {command.removeprefix('sudo ')}"
