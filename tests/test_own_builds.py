"""Which index a package comes from: a ROCm index's own builds, its copies, and the presets."""

import tomllib

import pytest

from tests.support.builds import tag, torch, triton
from tests.support.wheels import wheel

STABLE = {"rocm": "7.2", "index": "pytorch-stable"}


def native(name, version, requires=()):
    return wheel(name, version, requires, tag=tag())


@pytest.fixture
def index(upstream):
    stable = upstream.pytorch("7.2", "")
    stable.add(torch("2.11.0+rocm7.2"))
    return stable


def test_own_builds_are_preferred_and_copies_are_not(user, upstream, index):
    index.add(
        native("kernels", "1.0"),
        native("stamped", "1.0+rocm7.2"),
        native("only-here", "1.0"),
        native("copied", "1.0"),
        wheel("forgotten", "1.0"),
        native("unreleased", "3.0.dev1"),
    )
    contested = ["kernels", "stamped", "copied", "forgotten", "unreleased"]
    upstream.pypi.add(native("copied", "1.0"), *(native(name, "2.0") for name in contested))
    stderr = user.settings([*contested, "only-here"], **STABLE)("lock").stderr
    assert user.pins() == {
        "kernels": "1.0",
        "stamped": "1.0+rocm7.2",
        "only-here": "1.0",
        "copied": "2.0",
        "forgotten": "2.0",
        "unreleased": "2.0",
    }
    assert 'for that one, set sources.kernels = "pypi"' in stderr
    user.settings(["kernels", "unreleased>=3.0.dev0"], sources={"kernels": "pypi"}, **STABLE)
    assert user.lock() == {"kernels": "2.0", "unreleased": "3.0.dev1"}


def test_an_existing_lock_keeps_its_pin_until_it_is_upgraded(user, upstream, index):
    upstream.pypi.add(native("kernels", "2.0"), wheel("other", "1"))
    user.settings(["torch", "kernels"], **STABLE)("lock")
    index.add(native("kernels", "1.0+rocm7.2"))
    assert user.settings(["torch", "kernels", "other"], **STABLE).lock()["kernels"] == "2.0"
    assert user.lock("--upgrade-package", "kernels")["kernels"] == "1.0+rocm7.2"


def test_the_rocm_index_is_asked_only_about_what_it_lists(user, upstream, index):
    upstream.pypi.add(wheel("private-name", "1", ["torch"]))
    user.settings(["private-name"], **STABLE)("lock")
    pages = [r.path for r in upstream.log if r.path.startswith(index.path) and r.path[-1] == "/"]
    assert sorted(pages) == [index.path, f"{index.path}torch/"]


def test_without_a_listing_each_project_is_asked_for(user, upstream, index):
    def hide_the_root(request):
        request.status = 403 if request.path == index.path else None

    upstream.hook = hide_the_root
    index.add(native("kernels", "1.0+rocm7.2"))
    upstream.pypi.add(native("kernels", "2.0"))
    assert user.settings(["kernels"], **STABLE).lock() == {"kernels": "1.0+rocm7.2"}


def test_a_named_source_gives_the_build_for_the_targets_rocm(user, upstream):
    other = upstream.index("/other.test/", "bare")
    other.add(*(native("kernels", f"1.0+rocm{rocm}") for rocm in ("7.14.0", "10.0.0")))
    user.settings(["kernels"], rocm=["7.14", "10.0"], sources={"kernels": other.url})("lock")
    assert user.pins("rocm10.0") == {"kernels": "1.0+rocm10.0.0"}
    assert user.pins("rocm7.14") == {"kernels": "1.0+rocm7.14.0"}


