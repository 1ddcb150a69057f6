"""Which builds belong together, where their metadata does not say."""

import pytest

from tests.support.builds import days, sdk, tag, torch
from tests.support.wheels import wheel

STABLE = {"rocm": "7.2", "index": "pytorch-stable"}
AMD = {"rocm": "7.10", "index": "amd-nightly"}
AMD_PATH = "/nightly.repo.amd.com/rocm/whl-next/"


def native(name, version, requires=()):
    return wheel(name, version, requires, tag=tag())


@pytest.fixture
def releases(upstream):
    """torch and torchaudio 2.9 and 2.11. The later torchaudio declares no dependency."""
    upstream.pytorch("7.2", "").add(
        torch("2.9.0+rocm7.2"),
        torch("2.11.0+rocm7.2"),
        native("torchaudio", "2.9.0+rocm7.2", ["torch==2.9.0"]),
        native("torchaudio", "2.11.0+rocm7.2"),
    )


def test_torchaudio_follows_a_locked_torch(user, releases):
    user.settings(["torch==2.9.0"], **STABLE)("lock")
    pins = user.settings(["torch", "torchaudio"], **STABLE).lock()
    assert pins == {"torch": "2.9.0+rocm7.2", "torchaudio": "2.9.0+rocm7.2"}


def test_torchaudio_follows_a_provided_torch(user, releases):
    user.settings(["torchaudio"], provided=["torch==2.9.0+rocm7.2"], **STABLE)
    assert user.lock() == {"torchaudio": "2.9.0+rocm7.2"}


def test_torchaudio_alone_brings_its_torch(user, releases):
    pins = user.settings(["torchaudio"], **STABLE).lock()
    assert pins == {"torch": "2.11.0+rocm7.2", "torchaudio": "2.11.0+rocm7.2"}


def test_the_only_set_of_a_night_is_taken_against_the_table(user, upstream):
    old, new = "rocm7.10.0a20251014", "rocm7.10.0a20251015"
    upstream.index(AMD_PATH, "bare").add(
        torch(f"2.9.0+{old}"),
        native("torchaudio", f"2.9.0+{old}"),
        torch(f"2.10.0a0+{new}"),
        native("torchaudio", f"2.8.0a0+{new}"),
    )
    stderr = user.settings(["torch", "torchaudio"], **AMD)("lock").stderr
    assert user.pins() == {"torch": f"2.10.0a0+{new}", "torchaudio": f"2.8.0a0+{new}"}
    assert f"torchaudio 2.8.0a0+{new} is not of the release line" in stderr


def test_a_release_beats_its_dev_builds(user, upstream):
    upstream.index("/repo.radeon.com/rocm/manylinux/rocm-rel-7.2/", "flat").add(
        torch("2.9.1.dev20251204+rocm7.2.0.lw.gitffff"), torch("2.9.1+rocm7.2.0.lw.git7e19")
    )
    pins = user.settings(["torch"], rocm="7.2", index="radeon").lock()
    assert pins == {"torch": "2.9.1+rocm7.2.0.lw.git7e19"}


def test_twin_builds_are_named_with_the_pin_that_takes_the_other(user, upstream):
    first, second = "2.9.1+rocm7.2.0.git1111", "2.9.1+rocm7.2.0.gitffff"
    upstream.pytorch("7.2", "").add(torch(first), torch(second))
    stderr = user.settings(["torch"], **STABLE)("lock").stderr
    assert f"warning: took torch {second}, and nothing tells it from {first}" in stderr
    assert "warning" not in user.settings([stderr.split("`")[1]], **STABLE)("lock").stderr
    assert user.pins() == {"torch": first}


def test_the_night_is_torchs_own_date_not_its_sdks(user, upstream):
    index, build = upstream.index(AMD_PATH, "bare"), "10.2.0a20260916"
    sdk(index, build)
    for night in days("2026-10-10", 6):
        local = f"dev{night}+rocm{build}"
        index.add(torch(f"2.16.0.{local}", [f"rocm-sdk-core=={build}"]))
        index.add(native("torchvision", f"0.31.0.{local}", ["torch"]))
    user.settings(rocm="10.2", index="amd-nightly")
    assert user.lock()["torch"] == f"2.16.0.dev20261015+rocm{build}"
    assert user.lock("--night", "2026-10-12") == {
        "torch": f"2.16.0.dev20261012+rocm{build}",
        "torchvision": f"0.31.0.dev20261012+rocm{build}",
        "rocm-sdk-core": build,
    }
    assert user.json("status")["targets"][0]["night"] == "2026-10-12"


@pytest.mark.parametrize("has_jaxlib", [True, False], ids=["amds-jaxlib", "pypis-jaxlib"])
def test_jax_takes_the_version_of_its_plugin(user, upstream, has_jaxlib):
    for version in ("0.8.2", "0.9.0"):
        upstream.pypi.add(
            wheel("jax", version, [f"jaxlib=={version}"]),
            native("jaxlib", version),
            native("jax-rocm7-plugin", version),
        )
    index, stamp = upstream.index(AMD_PATH, "bare"), "rocm7.10.0a20251124"
    index.add(
        torch(f"2.9.0+{stamp}"),
        native("jax-rocm7-plugin", f"0.8.2+{stamp}", ["jax-rocm7-pjrt==0.8.2"]),
        native("jax-rocm7-pjrt", f"0.8.2+{stamp}"),
        native("jax-rocm7-pjrt", "0.8.2+rocm7.10.0a20251125"),
        native("jaxlib", f"0.8.2+{stamp}" if has_jaxlib else f"0.8.0+{stamp}"),
    )
    assert user.settings(["jax", "jax-rocm7-plugin"], **AMD).lock() == {
        "jax": "0.8.2",
        "jaxlib": f"0.8.2+{stamp}" if has_jaxlib else "0.8.2",
        "jax-rocm7-plugin": f"0.8.2+{stamp}",
        "jax-rocm7-pjrt": f"0.8.2+{stamp}",
    }
