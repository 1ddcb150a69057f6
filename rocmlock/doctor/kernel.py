"""The last check: import a framework in a child process, and run one small kernel."""

import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Literal, NamedTuple

from rocmlock.accelerators import packages
from rocmlock.doctor.finding import KERNEL_LOG, Finding
from rocmlock.doctor.machine import Machine
from rocmlock.lockfile.lock import Lock

Mode = Literal["gpu", "cpu", "import"]

#: `-c` looks for modules in the working folder first, and `-P` needs Python 3.11.
_LEAVE_WORKING_FOLDER = "import sys; sys.path[:] = filter(None, sys.path)\n"
_KEPT_BYTES = 64_000
_SHOWN_LINES, _LONGEST_LINE = 4, 300
_NO_DEVICE = r"No HIP GPUs|hipErrorNoDevice|no ROCm-capable|Unknown backend|initialize backend"
#: What a failed child may print, with a hint and its commands. The first that matches is taken.
_SYMPTOMS: tuple[tuple[str, str, tuple[str, ...]], ...] = (
    (
        r"cannot enable executable stack",
        "this glibc refuses a library of that build; lock a newer ROCm, or allow it",
        ("export GLIBC_TUNABLES=glibc.rtld.execstack=2",),
    ),
    (
        r"NVIDIA driver|CUDA driver|No CUDA GPUs",
        "see which CUDA the driver offers; update it, or put that version into `arch`",
        ("nvidia-smi",),
    ),
    (
        r"invalid device function|no kernel image|NoBinaryForGpu|InvalidImage|TensileLibrary",
        "the build lacks code for this GPU; check `arch`, or try another night or index",
        ("rocmlock nights",),
    ),
    (
        r"cannot be performed in the present state|hipErrorIllegalState|atomics not enabled",
        "the GPU probably lacks PCIe atomics; use a slot that is wired to the processor",
        ("sudo dmesg | grep -i atomic",),
    ),
    (
        r"hipBLASLt on an? unsupported|hipblasLt\w+\(",
        "hipBLASLt does not serve this GPU; have torch use rocBLAS",
        ("export TORCH_BLAS_PREFER_HIPBLASLT=0",),
    ),
    (
        r"operator torch\w+::\w+ does not exist",
        "that package was built for another torch; lock another night",
        ("rocmlock nights",),
    ),
    (
        r"undefined symbol|version `[\w.]+' not found",
        "libraries of two builds are mixed; try without other ones",
        ("env -u LD_LIBRARY_PATH -u LD_PRELOAD rocmlock doctor",),
    ),
    (
        r"cannot open shared object file",
        "install that library, or add its folder to LD_LIBRARY_PATH",
        (),
    ),
    (r"out of memory|OutOfMemory", "see what else holds the GPU's memory", ("amd-smi process",)),
    (
        rf"Memory access fault|GPU Hang|HSA_STATUS_ERROR|{_NO_DEVICE}",
        "this ROCm may not suit the kernel's driver or firmware; read the kernel's log",
        (KERNEL_LOG,),
    ),
)
_WSL_HINT = (
    "under WSL, ROCm needs AMD's librocdxg on the linker's path, and before ROCm 7.13 also "
    "HSA_ENABLE_DXG_DETECTION=1; a torch that bundles an older ROCm cannot use it"
)


class Outcome(NamedTuple):
    #: Negative for a signal, and None if the time ran out.
    status: int | None
    #: The end of its stdout and stderr.
    output: str


def frameworks_of(lock: Lock) -> list[list[str]]:
    """Return the `modules` of each `check_kernel`. PyPI's jaxlib alone is not meant for the GPU."""
    names = [p.name for p in lock.packages if p.name != packages.JAXLIB or p.rocm]
    names += lock.inputs.provided
    found = sorted(set(filter(None, map(packages.framework_module, names))), reverse=True)
    companions = [name for name in packages.FRAMEWORKS if name in names]
    return [companions if module == packages.TORCH else [module] for module in found]


