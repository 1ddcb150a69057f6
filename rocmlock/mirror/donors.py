"""Choosing the wheels on this machine that may share members with a wanted one."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from rocmlock.limits import MIB
from rocmlock.mirror import layout
from rocmlock.wheel.filenames import ParsedFilename, parse_filename

#: A smaller wheel arrives in about the time that asking for its directory would take.
SMALLEST_WHEEL = 16 * MIB
#: Each costs a reading of its central directory.
_MOST_DONORS = 3


def mirrored_files(root: Path, name: str) -> Iterator[Path]:
    """Yield a package's files in a folder mirror. Its records spare a walk over all the others."""
    for record in root.glob(f"records/*/{name}/*/*"):
        if match := layout.RECORD.fullmatch(record.relative_to(root).as_posix()):
            yield root / layout.file_key(layout.file_in(match))


def closest(wanted: ParsedFilename, size: int, files: Iterable[Path]) -> list[Path]:
    """Return the likeliest donors among files: the same version first, then the nearest in size.

    Size tells builds for another ROCm or other GPUs apart, whatever their index calls them.
    """
    ranked = {}
    for path in files:
        # The cache has thousands of files, and parsing a name is slow.
        is_related = canonicalize_name(path.name.partition("-")[0]) == wanted.name
        parsed = parse_filename(path.name) if is_related else None
        if parsed and parsed.tags:
            with suppress(OSError):
                found = path.stat()
                rank = parsed.version != wanted.version, abs(found.st_size - size), -found.st_mtime
                # A wheel folder holds copies of the mirror's files.
                ranked[path.name, found.st_size] = rank, path
    return [path for _, path in sorted(ranked.values())[:_MOST_DONORS]]
