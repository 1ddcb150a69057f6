"""A lock's Python: the asset of the `interpreter` setting, and what its facts mean."""

from dataclasses import dataclass

from packaging.version import Version

from rocmlock.lockfile.lock import Asset, Lock
from rocmlock.project.interpreter import INTERPRETER
from rocmlock.project.platform import Platform
from rocmlock.wheel.artifact import Artifact

#: The image layer that holds it, in a lock's folder and in a wheel folder.
LAYER = "python"
#: In the prefix of an unpacked one, the file that holds its archive's sha256.
MARK = "rocmlock-sha256"


@dataclass(frozen=True)
class LockedPython:
    """An archive of CPython."""

    file: Artifact
    is_free_threaded: bool
    #: The oldest platform that runs it.
    platform: Platform

    @classmethod
    def of(cls, lock: Lock | None) -> "LockedPython | None":
        """Return a lock's Python, if it has one. Raises ValueError if its facts are damaged."""
        if not (asset := lock.asset(INTERPRETER) if lock else None):
            return None
        platform = Platform.of_tag(asset.facts.get("platform", ""))
        if not platform or len(Version(asset.file.version).release) != 3:
            raise ValueError(f"its {INTERPRETER} has no platform or no full version")
        return cls(asset.file, asset.facts.get("build") == "free-threaded", platform)

    def as_asset(self, asked: str) -> Asset:
        facts = {"platform": str(self.platform)}
        if self.is_free_threaded:
            facts["build"] = "free-threaded"
        return Asset(
            name=INTERPRETER, asked=asked, label=str(self), files=(self.file,), facts=facts
        )

    @property
    def version(self) -> Version:
        """CPython's version. The label after `+`, if any, is the day of the build."""
        return Version(self.file.version)

    @property
    def python(self) -> str:
        """Its version as the `python` setting would have it, like 3.13.1t."""
        return self.version.public + ("t" if self.is_free_threaded else "")

    def __str__(self) -> str:
        return self.python + (f"+{self.version.local}" if self.version.local else "")
