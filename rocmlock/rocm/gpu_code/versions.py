"""Wheels that hold one GPU library for each ROCm version, as bitsandbytes does."""

import re
from collections.abc import Sequence

from rocmlock.rocm.gpu_code.evidence import Library
from rocmlock.rocm.stamps import release

_VERSIONED = re.compile(r"rocm[_-]?(1\d|[2-9])[._]?(\d{1,2})\.so[\d.]*$")


def rocm_versions(libraries: Sequence[Library]) -> list[tuple[int, int]]:
    """Return the ROCm versions that the libraries are named for, if every one of them is."""
    versions = list(map(_named_version, libraries))
    return [] if None in versions else sorted(set(filter(None, versions)))


def loaded_under(libraries: Sequence[Library], rocm: str) -> list[Library]:
    """Return the libraries that would be loaded under a ROCm version."""
    if not rocm_versions(libraries):
        return list(libraries)
    return [library for library in libraries if _named_version(library) == release(rocm)[:2]]


def _named_version(library: Library) -> tuple[int, int] | None:
    found = _VERSIONED.search(library.path)
    return (int(found[1]), int(found[2])) if found else None
