"""Keeping build code to the files and the network that it was given: by Landlock or bubblewrap."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from rocmlock.errors import UsageError

SWITCH = "ROCMLOCK_SANDBOX"
#: Before this ABI, Landlock cannot stop a truncation, and it breaks setuptools.
_OLDEST_ABI = 3
_FIRST_ABI_WITH_TCP = 4
#: /dev/shm holds the semaphores of Python's thread and process pools.
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/shm")


@dataclass(frozen=True, kw_only=True)
class Access:
    """All that a confined process may reach. Paths that do not exist are passed over."""

    readable: Sequence[Path]
    writable: Sequence[Path]
    network: bool


class Sandbox(Protocol):
    @property
    def closes_network(self) -> bool:
        """Whether it can keep a process from making TCP connections."""

    def wrap(self, command: Sequence[str], access: Access) -> list[str]:
        """Return a command line that runs this one, confined."""


@dataclass(frozen=True)
class Landlock:
    """The kernel's own sandbox. It needs no privilege, and so it works in a container too."""

    abi: int

    @property
    def closes_network(self) -> bool:
        return self.abi >= _FIRST_ABI_WITH_TCP

    def wrap(self, command: Sequence[str], access: Access) -> list[str]:
        import landlockpy

        rules = {
            "library": str(Path(landlockpy.__file__).parents[1]),
            "abi": self.abi,
            "listable": _outermost([Path("/etc")]),
            "readable": _outermost([*access.readable, Path("/proc")]),
            "writable": _outermost([*access.writable, *map(Path, _DEVICES)]),
            "network": access.network,
        }
        launcher = str(Path(__file__).with_name("confine.py"))
        return [sys.executable, "-I", "-S", launcher, json.dumps(rules), *command]


@dataclass(frozen=True)
class Bubblewrap:
    """Namespaces in which nothing else exists. Containers seldom allow them."""

    program: str

    @property
    def closes_network(self) -> bool:
        return True

    def wrap(self, command: Sequence[str], access: Access) -> list[str]:
        line = [self.program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
        line += ["--share-net"] if access.network else []
        line += ["--dev", "/dev", "--proc", "/proc"]
        for path in _outermost(access.readable):
            if not os.path.realpath(path).startswith("/proc/"):  # as /etc/mtab does
                line += ["--ro-bind", path, path]
        for path in _outermost(access.writable):
            line += ["--dev-bind", path, path]
        return [*line, "--remount-ro", "/", "--", *command]

    def works(self) -> bool:
        trial = self.wrap(["true"], Access(readable=_SYSTEM_PROGRAMS, writable=(), network=False))
        return subprocess.run(trial, capture_output=True).returncode == 0


_SYSTEM_PROGRAMS = [Path(name) for name in ("/usr", "/bin", "/lib", "/lib64")]


def is_switched_off(environ: Mapping[str, str]) -> bool:
    value = environ.get(SWITCH, "").strip().lower()
    if value not in ("", "on", "off"):
        raise UsageError(f"{SWITCH}={value} is neither `on` nor `off`", hint="correct or unset it")
    return value == "off"


def has_sandboxes() -> bool:
    """Whether this machine's system is the one that Landlock and bubblewrap are for."""
    return sys.platform == "linux"


def find_sandbox(environ: Mapping[str, str]) -> Sandbox | None:
    """Return Landlock if it closes the network, else bubblewrap, else what Landlock there is."""
    if not has_sandboxes():
        return None
    import landlockpy

    try:
        abi = landlockpy.abi_version()
    except OSError:  # a container's filter does not know these calls
        abi = 0
    if not Landlock(abi).closes_network:
        program = shutil.which("bwrap", path=environ.get("PATH"))
        if program and Bubblewrap(program).works():
            return Bubblewrap(program)
    return Landlock(abi) if abi >= _OLDEST_ABI else None


def _outermost(paths: Iterable[Path]) -> list[str]:
    """Return the paths that exist and the places that they link to, less those inside another."""
    found = {one for path in paths if os.path.exists(path) for one in (path, path.resolve())}
    return sorted(str(path) for path in found if found.isdisjoint(path.parents))
