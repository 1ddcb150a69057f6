"""`arch = "cuda13.0"`, and `pypi` as a twin's index."""

import json
import re
import textwrap

import pytest

from rocmlock.accelerators.accelerator import parse_arch
from rocmlock.accelerators.cuda import host_has_gpu
from tests.support import builds, images, machines
from tests.support.builds import days, tag
from tests.support.user import TARGET
from tests.support.wheels import gpu_library, wheel

TWIN = "rocm6.2-cuda13.0-py3.11"
BOTH = {"arch": ["gfx942", "cuda13.0"]}
RELEASES = {"index": "pytorch-stable", "cuda_index": "pypi", "cpu_index": "pypi"}


@pytest.fixture
def cuda(upstream, nightly):
    """CUDA builds of the ROCm nights, but for the 15th and 16th."""
    return builds.cuda(upstream, days("2024-11-11", 4) + days("2024-11-17", 6))


@pytest.fixture
def releases(upstream):
    """PyPI's torch 2.8 is for CUDA 12.8, and the later ones for 13.0. It has no 2.11."""
    builds.ordinary(upstream.pypi)
    index = upstream.pytorch("6.2", "")
    for minor in (9, 11):
        needs = [f"torch==2.{minor}.0", "numpy"]
        index.add(builds.torch(f"2.{minor}.0+rocm6.2", ["filelock"]))
        index.add(wheel("torchvision", f"0.{minor + 15}.0+rocm6.2", needs, tag=tag()))
    builds.pypi_torch(upstream, "2.8.0", "12.8.1")
    for version in ("2.9.0", "2.9.1", "2.10.0", "2.10.1"):
        builds.pypi_torch(upstream, version, "13.0.3")


def table_in(error):
    """The [[target]] table that an error shows."""
    return textwrap.dedent(re.search(r"^ +\[\[target\]\]\n( +\w+ = .*\n)+", error, re.M)[0])


def test_adding_twins_changes_no_rocm_pin_and_they_follow_it(user, upstream, cuda):
    builds.macos(upstream, days("2024-11-11", 12))
    user.settings()("lock", "--night", "20241113")
    before = user.lock_bytes()
    upstream.pypi.add(wheel("numpy", "2.2.0"))
    assert "warning" not in user.settings(arch=["gfx942", "cu130", "macos"])("lock").stderr
    assert user.lock_bytes().items() > before.items()
    ordinary = {"filelock": "3.16.1", "numpy": "2.1.3"}
    assert user.pins(TWIN) == ordinary | {
        "torch": "2.6.0.dev20241113+cu130",
        "torchvision": "0.20.0.dev20241113+cu130",
        "pytorch-triton": "3.2.0+git35c6c7c6",
        "triton": "3.2.0+git35c6c7c6",
        "cuda-toolkit": "13.0.3",
        "nvidia-nccl": "13.0.3",
    }
    assert user.pins("-macos") == ordinary | {
        "torch": "2.6.0.dev20241113",
        "torchvision": "0.20.0.dev20241113",
    }
    assert "archs" not in user.facts("torch", TWIN)
    assert "pytorch-triton-rocm==0+barred" in user.read(f"locks/{TWIN}/constraints.txt")
    # The runtime's gigabytes have a layer that neither a new night nor a new numpy touches.
    runtime = user.read(f"locks/{TWIN}/layer-sdk.txt")
    assert re.findall(r"^(\S+)==", runtime, re.M) == ["cuda-toolkit", "nvidia-nccl"]

    assert "differ" not in user("lock", "gfx942", "--upgrade").stderr
    for twin in (TWIN, "-macos"):
        assert user.pins(twin)["numpy"] == "2.2.0" and "20241122" in user.pins(twin)["torch"]
    assert user.read(f"locks/{TWIN}/layer-sdk.txt") == runtime

    said = user("lock", "--night", "20241116").stderr
    assert "takes the nearest CUDA build, torch 2.6.0.dev20241117+cu130" in said
    assert user.pins(TARGET)["torch"] == "2.6.0.dev20241116+rocm6.2"
    assert "differ in the night" in user("status", "--offline").stdout


