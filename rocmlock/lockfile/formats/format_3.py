"""Lock format 3: format 2, plus patches, assets, the options of the project's files, and twins.

Frozen once released. The files for pip keep their meaning, because released Dockerfile lines read
them.
"""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from rocmlock.lockfile.formats import format_1, format_2
from rocmlock.lockfile.formats.toml_text import non_empty, table
from rocmlock.lockfile.lock import Asset, Lock, Package, Patched, PatchInputs
from rocmlock.wheel.artifact import Artifact

_SDK = re.compile(r"rocm|rocm-sdk-.+|rocm-profiler")
_CUDA_RUNTIME = re.compile(r"nvidia-(?!ml-py).+|cuda-toolkit")
_MACOS = "sys_platform == 'darwin' and platform_machine == 'arm64'"


def read(document: Mapping[str, Any]) -> Lock:
    """Return the lock in a parsed pylock.toml."""
    lock = format_2.read(document)
    return lock.with_assets(
        replace(asset, files=tuple(replace(file, is_asset=True) for file in asset.files))
        for asset in lock.assets
    )


def write(lock: Lock) -> str:
    """Return the canonical text of pylock.toml."""
    inputs = {
        "options": lock.inputs.options,
        "patches": list(map(_patch_keys, lock.inputs.patches)),
        "assets": dict(sorted(lock.inputs.assets.items())),
    }
    build_keys = {
        package.name: non_empty({"network": build.network, "borrows": build.borrows})
        for package in lock.packages
        if (build := package.build)
    }
    tables = {p.name: [_patched_table(p.patched)] for p in lock.packages if p.patched}
    top = {"environments": [_MACOS]} if lock.inputs.platform.startswith("macosx") else {}
    text = format_2.write(lock, non_empty(inputs), build_keys, tables, top)
    return "\n".join([text, *map(_asset_table, lock.assets)])


def _asset_table(asset: Asset) -> str:
    keys = {
        "name": asset.name,
        "asked": asset.asked,
        "label": asset.label,
        "files": list(map(format_1.artifact_keys, asset.files)),
        "facts": dict(sorted(asset.facts.items())),
    }
    return table("[[tool.rocmlock.assets]]", non_empty(keys))


def _patched_table(patched: Patched) -> str:
    keys = {
        "original": format_1.artifact_keys(patched.original),
        "patches": list(map(_patch_keys, patched.patches)),
    }
    return table("[packages.tool.rocmlock.patched]", keys)


def _patch_keys(patch: PatchInputs) -> dict[str, Any]:
    return non_empty(
        {"name": patch.name, "diff": patch.diff, "sha256": patch.sha256, "remove": patch.remove}
    )


def layers(lock: Lock) -> dict[str, list[Package]]:
    """Return the packages of each image layer, from the one that changes least.

    The gigabytes of CUDA's runtime have the layer that ROCm's SDK would have.
    """
    found = format_2.layers(lock)
    if any(arch.startswith("cuda") for arch in lock.inputs.archs):
        for name in ("torch", "rest"):
            found["sdk"] += [p for p in found[name] if _CUDA_RUNTIME.fullmatch(p.name)]
            found[name] = [p for p in found[name] if not _CUDA_RUNTIME.fullmatch(p.name)]
    return found


def exports(lock: Lock, lock_id: str) -> dict[str, str]:
    """Return the files for pip, by name.

    Where the SDK is installed, preflight.py removes the rest of the image's. So those files say
    which of its packages the image provides, with or without a version. They also name the locked
    Python, so that preflight.py stops lines which would use the image's.
    """
    files = format_2.exports(lock, lock_id) | format_2.layer_files(lock, layers(lock))
    kept = "".join(f"# keep: {name}\n" for name in lock.inputs.provided if _SDK.fullmatch(name))
    if python := lock.asset("interpreter"):
        kept += f"# interpreter: {python.file.sha256}\n"
        files["layer-python.txt"] = _python_file(python.file)
    for name in ("requirements.txt", "layer-sdk.txt"):
        files[name] += kept
    if lock.folders:
        files["layer-tools.txt"] = _tools_file(lock)
    return files


def _python_file(archive: Artifact) -> str:
    """Return three words for a shell: the archive's hash, its name, and its path in a mirror."""
    path = f"files/{archive.sha256}/{quote(archive.filename)}"
    return format_1.export([f"{archive.sha256} {archive.filename} {path}"])


def _tools_file(lock: Lock) -> str:
    """Return the folders' build tools, in the form from which preflight.py makes links."""
    lines = []
    for file in lock.folder_tools:
        lines += [f"{file.name}=={file.version} \\", f"    --hash=sha256:{file.sha256}"]
        lines.append(f"    # file: {file.filename}")
    return format_1.export(lines)
