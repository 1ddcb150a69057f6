"""AMD's `rocm` package, whose extras select the SDK wheels for a GPU."""

import re
from collections.abc import Collection, Sequence

from rocmlock.index.source import Source

FAMILY_VARIABLE = "ROCM_SDK_TARGET_FAMILY"
_EXTRA = re.compile(r"""^Requires-Dist: *([\w.-]+).*extra *== *["']([\w-]+)["'].*\n""", re.M)


def family(index: Source | None, archs: Sequence[str]) -> str:
    """Return the value of FAMILY_VARIABLE. Without it, the build probes this machine's GPUs."""
    return (index and index.family) or archs[0]


def narrow(metadata: str, archs: Collection[str]) -> str:
    """Edit METADATA so that `device-all` means these archs. With none, leave it whole.

    Only leaving the other device wheels out of the lock would install, but the next
    `pip install` of anything that needs torch would then go looking for them.
    """
    extras = {f"device-{arch}" for arch in archs}
    kept = {name for name, extra in _EXTRA.findall(metadata) if extra in extras}

    def edit(line: re.Match[str]) -> str:
        return "" if archs and line[2] == "device-all" and line[1] not in kept else line[0]

    return _EXTRA.sub(edit, metadata)


def predict(pkg_info: str, family: str, archs: Collection[str]) -> str:
    """Return the METADATA that a build should have, so that resolving need not run one."""

    def edit(line: re.Match[str]) -> str:
        if line[2] not in ("device", "libraries"):
            return line[0]
        return re.sub(r"(?<=-)gfx[\w-]+", family, line[0], count=1)

    return narrow(_EXTRA.sub(edit, pkg_info), archs)