@pytest.mark.slow
def test_the_twins_take_their_siblings_release_from_pypi(user, upstream, releases):
    keys = {"arch": ["gfx942", "cuda13.0", "macos"], **RELEASES}
    assert "warning" not in user.settings(["torch<2.10", "torchvision"], **keys)("lock").stderr
    shared = {"torch": "2.9.0", "torchvision": "0.24.0", "filelock": "3.16.1", "numpy": "2.1.3"}
    runtime = {"triton": "3.5.0", "cuda-toolkit": "13.0.3", "nvidia-nccl": "13.0.3"}
    assert (user.pins("-macos"), user.pins(TWIN)) == (shared, shared | runtime)
    assert not any(request.path.endswith("/simple/") for request in upstream.log)
    assert user.python("import torch; print(torch.__version__)", "cuda") == "2.9.0"

    said = user.settings(**keys)("lock", "--upgrade").stderr
    assert "nearest CUDA build, torch 2.10.1: there is none to match 2.11.0+rocm6.2" in said
    shown = " ".join(user("status", "--offline").stdout.split())
    assert f"differ in torch: 2.11.0+rocm6.2 for {TARGET}; 2.10.1 for {TWIN}" in shown
    before = user.lock_bytes()
    user("lock", "--upgrade")
    assert user.lock_bytes() == before


def test_pypis_torch_is_taken_only_for_the_cuda_that_it_pins(user, upstream, releases):
    error = user.settings(["torch"], arch="cuda12.6", **RELEASES).fails("lock")
    assert "torch 2.10.1 is built for CUDA 13.0, and the target has 12.6" in error
    assert user.settings(arch="cuda12.8", **RELEASES).lock()["torch"] == "2.8.0"

    error = user.settings(["torch"], arch=["gfx942", "cpu"], **RELEASES).fails("lock")
    assert "is built for CUDA on this platform" in error and 'cpu-index = "pytorch-stable"' in error
    index = upstream.index("/download.pytorch.org/whl/cpu/", "pytorch")
    index.add(wheel("torch", "2.11.0+cpu", tag=tag()))
    user.settings(["torch"], arch=["gfx942", "cpu"], **RELEASES | {"cpu_index": "pytorch-stable"})
    user("lock")


def test_what_is_for_rocm_stays_out_and_what_keeps_cuda_out_does_not_apply(
    user, upstream, nightly, cuda
):
    nightly.add(wheel("onnxruntime-rocm", "1.20"))
    upstream.pypi.add(wheel("boost", "1", ["nvidia-nccl"]), wheel("onnxruntime-rocm", "1.19"))
    needs = ["torch", "boost", "onnxruntime-rocm", f"pytorch-triton-rocm=={builds.TRITON}"]
    assert "has no place in a ROCm lock" in user.settings(needs, **BOTH).fails("lock")
    said = user.settings(needs, exclude=["nvidia-nccl"], **BOTH)("lock").stderr
    assert "only for AMD GPUs: onnxruntime-rocm, pytorch-triton-rocm" in said
    assert "nvidia-nccl" in user.pins(TWIN).keys() - user.pins(TARGET).keys()
    assert not any("rocm" in name for name in user.pins(TWIN))

    kernels = wheel("kernels", "1", tag=tag(), files={"kernels.so": gpu_library()})
    upstream.pypi.add(kernels, wheel("serving", "1", ["onnxruntime-rocm"]))
    assert "kernels 1 is a ROCm build" in user.settings(["kernels"], **BOTH)("lock").stderr
    error = user.settings(["serving"], **BOTH).fails("lock")
    assert "onnxruntime-rocm is for another accelerator, which has no place in a CUDA" in error


def test_extras_and_tables_keep_a_package_to_one_accelerator(user, upstream, cuda):
    infer = upstream.index("/flashinfer.test/whl/cu130/", "bare")
    infer.add(wheel("flashinfer", "1+cu130", ["torch"]))
    upstream.pypi.add(wheel("aiter", "1", ["torch"]), wheel("flashinfer", "0.1"))
    user.write(
        "pyproject.toml",
        f"""
        [project]
        name = "app"
        version = "1"
        dependencies = ["torch>=2.5"]
        optional-dependencies = {{ rocm = ["aiter"], cuda = ["flashinfer"] }}
        [[tool.uv.index]]
        url = "{infer.url}"
        [tool.rocmlock]
        requirements = [".[rocm]"]
        rocm = "6.2"
        arch = "gfx942"
        python = "3.11"
        [[tool.rocmlock.target]]
        arch = "cuda13.0"
        requirements = [".[cuda]"]
        """,
    )
    user("lock", "--night", "20241113")
    ours, twins = user.pins(TARGET), user.pins(TWIN)
    assert "aiter" in ours.keys() - twins.keys() and "flashinfer" not in ours
    assert (twins["flashinfer"], twins["torch"]) == ("1+cu130", "2.6.0.dev20241113+cu130")


