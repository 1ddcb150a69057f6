"""The GPU table, archs as people spell them, and this machine's own.

The machine only suggests a target. No lock depends on it.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rocmlock.errors import suggest

ARCH = r"gfx(?:[6-9]|[1-5]\d)\d[0-9a-f](?:-strict)?"

# arch: (name of its per-family index, products)
_GPUS: dict[str, tuple[str, tuple[str, ...]]] = {
    "gfx900": ("gfx900", ("MI25",)),
    "gfx906": ("gfx906", ("MI50", "MI60", "Radeon VII")),
    "gfx908": ("gfx908", ("MI100",)),
    "gfx90a": ("gfx90a", ("MI210", "MI250", "MI250X")),
    "gfx942": ("gfx94X-dcgpu", ("MI300A", "MI300X", "MI325X")),
    "gfx950": ("gfx950-dcgpu", ("MI350X", "MI355X")),
    "gfx1010": ("gfx101X-dgpu", ("RX 5700",)),
    "gfx1011": ("gfx101X-dgpu", ("V520",)),
    "gfx1012": ("gfx101X-dgpu", ("RX 5500",)),
    "gfx1030": ("gfx103X-all", ("RX 6800", "RX 6900", "RX 6950", "W6800")),
    "gfx1031": ("gfx103X-all", ("RX 6700", "RX 6750")),
    "gfx1032": ("gfx103X-all", ("RX 6600", "RX 6650")),
    **{f"gfx103{stepping}": ("gfx103X-all", ()) for stepping in range(3, 7)},
    "gfx1100": ("gfx110X-all", ("RX 7900", "W7800", "W7900")),
    "gfx1101": ("gfx110X-all", ("RX 7700", "RX 7800")),
    "gfx1102": ("gfx110X-all", ("RX 7600",)),
    "gfx1103": ("gfx110X-all", ("780M",)),
    "gfx1150": ("gfx1150", ("Strix Point",)),
    "gfx1151": ("gfx1151", ("Strix Halo", "8060S")),
    "gfx1152": ("gfx1152", ("Krackan",)),
    "gfx1153": ("gfx1153", ("820M",)),
    "gfx1200": ("gfx120X-all", ("RX 9060",)),
    "gfx1201": ("gfx120X-all", ("RX 9070", "R9700")),
    "gfx1250": ("gfx1250", ("MI450", "MI455X")),
    "gfx1250-strict": ("gfx1250", ()),
}

_INTEGRATED = r"gfx90[29c]|gfx1013|gfx103[3567]|gfx1103|gfx11[57]\d"

# Code for one of LLVM's generic processors runs on each of these (AMDGPUUsage, "Generic
# Processors").
_GENERIC = {
    "gfx9-generic": r"gfx90[02469c]",
    "gfx9-4-generic": r"gfx94[0-2]|gfx950",
    "gfx10-1-generic": r"gfx101[0-3]",
    "gfx10-3-generic": r"gfx103[0-6]",
    "gfx11-generic": r"gfx110[0-3]|gfx115[0-4]",
    "gfx11-7-generic": r"gfx117[0-2]",
    "gfx12-generic": r"gfx120[01]",
    "gfx12-5-generic": r"gfx125[01]",
    "gfx13-generic": r"gfx1310",
    "amdgcnspirv": r".*",  # SPIR-V, which the runtime compiles for whatever GPU it finds
}


def _product_key(text: str) -> str:
    """Reduce a product name to its model, so that `Radeon RX 7900 XTX` matches `RX 7900`."""
    return re.sub(r"amd|instinct|radeon|pro|ai|rx|xtx?$|gre$|[\s_-]", "", text.lower())


_BY_PRODUCT = {_product_key(name): arch for arch, (_, names) in _GPUS.items() for name in names}
_NVIDIA = r"nvidia|sm_?\d|geforce|[rg]tx|tesla|([abhlv]|g[bh])\d{1,3}s?\b|t4\b"
_APPLE = r"apple|darwin|osx|mps|metal|m\d\b"


class UnknownGpu(ValueError):
    """The text names no GPU arch or product. `hint` suggests what was meant."""

    def __init__(self, text: str) -> None:
        super().__init__(f"`{text}` is not a GPU arch or product")
        if members := archs_of_family(text):
            self.hint = "that is a family; name its GPUs that you use: " + ", ".join(members)
        elif re.match(_NVIDIA, text, re.I):
            self.hint = "an NVIDIA GPU is named by its CUDA version: add `cuda13.0`, or the like"
        elif re.match(_APPLE, text, re.I):
            self.hint = "for a Mac, add `macos`"
        else:
            products = (name for _, names in _GPUS.values() for name in names)
            self.hint = suggest(text, [*_GPUS, *products, "cpu", "cuda13.0", "macos"])


def parse_archs(text: str) -> tuple[str, ...]:
    """Parse text like `MI300X`, `GFX942:xnack-` or `gfx942;gfx950` into sorted archs."""
    plain = re.sub(r":(?:sramecc|xnack)(?:-|\+(?!gfx))?", "", text.strip(), flags=re.I)
    archs = set()
    for word in filter(None, re.split(r"\s*[+;,]\s*|\s+(?=gfx)", plain, flags=re.I)):
        arch = word.lower() if re.fullmatch(ARCH, word.lower()) else None
        arch = arch or _BY_PRODUCT.get(_product_key(word))
        if arch is None:
            raise UnknownGpu(word)
        archs.add(arch)
    if not archs:
        raise UnknownGpu(text)
    return tuple(sorted(archs, key=arch_order))


def arch_order(arch: str) -> tuple[int, str]:
    """Return a sort key that puts gfx90a before gfx1030."""
    return len(arch), arch


def is_listed(arch: str) -> bool:
    """Return whether the arch is in the GPU table."""
    return arch in _GPUS


def family_of(arch: str) -> str:
    """Return the name of the arch's per-family index, or the arch itself if it is unlisted."""
    return _GPUS[arch][0] if arch in _GPUS else arch


