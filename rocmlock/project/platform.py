"""A target's system and processor, and which wheels run there.

Only this module knows glibc and the versions of macOS.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

from packaging import tags

_LINUX_TAG = re.compile(r"manylinux_2_(\d+)_(\w+)")
#: From macOS 11 on, installers take no tag with another minor version than 0.
_MACOS_TAG = re.compile(r"macosx_(1[1-9]|[2-9]\d)_0_(?:arm64|universal2)")
#: The first macOS that is numbered by its year. Until then, Darwin's number was 9 higher.
_MACOS_BY_YEAR = 26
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


@dataclass(frozen=True, order=True)
class Platform(ABC):
    """One version of a system, on one processor. A newer one is greater, and runs more wheels."""

    #: As `uname` and as people call the system.
    sysname: ClassVar[str]
    family: ClassVar[str]
    #: What its wheel tags start with.
    tag_name: ClassVar[str]
    #: How to write the `platform` key for it, and when a newer one may be written there.
    how_to_spell: ClassVar[str]
    if_newer: ClassVar[str]
    #: Containers run it.
    has_images: ClassVar[bool]
    #: Its binaries are ELF, which alone can be read here.
    has_elf: ClassVar[bool]

    #: glibc's minor version, such as 28, or the major version of macOS.
    version: int
    #: Such as x86_64.
    machine: str

    @staticmethod
    def of_tag(tag: str) -> "Platform | None":
        """Return the platform of a tag like `manylinux_2_28_x86_64` or `macosx_14_0_arm64`."""
        if match := _LINUX_TAG.fullmatch(tag):
            return Linux(int(match[1]), match[2])
        return MacOs(int(match[1]), "arm64") if (match := _MACOS_TAG.fullmatch(tag)) else None

    @staticmethod
    def named(tag: str) -> "Platform":
        """Like `of_tag`, for a tag that is known to be good."""
        if not (platform := Platform.of_tag(tag)):
            raise ValueError(f"{tag} is not a platform")
        return platform

    @staticmethod
    def parse(text: str) -> "Platform | None":
        """Return the platform that a user means by a tag or the name of a system."""
        tag = text.strip().lower()
        name = re.sub(r"[\s:-]", "", tag)
        if match := re.fullmatch(r"macos(\d+)", name):
            tag = f"macosx_{match[1]}_0_arm64"
        tag = _DISTRIBUTIONS.get(name, tag)
        for minor, legacy in _LEGACY_NAMES.items():
            tag = tag.replace(f"{legacy}_", f"manylinux_2_{minor}_")
        platform = Platform.of_tag(tag)
        if isinstance(platform, Linux) and platform.machine not in _MACHINES:
            return None
        return platform if platform and platform.version < 100 else None

    @property
    def kind(self) -> str:
        """What it shares with older ones, as in "build on x86_64 Linux"."""
        return f"{self.machine} {self.family}"

    @property
    def is_system_here(self) -> bool:
        """Whether this machine has its system, in whatever version."""
        return os.uname().sysname == self.sysname

    @property
    def build_variables(self) -> dict[str, str]:
        """The variables that make a compiler build for it."""
        return {}

    def needed_by(self, filename: str) -> "Platform | None":
        """Return the oldest version of its system that runs a wheel, or None if any in use does."""
        named = filename.removesuffix(".whl").rpartition("-")[2].split(".")
        if any(tag.partition("_")[0] in _LEGACY_NAMES.values() for tag in named):
            return None
        found = filter(None, map(self.of_tag, named))
        return min((one for one in found if one.family == self.family), default=None)

    @property
    @abstractmethod
    def system(self) -> str:
        """What sets it apart from an older one, as in "it needs glibc 2.28"."""

    @property
    @abstractmethod
    def markers(self) -> dict[str, str]:
        """Its values for environment markers."""

    @property
    @abstractmethod
    def wheel_platforms(self) -> list[str]:
        """The platform tags that it can install, best first."""

    @abstractmethod
    def is_kind_of(self, tag: str) -> bool:
        """Whether a platform tag is for this system and processor, in whatever version."""

    @abstractmethod
    def older_system_here(self) -> str | None:
        """Return what this machine has, if that is older than this platform."""

    @abstractmethod
    def unmet_need(self, libraries: Collection[str], symbol_versions: Iterable[str]) -> str | None:
        """Say what ELF binaries need that it may lack, given what they are linked to."""


class Linux(Platform):
    """Linux with one glibc."""

    sysname = family = "Linux"
    tag_name = "manylinux"
    how_to_spell = (
        'give the image\'s glibc and CPU, like "manylinux_2_35_x86_64", or one of\n'
        f"{', '.join(_DISTRIBUTIONS)}"
    )
    if_newer = "if the image's glibc is that new"
    has_images = has_elf = True

    @classmethod
    def for_symbols(cls, machine: str, symbol_versions: Iterable[str]) -> "Linux":
        """Return the oldest platform that has symbol versions like `GLIBC_2.28`."""
        found = (re.match(r"GLIBC_2\.(\d+)", name) for name in symbol_versions)
        return cls(max((int(match[1]) for match in found if match), default=0), machine)

    def __str__(self) -> str:
        return f"manylinux_2_{self.version}_{self.machine}"

    @property
    def system(self) -> str:
        return f"glibc 2.{self.version}"

    @property
    def markers(self) -> dict[str, str]:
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
        found = []
        for minor in range(self.version, 4, -1):
            found.append(f"manylinux_2_{minor}_{self.machine}")
            if minor in _LEGACY_NAMES:
                found.append(f"{_LEGACY_NAMES[minor]}_{self.machine}")
        return [*found, f"linux_{self.machine}"]

    def is_kind_of(self, tag: str) -> bool:
        return tag.startswith(("manylinux", "linux")) and tag.endswith(self.machine)

    def older_system_here(self) -> str | None:
        found = system_here() or ""
        minor = re.match(r"glibc 2\.(\d+)", found)
        return found if minor and int(minor[1]) < self.version else None

    def unmet_need(self, libraries: Collection[str], symbol_versions: Iterable[str]) -> str | None:
        if others := sorted(name for name in libraries if not _C_RUNTIME.fullmatch(name)):
            return f"links to this machine's {others[0]}"
        needed = self.for_symbols(self.machine, symbol_versions)
        return f"needs {needed.system}" if needed > self else None


class MacOs(Platform):
    """macOS on Apple silicon."""

    sysname, family = "Darwin", "macOS"
    tag_name = "macosx"
    how_to_spell = 'give the oldest macOS in use, like "macos15" or "macosx_15_0_arm64"'
    if_newer = "if every Mac has that macOS"
    has_images = has_elf = False

    @classmethod
    def here(cls) -> "MacOs | None":
        """Return this machine's, by its kernel. An older Python would be told macOS 10.16."""
        found = os.uname()
        if found.sysname != cls.sysname:
            return None
        darwin = int(found.release.partition(".")[0])
        return cls(darwin + 1 if darwin + 1 >= _MACOS_BY_YEAR else darwin - 9, found.machine)

    def __str__(self) -> str:
        return f"macosx_{self.version}_0_{self.machine}"

    @property
    def system(self) -> str:
        return f"macOS {self.version}"

    @property
    def is_system_here(self) -> bool:
        return kind_here() == self.kind

    @property
    def build_variables(self) -> dict[str, str]:
        return {"MACOSX_DEPLOYMENT_TARGET": f"{self.version}.0"}

    @property
    def markers(self) -> dict[str, str]:
        darwin = self.version - 1 if self.version >= _MACOS_BY_YEAR else self.version + 9
        return {
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_release": f"{darwin}.0.0",
            "platform_system": "Darwin",
            "platform_version": "",
            "sys_platform": "darwin",
        }

    @property
    def wheel_platforms(self) -> list[str]:
        return list(tags.mac_platforms((self.version, 0), self.machine))

    def is_kind_of(self, tag: str) -> bool:
        return tag.startswith("macosx") and tag.endswith((self.machine, "universal2"))

    def older_system_here(self) -> str | None:
        here = self.here()
        return here.system if here and here.version < self.version else None

    def unmet_need(self, libraries: Collection[str], symbol_versions: Iterable[str]) -> str | None:
        return None  # its own binaries are not ELF, and their wheel's tag says what they need


DEFAULT_PLATFORM = Linux(28, "x86_64")


def kind_here() -> str:
    """Return this machine's counterpart of `Platform.kind`."""
    mac = MacOs.here()
    return mac.kind if mac else f"{os.uname().machine} {os.uname().sysname}"


def system_here() -> str | None:
    """Return this machine's counterpart of `Platform.system`, or None if Linux has no glibc."""
    if mac := MacOs.here():
        return mac.system
    try:
        return os.confstr("CS_GNU_LIBC_VERSION")
    except (ValueError, OSError):
        return None


class TagTable:
    """The wheels that one CPython can install on a platform. Get it from `tag_table`."""

    def __init__(self, python: str, platform: Platform) -> None:
        self._platform, self._some_tag = platform, platform.wheel_platforms[-1]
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
        if not newer or newer.kind != self._platform.kind:
            return None
        fits_python = tags.Tag(tag.interpreter, tag.abi, self._some_tag) in self.ranks
        return newer if fits_python else None


@cache
def tag_table(python: str, platform: Platform) -> TagTable:
    """Return the table, which all targets with this Python and platform share."""
    return TagTable(python, platform)
