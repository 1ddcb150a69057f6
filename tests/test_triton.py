"""One Triton per lock, under whichever name torch requires it."""

import pytest

from tests.support.builds import slim, torch, triton
from tests.support.user import flip_byte
from tests.support.wheels import wheel

SLIM = {"rocm": "7.14"}


def test_an_images_triton_and_companions_beside_a_locked_torch(user, nightly):
    provided = ["triton==3.0.0", "torchvision", "python-debian===0.1.43ubuntu1"]
    error = user.settings(["torch"], provided=provided).fails("lock")
    assert "the image's torchvision is `provided`, but the torch" in error
    assert "name torchvision in `requirements`" in error and not user.lock_bytes()
    stderr = user.settings(["torch", "torchvision"], provided=provided)("lock").stderr
    assert "`provided` will make `pip check` fail" in stderr
    assert "sets triton<3" in user.settings(["torch"], constraints=["triton<3"]).fails("lock")


@pytest.mark.slow
def test_one_triton_and_it_is_torchs(user, upstream):
    index = slim(upstream, ["20260901"])
    index.add(triton("pytorch-triton-rocm", "3.9.0"))
    upstream.pypi.add(
        wheel("kernels", "1", ["triton>=3"]),
        wheel("kernels", "2", ["triton>=3.9"]),
        triton("triton", "3.9.0"),
    )
    pins = user.settings(["kernels", "torch"], **SLIM).lock()
    assert {n: v for n, v in pins.items() if "triton" in n} == dict.fromkeys(
        ["triton", "triton-rocm"], "3.8.0+git96316ce5"
    )
    assert pins["kernels"] == "1"
    assert user.python("import triton; print(triton.NAME)") == "triton-rocm"


def test_a_provided_torch_brings_its_triton(user, nightly, upstream):
    upstream.pypi.add(wheel("kernels", "1", ["triton", "torch"]))
    assert user.settings(["kernels"], provided=["torch"]).lock() == {"kernels": "1"}
    assert "triton" not in (user.lock_folder() / "remove.txt").read_text()


def test_a_companion_needs_the_version_of_a_provided_torch(user, nightly):
    error = user.settings(["torchaudio"], provided=["torch"]).fails("lock")
    assert "is built for one torch" in error and '"torch==VERSION"' in error
    user.settings(["torchaudio"], provided=["torch==2.6.0.dev20241113+rocm6.2"])
    assert user.lock() == {"torchaudio": "2.5.0.dev20241113+rocm6.2"}


def test_the_alias_always_has_a_local_label(user, upstream):
    upstream.pytorch("7.2", "").add(
        torch("2.12.0+rocm7.2", ["triton-rocm~=3.8.0"]), triton("triton-rocm", "3.8.0")
    )
    assert (
        user.settings(["torch"], rocm="7.2", index="pytorch-stable").lock()["triton"]
        == "3.8.0+rocm"
    )


def test_a_damaged_alias_is_generated_again_offline(user, new_user, nightly):
    user.settings(["torch"])("lock")
    alias = user.mirrored("triton-*")
    original = alias.read_bytes()
    flip_byte(alias)
    other = new_user().checks_out(user)
    assert "is damaged" in other("fetch", "--offline", "--mirror", user.mirror).stderr
    assert other.fetched("triton-*") == original


@pytest.mark.slow
@pytest.mark.parametrize("still_listed", [None, "3.5.0", "3.5.1"])
@pytest.mark.parametrize("others", [["torch"], ["torchvision"]])
def test_a_line_with_tritons_former_name(user, upstream, still_listed, others):
    index = slim(upstream, ["20260901"])
    if still_listed:
        index.add(triton("pytorch-triton-rocm", still_listed))
    user.write("r.txt", "\n".join([*others, "pytorch-triton-rocm>=3.5.1"]))
    error = user.settings(["-r r.txt"], **SLIM).fails("lock")
    assert error.startswith("error: pytorch-triton-rocm was renamed to triton-rocm\n")
    assert "r.txt, line 2 asks for pytorch-triton-rocm>=3.5.1" in error
    assert "hint: remove that line" in error
    user.write("r.txt", "\n".join(others))
    assert "triton-rocm" in user.lock()


@pytest.mark.slow
def test_a_library_that_asks_for_tritons_former_name(user, upstream):
    slim(upstream, ["20260901"])
    upstream.pypi.add(wheel("kernels", "1", ["pytorch-triton-rocm"]))
    error = user.settings(["torch", "kernels"], **SLIM).fails("lock")
    assert "was renamed" in error and 'add exclude = ["pytorch-triton-rocm"]' in error
    user.settings(["torch", "kernels"], exclude=["pytorch-triton-rocm"], **SLIM)
    assert "triton-rocm" in user.lock()


def test_tritons_former_name_does_not_take_an_older_torch(user, nightly):
    nightly.add(torch("2.7.0.dev20241201+rocm6.2", ["triton-rocm"]), triton("triton-rocm"))
    error = user.settings(["torch", "pytorch-triton-rocm"]).fails("lock")
    assert "was renamed to triton-rocm" in error and "or ask for an older torch" in error
    assert "triton-rocm" not in user.settings(["torch<2.7.0.dev0", "pytorch-triton-rocm"]).lock()
    assert user.settings(["torch"]).lock("--upgrade")["torch"] == "2.7.0.dev20241201+rocm6.2"
