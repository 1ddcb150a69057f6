"""The ROCm version and night that are written into a package's version.

PEP 440 cannot order these: it puts `+rocm10.0` below `+rocm7.14`.
"""

import re
from collections.abc import Collection
from datetime import date
from functools import cache

import msgspec
from packaging.version import Version

from rocmlock.accelerators import packages

_LOCAL = re.compile(r"(?:^|\.)rocm(\d+(?:\.\d+){1,2})((?:a|b|rc|\.dev)\d+)?(?=\.|$)")
_UNDOTTED = re.compile(r"(?:^|\.)rocm([1-4]\d|[2-9])(\d{1,3})(?=\.|$)")
_OTHER_ACCELERATOR = re.compile(r"(?:^|\.)(?:cpu|xpu|cu\d+)")
_CUDA = re.compile(r"(?<![a-z0-9])cu\d{2,3}(?!\d)")
_NIGHT = re.compile(r"(?:\.dev|\.\d{1,3}(?:a|rc)|rocmsdk)(20\d{6})(?![0-9a-z])")


class BuildStamp(msgspec.Struct, frozen=True):
    """What a version says about its build. Each part is empty where it does not say."""

    rocm: tuple[int, ...] = ()
    night: date | None = None
    #: Set where AMD builds the SDK and the frameworks together. Such packages must agree on it.
    build: str | None = None
    #: Without dots, `rocm714` may mean 7.14 as well as 7.1.4.
    other_reading: tuple[int, ...] = ()

    def fits(self, rocm: str, *, exactly: bool) -> bool:
        """Whether this is a build for a target's ROCm version, or does not say."""
        if not self.rocm:
            return True
        wanted = release(rocm)
        length = 3 if exactly else len(wanted)
        readings = filter(None, (self.rocm, self.other_reading))
        return any((*rocm, 0, 0)[:length] == (*wanted, 0, 0)[:length] for rocm in readings)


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
    label = version.local or ""
    sdks_date = _date_in(label)
    night = own_date(version) or sdks_date
    if packages.is_sdk(name):
        return BuildStamp(version.release, night, str(night or version.public))
    dotted = _LOCAL.search(label)
    if not dotted and (undotted := _UNDOTTED.search(label)):
        major, rest = int(undotted[1]), undotted[2]
        with_patch = (major, int(rest[:-1]), int(rest[-1])) if len(rest) > 1 else (major, int(rest))
        is_ambiguous = len(rest) == 2 and not rest.startswith("0")
        return BuildStamp(with_patch, night, None, (major, int(rest)) if is_ambiguous else ())
    rocm = release(dotted[1]) if dotted else ()
    if sdks_date:
        return BuildStamp(rocm, night, str(sdks_date))
    if dotted and len(rocm) == 3 and not night:
        return BuildStamp(rocm, None, dotted[1] + (dotted[2] or ""))
    return BuildStamp(rocm, night)


def own_date(version: Version) -> date | None:
    """Return the date in a version itself. One in its local label is that of the SDK."""
    return _date_in(version.public)


def _date_in(text: str) -> date | None:
    dated = _NIGHT.search(text)
    return parse_night(dated[1]) if dated else None


def is_for_other_accelerator(version: Version) -> bool:
    return _OTHER_ACCELERATOR.search(version.local or "") is not None


def age_order(name: str, version: Version) -> tuple[date, tuple[int, ...], Version]:
    """Return a key that sorts a ROCm package's builds from oldest to newest."""
    stamp = stamp_of(name, version)
    is_released_sdk = packages.is_sdk(name) and not version.is_prerelease
    return stamp.night or (date.max if is_released_sdk else date.min), stamp.rocm, version


def newest_first(name: str, versions: Collection[Version]) -> list[Version]:
    """Sort a ROCm package's builds. A release goes before its own dev builds and older ones."""
    dev_builds = [
        (v.release, night) for v in versions if v.is_devrelease and (night := own_date(v))
    ]

    def order(version: Version) -> tuple[date, tuple[int, ...], Version]:
        night, rocm, _ = age_order(name, version)
        if night == date.min and not version.is_devrelease:
            night = max((n for line, n in dev_builds if line <= version.release), default=night)
        return night, rocm, version

    return sorted(versions, key=order, reverse=True)


def on_night(version: Version, night: date) -> Version:
    """Return the version that the same line of builds had on another night."""
    return Version(_NIGHT.sub(lambda old: f"{old[0][:-8]}{night:%Y%m%d}", str(version), count=1))


def is_for_cpu(version: Version) -> bool:
    """Whether a version has the label of PyTorch's CPU builds."""
    return "cpu" in (version.local or "").split(".")


def cuda_labels(local: str) -> list[str]:
    """Return each word like `cu130` in a local version."""
    return _CUDA.findall(local)


def is_labelled(version: Version) -> bool:
    """Whether a version's label names any accelerator."""
    return "rocm" in (version.local or "") or is_for_other_accelerator(version)


def is_for_rocm(version: Version) -> bool:
    """Whether a version's label names a ROCm version."""
    return any(pattern.search(version.local or "") for pattern in (_LOCAL, _UNDOTTED))
