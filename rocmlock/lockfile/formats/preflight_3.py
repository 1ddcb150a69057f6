"""Written by `rocmlock lock`. A Dockerfile runs this with the image's Python, before pip.

    preflight.py --layer LAYER [WHEEL-FOLDER]
    preflight.py REQUIREMENTS REMOVE [WHEEL-FOLDER]

These fail if the image does not fit the lock. Otherwise they print what to uninstall: the rivals
of the locked packages, and those too, since pip keeps an installed version whatever its bytes.
Eggs and the unpacked SDK, which neither pip nor uv can uninstall, they delete themselves.

    preflight.py --links LAYER MIRROR-URL

This prints a page for `pip --find-links` that leads to a layer's wheels in a mirror.
"""

import os
import re
import shutil
import sys
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

if TYPE_CHECKING:
    from importlib.metadata import Distribution

DEVICE_WHEELS = re.compile(r"amd-torch(vision|audio)?-device-.+")
SDK = re.compile(r"rocm|rocm-sdk-.+|rocm-profiler")
#: Where `rocm-sdk init` unpacks rocm-sdk-devel. It leaves files there that no RECORD names.
DEVEL_TREE = "_rocm_sdk_devel"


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


def check_interpreter(sha256: str) -> None:
    mark = Path(sys.base_prefix, "rocmlock-sha256")
    if not mark.is_file() or mark.read_text().strip() != sha256:
        fail(
            f"this lock has a Python of its own, but these lines run {sys.executable}",
            "write them again with `rocmlock dockerfile --update Dockerfile`",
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


def check_wheels(folder: str, pins: "set[str]", filenames: "list[str]") -> None:
    files = [name for name in os.listdir(folder) if name.endswith(".whl")]
    missing = sorted(pins - {normal(name.split("-")[0]) for name in files})
    missing += sorted(set(filenames) - set(files))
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


def noted(key: str, requirements: str) -> "list[str]":
    """Return the value of each `# key: value` comment."""
    return re.findall(rf"^ *# {key}: (.*\S)", requirements, re.M)


def prepare(requirements: str, rivals: "list[str]", wheels: str, is_last: bool) -> None:
    """Check the image against a requirements file's text, and print what to uninstall.

    `is_last` says that no later step of the lines replaces anything else that the image has.
    """
    for sha256 in noted("interpreter", requirements):
        check_interpreter(sha256)
    check_python(noted("python", requirements)[0])
    for need in noted("glibc", requirements):
        check_glibc(*need.split(" for "))
    pins = set(re.findall(r"^(\w\S*)==", requirements, re.M))
    if wheels:
        check_wheels(wheels, pins, noted("file", requirements))

    everything = installed_distributions()
    installed = dict(reversed(everything))
    for pin in noted("provided", requirements):
        name, wanted = pin.split("==")
        check_provided(name, wanted, installed.get(name))

    unwanted, earlier = {*rivals, *pins}, set(noted("installed", requirements))
    if "torch" in pins:
        unwanted.update(name for name in installed if DEVICE_WHEELS.fullmatch(name))
    if any(map(SDK.fullmatch, pins)):  # the parts of two SDKs do not work together
        unwanted.update(set(filter(SDK.fullmatch, installed)) - set(noted("keep", requirements)))
    if "rocm-sdk-devel" in unwanted and "rocm-sdk-devel" in installed:
        shutil.rmtree(str(installed["rocm-sdk-devel"].locate_file(DEVEL_TREE)), ignore_errors=True)
    if is_last and "torch" in pins | earlier:
        for name in sorted(installed.keys() - unwanted - earlier):
            if is_compiled_for_torch(installed[name]):
                problem = "was compiled for the torch that the lock replaces, and may not load"
                print(f"warning: the image's {name} {problem}", file=sys.stderr)
    doomed = [(name, found) for name, found in everything if name in unwanted]
    for name in sorted({name for name, found in doomed if is_for_pip_to_remove(name, found)}):
        print(name)


def print_links(layer: str, mirror: str) -> None:
    print("<!DOCTYPE html>")
    for sha256, filename in zip(re.findall(r"--hash=sha256:(\w+)", layer), noted("file", layer)):
        url = f"{mirror.rstrip('/')}/files/{sha256}/{quote(filename)}#sha256={sha256}"
        print(f'<a href="{escape(url)}">{escape(filename)}</a>')


def main(first: str, path: str, place: str = "") -> None:
    text = Path(path).read_text("utf-8")
    if first == "--links":
        print_links(text, place)
    elif first == "--layer":
        prepare(text, noted("remove", text), place, is_last=path.endswith("layer-rest.txt"))
    else:
        rivals = re.findall(r"^\w\S*", text, re.M)
        prepare(Path(first).read_text("utf-8"), rivals, place, is_last=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
