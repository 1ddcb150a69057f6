"""What a wheel's binaries say about the GPUs and ROCm versions that it runs on.

Some wheels hold one GPU library for each HIP version, as bitsandbytes does. It loads the one that
is named for `torch.version.hip`. Failing that, it takes the nearest older one of the same major
version, and then the nearest newer one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import msgspec
from packaging.version import Version

from rocmlock.accelerators import packages
from rocmlock.accelerators.gpus import arch_order, may_run_on, runs_on
from rocmlock.accelerators.stamps import release
from rocmlock.wheel.artifact import Artifact

Verdict = Literal["verified", "partial", "missing", "unknown"]

KERNEL_PACK = re.compile(r"(?P<stem>.*\.kpack/.+)_(?P<arch>gfx[0-9a-z-]+?)([:_-]xnack.*)?\.kpack")
_VERSIONED = re.compile(r"rocm[_-]?([1-4]\d|[2-9])[._]?(\d{1,2})\.so[\d.]*$")
#: Up to this major version, HIP and ROCm have the same number.
_LAST_SHARED_MAJOR = 7
_HIP_OF_ROCM = {(10, 0): (7, 15), (10, 1): (7, 16), (10, 2): (7, 17), (10, 3): (7, 18)}
#: Before this version, a package loads the library of the exact HIP version or none.
_FALLS_BACK_FROM = {"bitsandbytes": Version("0.50.0.dev0")}


class Library(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A member of a wheel that holds GPU code, or should."""

    path: str
    archs: tuple[str, ...] = ()
    #: Whether its GPU code was moved into kernel packs (`.kpack` files) in separate device wheels.
    split: bool = False
    #: Why it could not be read.
    problem: str | None = None

    def has_code_for(self, arch: str) -> bool:
        """Return whether any of its code, generic code included, runs on `arch`."""
        return any(runs_on(code, arch) for code in self.archs)

    def is_conclusive_for(self, arch: str) -> bool:
        """Return whether it is known to have code for `arch`, or known to have none."""
        if self.problem or self.split:
            return False
        return self.has_code_for(arch) or not any(may_run_on(code, arch) for code in self.archs)


def archs_in(libraries: Iterable[Library]) -> list[str]:
    """Return, sorted, every arch that any of the libraries has code for."""
    return sorted({arch for library in libraries for arch in library.archs}, key=arch_order)


def verdict(libraries: Sequence[Library], arch: str) -> Verdict:
    """Return whether all, some or none of the libraries have code for `arch`.

    These are "verified", "partial" and "missing". The verdict is "unknown" if there are no
    libraries, or if one that is not conclusive could change the answer.
    """
    readable = [library for library in libraries if library.is_conclusive_for(arch)]
    with_code = [library for library in readable if library.has_code_for(arch)]
    if 0 < len(with_code) < len(readable):
        return "partial"
    if not readable or len(readable) < len(libraries):
        return "unknown"
    return "verified" if with_code else "missing"


def join_kernel_packs(wheels: Mapping[str, Sequence[Library]]) -> dict[str, list[Library]]:
    """Return each package's libraries as they will be once all these wheels are installed.

    Packs of one stem, such as `torch/.kpack/torch_*.kpack`, are one library spread over device
    wheels. It stands in for the split libraries under the same top folder.
    """
    packs: dict[str, list[Library]] = defaultdict(list)
    for libraries in wheels.values():
        for library in libraries:
            if pack := KERNEL_PACK.fullmatch(library.path):
                packs[pack["stem"]].append(library)

    def merged_pack(stem: str) -> Library:
        return Library(path=f"{stem}_*.kpack", archs=tuple(archs_in(packs[stem])))

    def packs_under(top: str) -> list[Library]:
        return [merged_pack(stem) for stem in packs if stem.partition("/")[0] == top]

    joined = {}
    for name, libraries in wheels.items():
        found = packs_under(name)
        for library in libraries:
            if pack := KERNEL_PACK.fullmatch(library.path):
                found.append(merged_pack(pack["stem"]))
            elif library.split:
                # A framework without its packs is known to fail at the first kernel launch.
                alone = Library(path=library.path) if name in packages.FRAMEWORKS else library
                found += packs_under(library.path.partition("/")[0]) or [alone]
            else:
                found.append(library)
        joined[name] = list(dict.fromkeys(found))
    return joined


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


def is_for_other_version(file: Artifact, path: str, among: Iterable[str], rocm: str) -> bool:
    """Return whether a library is named for a HIP version, and is not known to be loaded.

    `among` holds the paths of all the wheel's libraries.
    """
    if not _VERSIONED.search(path):
        return False
    named = [Library(path=other) for other in among if _VERSIONED.search(other)]
    return Library(path=path) not in (loaded_under(file, named, rocm) or ())


def verdict_under(file: Artifact, libraries: Sequence[Library], rocm: str, arch: str) -> Verdict:
    """Return the verdict on the libraries that would be loaded under a ROCm version."""
    if (loaded := loaded_under(file, libraries, rocm)) is not None:
        return verdict(loaded, arch)
    return "missing" if verdict(libraries, arch) == "missing" else "unknown"


def _named_version(library: Library) -> tuple[int, int] | None:
    found = _VERSIONED.search(library.path)
    return (int(found[1]), int(found[2])) if found else None