def test_a_conflict_that_only_a_twin_has_names_it_and_the_way_on(user, upstream, cuda):
    builds.macos(upstream, days("2024-11-11", 12))
    upstream.pypi.add(wheel("bits", "1", tag=tag()), wheel("fused", "1", ["triton"]))
    needs = ["torch", "bits", "fused"]
    error = user.settings(needs, arch=["gfx942", "macos"]).fails("lock")
    assert "bits 1 has no wheel for Python 3.11 on macosx_14_0_arm64" in error
    assert f"in rocm6.2-macos-py3.11, the twin of {TARGET}" in error and not user.lock_bytes()
    user.settings(needs).write("rocmlock.toml", user.read("rocmlock.toml") + table_in(error))
    user("lock")
    assert user.pins("-macos").keys() == {"torch", "filelock", "fused"}
    assert "bits" in user.pins(TARGET)

    upstream.pypi.add(wheel("comms", "1", ["nvidia-nccl<13"]), wheel("nvidia-nccl", "12"))
    shared = {"requirements": ["torch", "comms"], "exclude": ["nvidia-nccl"]}
    error = user.settings(**shared, **BOTH).fails("lock")
    assert "comms 1 requires nvidia-nccl<13" in error and f"in {TWIN}, the twin of" in error
    assert "`overrides`" in error
    table = table_in(error) + 'overrides = ["nvidia-nccl==13.0.3"]\n'
    user.settings(**shared).write("rocmlock.toml", user.read("rocmlock.toml") + table)
    user("lock")
    assert user.pins(TWIN)["nvidia-nccl"] == "13.0.3"


@pytest.mark.slow
def test_bundles_sbom_and_bisect(user, new_user, cuda):
    user.settings(**BOTH)("lock", "--night", "20241113")
    components = {c["name"]: c for c in json.loads(user("sbom", "cuda").stdout)["components"]}
    assert components.keys() == user.pins(TWIN).keys()
    assert "gpu:" not in str(components) and "cu130" in components["torch"]["purl"]
    is_old = "import torch; exit('dev20241119' < torch.__version__[6:17])"
    arguments = "--good", "20241117", "--bad", "20241121", "--", "python", "-c", is_old
    assert "first bad night: 2024-11-20" in user("bisect", "cuda", *arguments).stdout

    user("bundle", "create", user.home / "twin.tar", "cuda")
    cuda.delete("")
    inside = new_user()
    inside("bundle", "import", user.home / "twin.tar")
    assert inside.python("import torch; print(torch.__version__)", "cuda").endswith("+cu130")


def test_a_test_of_the_sibling_stands_for_the_twin_and_its_own_triton(user, cuda):
    said = user.settings(**BOTH)("lock", "--test", "true").stderr
    assert "the test runs without cuda-toolkit, nvidia-nccl" in said
    assert user.pins(TWIN)["triton"] != user.pins(TARGET)["triton"]


def test_a_package_of_the_rocm_index_is_not_taken_for_its_namesake(user, upstream, releases):
    upstream.pytorch("6.2", "").add(wheel("aiter", "0.1+rocm6.2"))
    upstream.pypi.add(wheel("aiter", "13"))
    error = user.settings(["aiter"], sources={"aiter": "rocm"}, **BOTH, **RELEASES).fails("lock")
    assert "aiter 13 may be unrelated" in error and f"in {TWIN}" in error