def test_vllm_needs_only_its_preset_and_a_target(user, upstream):
    own = {"torch": "2.10.0+git8514f05", "triton": "3.6.0", "flash-attn": "2.8.3", "amdsmi": "26.2"}
    needs = [f"{name}=={version}" for name, version in own.items()]
    newer_glibc = tag(platform="manylinux_2_35_x86_64")
    upstream.index("/wheels.vllm.ai/rocm/", "bare").add(
        wheel("vllm", "0.20.0+rocm722", [*needs, "numpy"], tag=newer_glibc),
        wheel("vllm", "0.21.0+rocm700", needs, tag=newer_glibc),
        torch(own["torch"], tag=newer_glibc),
        triton("triton", own["triton"]),
        native("flash-attn", own["flash-attn"]),
        wheel("amdsmi", own["amdsmi"]),
    )
    upstream.pypi.add(
        native("vllm", "0.22.0", ["nvidia-cublas-cu12"]),
        native("triton", "3.6.0"),
        wheel("amdsmi", "7.0"),
        wheel("numpy", "2.1"),
    )
    pins = user.settings(["vllm"], rocm="7.2", index="vllm").lock()
    assert pins == own | {"vllm": "0.20.0+rocm722", "numpy": "2.1"}
    assert [r.path for r in upstream.log if "general.test/simple/triton" in r.path] == []


def test_a_stamp_without_dots_rules_out_another_rocm(user, upstream):
    upstream.index("/wheels.vllm.ai/rocm/", "bare").add(native("vllm", "0.20.0+rocm722"))
    upstream.pypi.add(native("vllm", "0.22.0"))
    error = user.settings(["vllm"], rocm="7.1", index="vllm").fails("lock")
    assert "has no vllm for ROCm 7.1" in error and "that it has: 7.2.2\n" in error


@pytest.mark.parametrize(
    ("preset", "address"),
    [
        ("vllm", "wheels.vllm.ai/rocm"),
        ("amd-family-stable", "repo.amd.com/rocm/whl/gfx94X-dcgpu"),
        ("amd-multi-arch-nightly", "rocm.nightlies.amd.com/whl-multi-arch"),
    ],
)
def test_init_knows_the_preset_and_it_leads_to_that_address(user, upstream, preset, address):
    upstream.index(f"/{address}/", "bare").add(torch("2.11.0+rocm7.13.0"))
    user.write("Dockerfile", f"FROM base\nRUN pip install torch --index-url https://{address}\n")
    user("init", "--from", "Dockerfile", "--rocm", "7.13", "--arch", "gfx942", "--python", "3.11")
    assert tomllib.loads(user.read("rocmlock.toml"))["index"] == preset
    assert user.lock() == {"torch": "2.11.0+rocm7.13.0"}


def test_pypis_apex_is_not_taken_for_the_companion(user, upstream, index):
    upstream.pypi.add(wheel("apex", "0.9.10"))
    error = user.settings(["torch", "apex"], **STABLE).fails("lock")
    assert "has no apex" in error and "under `sources`" in error
    assert user.settings(["apex"], sources={"apex": "pypi"}, **STABLE).lock() == {"apex": "0.9.10"}


def test_compiled_code_is_not_taken_while_the_rocm_index_cannot_be_asked(user, upstream, index):
    def block(request):
        request.status = 403 if request.path.startswith(index.path) else None

    index.add(native("kernels", "1.0+rocm7.2"))
    upstream.pypi.add(native("kernels", "2.0"))
    user.settings(["torch"], **STABLE)("lock")
    upstream.hook = block
    error = user.settings(["torch", "kernels"], **STABLE).fails("lock")
    assert "cannot tell whether the ROCm index has its own build of kernels" in error
    user.write("rocmlock.toml", user.read("rocmlock.toml") + error.splitlines()[-1])
    assert user.lock()["kernels"] == "2.0"


def test_a_twin_takes_no_namesake_of_the_rocm_indexs_build(user, upstream, index):
    index.add(native("kernels", "1.0+rocm7.2"), native("same", "1.0+rocm7.2"))
    index.add(native("apex", "1.11.0+rocm7.2"))
    upstream.index("/download.pytorch.org/whl/cpu/", "pytorch").add(native("torch", "2.11.0+cpu"))
    upstream.pypi.add(wheel("kernels", "99"), wheel("same", "1.0"), wheel("apex", "0.9.10"))
    wanted = ["torch", "kernels", "same", "apex"]
    error = user.settings(wanted, arch=["gfx942", "cpu"], **STABLE).fails("lock")
    assert "the general index's kernels 99 may be unrelated" in error
    assert "[[target]]" in error and 'sources.kernels = "pypi"' in error
    targets = [{"arch": "cpu", "sources": {"kernels": "pypi"}}]
    user.settings(wanted, target=targets, **STABLE)("lock")
    assert user.pins("-cpu") == {"torch": "2.11.0+cpu", "kernels": "99", "same": "1.0"}
