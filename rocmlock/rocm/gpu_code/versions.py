"""Wheels that hold one GPU library for each HIP version, as bitsandbytes does.

It loads the one that is named for `torch.version.hip`. Failing that, it takes the nearest older one
of the same major version, and then the nearest newer one.
"""

import re
from collections.abc import Sequence

from packaging.version import Version

from rocmlock.rocm.gpu_code import evidence
from rocmlock.rocm.gpu_code.evidence import Library, Verdict
from rocmlock.rocm.stamps import release
from rocmlock.wheel.artifact import Artifact

_VERSIONED = re.compile(r"rocm[_-]?([1-4]\d|[2-9])[._]?(\d{1,2})\.so[\d.]*$")
#: Up to this major version, HIP and ROCm have the same number.
_LAST_SHARED_MAJOR = 7
_HIP_OF_ROCM = {(10, 0): (7, 15), (10, 1): (7, 16), (10, 2): (7, 17), (10, 3): (7, 18)}
#: Before this version, a package loads the library of the exact HIP version or none.
_FALLS_BACK_FROM = {"bitsandbytes": Version("0.50.0.dev0")}


def named_versions(libraries: Sequence[Library]) -> list[tuple[int, int]]:
    """Return the versions that the libraries are named for, if every one of them is."""
    versions = list(map(_named_version, libraries))
    return [] if None in versions else sorted(set(filter(None, versions)))


def loaded_under(file: Artifact, libraries: Sequence[Library], rocm: str) -> list[Library] | None:
    """Return a wheel's libraries that would be loaded under a ROCm version.

    Return None if that depends on a HIP version that is not known.
    """
    if not (named := named_versions(libraries)):
        return list(libraries)
    major, minor, *_ = (*release(rocm), 0)
    has_same_number = major <= _LAST_SHARED_MAJOR or (major, minor) in named
    hip = (major, minor) if has_same_number else _HIP_OF_ROCM.get((major, minor))
    if hip is None:
        return None
    if Version(file.version) < _FALLS_BACK_FROM.get(file.name, Version("0.dev0")):
        loaded = [hip]
    else:
        alike = [version for version in named if version[0] == hip[0]]
        loaded = [version for version in alike if version <= hip][-1:] or alike[:1]
    return [library for library in libraries if _named_version(library) in loaded]


def verdict_under(file: Artifact, libraries: Sequence[Library], rocm: str, arch: str) -> Verdict:
    """Return the verdict on the libraries that would be loaded under a ROCm version."""
    if (loaded := loaded_under(file, libraries, rocm)) is not None:
        return evidence.verdict(loaded, arch)
    return "missing" if evidence.verdict(libraries, arch) == "missing" else "unknown"


def _named_version(library: Library) -> tuple[int, int] | None:
    found = _VERSIONED.search(library.path)
    return (int(found[1]), int(found[2])) if found else None
