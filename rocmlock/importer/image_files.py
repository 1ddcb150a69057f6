"""Which file of the build context lies at a path in the image, as commands change it."""

import glob
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote

from rocmlock.importer.shell_words import Command, absolute

_PROJECT_FILES = ("pyproject.toml", "setup.py")

_CLONE_OPTIONS_WITH_A_VALUE = ("-b", "--branch", "--depth", "-j", "--jobs", "-c", "-o", "--filter")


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


def record_file_changes(command: Command, files: ImageFiles) -> None:
    """Record the files that a command writes, edits, copies, clones or downloads."""
    operands = [text for text in command.texts[1:] if not text.startswith("-")]
    changed = list(command.writes)
    edits = any(re.match(r"-[a-zA-Z]*i|--in-place", text) for text in command.texts)
    if command.program == "tee" or (command.program in ("sed", "perl") and edits):
        changed += operands
    elif command.program in ("curl", "wget", "pip-compile", "uv", "poetry"):
        pairs = pairwise(command.texts)
        changed += [value for flag, value in pairs if re.fullmatch(r"-\w*[oO]|--output.*", flag)]
    elif command.program in ("cp", "mv") and len(operands) == 2:
        source, destination = (absolute(operand, command.variables) for operand in operands)
        file = files.find(source)
        if file and source and destination and not command.unreached:
            inside = posixpath.join(destination, posixpath.basename(source))
            files.placements += [Placement(destination, file), Placement(inside, file)]
        else:
            changed.append(operands[1])
    elif command.texts[:2] == ["git", "clone"]:
        _record_clone(command, files)
    for text in changed:
        # Only a file can be told apart: a folder keeps most of what it held.
        path = absolute(text, command.variables)
        if files.find(path) or text in command.writes:
            files.replace(path, f"is written by the command at {command.place}")
    if command.program in ("curl", "wget"):
        _record_downloads(command, files)


def _record_downloads(command: Command, files: ImageFiles) -> None:
    def value_of(option: str) -> str | None:
        pairs = pairwise(command.texts)
        return next((value for flag, value in pairs if re.fullmatch(option, flag)), None)

    for address in (text for text in command.texts if re.match(r"https?://", text)):
        name = posixpath.basename(address)
        if command.program == "wget":
            folder = value_of("-P|--directory-prefix") or "."
            saved = value_of(r"-\w*O|--output-document") or posixpath.join(folder, unquote(name))
        elif any(re.fullmatch(r"-\w*O\w*|--remote-name", text) for text in command.texts):
            saved = name
        else:
            saved = value_of(r"-\w*o|--output") or "-"
        # An address that ends in a slash names no file, and a dash is the standard output.
        if name and saved != "-":
            files.replace(absolute(saved, command.variables), f"is downloaded from {address}")


def _record_clone(command: Command, files: ImageFiles) -> None:
    texts = command.texts[1:]
    operands = [
        text
        for before, text in pairwise(texts)
        if not text.startswith("-") and before not in _CLONE_OPTIONS_WITH_A_VALUE
    ]
    if not operands:
        return
    name = posixpath.basename(operands[0].rstrip("/")).removesuffix(".git")
    folder = absolute(operands[1] if operands[1:] else name, command.variables)
    files.replace(folder, f"is in a clone of {operands[0]}")
