"""The ways in which torch and the ROCm SDK are published: slim, split, per-family and flat."""

import shutil

import pytest

from tests.support import builds
from tests.support.builds import days, fat, rocm_sdist, slim, split, tag, torch
from tests.support.user import TRIO
from tests.support.wheels import wheel

SLIM = {"rocm": "7.14"}
AMD = {"rocm": "10.1", "index": "amd-nightly"}


def devices(pins):
    return sorted(name for name in pins if "device" in name)


def test_slim_takes_one_gpu_and_survives_a_later_install(user, upstream, buildah):
    slim(upstream, days("2026-09-01", 3))
    pins = user.settings(**SLIM).lock()
    assert devices(pins) == ["rocm-sdk-device-gfx942"]
    assert (pins["rocm"], pins["triton"]) == ("7.14.0a20260903", "3.8.0+git96316ce5")
    assert not [r.path for r in upstream.log if "device" in r.path and "gfx942" not in r.path]
    assert user.facts("rocm")["build"]["archs"] == ["gfx942"]
    assert user.facts("rocm-sdk-libraries")["archs"] == {"gfx942": "verified"}
    later = wheel("later", "1", ["torch", "triton"])
    user.write(later.filename, later.data)
    step = f"RUN ! which cc && pip check && pip install --no-index /{later.filename} && pip check"
    assert "Successfully installed later-1" in user.build(after=f"COPY *.whl /\n{step}")


@pytest.mark.slow
def test_several_archs_or_all(user, upstream):
    slim(upstream, ["20260901"])
    assert devices(user.settings(**SLIM, name="t", arch="gfx942;MI355X").lock()) == [
        "rocm-sdk-device-gfx942",
        "rocm-sdk-device-gfx950",
    ]
    assert user.facts("rocm-sdk-device-gfx950")["archs"] == {
        "gfx942": "verified",
        "gfx950": "verified",
    }
    assert len(devices(user.settings(**SLIM, name="t", all_devices=True).lock())) == len(
        builds.DEVICES
    )


@pytest.mark.slow
def test_a_night_that_lists_rocm_without_its_core(user, upstream):
    index = slim(upstream, days("2026-08-01", 3))
    index.delete("rocm_sdk_core.*0803")
    index.add(rocm_sdist("7.14.0a20260802", requires_itself=True))
    assert user.settings(**SLIM).lock()["rocm"] == "7.14.0a20260802"


@pytest.mark.slow
def test_the_sdk_follows_torch_and_not_the_cut_off(user, upstream):
    index = slim(upstream, ["20260901", "20260905"])
    index.delete("rocm.*a20260905")
    builds.sdk(index, "7.14.0a20260906")
    pins = user.settings(**SLIM).lock()
    assert pins["rocm"] == "7.14.0a20260906" and user.lock("--night", "20260905") == pins


@pytest.mark.slow
def test_a_released_sdk_beats_its_alphas(user, upstream):
    index = upstream.pytorch("7.14", "")
    builds.sdk(index, "7.14.0"), builds.sdk(index, "7.14.0a20260601")
    index.add(torch("2.14.0+rocm7.14", ["rocm[libraries]==7.14.*"]))
    assert user.settings(["torch"], **SLIM, index="pytorch-stable").lock()["rocm"] == "7.14.0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rocm", "build"), [("7.14", "7.14.1"), ("10.0", "10.0.0"), ("7.1", "7.1.0")]
)
def test_the_targets_rocm_decides_on_a_shared_page(user, upstream, rocm, build):
    split(upstream, ["7.1.0", "7.14.0", "7.14.1", "10.0.0"], "/stable.repo.amd.com/rocm/whl-next/")
    assert (
        user.settings(["torch"], rocm=rocm, index="amd-stable").lock()["torch"]
        == f"2.13.0+rocm{build}"
    )


@pytest.mark.slow
def test_split_shares_one_build_from_the_newest_complete_night(user, upstream):
    index = split(upstream, [f"10.1.0a{night}" for night in days("2026-09-01", 3)])
    index.delete("^torch-.*0903|^torchvision-0.28.*0902")
    index.add(torch("2.13.0+rocm10.1.0a20260903", tag="cp311-cp311-win_amd64"))
    upstream.redirects[f"{index.path}torch/"] = f"https:/{index.path}moved/"
    index.links["moved"] = {
        n: a.replace('href="', 'href="../torch/') for n, a in index.links["torch"].items()
    }
    printed = user.settings(TRIO, **AMD)("lock").stdout
    assert max(map(len, printed.splitlines())) <= 80
    pins = user.pins()
    assert [pins[name].partition("+")[0] for name in TRIO] == ["2.12.0", "0.27.0", "2.11.0"]
    assert {v[-8:] for name, v in pins.items() if name != "rocm-bootstrap"} == {"20260902"}
    assert devices(pins) == [
        "amd-torch-device-gfx942",
        "amd-torchvision-device-gfx942",
        "rocm-sdk-device-gfx942",
    ]
    assert (
        user.facts("torch")["archs"] == user.facts("torchvision")["archs"] == {"gfx942": "verified"}
    )
    assert "alias-of" not in user.facts("triton")
    user("sync")
    user("run", "--", "uv", "pip", "check")


def test_irregular_family_wheels_are_followed(user, upstream):
    split(upstream, ["7.13.0"], "/repo.amd.com/rocm/whl-multi-arch/", style="parent")
    pins = user.settings(["torch"], rocm="7.13", index="amd-multi-arch", arch="Strix Halo").lock()
    assert "amd-torch-device-gfx115x" in pins


