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


def add_torches(index, label, *versions):
    index.add(*(torch(f"{version}+{label}") for version in versions))


def public(pins):
    return {name: version.partition("+")[0] for name, version in pins.items()}


@pytest.mark.parametrize(
    "needs",
    ["torch>=2.14.0", 'torch>=2.14.0; os_name == "posix"', "torch", "filelock; os_name=='nt'"],
)
def test_torchvision_with_the_stable_abi_goes_with_any_later_torch(user, upstream, needs):
    index = upstream.pytorch("7.2", "")
    add_torches(index, "rocm7.2", "2.13.0", "2.14.1", "2.15.0", "2.16.0")
    index.add(wheel("torchvision", "0.29.2+rocm7.2", [needs]))
    assert "warning" not in user.settings(**STABLE)("lock").stderr
    assert public(user.pins()) == {"torch": "2.16.0", "torchvision": "0.29.2"}
    pins = user.settings(["torch==2.15.0", "torchvision"], **STABLE).lock()
    assert public(pins) == {"torch": "2.15.0", "torchvision": "0.29.2"}
    assert "torchvision 0.29.2" in user.settings(["torch==2.13.0", "torchvision"], **STABLE).fails(
        "lock"
    )


@pytest.mark.slow
def test_amds_release_pair_and_the_lines_beside_it(new_user, upstream):
    index, label = upstream.index(AMD_PATH, "bare"), "rocm7.10.0a20261201"
    add_torches(index, label, "2.13.0", "2.14.1", "2.15.0", "2.16.0a0")
    for version in ("0.28.0", "0.29.2", "0.30.0a0"):
        index.add(native("torchvision", f"{version}+{label}", ["torch"]))

    def pair(*requirements):
        user = new_user().settings(["torch", "torchvision", *requirements], **AMD)
        assert "warning" not in user("lock").stderr
        return tuple(public(user.pins()).values())

    assert pair() == ("2.16.0a0", "0.30.0a0")
    assert pair("torch==2.15.0") == pair("torchvision==0.29.2") == ("2.15.0", "0.29.2")
    assert pair("torch==2.14.1") == ("2.14.1", "0.29.2")
    assert pair("torch==2.13.0") == ("2.13.0", "0.28.0")
    assert pair("torch==2.16.0a0", "torchvision==0.29.2") == ("2.16.0a0", "0.29.2")


@pytest.mark.parametrize(("core", "vision"), [("2.13.0", "0.29.2"), ("2.12.0", "0.28.0")])
def test_what_is_left_of_a_broken_night_is_no_set(user, upstream, core, vision):
    old, new = "rocm7.10.0a20261130", "rocm7.10.0a20261201"
    upstream.index(AMD_PATH, "bare").add(
        torch(f"2.13.0+{old}"),
        native("torchvision", f"0.28.0+{old}", ["torch"]),
        torch(f"{core}+{new}"),
        native("torchvision", f"{vision}+{new}", ["torch"]),
    )
    assert user.settings(**AMD).lock() == {"torch": f"2.13.0+{old}", "torchvision": f"0.28.0+{old}"}


@pytest.mark.parametrize("needs", ["torch==2.12.0", "torch>=2.9"])
def test_a_wheels_own_bound_beats_the_table(user, upstream, needs):
    upstream.pytorch("7.2", "").add(
        torch("2.12.0+rocm7.2"), native("torchvision", "0.24.0+rocm7.2", [needs])
    )
    assert "warning" not in user.settings(**STABLE)("lock").stderr
    assert public(user.pins()) == {"torch": "2.12.0", "torchvision": "0.24.0"}


@pytest.mark.parametrize(
    ("later", "needs"),
    [("2.11.0", ["torch"]), ("2.11.0", ["torch>=2"]), ("2.11.0.dev20260301", [])],
)
def test_an_images_older_torch_gets_the_torchaudio_of_its_line(user, upstream, later, needs):
    upstream.pytorch("7.2", "").add(
        native("torchaudio", "2.9.1+rocm7.2", ["torch"]),
        native("torchaudio", f"{later}+rocm7.2", needs),
    )
    user.settings(["torchaudio"], provided=["torch==2.9.1"], **STABLE)
    assert user.lock() == {"torchaudio": "2.9.1+rocm7.2"}
