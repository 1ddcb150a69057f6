"""The ROCm version and night that are written into a package's version.

PEP 440 cannot order these: it puts `+rocm10.0` below `+rocm7.14`.
"""

import re
from dataclasses import dataclass
from datetime import date
from functools import cache

from packaging.version import Version

from rocmlock.rocm import packages

_LOCAL = re.compile(r"(?:^|\.)rocm(\d+(?:\.\d+){1,2})((?:a|b|rc|\.dev)\d+)?(?=\.|$)")
_OTHER_ACCELERATOR = re.compile(r"(?:^|\.)(?:cpu|xpu|cu\d+)")
_NIGHT = re.compile(r"(?:\.dev|\.\d{1,3}(?:a|rc)|rocmsdk)(20\d{6})(?![0-9a-z])")


@dataclass(frozen=True)
class BuildStamp:
    """What a version says about its build. Each part is empty where it does not say."""

    rocm: tuple[int, ...] = ()
    night: date | None = None
    #: Set where AMD builds the SDK and the frameworks together. Such packages must agree on it.
    build: str | None = None

    def fits(self, rocm: str, *, exactly: bool) -> bool:
        """Whether this is a build for a target's ROCm version, or does not say."""
        if not self.rocm:
            return True
        wanted = release(rocm)
        length = 3 if exactly else len(wanted)
        return (*self.rocm, 0, 0)[:length] == (*wanted, 0, 0)[:length]


def release(rocm: str) -> tuple[int, ...]:
    """Parse a ROCm version such as "7.14" into its numbers."""
    return tuple(map(int, rocm.split(".")))


def parse_night(text: str) -> date | None:
    """Parse 2024-11-13 or 20241113. Return None for anything else."""
    try:
        return date.fromisoformat(text) if re.fullmatch(r"\d{8}|\d{4}-\d\d-\d\d", text) else None
    except ValueError:
        return None


def spell_night(night: date) -> str:
    """Write a night as `--night` takes it. `date.max` stands for the latest."""
    return "latest" if night == date.max else str(night)


@cache
def stamp_of(name: str, version: Version) -> BuildStamp:
    """Read the ROCm version, night and AMD build out of a package's version."""
    dated = _NIGHT.search(version.local or "") or _NIGHT.search(version.public)
    night = parse_night(dated[1]) if dated else None
    if packages.is_sdk(name):
        return BuildStamp(version.release, night, str(night or version.public))
    local = _LOCAL.search(version.local or "")
    rocm = release(local[1]) if local else ()
    if night and _NIGHT.search(version.local or ""):
        return BuildStamp(rocm, night, str(night))
    if local and len(rocm) == 3 and not night:
        return BuildStamp(rocm, None, local[1] + (local[2] or ""))
    return BuildStamp(rocm, night)


def is_for_other_accelerator(version: Version) -> bool:
    return _OTHER_ACCELERATOR.search(version.local or "") is not None


def age_order(name: str, version: Version) -> tuple[date, tuple[int, ...], Version]:
    """Return a key that sorts a ROCm package's builds from oldest to newest."""
    stamp = stamp_of(name, version)
    is_released_sdk = packages.is_sdk(name) and not version.is_prerelease
    return stamp.night or (date.max if is_released_sdk else date.min), stamp.rocm, version


def on_night(version: Version, night: date) -> Version:
    """Return the version that the same line of builds had on another night."""
    return Version(_NIGHT.sub(lambda old: f"{old[0][:-8]}{night:%Y%m%d}", str(version)))
