"""The ROCm version and night that are written into a package's version.

PEP 440 cannot order these: it puts `+rocm10.0` below `+rocm7.14`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cache

from packaging.version import Version

from rocmlock.rocm import routing

_LOCAL = re.compile(r"(?:^|\.)rocm(\d+(?:\.\d+){1,2})((?:a|b|rc|\.dev)\d+)?(?=\.|$)")
_OTHER_ACCELERATOR = re.compile(r"(?:^|\.)(?:cpu|xpu|cu\d+)")
_NIGHT = re.compile(r"(?:\.dev|\.\d{1,3}(?:a|rc)|rocmsdk)(20\d{6})(?![0-9a-z])")


@dataclass(frozen=True)
class Stamp:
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
    return tuple(map(int, rocm.split(".")))


def parse_night(text: str) -> date | None:
    try:
        return date.fromisoformat(text) if re.fullmatch(r"\d{8}|\d{4}-\d\d-\d\d", text) else None
    except ValueError:
        return None


def spell_night(night: date) -> str:
    return "latest" if night == date.max else str(night)


@cache
def stamp_of(name: str, version: Version) -> Stamp:
    dated = _NIGHT.search(version.local or "") or _NIGHT.search(version.public)
    night = parse_night(dated[1]) if dated else None
    if routing.is_sdk(name):
        return Stamp(version.release, night, str(night or version.public))
    local = _LOCAL.search(version.local or "")
    rocm = release(local[1]) if local else ()
    if night and _NIGHT.search(version.local or ""):
        return Stamp(rocm, night, str(night))
    if local and len(rocm) == 3 and not night:
        return Stamp(rocm, None, local[1] + (local[2] or ""))
    return Stamp(rocm, night)


def is_for_other_accelerator(version: Version) -> bool:
    return _OTHER_ACCELERATOR.search(version.local or "") is not None


def age_order(name: str, version: Version) -> tuple[date, tuple[int, ...], Version]:
    """Sorts a ROCm package's builds from oldest to newest."""
    stamp = stamp_of(name, version)
    is_released_sdk = routing.is_sdk(name) and not version.is_prerelease
    return stamp.night or (date.max if is_released_sdk else date.min), stamp.rocm, version


def on_night(version: Version, night: date) -> Version:
    """The version that the same line of builds had on another night."""
    return Version(_NIGHT.sub(lambda old: f"{old[0][:-8]}{night:%Y%m%d}", str(version)))


def night_of(packages: Mapping[str, date | None]) -> date | None:
    """The night of a set of ROCm packages: its newest. The SDK counts only on its own."""
    dated = {name: night for name, night in packages.items() if night}
    others = [night for name, night in dated.items() if not routing.is_sdk(name)]
    return max(others or dated.values(), default=None)
