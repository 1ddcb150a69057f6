"""Lock format 1: PEP 751, with our own facts in `tool.rocmlock` tables.

Frozen. Released locks must come out of this module byte for byte as they went in, so it names
every key itself and uses no table that a later release may change.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from rocmlock.lockfile.formats.toml_text import non_empty, table
from rocmlock.lockfile.lock import BuildInputs, Lock, LockInputs, Package
from rocmlock.wheel.artifact import Artifact

HEADER = "# Written by `rocmlock lock`. Do not edit."
_EXPORT_HEADER = "# Written by `rocmlock lock` from pylock.toml. Do not edit."
#: The provided packages whose version constraints.txt holds.
_GPU_PACKAGES = re.compile(
    r"torch|torchvision|torchaudio|triton|(pytorch-)?triton-rocm"
    r"|rocm|rocm-sdk(-.+)?|rocm-profiler|amd-torch(vision|audio)?-device-.+"
)


def read(document: Mapping[str, Any]) -> Lock:
    """Return the lock in a parsed pylock.toml."""
    facts = document["tool"]["rocmlock"]
    packages = list(map(read_package, document["packages"]))
    return msgspec.convert({**facts, "inputs": facts["asked"], "packages": packages}, Lock)


def read_package(entry: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a `Package` from one [[packages]] table."""
    [wheel], facts = entry["wheels"], entry["tool"]["rocmlock"]
    file = {
        "name": entry["name"],
        "version": entry["version"],
        "filename": wheel["name"],
        "sha256": wheel["hashes"]["sha256"],
        "size": wheel["size"],
        "url": wheel.get("url"),
        "source": facts["source"],
    }
    dependencies = [dependency["name"] for dependency in entry.get("dependencies", [])]
    return {**facts, "file": file, "dependencies": dependencies}


def write(lock: Lock) -> str:
    """Return the canonical text of pylock.toml."""
    sections = [
        table(HEADER, top_keys(lock.inputs) | ({} if lock.packages else {"packages": []})),
        table("[tool.rocmlock]", {"format": 1, **lock_keys(lock)}),
        table("[tool.rocmlock.asked]", input_keys(lock.inputs)),
    ]
    for package in lock.packages:
        sections.append(table("[[packages]]", package_keys(package)))
        sections += package_tables(package, lock.target)
    return "\n".join(sections)


def top_keys(inputs: LockInputs) -> dict[str, Any]:
    next_minor, machine = int(inputs.python.split(".")[1]) + 1, inputs.platform.split("_", 3)[3]
    return {
        "lock-version": "1.0",
        "created-by": "rocmlock",
        "requires-python": f">={inputs.python},<3.{next_minor}",
        "environments": [f"sys_platform == 'linux' and platform_machine == '{machine}'"],
    }


def lock_keys(lock: Lock) -> dict[str, Any]:
    return non_empty(
        {
            "target": lock.target,
            "pinned": lock.pinned,
            "barred": lock.barred,
            "remove": lock.remove,
            "night": lock.night and str(lock.night),
        }
    )


def input_keys(inputs: LockInputs) -> dict[str, Any]:
    return non_empty(
        {
            "rocm": inputs.rocm,
            "archs": inputs.archs,
            "python": inputs.python,
            "platform": inputs.platform,
            "index": inputs.index,
            "requirements": inputs.requirements,
            "constraints": inputs.constraints,
            "overrides": inputs.overrides,
            "exclude": inputs.exclude,
            "sources": inputs.sources,
            "provided": inputs.provided,
            "allow-missing-arch": inputs.allow_missing_arch,
            "all-devices": inputs.all_devices,
            "builds": inputs.builds,
        }
    )


def package_keys(package: Package) -> dict[str, Any]:
    dependencies = [{"name": name} for name in package.dependencies]
    return non_empty(
        {"name": package.name, "version": package.file.version, "dependencies": dependencies}
    )


def package_tables(
    package: Package, target: str, more_build_keys: Mapping[str, Any] | None = None
) -> list[str]:
    """Return the tables that follow a wheel's [[packages]] table."""
    file = package.file
    wheel = {
        "name": file.filename,
        "path": f"../../.rocmlock/{target}/wheels/{file.filename}",
        **non_empty({"url": file.url}),
        "size": file.size,
        "hashes": {"sha256": file.sha256},
    }
    facts = {
        "rocm": package.rocm,
        "direct": package.direct,
        "archs": package.archs,
        "alias-of": package.alias_of,
        "torch": package.torch,
    }
    tables = [
        table("[[packages.wheels]]", wheel),
        table("[packages.tool.rocmlock]", {"source": file.source, **non_empty(facts)}),
    ]
    if package.build:
        keys = {**_build_keys(package.build), **(more_build_keys or {})}
        tables.append(table("[packages.tool.rocmlock.build]", keys))
    return tables


def _build_keys(build: BuildInputs) -> dict[str, Any]:
    return non_empty(
        {
            "key": build.key,
            "source": artifact_keys(build.source),
            "tools": list(map(artifact_keys, build.tools)),
            "env": build.env,
            "archs": build.archs,
            "commit": build.commit,
            "compiler": build.compiler,
            "glibc": build.glibc,
        }
    )


def artifact_keys(file: Artifact) -> dict[str, Any]:
    return {
        "name": file.name,
        "version": file.version,
        "filename": file.filename,
        "sha256": file.sha256,
        "size": file.size,
        "source": file.source,
        **non_empty({"url": file.url}),
    }


def exports(lock: Lock, lock_id: str) -> dict[str, str]:
    """Return the files for pip, by name."""
    remove = ["# Uninstall these first: they would overwrite or outlive it.", *lock.remove]
    return {
        "requirements.txt": export([*image_checks(lock), *hashed_pins(lock.packages)]),
        "constraints.txt": export(constraints(lock)),
        "remove.txt": export(remove),
    }


def layers(lock: Lock) -> dict[str, list[Package]]:
    """Return no image layers: this format is installed in one step."""
    return {}


def export(lines: Iterable[str]) -> str:
    """Return the text of a file for pip."""
    return "\n".join([_EXPORT_HEADER, *lines]) + "\n"


def image_checks(lock: Lock) -> list[str]:
    """Return the comments that preflight.py compares with the image."""
    provided = lock.inputs.provided_pins.items()
    return [f"# python: {lock.inputs.python}", *(f"# provided: {n}=={v}" for n, v in provided)]


def hashed_pins(packages: Sequence[Package]) -> list[str]:
    """Return requirement lines in pip-compile's layout."""
    dependents = defaultdict(list)
    for package in packages:
        if package.direct:
            dependents[package.name].append("the settings")
    for package in packages:
        for name in package.dependencies:
            dependents[name].append(package.name)
    lines = []
    for package in packages:
        file, via = package.file, dependents[package.name]
        lines += [f"{file.name}=={file.version} \\", f"    --hash=sha256:{file.sha256}"]
        if len(via) == 1:
            lines.append(f"    # via {via[0]}")
        elif via:
            lines += ["    # via", *(f"    #   {name}" for name in via)]
    return lines


def constraints(lock: Lock) -> list[str]:
    provided = lock.inputs.provided_pins
    pins = {name: provided[name] for name in provided if _GPU_PACKAGES.fullmatch(name)}
    pins |= {file.name: file.version for file in lock.wheels if file.name in lock.pinned}
    # No release has this version. `<0` would also do, but breaks unrelated hashed uv installs.
    pins |= dict.fromkeys(lock.barred, "0+barred")
    comment = "# For later installs, so that they cannot replace what is locked for the GPU."
    return [comment, *(f"{name}=={pins[name]}" for name in sorted(pins))]
