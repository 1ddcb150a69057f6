"""AMD's `rocm` package, whose extras select the SDK wheels for a GPU."""

import re
from collections.abc import Collection

from rocmlock.target import Target

FAMILY_VARIABLE = "ROCM_SDK_TARGET_FAMILY"
_EXTRA = re.compile(r"""^Requires-Dist: *([\w.-]+).*extra *== *["']([\w-]+)["'].*\n""", re.M)


def family(target: Target) -> str:
    """Left unset, the build would probe the GPUs of the machine that runs it."""
    return (target.index and target.index.family) or target.archs[0]


def kept_archs(target: Target) -> tuple[str, ...]:
    return () if target.all_devices else target.archs


def narrow(metadata: str, archs: Collection[str]) -> str:
    """Make `device-all` mean these archs; with none, leave it whole.

    Only leaving the other device wheels out of the lock would install, but the next
    `pip install` of anything that needs torch would then go looking for them.
    """
    extras = {f"device-{arch}" for arch in archs}
    kept = {name for name, extra in _EXTRA.findall(metadata) if extra in extras}

    def edit(line: re.Match[str]) -> str:
        return "" if archs and line[2] == "device-all" and line[1] not in kept else line[0]

    return _EXTRA.sub(edit, metadata)


def predict(pkg_info: str, target: Target) -> str:
    """The METADATA that a build for this target should have. The real build has the last word."""

    def edit(line: re.Match[str]) -> str:
        if line[2] not in ("device", "libraries"):
            return line[0]
        return re.sub(r"(?<=-)gfx[\w-]+", family(target), line[0], count=1)

    return narrow(_EXTRA.sub(edit, pkg_info), kept_archs(target))
