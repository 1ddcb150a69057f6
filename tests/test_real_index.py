"""Against the real general index: uv's answers, hashin's hashes, real ROCm wheels, our own wheel."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import tools
from tests.support.builds import slim
from tests.support.user import TRIO

pytestmark = pytest.mark.pypi

APPLICATION = [
    "fastapi",
    "uvicorn[standard]",
    "sqlalchemy",
    "requests",
    "rich",
    "celery",
    "jsonschema",
    "pytest",
]


@pytest.fixture(scope="module")
def real():
    return tools.real_index()


@pytest.mark.slow
def test_pins_equal_uvs_for_a_foreign_python_and_hashin_agrees(user, real):
    user.env |= real
    ours = user.settings(APPLICATION, index="none", python="3.13").lock()
    user.write("in.txt", "\n".join(APPLICATION))
    target = (
        "--python-version",
        "3.13",
        "--python-platform",
        "x86_64-manylinux_2_28",
        "--only-binary",
        ":all:",
    )
    theirs = user.sh("uv", "pip", "compile", "in.txt", *target).stdout
    assert ours == dict(re.findall(r"^(\S+)==(\S+)", theirs, re.M)) and len(ours) >= 40

    edited = user.write("edited.txt", (user.lock_folder() / "requirements.txt").read_bytes())
    names = ["rich", "pydantic-core", "sqlalchemy", "uvloop"]
    index = real["PIP_INDEX_URL"].removesuffix("simple/")
    user.sh(
        "hashin", "-r", edited, "--index-url", index, *(f"{name}=={ours[name]}" for name in names)
    )
    assert edited.read_text().count("--hash") > len(ours) + len(names)
    for package in user.packages().values():
        assert package["wheels"][0]["hashes"]["sha256"] in edited.read_text()


def numbered(text):
    return sorted(f"gfx{number}" for number in text.split())


@pytest.mark.slow
def test_the_archs_of_real_wheels(user, real):
    user.env |= real
    pins = ["jax-rocm7-plugin==0.10.2", "bitsandbytes==0.50.2"]
    user.sh(
        "pip", "download", "--no-deps", "--python-version", "3.11", "--only-binary", ":all:", *pins
    )
    error = user.settings(
        ["cupy-rocm-7-0==14.2.0"], index="none", rocm="7.0", arch="gfx1151"
    ).fails("lock")
    assert "cupy-rocm-7-0 14.2.0 has no code for gfx1151" in error
    assert user.json("inspect", user.mirrored("cupy*"))["archs"] == numbered(
        "908 90a 942 950 1030 1100 1101 1200 1201"
    )

    rdna = "1010 1011 1012 1031 1032 1033 1034 1035 1036"
    common = "908 90a 942 1030 1100 1101 1102 1103 1150 1151 1152 1153 1200 1201"
    assert user.json("inspect", *user.root.glob("jax*"))["archs"] == numbered(
        f"{common} {rdna} 900 906 90c 950"
    )
    libraries = user.json("inspect", *user.root.glob("bitsandbytes*"))["libraries"]
    found = {re.search(r"rocm(\d+)", library["path"])[1]: library["archs"] for library in libraries}
    assert found["64"] == numbered(common)
    assert found["70"] == found["71"] == found["72"] == numbered(f"{common} 950")
    assert found["714"] == numbered(f"{common} {rdna} 950 1250")


@pytest.mark.slow
def test_the_example_is_current_and_its_hashes_are_real(user, real):
    for name in ("pyproject.toml", "locks"):
        subprocess.run(["cp", "-r", tools.ROOT / name, user.root], check=True)
    user("lock", "--check")
    user.env |= real
    assert (
        user.python("import importlib.util as u; print(u.find_spec('cupy').name)", "py3.11")
        == "cupy"
    )


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_on_another_python_it_writes_the_same_lock(
    user, new_user, upstream, real, source
):
    other = new_user()
    shutil.copytree(tools.ROOT / "rocmlock", other.home / "src/rocmlock")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(tools.ROOT / name, other.home / "src")
    env = real | {"UV_CACHE_DIR": str(tools.TOOLS / "uv-cache")}
    if source == "wheel":
        other.sh(
            "uv",
            "build",
            "--wheel",
            "--python",
            sys.executable,
            other.home / "src",
            "-o",
            other.home,
            env=env,
        )
        [what] = other.home.glob("*.whl")
    else:
        other.sh("sh", "-c", "cd ../src && git init -q && git add . && git commit -qm all")
        what = f"git+{(other.home / 'src').as_uri()}"
    other.sh(
        "uv",
        "venv",
        "--python",
        tools.python("3.13" if source == "wheel" else "3.12"),
        other.home / "env",
    )
    other.sh("uv", "pip", "install", "--python", other.home / "env", what, env=env)
    other.program = str(other.home / "env/bin/rocmlock")
    del other.env["PIP_INDEX_URL"]
    other.env["PIP_CONFIG_FILE"] = str(
        other.write("pip.conf", f"[global]\nindex-url = {upstream.pypi.url}")
    )

    slim(upstream, ["20260901"])
    user.settings(rocm="7.14")("lock", umask=0o022)
    other.settings(rocm="7.14")("lock", umask=0o077)
    assert other.lock_bytes() == user.lock_bytes()
    other.env["PATH"] += os.pathsep + os.path.dirname(sys.executable)
    assert other.python("import torch; print(torch.__version__)") == "2.14.0.dev20260901+rocm7.14"


def test_the_real_bitsandbytes_is_judged_by_the_library_that_it_would_load(user, real):
    user.env |= real
    keys = {"index": "none", "arch": "gfx1250", "exclude": ["torch", "numpy", "packaging"]}
    assert (
        "none for"
        not in user.settings(["bitsandbytes==0.51.0"], rocm="10.1", **keys)("lock").stderr
    )
    assert user.facts("bitsandbytes")["archs"] == {"gfx1250": "verified"}
    error = user.settings(["bitsandbytes==0.51.0"], rocm="7.2", **keys).fails("lock")
    assert "bitsandbytes 0.51.0 has no code for gfx1250" in error


@pytest.mark.slow
@pytest.mark.long
def test_the_real_torch_goes_with_companions_of_earlier_lines(user, real):
    """The general index stands in for a CPU index. A dry run reads its wheels by ranges."""
    user.env |= real
    keys = {"arch": "cpu", "cpu_index": real["PIP_INDEX_URL"], "python": "3.12"}
    keys["constraints"] = ["torch<=2.16.0", "torchvision<=0.29.2", "torchaudio<=2.11.1"]
    error = user.settings(TRIO, **keys).fails("lock", "--dry-run")
    cuda = json.loads(re.search(r"exclude = (\[.*?\])", error, re.S)[1])
    shown = user.settings(TRIO, exclude=cuda, **keys)("lock", "--dry-run").stdout
    found = dict(re.findall(r"\b(torch\w*) +(\d\S+)", shown))
    assert found == {"torch": "2.16.0", "torchvision": "0.29.2", "torchaudio": "2.11.1"}
