"""Which wheels go into which layer, so that a bump changes as few layers as it can.

A layer's bytes follow from its `Recipe` alone. Changing what any recipe gives needs a new `FORM`,
since mirrors remember digests by recipe.
"""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from rocmlock.wheel.artifact import Artifact

FORM = 1
_LARGE, _MOST_LARGE = 16_000_000, 10
#: ghcr gives an upload ten minutes.
_LARGEST_PART = 1_500_000_000
#: The ordinary packages are spread over this many layers, by their names.
_SHARED = 3
#: These move with the nights, and so come last: a pull fetches all that lies above a new layer.
_STACK = ("sdk", "torch")

Kind = Literal["wheels", "bytecode", "python", "python bytecode", "tools"]


class Piece(NamedTuple):
    """One locked file's share of a layer."""

    file: Artifact
    #: Its paths that a later wheel overwrites.
    without: tuple[str, ...] = ()
    part: int = 0
    parts: int = 1


class Recipe(NamedTuple):
    """All that decides a layer."""

    kind: Kind
    #: What people are told that it holds.
    label: str
    pieces: tuple[Piece, ...]

    def key(self, python: str, compiler: str) -> str:
        """Return a hash of it. `compiler` names the Python that would write its bytecode."""
        pieces = [(p.file.sha256, p.file.filename, p.without, p.part, p.parts) for p in self.pieces]
        facts = FORM, self.kind, python, compiler if "bytecode" in self.kind else "", pieces
        return hashlib.sha256(ascii(facts).encode()).hexdigest()


def overwritten(files: Mapping[Artifact, Mapping[str, int]]) -> dict[Artifact, tuple[str, ...]]:
    """Return the paths that each wheel loses, given their fingerprints in order of installation.

    With those left out, the order of the layers does not matter.
    """
    winners = {path: mark for marks in files.values() for path, mark in marks.items()}
    return {
        wheel: tuple(sorted(path for path, mark in marks.items() if mark != winners[path]))
        for wheel, marks in files.items()
    }


def wheel_recipes(
    tiers: Mapping[str, Sequence[Artifact]],
    lost: Mapping[Artifact, tuple[str, ...]],
    *,
    with_bytecode: bool,
) -> Iterator[Recipe]:
    """Yield the layers for the wheels in `lost`. `tiers` are the layers of the Dockerfile lines."""
    by_size = sorted(lost, key=lambda wheel: (-wheel.size, wheel.name))
    large = {wheel for wheel in by_size[:_MOST_LARGE] if wheel.size >= _LARGE}
    for wheels in _shelves(tiers, lost):
        pieces = [Piece(wheel, lost[wheel]) for wheel in wheels]
        for piece in pieces:
            parts = -(-piece.file.size // _LARGEST_PART) if piece.file in large else 0
            for part in range(parts):
                label = str(piece.file) + (f", part {part + 1} of {parts}" if parts > 1 else "")
                yield Recipe("wheels", label, (piece._replace(part=part, parts=parts),))
        if small := tuple(piece for piece in pieces if piece.file not in large):
            yield Recipe("wheels", _label(small), small)
        if with_bytecode:
            yield Recipe("bytecode", f"bytecode of {_label(pieces)}", tuple(pieces))


def _shelves(
    tiers: Mapping[str, Sequence[Artifact]], wanted: Mapping[Artifact, object]
) -> list[list[Artifact]]:
    """Return the wheels in sets that tend to change together, the steadiest first."""
    tier_of = {wheel: name for name, wheels in tiers.items() for wheel in wheels}
    shelves = defaultdict(list)
    for wheel in sorted(wanted, key=lambda wheel: wheel.name):
        if (tier := tier_of[wheel]) in _STACK:
            shelves[_SHARED + 1 + _STACK.index(tier)].append(wheel)
        elif tier == "rest":
            shelves[zlib.crc32(wheel.name.encode()) % _SHARED].append(wheel)
        else:  # the dependency groups share one
            shelves[_SHARED].append(wheel)
    return [shelves[number] for number in sorted(shelves)]


def _label(pieces: Sequence[Piece]) -> str:
    largest = max((piece.file for piece in pieces), key=lambda file: file.size)
    return f"{largest.name} and {len(pieces) - 1} more" if pieces[1:] else str(largest)
