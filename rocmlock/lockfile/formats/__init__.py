"""Reading and writing a lock in its own format. Each format is one frozen module.

A lock's id is the hash of its canonical text in that format, so no later release changes it.
"""

import hashlib
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import msgspec

from rocmlock.errors import Error
from rocmlock.lockfile.base_image import LockedBase
from rocmlock.lockfile.formats import format_1, format_2, format_3
from rocmlock.lockfile.interpreter import LockedPython
from rocmlock.lockfile.lock import Lock, Package
from rocmlock.wheel.artifact import Artifact, parse_filename


class _Format(Protocol):
    def read(self, document: Mapping[str, Any]) -> Lock: ...

    def write(self, lock: Lock) -> str: ...

    def exports(self, lock: Lock, lock_id: str) -> dict[str, str]: ...

    def layers(self, lock: Lock) -> dict[str, list[Package]]: ...


_FORMATS: dict[int, _Format] = {1: format_1, 2: format_2, 3: format_3}
NEWEST = max(_FORMATS)
#: One hunk of a merge conflict. With git's style diff3, the common ancestor stands in the middle.
CONFLICT = re.compile(
    r"^<{7}[^\n]*\n(?P<ours>.*?)(?:^\|{7}[^\n]*\n.*?)?^={7}\n(?P<theirs>.*?)^>{7}[^\n]*\n?",
    re.M | re.S,
)


def render(lock: Lock) -> str:
    """Return the canonical text of a lock's pylock.toml."""
    return _FORMATS[lock.format].write(lock)


def exports(lock: Lock, lock_id: str) -> dict[str, str]:
    """Return the files that a lock's folder holds for pip, by name."""
    return _FORMATS[lock.format].exports(lock, lock_id)


def constraints(lock: Lock) -> str:
    """Return the text of a lock's constraints.txt, which is the same in every format."""
    return format_1.export(format_1.constraints(lock))


def layers(lock: Lock) -> dict[str, list[Artifact]]:
    """Return the wheels of each layer of an image, by its name. Format 1 has no layers."""
    found = _FORMATS[lock.format].layers(lock)
    return {name: [package.file for package in packages] for name, packages in found.items()}


def preflight(lock: Lock) -> str:
    """Return the script with which the Dockerfile lines check an image against a lock."""
    return Path(__file__).with_name(f"preflight_{lock.format}.py").read_text("utf-8")


def id_of(lock: Lock) -> str:
    """Return the id under which a mirror keeps a lock."""
    return id_of_text(render(lock))


def id_of_text(canonical: str) -> str:
    return hashlib.sha256(canonical.encode()).hexdigest()


def parse(text: str, shown: str) -> Lock:
    """Parse and validate a pylock.toml of any released format. `shown` names it in errors."""
    hint = f"restore it with `git checkout HEAD -- {shown}`, or delete it and run `rocmlock lock`"
    if marker := re.search(r"^(<{7}|>{7})", text, re.M):
        line = text.count("\n", 0, marker.start()) + 1
        if CONFLICT.search(text):
            hint = "run `rocmlock lock`, which merges the two sides"
        raise Error(f"{shown} has merge conflict markers (line {line})", hint=hint)
    try:
        document = tomllib.loads(text)
        number = document["tool"]["rocmlock"]["format"]
        if number not in _FORMATS:
            cause = f"{shown} has lock format {number}; this rocmlock reads up to {NEWEST}"
            raise Error(cause, hint="upgrade rocmlock")
        lock = _FORMATS[number].read(document)
        LockedPython.of(lock)
        LockedBase.of(lock)
    except KeyError as key:
        raise Error(f"{shown} is not a whole rocmlock lock: it lacks {key}", hint=hint) from None
    except (ValueError, TypeError, AttributeError, msgspec.ValidationError) as failure:
        raise Error(f"{shown} is damaged: {failure}", hint=hint) from None
    if lock.assets and lock.format < 3:
        raise Error(f"{shown} is damaged: format {lock.format} has no assets", hint=hint)
    for file in lock.wheels:
        parsed = parse_filename(file.filename)
        if not parsed or not parsed.tags or parsed.name != file.name:
            raise Error(f"{shown} is damaged: {file.filename} is not a wheel of {file}", hint=hint)
    return lock