def test_no_device_extra_lists_the_archs(user, upstream):
    split(upstream, ["10.1.0a20260901", "10.1.0a20260902"])
    slim(upstream, ["20260901"])
    for keys in (AMD, SLIM):
        error = user.settings(**keys, arch="gfx1010").fails("lock")
        assert "no device extra for gfx1010; it has gfx942, gfx950, gfx1030, gfx1151" in error


@pytest.mark.slow
def test_the_arch_selects_the_family_index(user, upstream):
    index, build = (
        upstream.index("/rocm.nightlies.amd.com/v2/gfx94X-dcgpu/", "parent"),
        "7.10.0a20251124",
    )
    upstream.pypi.add(builds.backend())
    index.add(rocm_sdist(build, ("gfx94X-dcgpu", "gfx1151"), per_family=True))
    index.add(wheel("rocm-sdk-core", build), wheel("rocm-sdk-libraries-gfx94x-dcgpu", build))
    index.add(
        torch(f"2.9.0+rocm{build}", [f"rocm[libraries]=={build}"]),
        torch("2.10.0a0+rocm7.10.0a20251015"),
    )
    pins = user.settings(["torch"], rocm="7.10", index="amd-family").lock()
    assert (pins["torch"], pins["rocm-sdk-libraries-gfx94x-dcgpu"]) == (f"2.9.0+rocm{build}", build)
    assert "followed by amd-nightly" in " ".join(user("status").stdout.split())
    assert "one GPU family" in user.settings(index="amd-family", arch="gfx942+gfx950").fails(
        "lock", status=2
    )


def test_a_flat_listing(user, upstream):
    index = upstream.index("/repo.radeon.com/rocm/manylinux/rocm-rel-7.2/", "flat")
    index.add(torch("2.9.1+rocm7.2.0.lw.gitff65f5bc"), torch("2.8.0+rocm7.2.0.lw.git1ded221d"))
    index.add(wheel("torchvision", "0.23.0+rocm7.2.0.git824e8c87", ["torch"], tag=tag()))
    pins = {
        "torch": "2.8.0+rocm7.2.0.lw.git1ded221d",
        "torchvision": "0.23.0+rocm7.2.0.git824e8c87",
    }
    assert "give it as `find-links`" in user.settings(rocm="7.2", index=index.url).fails("lock")
    assert user.settings(rocm="7.2", index="radeon").lock() == pins
    assert user.settings(rocm="7.2", find_links=index.url).lock() == pins
    for file, _ in index.files.values():
        user.write(f"my wheels/{file.filename}", file.data)
    assert user.settings(rocm="7.2", find_links=str(user.root / "my wheels")).lock() == pins
    assert user.facts("torch")["source"] == "path:my wheels"


def test_a_direct_url(user, upstream):
    index = fat(upstream, days("2024-11-11", 3))
    index.unlist("^torch-.*1112")
    url = f"https:/{index.path}torch-2.6.0.dev20241112%2Brocm6.2-{tag()}.whl"
    assert user.settings([url, "torchvision"]).lock()["torchvision"] == "0.20.0.dev20241112+rocm6.2"
    before = user.lock_bytes()
    index.delete("^torch-.*1112")
    shutil.rmtree(user.root / "locks")
    user("lock")
    assert user.lock_bytes() == before
    assert "has no torch for ROCm 6.3" in user.settings([url], rocm="6.3").fails("lock")


@pytest.mark.slow
def test_device_all_means_the_targets_gpus(user, upstream):
    split(upstream, ["10.1.0a20260901"])
    upstream.pypi.add(wheel("library", "1", ["torch[device-all]", "torchvision[device-all]"]))
    ours = ["amd-torch-device-gfx942", "amd-torchvision-device-gfx942", "rocm-sdk-device-gfx942"]
    for requirements in (["torch[device-all]", "torchvision[device-all]"], ["library"]):
        assert "warning" not in user.settings(requirements, **AMD)("lock").stderr
        assert devices(user.pins()) == ours
    assert not [r.path for r in upstream.log if "device" in r.path and "gfx942" not in r.path]

    later = wheel("later", "1", ["torch", "torchvision"])
    pip = "run", "--", "python", "-m", "pip"
    installed = user(*pip, "install", "--no-index", user.write(later.filename, later.data))
    assert "Successfully installed later-1" in installed.stdout
    user(*pip, "check")

    everything = user.settings(["library"], all_devices=True, **AMD).lock()
    assert {f"amd-torchvision-device-{arch}" for arch in builds.DEVICES} <= everything.keys()


@pytest.mark.parametrize("family_wheel", [True, False])
def test_a_device_wheel_for_windows_is_no_support(user, upstream, family_wheel):
    version, index = (
        "2.13.0+rocm10.1.0",
        upstream.index("/stable.repo.amd.com/rocm/whl-next/", "bare"),
    )
    needs = [
        f'amd-torch-device-gfx942=={version}; extra == "device-gfx942"',
        f'amd-torch-device-gfx1151=={version}; sys_platform == "win32" and extra == "device-gfx1151"',
        *[f'amd-torch-device-gfx115x=={version}; extra == "device-gfx1151"'] * family_wheel,
    ]
    index.add(wheel("torch", version, needs, extras=["device-gfx942", "device-gfx1151"]))
    index.add(*(wheel(f"amd-torch-device-{arch}", version) for arch in ("gfx942", "gfx115x")))
    keys = {"rocm": "10.1", "index": "amd-stable"}
    error = user.settings(["torch"], arch="gfx1151", **keys).fails_cleanly("lock")
    assert "has no device extra for gfx1151 on this platform; it has gfx942\n" in error
    assert "choose another arch" in error
    assert devices(user.settings(["torch"], **keys).lock()) == ["amd-torch-device-gfx942"]
