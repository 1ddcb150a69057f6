"""What torch needs only later: for a convolution, several processes or a Triton kernel.

One small kernel shows none of it, and not every program needs it, so these are warnings.
"""

import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from rocmlock.accelerators import packages
from rocmlock.accelerators.shared_libraries import PackageManager
from rocmlock.doctor.finding import Finding
from rocmlock.doctor.installed import Python
from rocmlock.limits import MIB

#: The variable for each of MIOpen's folders, and its default within the home folder.
_MIOPEN_FOLDERS = {
    "MIOPEN_USER_DB_PATH": ".config/miopen",
    "MIOPEN_CUSTOM_CACHE_DIR": ".cache/miopen",
}
_DOCKER_SHARED_MEMORY = 64 * MIB


def check_runtime(
    names: Collection[str],
    python: Python,
    environ: Mapping[str, str],
    manager: PackageManager | None,
) -> list[Finding]:
    """Check MIOpen's folders, shared memory and Triton's tools, given the installed packages."""
    if packages.TORCH not in names:
        return [Finding("skipped", "only torch is checked")]
    found = [_check_miopen(environ), _check_shared_memory()]
    checked = "MIOpen's folders and /dev/shm"
    if any(triton in names for triton in packages.TRITONS):
        found += [_check_compiler(environ, manager), _check_headers(python, manager)]
        checked = "MIOpen's folders, /dev/shm and Triton's tools"
    return list(filter(None, found)) or [Finding("ok", f"{checked} will do")]


def _check_miopen(environ: Mapping[str, str]) -> Finding | None:
    home, refused = environ.get("HOME"), {}
    for variable, default in _MIOPEN_FOLDERS.items():
        # Without a home folder, MIOpen takes a temporary one.
        folder = environ.get(variable) or (home and os.path.join(home, default))
        if folder and not _can_be_written(Path(folder).absolute()):
            refused[variable] = folder
    if not refused:
        return None
    summary = f"convolutions may fail, since MIOpen cannot write to {', '.join(refused.values())}"
    commands = [f'export {variable}="${{TMPDIR:-/tmp}}/miopen-$(id -u)"' for variable in refused]
    return Finding("warning", summary, (), "give it a folder on a local disk", commands)


def _can_be_written(folder: Path) -> bool:
    nearest = next(place for place in (folder, *folder.parents) if os.path.exists(place))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _check_shared_memory() -> Finding | None:
    with suppress(OSError):
        # A tmpfs without a limit has the size 0.
        if 0 < (size := shutil.disk_usage("/dev/shm").total) <= _DOCKER_SHARED_MEMORY:
            summary = f"/dev/shm has only {size // MIB} MiB, which RCCL and data loaders soon fill"
            hint = "start the container with `--shm-size 8G`; in a pod, mount an `emptyDir` with "
            return Finding("warning", summary, hint=hint + "`medium: Memory` there")
    return None


def _check_compiler(environ: Mapping[str, str], manager: PackageManager | None) -> Finding | None:
    names = [environ["CC"]] if environ.get("CC") else ["gcc", "clang"]
    if any(shutil.which(name, path=environ.get("PATH")) for name in names):
        return None
    summary = f"Triton and torch.compile need a C compiler, and there is no {' or '.join(names)}"
    if environ.get("CC"):
        return Finding("warning", summary, (), "have CC name one program", ["unset CC"])
    commands = [f"sudo {manager} install {'g++' if manager == 'apt' else 'gcc-c++'}"]
    return Finding("warning", summary, (), "install one", commands if manager else ())


def _check_headers(python: Python, manager: PackageManager | None) -> Finding | None:
    if os.path.exists(python.include / "Python.h"):
        return None
    summary = f"Triton and torch.compile need Python.h, and {python.include} lacks it"
    package = f"{python.include.name}-{'dev' if manager == 'apt' else 'devel'}"
    is_packaged = manager and python.include.parent == Path("/usr/include")
    commands = [f"sudo {manager} install {package}"] if is_packaged else []
    return Finding("warning", summary, (), "install this Python's headers", commands)