def check_kernel(
    modules: Sequence[str], mode: Mode, python: Path, machine: Machine, seconds: float
) -> Finding:
    """Check that a framework can be imported and, unless `mode` is "import", that it computes.

    `modules` holds the framework, and then those that are compiled against it.
    """
    module = modules[0]
    source = _LEAVE_WORKING_FOLDER + resources.files(__package__).joinpath("probe.py").read_text()
    with tempfile.TemporaryDirectory(prefix="rocmlock-", ignore_cleanup_errors=True) as scratch:
        file = Path(scratch, "notes")
        file.touch()
        leave_no_trace = {
            "PYTHONDONTWRITEBYTECODE": "1",
            "AMD_COMGR_CACHE_DIR": scratch,
            "CUPY_CACHE_DIR": scratch,
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or JAX takes most of the GPU's memory
        }
        command = [str(python), "-c", source, mode, str(file), *modules]
        outcome = run_limited(command, {**machine.environ, **leave_no_trace}, seconds)
        notes = dict(re.findall(r"(\w+) (.*)", file.read_text(errors="replace")))
    name, step = f"{module} {notes.get('version', '')}".strip(), notes.get("step", "starting")
    if outcome.status == 0 and step == "exiting":
        if mode == "import":
            return Finding("skipped", f"{name} imports, but has no GPU to use")
        return Finding("ok", f"{name} computes on {notes.get('device', 'the processor')}")

    summary = f"{module} {describe(outcome, seconds)} while {step}"
    facts = last_words(outcome.output)
    has_no_device = step == "looking for its device" or "dxg" in outcome.output
    if machine.is_wsl and mode == "gpu" and has_no_device:
        return Finding("failed", summary, facts, _WSL_HINT)
    for pattern, hint, commands in _SYMPTOMS:
        if re.search(pattern, outcome.output):
            return Finding("failed", summary, facts, hint, commands)
    if outcome.status is None:
        hint = "on a slow file system, give it a longer --timeout; else read the kernel's log"
        return Finding("failed", summary, facts, hint, [KERNEL_LOG])
    hint = "if an earlier lock worked here, go back to it; else report this output upstream"
    return Finding("failed", summary, facts, hint, ["rocmlock rollback"])


def run_limited(command: Sequence[str], environ: Mapping[str, str], seconds: float) -> Outcome:
    """Run a command, and end it and its children in time, even if it is stuck in a driver."""
    with tempfile.TemporaryFile() as output:
        try:
            child = subprocess.Popen(
                command,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as failure:
            return Outcome(127, failure.strerror or "")
        status = None
        try:
            with suppress(subprocess.TimeoutExpired):
                status = child.wait(seconds)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                child.wait(2)
        output.seek(max(0, os.fstat(output.fileno()).st_size - _KEPT_BYTES))
        return Outcome(status, output.read(_KEPT_BYTES).decode(errors="replace"))


def describe(outcome: Outcome, seconds: float) -> str:
    """Say how a child ended, as in "crashed (Segmentation fault)"."""
    if outcome.status is None:
        return f"hung for {seconds:g} s"
    return f"crashed ({signal.strsignal(-outcome.status)})" if outcome.status < 0 else "failed"


def last_words(output: str) -> list[str]:
    """Return the few lines of a child's output that say most, without a traceback's frames."""
    output = re.sub(r"^Traceback \(most.*\n(?: .*\n)*", "", output, flags=re.M)
    lines = [line.strip() for line in output.splitlines() if re.search(r"\w", line)]
    telling = [line for line in lines if re.search(r"(?i:error|exception)\w*: *\S|\bfault", line)]
    # A line is cut between words, so that no part of a secret escapes being recognised.
    return [
        line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE].rpartition(" ")[0] + " …"
        for line in list(dict.fromkeys(telling or lines))[-_SHOWN_LINES:]
    ]
