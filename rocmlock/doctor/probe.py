"""Imports a framework and computes with it. The environment's Python runs this, not rocmlock's.

Arguments: `gpu`, `cpu` or `import`, a file for notes, the framework, and further modules to import.
Each note is written before the step that it names, so the last tells where a crash or a hang was.
"""

import importlib
import resource
import sys
from typing import Any

_SIZE = 8


def note(key: str, value: object) -> None:
    with open(sys.argv[2], "a") as notes:
        print(key, value, file=notes)


def ones_in_torch(torch: Any, on_gpu: bool) -> Any:
    if on_gpu:
        torch.cuda.init()
        gpu = torch.cuda.get_device_properties(0)
        note("device", (getattr(gpu, "gcnArchName", "") or gpu.name).partition(":")[0])
    note("step", "running a kernel")
    return torch.ones((_SIZE, _SIZE), device="cuda" if on_gpu else "cpu")


def ones_in_jax(jax: Any, on_gpu: bool) -> Any:
    # Left to itself, JAX falls back to the processor.
    device = jax.devices("gpu" if on_gpu else "cpu")[0]
    note("device", device.device_kind)
    note("step", "running a kernel")
    return jax.device_put(importlib.import_module("numpy").ones((_SIZE, _SIZE), "float32"), device)


def ones_in_cupy(cupy: Any, on_gpu: bool) -> Any:
    note("device", cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    note("step", "running a kernel")
    return cupy.ones((_SIZE, _SIZE), dtype="float32")


def main(mode: str, name: str, *companions: str) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    note("step", "being imported")
    module = importlib.import_module(name)
    note("version", module.__version__)
    if mode != "import":
        note("step", "looking for its device")
        make_ones = {"torch": ones_in_torch, "jax": ones_in_jax, "cupy": ones_in_cupy}[name]
        ones = make_ones(module, mode == "gpu")
        # The sum uses the framework's own kernels, and the product those of the BLAS library.
        total = float((ones @ ones).sum())
        if total != _SIZE**3:
            sys.exit(f"wrong result: {total} instead of {_SIZE**3}")
    for companion in companions:
        note("step", f"importing {companion}")
        importlib.import_module(companion)
    note("step", "exiting")


if __name__ == "__main__":
    main(sys.argv[1], *sys.argv[3:])
