"""Written by `rocmlock lock`. A Dockerfile runs this with the image's Python, before pip.

    preflight.py REQUIREMENTS REMOVE [WHEEL-FOLDER]

It fails if the image does not fit the lock. Otherwise it prints what to uninstall: the names in
REMOVE, and the locked ones too, since pip keeps an installed version whatever its bytes. Eggs,
which neither a current pip nor uv can uninstall, it deletes itself.
"""

import os
import re
import shutil
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import Distribution

DEVICE_WHEELS = ("amd-torch-device-", "amd-torchvision-device-")


def fail(cause: str, hint: str) -> None:
    sys.exit(f"error: {cause}\nhint: {hint}")


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def check_python(wanted: str) -> None:
    parts = tuple(map(int, wanted.rstrip("t").split(".")))
    suffix = "t" if "t" in sys.abiflags else ""
    is_same_build = wanted.endswith("t") == bool(suffix)
    if sys.version_info[:2] != parts[:2] or sys.version_info < parts or not is_same_build:
        found = sys.version.split()[0] + suffix
        fail(
            f"this lock is for Python {wanted}, but the image has Python {found}",
            "change the base image, or set `python` in the rocmlock settings and lock again",
        )


def check_glibc(wanted: str, package: str) -> None:
    try:
        found = (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2]
    except (ValueError, OSError):
        found = ""
    if list(map(int, re.findall(r"\d+", found)))[:2] < list(map(int, wanted.split("."))):
        fail(
            f"the locked {package} needs glibc {wanted}, but the image has {found or 'none'}",
            "change the base image, or set `platform` in the rocmlock settings and lock again",
        )


def check_wheels(folder: str, pins: "dict[str, str]") -> None:
    files = [name.split("-") for name in os.listdir(folder) if name.endswith(".whl")]
    missing = sorted(set(pins) - {normal(parts[0]) for parts in files})
    if missing:
        problem = f"has no wheel of {missing[0]}" if files else "is empty"
        fail(
            f"the wheel folder, build context rocmlock-wheels, {problem}",
            "run `rocmlock fetch`, and pass --build-context as the Dockerfile's comment shows",
        )


def installed_distributions() -> "list[tuple[str, Distribution]]":
    """Return what is installed, by name, in the order of the import path."""
    from importlib import metadata

    return [
        (normal(found.metadata["Name"] or ""), found)
        for found in metadata.distributions()
        # An interrupted uninstall can leave a .dist-info with nothing in it.
        if any(map(found.read_text, ("METADATA", "PKG-INFO", "")))
    ]


def check_provided(name: str, wanted: str, found: "Distribution | None") -> None:
    def comparable(version: str) -> str:
        return re.sub(r"(?<!\d)0+(?=\d)", "", normal(version))  # pip lists 2023.07 as 2023.7

    version = comparable(found.version) if found else ""
    if comparable(wanted) not in (version, version.partition("+")[0]):
        has = f"has {found.version}" if found else "does not have it"
        fail(
            f"this lock expects the image to provide {name} {wanted}, but the image {has}",
            "change the base image, or correct `provided` and lock again",
        )


def is_for_pip_to_remove(name: str, found: "Distribution") -> bool:
    """Whether pip can uninstall a distribution. If it is an egg, delete it instead."""
    place = str(found.locate_file("")).rstrip("/")
    if found.read_text("RECORD") is not None:
        return name != "pip"
    if place.startswith("/usr/lib"):  # apt's or dnf's, which ours will shadow
        return False
    if place.endswith(".egg"):
        (shutil.rmtree if os.path.isdir(place) else os.remove)(place)
        return False
    if found.read_text("PKG-INFO") and found.read_text("top_level.txt"):
        return True
    print(f"warning: the image's {name} lists no files, so it cannot be removed", file=sys.stderr)
    return False


def is_compiled_for_torch(found: "Distribution") -> bool:
    needs_torch = any(re.match(r"torch(?![\w.-])", text) for text in found.requires or ())
    return needs_torch and any(file.suffix == ".so" for file in found.files or ())


def main(requirements: str, remove: str, wheels: str = "") -> None:
    with open(requirements, encoding="utf-8") as first, open(remove, encoding="utf-8") as second:
        text, rivals = first.read(), re.findall(r"^\w\S*", second.read(), re.M)
    check_python(re.findall(r"^# python: (\S+)", text, re.M)[0])
    for glibc, package in re.findall(r"^# glibc: (\S+) for (\S+)", text, re.M):
        check_glibc(glibc, package)
    pins = dict(re.findall(r"^(\w\S*)==(\S+)", text, re.M))
    if wheels:
        check_wheels(wheels, pins)

    everything = installed_distributions()
    installed = dict(reversed(everything))
    for name, wanted in re.findall(r"^# provided: (\S+)==(\S+)", text, re.M):
        check_provided(name, wanted, installed.get(name))

    unwanted = {*rivals, *pins}
    if "torch" in pins and "torch" in installed:
        unwanted.update(name for name in installed if name.startswith(DEVICE_WHEELS))
        for name in sorted(installed.keys() - unwanted):
            if is_compiled_for_torch(installed[name]):
                problem = "was compiled for the torch that is being replaced, and may not load"
                print(f"warning: the image's {name} {problem}", file=sys.stderr)
    doomed = [(name, found) for name, found in everything if name in unwanted]
    for name in sorted({name for name, found in doomed if is_for_pip_to_remove(name, found)}):
        print(name)


if __name__ == "__main__":
    main(*sys.argv[1:])
