"""One Triton per lock, under whichever name torch requires it."""

from tests.support.builds import slim, torch, triton
from tests.support.user import flip_byte
from tests.support.wheels import wheel

SLIM = {"rocm": "7.14"}


def test_an_images_triton_and_companions_beside_a_locked_torch(user, nightly):
    provided = ["triton==3.0.0", "torchvision", "python-debian===0.1.43ubuntu1"]
    stderr = user.settings(["torch"], provided=provided)("lock").stderr
    assert "`provided` will make `pip check` fail" in stderr and "the image's torchvision" in stderr
    assert "sets triton<3" in user.settings(["torch"], constraints=["triton<3"]).fails("lock")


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
    stderr = user.settings(["kernels", "torchaudio"], provided=["torch"])("lock").stderr
    assert sorted(user.pins()) == ["kernels", "torchaudio"]
    assert "triton" not in (user.lock_folder() / "remove.txt").read_text()
    assert "requires torch==2.6.0.dev20241122; give the image's version" in stderr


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
