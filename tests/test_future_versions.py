"""Versions that are later than every table in rocmlock lock, if their metadata fits together."""

import pytest

from tests.support.builds import sdk, tag, torch, triton
from tests.support.wheels import gpu_library, split_library, wheel

GPU = "gfx1400"
FAMILY = ["torch", "torchvision", "torchaudio"]
#: torch, torchvision, torchaudio and apex. No arithmetic leads from one to another.
OLDER, NEWER = ("2.30.0", "0.33.1", "2.12.0", "1.20.0"), ("3.0.0", "1.0.0", "2.14.0", "2.0.0")
BOUNDS = {"exact": "torch=={}", "floor": "torch>={}", "none": "torch"}


def serve_cpu_builds(upstream, channel, suffix=""):
    index = upstream.index(f"/download.pytorch.org/whl/{channel}cpu/", "pytorch")
    for core, *companions in (OLDER, NEWER):
        index.add(wheel("torch", f"{core}{suffix}+cpu", tag=tag()))
        for name, version in zip(FAMILY[1:], companions, strict=False):
            index.add(wheel(name, f"{version}{suffix}+cpu", [f"torch>={core}{suffix}"], tag=tag()))


def locked(user, requirements, **keys):
    """The public versions of the family, which the target and its twin must agree on."""
    stderr = user.settings(requirements, rocm="12.0", arch=[GPU, "cpu"], **keys)("lock").stderr
    assert [line for line in stderr.splitlines() if "warning" in line and "GPUs" not in line] == []
    assert user.facts("torch", f"-{GPU}")["archs"] == {GPU: "verified"}
    ours, twins = (
        tuple(user.pins(target)[name].partition("+")[0] for name in FAMILY)
        for target in (f"-{GPU}", "-cpu")
    )
    assert ours == twins
    return ours


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bound", "channel", "suffix"),
    [("exact", "", ""), ("floor", "", ""), ("floor", "nightly/", ".dev20290301")],
)
def test_pytorchs_packaging(new_user, upstream, bound, channel, suffix):
    index = upstream.pytorch("12.0", channel)
    sdk(index, "12.0.0", ("gfx942", GPU))
    index.add(triton("triton-rocm", "5.0.0"))
    for core, *companions in (OLDER, NEWER):
        needs = ["rocm[device-all,libraries]==12.0.*", "triton-rocm~=5.0.0"]
        index.add(torch(f"{core}{suffix}+rocm12.0", needs, library=gpu_library([GPU])))
        for name, version in zip(FAMILY[1:], companions, strict=False):
            index.add(
                wheel(name, f"{version}{suffix}+rocm12.0", [BOUNDS[bound].format(core + suffix)])
            )
    serve_cpu_builds(upstream, channel, suffix)
    preset = "pytorch-nightly" if channel else "pytorch-stable"
    for versions, cap in ((NEWER, []), (OLDER, ["torch<2.31"])):
        expected = tuple(version + suffix for version in versions[:3])
        assert locked(new_user(), [*FAMILY, *cap], index=preset) == expected


@pytest.mark.parametrize("bound", ["floor", "none"])
def test_amds_packaging(new_user, upstream, bound):
    index, build = upstream.index("/nightly.repo.amd.com/rocm/whl-next/", "bare"), "12.0.0a20290301"
    sdk(index, build, ("gfx942", GPU))
    for core, *companions in (OLDER, NEWER):
        version, device = f"{core}+rocm{build}", f"amd-torch-device-{GPU}"
        needs = [f"rocm[libraries]=={build}", f'{device}=={version}; extra == "device-{GPU}"']
        index.add(torch(version, needs, library=split_library(), extras=[f"device-{GPU}"]))
        pack = {f"torch/.kpack/torch_{GPU}.kpack": "KPAK"}
        index.add(wheel(device, version, [f"torch=={version}"], files=pack, tag=tag()))
        for name, own in zip([*FAMILY[1:], "apex"], companions, strict=True):
            index.add(wheel(name, f"{own}+rocm{build}", [BOUNDS[bound].format(core)]))
    serve_cpu_builds(upstream, "")
    for versions, cap in ((NEWER, []), (OLDER, ["torch<2.31"])):
        user = new_user()
        assert locked(user, [*FAMILY, "apex", *cap], index="amd-nightly") == versions[:3]
        assert user.pins(f"-{GPU}")["apex"] == f"{versions[3]}+rocm{build}"