def archs_of_family(family: str) -> tuple[str, ...]:
    """Return the archs of a family such as `gfx110X-all`, ignoring case and the suffix."""
    stem = family.lower().partition("-")[0]
    return tuple(arch for arch in _GPUS if family_of(arch).lower().partition("-")[0] == stem)


def runs_on(code: str, arch: str) -> bool:
    """Return whether code compiled for the processor `code` runs on `arch`."""
    return code == arch or (code in _GENERIC and re.fullmatch(_GENERIC[code], arch) is not None)


def may_run_on(code: str, arch: str) -> bool:
    """Return whether `code` is generic code of the arch's generation that the table cannot judge.

    That is so if either of the two is newer than the table.
    """
    generic = re.fullmatch(r"gfx(\d+)(?:-\w+)?-generic", code)
    if not generic or not re.fullmatch(rf"gfx{generic[1]}\w\w(-.+)?", arch):
        return False
    if code not in _GENERIC:
        return True
    known = (name for name in _GENERIC if name.endswith("-generic"))
    return not is_listed(arch) and not any(runs_on(name, arch) for name in known)


class HostGpu(NamedTuple):
    """One GPU of this machine, as the kernel driver reports it."""

    #: Its number in the driver's topology, which counts the processors too.
    node: int
    arch: str
    #: The N of /dev/dri/renderDN.
    render_minor: int
    unique_id: int


def arch_of_version(major: int, minor: int, stepping: int) -> str:
    """Return the arch that the driver and the runtime number like this: 9, 0, 10 is gfx90a."""
    return f"gfx{major}{minor:x}{stepping:x}"


def host_gpus(root: Path = Path("/")) -> list[HostGpu]:
    """Return this machine's GPUs in the driver's order, without those that a cgroup withholds."""
    gpus = []
    for file in root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*/properties"):
        with suppress(OSError):
            facts = {k: int(v) for k, v in re.findall(r"^(\w+) (\d+)", file.read_text(), re.M)}
            if number := facts.get("gfx_target_version"):
                arch = arch_of_version(number // 10000, number // 100 % 100, number % 100)
                minor, unique_id = facts.get("drm_render_minor", 0), facts.get("unique_id", 0)
                gpus.append(HostGpu(int(file.parent.name), arch, minor, unique_id))
    return sorted(gpus)


def host_archs(root: Path = Path("/")) -> list[str]:
    """Return the archs of this machine's GPUs."""
    return sorted({gpu.arch for gpu in host_gpus(root)}, key=arch_order)


def for_computing(archs: list[str]) -> list[str]:
    """Return a machine's archs without that of an integrated GPU, unless it has no other."""
    return [arch for arch in archs if not re.fullmatch(_INTEGRATED, arch)] or archs


def host_rocm(root: Path = Path("/")) -> str | None:
    """Return the installed ROCm version as MAJOR.MINOR, or None if there is none.

    The patch number is dropped because most patch releases have no index of their own.
    """
    for file in ("opt/rocm/.info/version", "opt/rocm/core/.info/version"):
        with suppress(OSError):
            if found := re.match(r"\d+\.\d+", (root / file).read_text()):
                return found[0]
    return None
