"""What `lock` checks inside the chosen wheels: GPU code, and files that collide."""

from tests.support.builds import torch
from tests.support.wheels import gpu_library, split_library, wheel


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