def test_an_image_needs_a_base_of_its_own_and_no_driver(user, upstream, nightly, registry):
    module = machines.library(needs=["libcuda.so.1", "libnvidia-ml.so.1"])
    files = {"torch/_C.abi3.so": machines.library(needs=["libtorch_cuda.so"], search="$ORIGIN")}
    files["torch/libtorch_cuda.so"] = module
    index = upstream.index("/download.pytorch.org/whl/nightly/cu130/", "pytorch")
    index.add(wheel("torch", "2.6.0.dev20241122+cu130", tag=tag(), files=files))
    with_pip = {"usr/lib/python3/dist-packages/pip/__main__.py": b""}
    base = registry.put("base:1", images.image(images.system() | with_pip))
    make = "image", "cuda", "--output", "image.tar", "--no-compile-bytecode"
    user.settings(["torch"], base_image=base, **BOTH)("lock")
    assert "base-image" in user.fails(*make, status=None)
    user.settings(["torch"], target=[{"arch": "cuda13.0", "base-image": base}])("lock")
    user(*make)
    config, _ = images.saved_image(user.root / "image.tar")
    assert config["config"]["Labels"]["rocmlock.target"] == TWIN


def test_the_dockerfile_lines_install_the_twin(user, cuda, buildah):
    user.settings(**BOTH)("lock")
    wheels = user("fetch", "cuda").stdout.strip()
    check = "RUN python3 -c 'import torch, nvidia_nccl; assert \"cu130\" in torch.__version__'"
    lines = user("dockerfile", "cuda").stdout
    user.build(after=check, lines=lines, options=["--build-context", f"rocmlock-wheels={wheels}"])


def test_the_default_target_follows_the_machine(user, upstream, cuda, root):
    builds.cpu(upstream, ["20241122"]), builds.macos(upstream, ["20241122"])
    user.settings(arch=["macos", "cpu", "cuda13.0", "gfx942"])("lock")
    for amd, has_nvidia, expected in [
        ([machines.MI300X], True, TARGET),
        ([], True, TWIN),
        ([machines.IGPU], True, TWIN),  # beside the GPU that is part of the processor
        ([], False, "rocm6.2-cpu-py3.11"),
    ]:
        done = machines.on_machine(user, amd, devices=["nvidia0"] * has_nvidia)("sync")
        assert done.stdout.split("/")[1] == expected
        assert ("no AMD or NVIDIA GPU is visible" in done.stderr) == (not has_nvidia)


def test_doctor_looks_for_nvidias_driver_and_not_for_amds(user, upstream, root):
    machines.serve(upstream)
    index = upstream.index("/download.pytorch.org/whl/cu130/", "pytorch")
    source = machines.TORCH.format(version="2.9.0+cu130")
    source = source.replace('gcnArchName="gfx942:sramecc+:xnack-"', 'name="H100"')
    index.add(wheel("torch", "2.9.0+cu130", tag=tag(), files={"torch/__init__.py": source}))
    machines.settings(user, ["torch"], **BOTH)("lock")
    machines.on_machine(user, [], devices=["nvidia0"])("sync")
    report = machines.Report(user)
    assert not report.troubles and report["kernel"] == "ok: torch 2.9.0+cu130 computes on H100"
    fault = "raise RuntimeError('The NVIDIA driver on your system is too old')"
    report = machines.Report(user, env={"TORCH_AT": "init", "TORCH_DOES": fault})
    assert "put that version into `arch`" in report["kernel"]
    report = machines.Report(machines.on_machine(user, container=True), "cuda")
    assert report.troubles == {"driver": "failed"} and "--gpus all" in report["driver"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [("dev/nvidia3", True), ("usr/lib/wsl/lib/libcuda.so.1", True), ("dev/nvidiactl", False)],
)
def test_what_shows_an_nvidia_gpu(tmp_path, path, expected):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).touch()
    assert host_has_gpu(tmp_path) == expected


def test_ways_to_write_the_arch(user):
    for text in ("cuda13.0", "CUDA 13.0", "cuda13", "cu130"):
        assert parse_arch(text) == ("cuda13.0",)
    user("init", "--rocm", "6.2", "--arch", "cu130", "--arch", "macOS", "--python", "3.11")
    assert '["cuda13.0", "macos"]' in user.read("rocmlock.toml")
    assert "did you mean `cuda13.0`?" in user.settings(arch="cuda").fails("lock", status=2)
