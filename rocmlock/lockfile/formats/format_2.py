"""Lock format 2: format 1, plus groups, folders, image layers, the glibc floor and origins.

Frozen, like format 1. The files for pip keep their meaning, because Dockerfile lines from the first
release read them.
"""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from rocmlock.lockfile.formats import format_1
from rocmlock.lockfile.formats.toml_text import non_empty, table
from rocmlock.lockfile.lock import FolderPackage, Lock, Package
from rocmlock.project.platform import Linux

#: From a lock's folder to the project's.
_TO_ROOT = "../../"
_SDK = re.compile(r"rocm|rocm-sdk(-.+)?|rocm-profiler")
_TRITONS = ("pytorch-triton-rocm", "triton", "triton-rocm")


def read(document: Mapping[str, Any]) -> Lock:
    """Return the lock in a parsed pylock.toml."""
    facts, packages, folders = document["tool"]["rocmlock"], [], []
    for entry in document["packages"]:
        groups = re.findall(r"'([^']+)' in dependency_groups", entry.get("marker", ""))
        if "directory" in entry:
            folders.append({**_read_folder(entry), "groups": groups})
        else:
            packages.append({**format_1.read_package(entry), "groups": groups})
    return msgspec.convert({**facts, "packages": packages, "folders": folders}, Lock)


def _read_folder(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **entry["tool"]["rocmlock"],
        "name": entry["name"],
        "path": entry["directory"]["path"].removeprefix(_TO_ROOT),
        "editable": entry["directory"]["editable"],
        "dependencies": [dependency["name"] for dependency in entry.get("dependencies", [])],
    }


def write(
    lock: Lock,
    more_inputs: Mapping[str, Any] | None = None,
    more_build_keys: Mapping[str, Mapping[str, Any]] | None = None,
    more_tables: Mapping[str, Sequence[str]] | None = None,
    other_top_keys: Mapping[str, Any] | None = None,
) -> str:
    """Return the canonical text of pylock.toml.

    A later format gives its `more_inputs` and `other_top_keys` and, by package, its
    `more_build_keys` and `more_tables`.
    """
    inputs = lock.inputs
    version_only = msgspec.structs.replace(inputs, python=inputs.python.removesuffix("t"))
    top = format_1.top_keys(version_only) | non_empty({"dependency-groups": list(inputs.groups)})
    top |= other_top_keys or {}
    if not (lock.packages or lock.folders):
        top["packages"] = []
    facts = {"format": lock.format, **format_1.lock_keys(lock), "platform": lock.platform}
    sections = [
        table(format_1.HEADER, top),
        table("[tool.rocmlock]", non_empty(facts)),
        table(
            "[tool.rocmlock.inputs]",
            format_1.input_keys(inputs)
            | non_empty({"groups": inputs.groups, "folders": inputs.folders})
            | non_empty({"exclude-newer": inputs.exclude_newer})
            | dict(more_inputs or {}),
        ),
    ]
    for package in lock.packages:
        sections.append(table("[[packages]]", format_1.package_keys(package) | _marker(package)))
        origin = non_empty({"origin": package.build and package.build.origin})
        build_keys = {**origin, **(more_build_keys or {}).get(package.name, {})}
        sections += format_1.package_tables(package, lock.target, more_build_keys=build_keys)
        sections += (more_tables or {}).get(package.name, ())
    for folder in lock.folders:
        sections += _folder_tables(folder)
    return "\n".join(sections)


def _marker(package: Package | FolderPackage) -> dict[str, str]:
    return non_empty({"marker": " or ".join(f"'{g}' in dependency_groups" for g in package.groups)})


def _folder_tables(folder: FolderPackage) -> list[str]:
    dependencies = [{"name": name} for name in folder.dependencies]
    keys = {
        "name": folder.name,
        **non_empty({"dependencies": dependencies}),
        **_marker(folder),
        "directory": {"path": posixpath.join(_TO_ROOT, folder.path), "editable": folder.editable},
    }
    tools = list(map(format_1.artifact_keys, folder.tools))
    return [table("[[packages]]", keys), table("[packages.tool.rocmlock]", {"tools": tools})]


def exports(lock: Lock, lock_id: str) -> dict[str, str]:
    """Return the files for pip, by name. requirements.txt holds no group and no folder."""
    image = lock.select(groups=())
    # The id leads to the lock's page in a mirror. A formatter would change pylock.toml's hash.
    checks = [f"# lock: {lock_id}"]
    checks += [*format_1.image_checks(lock), *_glibc_check(image)]
    files = format_1.exports(lock, lock_id)
    files["requirements.txt"] = format_1.export([*checks, *format_1.hashed_pins(image.packages)])
    return files | layer_files(lock, layers(lock))


def layer_files(lock: Lock, layered: Mapping[str, list[Package]]) -> dict[str, str]:
    """Return the requirements file of each of these layers, by name."""
    return {f"layer-{name}.txt": _layer_file(lock, name, layered[name]) for name in layered}


def layers(lock: Lock) -> dict[str, list[Package]]:
    """Return the packages of each image layer, from the one that changes least."""
    found: dict[str, list[Package]] = {"sdk": [], "torch": [], "rest": []}
    for package in lock.select(groups=()).packages:
        if _SDK.fullmatch(package.name):
            found["sdk"].append(package)
        elif package.rocm or (package.build and package.archs):
            found["torch"].append(package)
        else:
            found["rest"].append(package)
    for group in lock.inputs.groups:
        found[f"group-{group}"] = [p for p in lock.packages if group in p.groups]
    return found


def _layer_file(lock: Lock, name: str, packages: list[Package]) -> str:
    """Return a layer's requirements file, whose comments are for preflight.py.

    The text is the layer's cache key. So it says nothing about a later layer, not even `# via`.
    """
    names = {package.name for package in packages}
    if name == "rest":
        lines = format_1.image_checks(lock)
        remove = [rival for rival in lock.remove if rival not in _TRITONS]
        earlier = (p.name for p in lock.select(groups=()).packages if p.name not in names)
        lines += [f"# installed: {other}" for other in earlier]
    else:
        lines = [f"# python: {lock.inputs.python}"]
        has_triton = not names.isdisjoint(["torch", *_TRITONS])
        remove = [rival for rival in _TRITONS if has_triton and rival in lock.barred]
    lines += _glibc_check(msgspec.structs.replace(lock, packages=tuple(packages)))
    lines += [f"# remove: {rival}" for rival in remove]
    for file in (package.file for package in packages):
        lines += [f"{file.name}=={file.version} \\", f"    --hash=sha256:{file.sha256}"]
        lines.append(f"    # file: {file.filename}")
    return format_1.export(lines)


def _glibc_check(lock: Lock) -> list[str]:
    newest = lock.newest_platform
    if not newest or not isinstance(newest.platform, Linux):
        return []
    return [f"# glibc: 2.{newest.platform.version} for {newest.package}"]
