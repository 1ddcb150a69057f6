"""Whether a wheel's code suits the target's accelerator, ROCm version, GPU and Python."""

import pytest

from tests.support import releases
from tests.support.builds import torch
from tests.support.wheels import cuda_library, gpu_library, wheel


def test_a_cuda_build_is_named_with_its_chain_and_its_counterpart(user, upstream):
    both = {"both/cuda.so": cuda_library(), "both/hip.so": gpu_library()}
    upstream.pypi.add(
        wheel("app", "1", ["onnxruntime-gpu", "both"]),
        wheel("onnxruntime-gpu", "1.20", files={"onnxruntime/cuda.so": cuda_library()}),
        wheel("both", "1", files=both),
    )
    stderr = user.settings(["app"])("lock").stderr
    [warning] = [line for line in stderr.splitlines() if line.startswith("warning: ")]
    assert "onnxruntime-gpu 1.20 is a CUDA build" in warning
    assert "asks for app; app 1 requires onnxruntime-gpu" in warning
    assert "for ROCm there is onnxruntime-migraphx" in warning


def bitsandbytes(version):
    """Each library has gfx942 and one GPU of its own, which shows whether it was the one judged."""
    own = {"64": "gfx90a", "71": "gfx950", "72": "gfx1100", "715": "gfx1201"}
    files = {f"bnb/libbitsandbytes_rocm{v}.so": gpu_library(["gfx942", own[v]]) for v in own}
    return wheel("bitsandbytes", version, files=files)


@pytest.mark.parametrize(
    ("rocm", "arch"),
    [("6.2", "gfx90a"), ("7.0", "gfx950"), ("7.14", "gfx1100"), ("10.1", "gfx1201")],
)
def test_a_wheel_is_judged_by_the_library_that_it_would_load(user, upstream, rocm, arch):
    upstream.pypi.add(bitsandbytes("0.51.0"))
    assert "warning" not in user.settings(["bitsandbytes"], rocm=rocm, arch=arch)("lock").stderr
    assert user.facts("bitsandbytes")["archs"] == {arch: "verified"}
    other = "gfx950" if arch == "gfx90a" else "gfx90a"
    error = user.settings(["bitsandbytes"], rocm=rocm, arch=other).fails("lock")
    assert f"has no code for {other}" in error and arch in error


@pytest.mark.parametrize(("version", "rocm"), [("0.49.1", "7.0"), ("0.51.0", "5.7")])
def test_a_wheel_that_would_load_no_library_verifies_nothing(user, upstream, version, rocm):
    upstream.pypi.add(bitsandbytes(version))
    stderr = user.settings(["bitsandbytes"], rocm=rocm)("lock").stderr
    assert f"has libraries for ROCm 6.4, 7.1, 7.2, 7.15, and none for {rocm}" in stderr
    assert user.facts("bitsandbytes")["archs"] == {"gfx942": "unknown"}


@pytest.mark.parametrize("rocm", ["10.4", "12.0"])
def test_no_hip_version_is_assumed_for_a_later_rocm(user, upstream, rocm):
    upstream.pypi.add(bitsandbytes("0.51.0"))
    assert "warning" not in user.settings(["bitsandbytes"], rocm=rocm, arch="gfx90a")("lock").stderr
    assert user.facts("bitsandbytes")["archs"] == {"gfx90a": "unknown"}
    in_none = user.settings(["bitsandbytes"], rocm=rocm, arch="gfx1030")
    assert "has no code for gfx1030" in in_none.fails("lock")


@pytest.mark.parametrize(
    ("code", "arch"),
    [
        ("gfx12-5-generic", "gfx1250"),
        ("gfx11-7-generic", "gfx1170"),
        ("amdgcnspirv", "gfx942"),
        ("gfx1250-strict", "gfx1250-strict"),
    ],
)
def test_code_that_runs_on_the_gpu_is_not_missing(user, upstream, code, arch):
    upstream.pypi.add(wheel("kernels", "1", files={"kernels.so": gpu_library([code])}))
    user.settings(["kernels"], arch=arch)("lock")
    assert user.facts("kernels")["archs"] == {arch: "verified"}


def test_generic_code_of_another_generation_is_missing(user, upstream):
    upstream.pypi.add(wheel("kernels", "1", files={"kernels.so": gpu_library(["gfx12-generic"])}))
    assert "has no code for gfx1250" in user.settings(["kernels"], arch="gfx1250").fails("lock")


def test_a_free_threaded_python_takes_its_own_wheels(user, upstream):
    for abi in ("cp313", "cp313t"):
        upstream.pytorch("6.2").add(torch("2.6.0+rocm6.2", tag=f"cp313-{abi}-linux_x86_64"))
    upstream.pypi.add(wheel("lib", "1"), wheel("lib", "2", tag="cp39-abi3-linux_x86_64"))
    assert user.settings(["torch", "lib"], python="3.13t").lock()["lib"] == "1"
    assert user.lock_folder().name == "rocm6.2-gfx942-py3.13t"
    [file] = user.packages()["torch"]["wheels"]
    assert file["name"] == "torch-2.6.0+rocm6.2-cp313-cp313t-linux_x86_64.whl"
    user("lock", "--check")


@pytest.fixture
def entry(user):
    return releases.kernels_entry(user)


@pytest.mark.slow
def test_a_native_build_serves_one_rocm_version(user, entry):
    user.settings(["kernels"], name="t", build=[entry])("lock", "--build")
    key = user.facts("kernels")["build"]["key"]
    error = user.settings(["kernels"], name="t", rocm="7.2", build=[entry]).fails("lock")
    assert "its ROCm" in error and "--build" in error
    user("lock", "--build")
    assert user.facts("kernels")["build"]["key"] != key


def test_a_native_build_of_an_earlier_release_stays_valid_for_its_rocm_version(
    user, entry, release
):
    built = releases.inherit(user, release, "native").packages()["kernels"]
    user("lock", "--check")
    user.settings(["kernels", "other"], name="t", build=[entry])("lock")
    assert user.packages()["kernels"]["wheels"] == built["wheels"]
    assert user.facts("kernels")["build"]["key"] == built["tool"]["rocmlock"]["build"]["key"]
    assert "--build" in user.settings(["kernels"], name="t", rocm="7.2", build=[entry]).fails(
        "lock"
    )
