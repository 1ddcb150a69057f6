"""This machine's GPUs and ROCm version. They suggest a target; no lock depends on them."""

import re
from contextlib import suppress
from pathlib import Path

from rocmlock.accelerators.gpus import arch_order


def host_archs(root: Path = Path("/")) -> list[str]:
    """Return the archs of this machine's GPUs, as the kernel driver reports them."""
    archs = set()
    for properties in root.glob("sys/class/kfd/kfd/topology/nodes/*/properties"):
        with suppress(OSError):
            if found := re.search(r"^gfx_target_version ([1-9]\d*)", properties.read_text(), re.M):
                # Two decimal digits each for minor and stepping: 90010 is gfx90a.
                number = int(found[1])
                archs.add(f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}")
    return sorted(archs, key=arch_order)


def host_rocm(root: Path = Path("/")) -> str | None:
    """Return the installed ROCm version as MAJOR.MINOR, or None if there is none.

    The patch number is dropped because most patch releases have no index of their own.
    """
    for file in ("opt/rocm/.info/version", "opt/rocm/core/.info/version"):
        with suppress(OSError):
            if found := re.match(r"\d+\.\d+", (root / file).read_text()):
                return found[0]
    return None
