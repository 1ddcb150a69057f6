"""Which file of the build context lies at a path in the image."""

import glob
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

_PROJECT_FILES = ("pyproject.toml", "setup.py")


@dataclass(frozen=True)
class Placement:
    """What was put at a path in the image: part of the build context, or else what `why` says."""

    path: str
    source: Path | None = None
    why: str = ""


@dataclass
class ImageFiles:
    """The files that a build has copied, cloned or changed so far. A path of None is unknown."""

    context: Path
    placements: list[Placement] = field(default_factory=list)
    #: Completes a sentence about a path that nothing is known to have been put at.
    not_found: str = "is not copied from the build context"

    def copy(self, pattern: str, destination: str, *, into_folder: bool) -> None:
        """Record a COPY or bind mount. `into_folder` says that the destination ends in a slash."""
        for source in _matches(self.context, pattern):
            if source.is_dir() or not into_folder:
                self.placements.append(Placement(destination, source))
            if source.is_file():
                # Without a slash too, the destination may be a folder that exists already.
                self.placements.append(Placement(posixpath.join(destination, source.name), source))

    def replace(self, path: str | None, why: str) -> None:
        """Record that a path holds something that the build context does not."""
        if path:
            self.placements.append(Placement(path, why=why))

    def find(self, path: str | None) -> Path | None:
        """Return the file of the build context that lies, unchanged, at a path."""
        placement = self._placement_of(path)
        return placement.source if placement else None

    def find_project(self, folder: str | None) -> Path | None:
        """Return the folder of the build context whose project lies in a folder of the image."""
        files = [self.find(posixpath.join(folder, name)) for name in _PROJECT_FILES if folder]
        return next((file.parent for file in files if file and file.name in _PROJECT_FILES), None)

    def why_missing(self, path: str | None) -> str:
        """Complete a sentence about a path for which nothing was found."""
        if path is None:
            return "is in a folder that cannot be known"
        placement = self._placement_of(path)
        return placement.why if placement and placement.why else self.not_found

    def _placement_of(self, path: str | None) -> Placement | None:
        for placement in reversed(self.placements):
            if path is None or not Path(path).is_relative_to(placement.path):
                continue
            if placement.source is None:
                return placement
            file = placement.source / Path(path).relative_to(placement.path)
            if file.is_file():
                return Placement(path, file)
        return None


def choose_context(dockerfile: Path, root: Path, copied: Sequence[str]) -> Path:
    """Return the likeliest build context: the folder that holds most of what is copied.

    The candidates run from the Dockerfile's folder up to `root`. Among equals the nearest wins,
    unless the files that would make it a project lie further up.
    """
    above = [folder for folder in dockerfile.parents[1:] if folder.is_relative_to(root)]

    def likelihood(folder: Path) -> tuple[int, bool]:
        found = [pattern for pattern in copied if _matches(folder, pattern)]
        markers = (*_PROJECT_FILES, "requirements*.txt")
        return len(found), any(_matches(folder, marker) for marker in markers)

    likeliest = max([dockerfile.parent, *above, root], key=likelihood)
    return likeliest if likelihood(likeliest)[0] else root


def _matches(context: Path, pattern: str) -> list[Path]:
    """Return what a COPY source names. As in Docker, it cannot lead out of the context."""
    inside = posixpath.normpath("/" + pattern).lstrip("/") or "."
    return [context / match for match in sorted(glob.glob(inside, root_dir=context))]
