"""What a wheel's binaries say about the GPUs that it runs on."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import msgspec

from rocmlock.rocm import packages
from rocmlock.rocm.gpus import arch_order, may_run_on, runs_on

Verdict = Literal["verified", "partial", "missing", "unknown"]

KERNEL_PACK = re.compile(r"(?P<stem>.*\.kpack/.+)_(?P<arch>gfx[0-9a-z-]+?)([:_-]xnack.*)?\.kpack")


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
