"""A small HIP extension in a git repository, and the [[build]] entry that compiles it."""

from tests.support import builds
from tests.support.builds import tag
from tests.support.wheels import core_metadata, wheel

KERNEL = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
extern "C" __attribute__((global)) void attend() {}
"""
RECIPE = f"""
import os, pathlib, subprocess, torch
print("compiling against", torch.__version__, flush=True)
archs = [f"--offload-arch={{arch}}" for arch in os.environ["GPU_ARCHS"].split(";")]
hip = [os.environ["CXX"], "-x", "hip", "-nogpuinc", "-nogpulib", "-fPIC", *archs]
subprocess.run([*hip, "-c", "kernels/attend.hip", "-o", "attend.o"], check=True)
subprocess.run(["ld.lld-19", "-shared", "attend.o", "-o", "attend.so"], check=True)
STEM, TAG = "flash_attn-2.7.0", "{tag(platform="linux_x86_64")}"
METADATA = {core_metadata("flash-attn", "2.7.0", ["torch", "einops"])!r}
FILES = {{"flash_attn/__init__.py": f"TORCH = {{torch.__version__!r}}", "flash_attn/attend.so": pathlib.Path("attend.so").read_bytes()}}
"""


def create_repository(new_user, upstream, submodule=None):
    """Commit the sources, with a submodule and the tag v1, and return the user who owns them.

    `submodule` is the address to record for it, in place of its absolute path.
    """
    kernels, top = new_user(), new_user()
    kernels.write("attend.hip", KERNEL)
    kernels.commit()
    top.write("pyproject.toml", builds.PYPROJECT), top.write("recipe.py", RECIPE)
    top.commit()
    add = "git", "-c", "protocol.file.allow=always", "submodule", "add"
    top.sh(*add, submodule or kernels.root, "kernels")
    top.commit("v1")
    upstream.pypi.add(builds.backend(), wheel("einops", "0.8"))
    return top


def configure(user, repository, archs="gfx90a+gfx942", **entry):
    env = {"GPU_ARCHS": "{archs}", "CXX": "clang++-19"} | entry.pop("env", {})
    entry = {
        "name": "flash-attn",
        "git": str(repository.root),
        "rev": "v1",
        "requires": ["torch"],
        "env": env,
    } | entry
    return user.settings(["torch", "numpy", "flash-attn>=2"], name="t", arch=archs, build=[entry])
