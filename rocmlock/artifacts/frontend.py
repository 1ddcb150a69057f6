"""Running a source tree's build backend, in an environment that is already filled."""

import os
import platform
import shutil
import subprocess
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

from uv import find_uv_bin

from rocmlock.errors import Error

_LOG_TAIL = 15
_NO_NETWORK = {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull, "UV_OFFLINE": "1"}
_REPEATABLE = {"SOURCE_DATE_EPOCH": "315532800", "PYTHONHASHSEED": "0"}


def build_wheel(
    name: str,
    tree: Path,
    venv: Path,
    environ: Mapping[str, str],
    env: Mapping[str, str],
    log: Callable[[str], None],
) -> Path:
    """Build a source tree into a wheel. `env` is added to the inherited `environ`."""
    output = venv.parent / "built"
    inherited = {k: v for k, v in environ.items() if not k.startswith(("PIP_", "UV_", "PYTHON"))}
    path = os.pathsep.join([str(venv / "bin"), environ.get("PATH", os.defpath)])
    command = [find_uv_bin(), "build", "--wheel", "--force-pep517", "--no-build-isolation"]
    command += ["--no-config", "--no-cache", "--python", str(venv), "--out-dir", str(output)]
    tail: deque[str] = deque(maxlen=_LOG_TAIL)
    with subprocess.Popen(
        command,
        cwd=tree,
        env={
            **inherited,
            "PATH": path,
            "VIRTUAL_ENV": str(venv),
            **_NO_NETWORK,
            **_REPEATABLE,
            **env,
        },
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            tail.append(line.rstrip())
            log(line.rstrip())
    wheels = list(output.glob("*.whl"))
    if process.returncode or len(wheels) != 1:
        hint = "a build cannot download: name what it needs in `requires` of its [[build]] entry"
        raise Error(f"building {name} failed", *tail, hint=hint)
    return wheels[0]


def toolchain(named: Mapping[str, str]) -> tuple[str | None, str | None]:
    """Return the compiler that a build is likely to have used, and this machine's glibc."""
    choices = [named.get("HIPCXX"), named.get("CXX"), "hipcc", "/opt/rocm/bin/hipcc", "c++"]
    compiler = next(filter(None, (shutil.which(choice) for choice in choices if choice)), None)
    lines = []
    if compiler:
        done = subprocess.run([compiler, "--version"], capture_output=True, errors="replace")
        lines = done.stdout.splitlines()
    return lines[0] if lines else None, platform.libc_ver()[1] or None
