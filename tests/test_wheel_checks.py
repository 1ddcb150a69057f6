"""What `lock` checks inside the chosen wheels: GPU code, and files that collide."""

import pytest

from tests.support.builds import torch
from tests.support.wheels import cuda_library, gpu_library, split_library, wheel


def test_rocblas_files_are_no_evidence(user, upstream, snapshot):
    more = {
        "torch/lib/rocblas/library/TensileLibrary_gfx1010.dat": "",
        "torch/lib/librocblas.so": gpu_library(["gfx1010"]),
    }
    upstream.pytorch("6.2").add(torch("2.6.0.dev20241113+rocm6.2", more=more))
    snapshot("error-arch", user.settings(["torch"], arch="RX 5700 XT").fails("lock"))
    user.settings(["torch"], arch="gfx1010", allow_missing_arch=["torch"])("lock")
    assert user.facts("torch")["archs"] == {"gfx1010": "missing"}


def test_partial_unknown_and_a_split_torch_without_its_packs(user, upstream):
    both = {"a/one.so": gpu_library(["gfx942"]), "a/two.so": gpu_library(["gfx90a"])}
    upstream.pypi.add(
        wheel("a", "1", files=both), wheel("b", "1", files={"b/x.so": gpu_library()[:300]})
    )
    stderr = user.settings(["a", "b"])("lock").stderr
    assert "only some GPU libraries of a 1 have code for gfx942" in stderr
    assert "b 1: cannot read b/x.so" in stderr
    assert [user.facts(name)["archs"]["gfx942"] for name in "ab"] == ["partial", "unknown"]
    upstream.pytorch("6.2").add(torch("2.6.0+rocm6.2", library=split_library()))
    assert "it has no device wheel" in user.settings(["torch"]).fails("lock")


def test_wheels_that_overwrite_each_other(user, upstream):
    for name, content in (("cv-a", "1"), ("cv-b", "2")):
        upstream.pypi.add(wheel(name, "1", files={"cv2/__init__.py": content, "cv2/same.py": ""}))
    assert (
        "cv-a and cv-b overwrite each other's cv2/__init__.py\n"
        in user.settings(["cv-a", "cv-b"])("lock").stderr
    )


def runtime(name, library=None):
    files = {"onnxruntime/__init__.py": f"NAME = {name!r}"}
    return wheel(name, "1", files=files | ({"onnxruntime/gpu.so": library} if library else {}))


@pytest.mark.parametrize("sign", ["code", "name", "index"])
def test_a_gpu_build_is_not_overwritten(user, upstream, sign):
    name = "onnxruntime-migraphx" if sign == "name" else "fast-runtime"
    index = upstream.pytorch("6.2") if sign == "index" else upstream.pypi
    index.add(runtime(name, gpu_library() if sign == "code" else None))
    upstream.pypi.add(runtime("onnxruntime"), wheel("library", "1", ["onnxruntime"]))
    error = user.settings([name, "library"]).fails("lock")
    assert f"onnxruntime 1 would overwrite the GPU build {name} 1" in error
    assert "library 1 requires onnxruntime" in error and 'exclude = ["onnxruntime"]' in error
    assert not user.lock_bytes()
    user.settings([name, "library"], exclude=["onnxruntime"])("lock")
    assert user.python("import onnxruntime; print(onnxruntime.NAME)") == name


def test_a_listed_package_that_overwrites_a_gpu_build_has_to_go(user, upstream):
    upstream.pypi.add(runtime("onnxruntime-rocm"), runtime("onnxruntime"))
    error = user.settings(["onnxruntime", "onnxruntime-rocm"]).fails("lock")
    assert "remove onnxruntime from the requirements, and" in error
    assert user.settings(["onnxruntime-rocm"], exclude=["onnxruntime"]).lock() == {
        "onnxruntime-rocm": "1"
    }


def test_stray_files_and_cuda_builds_may_overlap(user, upstream):
    stray = ("tests/__init__.py", "docs/conf.py", "LICENSE", "README.md", "examples/a/run.py")
    ours = dict.fromkeys(stray, "1") | {"space/__init__.py": "", "space/gpu.so": gpu_library()}
    upstream.pypi.add(
        wheel("kernels", "1", files=ours),
        wheel("sloppy", "1", files=dict.fromkeys((*stray, "space/__init__.py"), "2")),
        runtime("onnxruntime-gpu", cuda_library()),
        runtime("onnxruntime"),
    )
    assert len(user.settings(["kernels", "sloppy", "onnxruntime-gpu", "onnxruntime"]).lock()) == 4


def test_device_wheels_may_overlap(user, upstream):
    names = ["rocm-sdk-device-gfx1200", "rocm-sdk-device-gfx1201"]
    for name in names:
        files = {"_rocm_sdk_libraries/lib/manifest.json": name}
        upstream.pytorch("7.14").add(wheel(name, "7.14.0", files=files))
    assert list(user.settings(names, rocm="7.14").lock()) == names
