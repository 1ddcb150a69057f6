"""`arch = "cpu"`, and the target that a command takes when it is given none."""

import pytest

from rocmlock.accelerators.presets import index_beside
from tests.support import builds, hip_extension
from tests.support.builds import days, tag
from tests.support.user import TARGET
from tests.support.wheels import wheel

TWIN = "rocm6.2-cpu-py3.11"
BOTH = {"arch": ["gfx942", "cpu"]}
SHOW = "import torch; print(torch.__version__)"


@pytest.fixture
def cpu(upstream, nightly):
    """CPU builds up to two nights after the ROCm ones, with none on the 15th and 16th."""
    return builds.cpu(upstream, days("2024-11-11", 4) + days("2024-11-17", 8))


@pytest.mark.slow
def test_the_twin_follows_its_siblings_night_and_ordinary_versions(user, upstream, cpu):
    user.settings()("lock", "--night", "20241113")
    upstream.pypi.add(wheel("numpy", "2.2.0"), wheel("einops", "1"))
    user.settings(**BOTH)("lock")
    assert user.pins(TWIN) == {
        "torch": "2.6.0.dev20241113+cpu",
        "torchvision": "0.20.0.dev20241113+cpu",
        "filelock": "3.16.1",
        "numpy": "2.1.3",
    }
    assert "torch==2.6.0.dev20241113+cpu" in user.read(f"locks/{TWIN}/constraints.txt")

    done = user("lock", "gfx942", "--upgrade")
    assert "warning" not in done.stderr and "differ" not in done.stderr
    assert user.pins(TWIN)["torch"] == "2.6.0.dev20241122+cpu"
    assert user.pins(TWIN)["numpy"] == user.pins(TARGET)["numpy"] == "2.2.0"
    before = user.lock_bytes()
    user("lock", "cpu", "--upgrade")
    assert user.lock_bytes() == before

    cpu.delete("")
    user.settings(["torch", "torchvision", "einops"], **BOTH)("lock")
    assert user.pins(TWIN).items() >= {"torch": "2.6.0.dev20241122+cpu", "einops": "1"}.items()


@pytest.mark.slow
def test_a_night_without_a_cpu_build_gets_the_nearest_and_holds_nobody_back(user, cpu):
    done = user.settings(["torch==2.6.0.dev20241116+rocm6.2"], **BOTH)("lock")
    assert "takes the nearest CPU build, torch 2.6.0.dev20241117+cpu" in done.stderr
    user.settings(**BOTH)("lock", "--night", "20241115")
    assert user.pins(TARGET)["torch"] == "2.6.0.dev20241115+rocm6.2"
    assert user.pins(TWIN)["torch"] == "2.6.0.dev20241114+cpu"
    user("lock", "-P", "torch==2.6.0.dev20241112+rocm6.2")
    assert user.pins(TWIN)["torch"] == "2.6.0.dev20241112+cpu"
    assert "differ in the night" in user("lock", "cpu", "--night", "20241124").stderr


@pytest.mark.slow
def test_the_twin_of_amds_builds_takes_pytorchs_release(user, upstream):
    builds.split(upstream, ["10.1.0a20260901"])
    releases = upstream.index("/download.pytorch.org/whl/cpu/", "pytorch")
    for line in (11, 12, 14):
        releases.add(wheel("torch", f"2.{line}.0+cpu", tag=tag()))
    upstream.pypi.add(wheel("kernels", "1", ["triton"]), wheel("triton", "3.5.0"))
    keys = {"rocm": "10.1", "index": "amd-nightly", **BOTH}
    done = user.settings(["torch[device-gfx942]<2.13", "rocm", "kernels"], **keys)("lock")
    assert user.pins("-cpu") == {"torch": "2.12.0+cpu", "kernels": "1", "triton": "3.5.0"}
    [warning] = [line for line in done.stderr.splitlines() if line.startswith("warning")]
    assert warning.endswith("leaves out what is only for GPUs: rocm")


def test_what_is_compiled_for_gpus_is_left_out(user, repository, cpu):
    hip_extension.configure(user, repository)
    user.write("rocmlock.toml", user.read("rocmlock.toml") + '[[target]]\narch = "cpu"\n')
    assert "leaves out what is only for GPUs" in user("lock", "--build").stderr
    assert user.pins("-cpu").keys() == {"torch", "filelock", "numpy"}
    assert "[packages.tool.rocmlock.build]" in user.read("locks/t/pylock.toml")
    assert user.lock_folder("-cpu").name == "t-cpu"


