"""Written by `rocmlock lock`. A Dockerfile runs this with the image's Python, before pip.

    preflight.py REQUIREMENTS REMOVE [WHEEL-FOLDER]

It fails if the image does not fit the lock. Otherwise it prints what to uninstall: the names in
REMOVE, and the locked ones too, since pip keeps an installed version whatever its bytes.
"""

import os
import re
import sys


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


def main(requirements: str, remove: str, wheels: str = "") -> None:
    with open(requirements, encoding="utf-8") as first, open(remove, encoding="utf-8") as second:
        text, rivals = first.read(), re.findall(r"^\w\S*", second.read(), re.M)
    check_python(re.findall(r"^# python: (\S+)", text, re.M)[0])
    for glibc, package in re.findall(r"^# glibc: (\S+) for (\S+)", text, re.M):
        check_glibc(glibc, package)
    pins = dict(re.findall(r"^(\w\S*)==(\S+)", text, re.M))
    if wheels:
        check_wheels(wheels, pins)

    from importlib import metadata

    everything = reversed(list(metadata.distributions()))
    installed = {normal(found.metadata["Name"] or ""): found for found in everything}
    for name, wanted in re.findall(r"^# provided: (\S+)==(\S+)", text, re.M):
        version = normal(installed[name].version) if name in installed else ""
        if normal(wanted) not in (version, version.partition("+")[0]):
            has = f"has {installed[name].version}" if version else "does not have it"
            fail(
                f"this lock expects the image to provide {name} {wanted}, but the image {has}",
                "change the base image, or correct `provided` and lock again",
            )
    for name in sorted({*rivals, *pins} & set(installed)):
        # What apt installed has no RECORD and cannot be uninstalled. Ours will shadow it.
        if installed[name].read_text("RECORD") is not None and name != "pip":
            print(name)


if __name__ == "__main__":
    main(*sys.argv[1:])
