"""A target's system and processor, and which wheels run there. Only this module knows glibc."""

import os
import re
from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

from packaging import tags

_TAG = re.compile(r"manylinux_2_(\d+)_(\w+)")
_LEGACY_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
_MACHINES = ("x86_64", "aarch64", "ppc64le")
_DISTRIBUTIONS = {
    "ubuntu22.04": "manylinux_2_35_x86_64",
    "ubuntu24.04": "manylinux_2_39_x86_64",
    "debian12": "manylinux_2_36_x86_64",
    "rhel8": "manylinux_2_28_x86_64",
    "rhel9": "manylinux_2_34_x86_64",
}
#: Parts of glibc, whose symbols say which version they need, and GCC's small support library.
_C_RUNTIME = re.compile(r"(lib(c|m|dl|rt|util|pthread|gcc_s)|ld-linux[\w-]*|ld64)\.so(\.\d+)*")

HOW_TO_SPELL = (
    f'give the image\'s glibc and CPU, like "manylinux_2_35_x86_64", or one of\n'
    f"{', '.join(_DISTRIBUTIONS)}"
)


class Platform(NamedTuple):
    """Linux with one glibc, on one processor. A newer one is greater, and runs more wheels."""

    #: The minor version, such as 28.
    glibc: int
    #: Such as x86_64.
    machine: str

    @classmethod
    def of_tag(cls, tag: str) -> "Platform | None":
        """Return the platform with a tag like `manylinux_2_28_x86_64`, or None for another tag."""
        match = _TAG.fullmatch(tag)
        return cls(int(match[1]), match[2]) if match else None

    @classmethod
    def parse(cls, text: str) -> "Platform | None":
        """Return the platform that a user means by a tag or the name of a distribution."""
        tag = text.strip().lower()
        tag = _DISTRIBUTIONS.get(re.sub(r"[\s:-]", "", tag), tag)
        for minor, legacy in _LEGACY_NAMES.items():
            tag = tag.replace(f"{legacy}_", f"manylinux_2_{minor}_")
        platform = cls.of_tag(tag)
        is_known = platform and platform.machine in _MACHINES and platform.glibc < 100
        return platform if is_known else None

    @classmethod
    def needed_by(cls, filename: str) -> "Platform | None":
        """Return the oldest platform that runs a wheel, or None if any in use today does."""
        named = filename.removesuffix(".whl").rpartition("-")[2].split(".")
        if any(tag.partition("_")[0] in _LEGACY_NAMES.values() for tag in named):
            return None
        return min(filter(None, map(cls.of_tag, named)), default=None)

    @classmethod
    def for_symbols(cls, machine: str, symbol_versions: Iterable[str]) -> "Platform":
        """Return the oldest platform that has symbol versions like `GLIBC_2.28`."""
        found = (re.match(r"GLIBC_2\.(\d+)", name) for name in symbol_versions)
        return cls(max((int(match[1]) for match in found if match), default=0), machine)

    def __str__(self) -> str:
        return f"manylinux_2_{self.glibc}_{self.machine}"

    @property
    def system(self) -> str:
        """What sets it apart from an older one, as in "it needs glibc 2.28"."""
        return f"glibc 2.{self.glibc}"

    @property
    def kind(self) -> str:
        """What it shares with older ones, as in "build on x86_64 Linux"."""
        return f"{self.machine} Linux"

    @property
    def markers(self) -> dict[str, str]:
        """Its values for environment markers."""
        return {
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_release": "",
            "platform_system": "Linux",
            "platform_version": "",
            "sys_platform": "linux",
        }

    @property
    def wheel_platforms(self) -> list[str]:
        """The platform tags that it can install, best first."""
        found = []
        for minor in range(self.glibc, 4, -1):
            found.append(f"manylinux_2_{minor}_{self.machine}")
            if minor in _LEGACY_NAMES:
                found.append(f"{_LEGACY_NAMES[minor]}_{self.machine}")
        return [*found, f"linux_{self.machine}"]

    def is_kind_of(self, tag: str) -> bool:
        """Whether a platform tag is for this system and processor, in whatever version."""
        return tag.startswith(("manylinux", "linux")) and tag.endswith(self.machine)

    def older_system_here(self) -> str | None:
        """Return what this machine has, if that is older than this platform."""
        found = system_here() or ""
        minor = re.search(r" 2\.(\d+)", found)
        return found if minor and int(minor[1]) < self.glibc else None

    def unmet_need(self, libraries: Collection[str], symbol_versions: Iterable[str]) -> str | None:
        """Say what binaries need that this platform may lack, given what they are linked to."""
        if others := sorted(name for name in libraries if not _C_RUNTIME.fullmatch(name)):
            return f"links to this machine's {others[0]}"
        needed = self.for_symbols(self.machine, symbol_versions)
        return f"needs {needed.system}" if needed > self else None


DEFAULT_PLATFORM = Platform(28, "x86_64")


def kind_here() -> str:
    """Return this machine's counterpart of `Platform.kind`."""
    return f"{os.uname().machine} {os.uname().sysname}"


def system_here() -> str | None:
    """Return this machine's counterpart of `Platform.system`, or None if it has no glibc."""
    try:
        return os.confstr("CS_GNU_LIBC_VERSION")
    except (ValueError, OSError):
        return None


class TagTable:
    """The wheels that one CPython can install on a platform. Get it from `tag_table`."""

    def __init__(self, python: str, platform: Platform) -> None:
        self._platform = platform
        self._platform_by_tags: dict[frozenset[tags.Tag], Platform | None] = {}
        version = tuple(map(int, python.removesuffix("t").split(".")[:2]))
        interpreter = f"cp{version[0]}{version[1]}"
        abi = f"{interpreter}t" if python.endswith("t") else interpreter
        ordered = [
            *tags.cpython_tags(version, [abi], platform.wheel_platforms),
            *tags.compatible_tags(version, interpreter, platform.wheel_platforms),
        ]
        #: Every tag that it can install; lower is better.
        self.ranks = {tag: rank for rank, tag in enumerate(dict.fromkeys(ordered))}

    def platform_for(self, wheel_tags: frozenset[tags.Tag]) -> Platform | None:
        """Return the oldest platform, from the table's up, on which a wheel can be used."""
        if wheel_tags not in self._platform_by_tags:
            needs = filter(None, map(self._platform_for_tag, wheel_tags))
            self._platform_by_tags[wheel_tags] = min(needs, default=None)
        return self._platform_by_tags[wheel_tags]

    def fits_some_platform(self, wheel_tags: frozenset[tags.Tag]) -> bool:
        return self.platform_for(wheel_tags) is not None

    def _platform_for_tag(self, tag: tags.Tag) -> Platform | None:
        if tag in self.ranks:
            return self._platform
        newer = Platform.of_tag(tag.platform)
        if not newer or newer.machine != self._platform.machine:
            return None
        fits_python = tags.Tag(tag.interpreter, tag.abi, f"linux_{newer.machine}") in self.ranks
        return newer if fits_python else None


@cache
def tag_table(python: str, platform: Platform) -> TagTable:
    """Return the table, which all targets with this Python and platform share."""
    return TagTable(python, platform)