def test_the_twin_locks_what_the_image_provides(user, upstream, cpu):
    upstream.pypi.add(wheel("numpy", "2.2.0"))
    provided = ["torch==2.6.0.dev20241113+rocm6.2", "numpy==2.1.3"]
    user.settings(["torchvision"], provided=provided, **BOTH)("lock")
    assert user.pins(TARGET).keys() == {"torchvision"}
    assert user.pins(TWIN).items() >= {"torch": "2.6.0.dev20241113+cpu", "numpy": "2.1.3"}.items()


def test_a_cpu_target_alone_and_an_index_of_ones_own(user, nightly, upstream, cpu):
    assert user.settings(arch="CPU").lock()["torch"] == "2.6.0.dev20241124+cpu"
    own = upstream.index("/own.test/wheels/", "bare")
    error = user.settings(index=own.url, **BOTH).fails("lock", status=2)
    assert "does not tell where the CPU builds are" in error and '"pytorch-nightly"' in error
    user.settings(index=own.url, cpu_index="pytorch-nightly", arch="cpu")("lock", "--check")


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        ("pytorch-test", "https://download.pytorch.org/whl/test/cpu/"),
        ("radeon", "https://download.pytorch.org/whl/cpu/"),
        ("https://repo.amd.com/rocm/whl/gfx1151/", "https://download.pytorch.org/whl/cpu/"),
        ("https://proxy.test/torch/rocm{rocm}/", "https://proxy.test/torch/cpu/"),
        ("https://proxy.test/torch/rocm6.2.4", "https://proxy.test/torch/cpu"),
        ("https://proxy.test/rocm/", None),
    ],
)
def test_where_the_cpu_builds_are(index, expected):
    assert index_beside(index, "cpu") == expected


def with_gpu(user, version):
    """Give the user's next commands a machine whose driver reports this GPU, or none."""
    folder = user.home / f"sys-{version}"
    (folder / "kfd/kfd/topology/nodes/1").mkdir(parents=True)
    (folder / "kfd/kfd/topology/nodes/1/properties").write_text(f"gfx_target_version {version}\n")
    script = f'mount --bind {folder} /sys/class && exec "$@"'
    user.prefix = ["unshare", "--mount", "sh", "-c", script, "-"]
    return user


def test_sync_says_when_the_machine_and_the_target_may_not_agree(user, cpu, root):
    user.settings(arch=["gfx942", "cpu"])("lock")
    said = with_gpu(user, 0)("run", "--", "true").stderr
    assert said.startswith("using rocm6.2-cpu-py3.11, since no AMD GPU is visible here\n")
    assert "using" not in user("run", "cpu", "--", "true").stderr
    user.settings(arch="gfx942")
    assert "lock is for gfx942, but this machine has gfx950" in with_gpu(user, 90500)("sync").stderr
    assert user("run", "--", "true", env={"HSA_OVERRIDE_GFX_VERSION": "9.4.2"}).stderr == ""
    assert with_gpu(user, 90402)("run", "--", "true").stderr == ""


def test_the_default_target(user, cpu, root):
    user.settings(arch=["gfx942", "gfx1100", "cpu"])("lock")

    def synced(**env):
        return user("sync", env=env).stdout.split("/")[1]

    assert with_gpu(user, 0).python(SHOW) == "2.6.0.dev20241122+cpu"
    assert synced(ROCMLOCK_TARGET="MI300X") == TARGET
    assert "ROCMLOCK_TARGET: no target fits" in user.fails(
        "sync", env={"ROCMLOCK_TARGET": "gfx90a"}, status=2
    )
    with_gpu(user, 110000)
    assert synced() == "rocm6.2-gfx1100-py3.11"
    # The machine that writes a Dockerfile says nothing about the image.
    assert "2 fit" in user.fails("dockerfile", status=2)
    assert TARGET in user.settings(**BOTH)("dockerfile").stdout
    assert "no target is for this machine's gfx1100" in user.fails("sync", status=2)
    assert synced(ROCMLOCK_TARGET="cpu") == TWIN
