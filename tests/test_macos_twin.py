"""`arch = "macos"`, and rocmlock on a Mac. `support/macos.py` simulates one."""

import sys
import tomllib

import pytest

from tests.support import builds, machines, macos
from tests.support.builds import LINUX, MAC, days, tag
from tests.support.macos import as_on_a_mac
from tests.support.user import TARGET
from tests.support.wheels import sdist, wheel

TWIN = "rocm6.2-macos-py3.11"
BOTH = {"arch": ["gfx942", "macos"]}
UNCONFINED = {"ROCMLOCK_SANDBOX": "off"}


@pytest.fixture(autouse=True)
def mac_builds(upstream, nightly):
    builds.cpu(upstream, days("2024-11-21", 2))
    return builds.macos(upstream, days("2024-11-21", 2))


def filename(user, name):
    return user.packages(TWIN)[name]["wheels"][0]["name"]


@pytest.mark.slow
def test_a_mac_locks_the_same_bytes_and_runs_the_twin(user, new_user, upstream):
    needs = ["torch", "tool", 'appnope; sys_platform == "darwin"']
    upstream.pypi.add(builds.backend(), builds.pure_sdist("tool", "1"), wheel("appnope", "1"))
    user.settings(needs, **BOTH)("lock")
    mac = as_on_a_mac(new_user().settings(needs, **BOTH))
    error = mac.fails("lock")
    assert "cannot confine its code" in error and "lock on Linux or" in error
    mac("lock", env=UNCONFINED)
    assert mac.lock_bytes() == user.lock_bytes() and "appnope" not in user.pins(TARGET)

    mac("lock", "--night", "20241121")  # replaces the folders, and finds the build in the mirror
    show = "import torch, tool, appnope; print(torch.__version__)"
    done = mac("run", "--", "python", "-c", show)
    assert done.stdout == "2.6.0.dev20241121\n" and "GPU" not in done.stderr
    assert "is for x86_64 Linux, and this machine is arm64 macOS" in mac.fails("sync", "gfx942")
    assert "is for arm64 macOS, and this machine is x86_64 Linux" in user.fails("sync", "macos")


@pytest.mark.slow
def test_a_mac_is_told_when_no_target_or_no_wheel_is_for_it(user, upstream):
    upstream.pypi.add(wheel("metal", "1", tag=tag(platform="macosx_15_0_arm64")))
    user.settings(["torch"], arch=["gfx942", "cpu"])("lock")
    error = as_on_a_mac(user).fails("sync", status=2)
    assert "no target is for this machine, which is arm64 macOS" in error and '"macos"' in error

    needs = ["torch", 'metal; sys_platform == "darwin"']
    said = user.settings(needs, platform="ubuntu24.04", **BOTH)("lock").stderr
    assert "the lock needs macOS 15, because of metal 1" in said
    assert "this machine has macOS 14" in user.fails("sync")
    assert TWIN in as_on_a_mac(user, "26")("sync").stdout


def test_platform_is_a_hard_limit_for_its_own_system_only(user, upstream):
    upstream.pypi.add(wheel("metal", "1", tag=tag(platform="macosx_15_0_universal2")))
    error = user.settings(["metal"], arch="macos", platform="macos14").fails("lock")
    assert 'if every Mac has that macOS, set platform = "macosx_15_0_arm64"' in error
    user.settings(["metal"], arch="macos", platform="macosx_15_0_arm64")("lock")
    for keys in ({"arch": "macos", "platform": "rhel9"}, {"platform": "macos15", **BOTH}):
        assert "move it to the [[target]]" in user.settings(**keys).fails("lock", status=2)


@pytest.mark.slow
def test_the_twin_has_its_siblings_versions_in_files_of_its_own(user, upstream, mac_builds):
    for_mac = {"tag": f"py3-none-{MAC}"}
    upstream.pypi.add(wheel("sound", "1"), wheel("sound", "1", **for_mac), builds.backend())
    upstream.pypi.add(builds.pure_sdist("watch", "1"), wheel("watch", "1", **for_mac))
    upstream.pypi.add(wheel("einops", "1"))
    user.settings(["torch", "sound", "watch", "triton"])("lock")
    upstream.pypi.add(wheel("sound", "2"))
    said = user.settings(["torch", "sound", "watch", "triton"], **BOTH)("lock").stderr
    assert "leaves out what is only for GPUs: triton" in said and "cannot read" not in said
    assert [filename(user, name) for name in ("sound", "watch")] == [
        f"{name}-1-py3-none-{MAC}.whl" for name in ("sound", "watch")
    ]
    before = user.packages(TWIN)
    mac_builds.delete(""), upstream.pypi.delete("sound|watch")
    user.settings(["torch", "sound", "watch", "einops"], **BOTH)("lock")
    assert {name: user.packages(TWIN)[name] for name in before} == before


@pytest.mark.slow
def test_pip_and_uv_take_the_lock_for_a_mac_and_images_do_not(user):
    user.settings(**BOTH)("lock")
    folder, wheels = user.lock_folder(TWIN), user("fetch", "macos").stdout.strip()
    lock = tomllib.loads((folder / "pylock.toml").read_text())
    assert lock["environments"] == ["sys_platform == 'darwin' and platform_machine == 'arm64'"]
    install = "install", "--dry-run", "--no-index", "--require-hashes", "--find-links", wheels
    listed = *install, "--target", "into", "-r", folder / "requirements.txt"
    user.sh(sys.executable, macos.__file__, "pip", *listed)
    for_mac = "--python", sys.executable, "--python-platform", "aarch64-apple-darwin"
    user.sh("uv", "pip", *listed, *for_mac)

    for command in (["dockerfile"], ["image", "--output", "image.tar"]):
        assert "is for macOS, and an image holds Linux" in user.fails(*command, "macos", status=2)
    assert TARGET in user("dockerfile").stdout and TWIN in user("sbom", "macos").stdout
    user.settings(arch=["macos", "gfx942"])
    assert TWIN not in user("dockerfile", "--matrix").stdout


@pytest.mark.slow
def test_doctor_on_a_mac(user, upstream):
    machines.serve(upstream)
    files = {"torch/__init__.py": machines.TORCH.format(version="2.9.0")}
    upstream.pypi.add(wheel("torch", "2.9.0", tag=tag(platform=MAC), files=files))
    machines.settings(user, ["torch"], cpu_index="pypi", **BOTH)("lock")
    assert machines.Report(user).data["target"] == "rocm7.0-gfx942-py3.11"
    as_on_a_mac(user)("sync")
    report = machines.Report(user)
    assert not report.troubles and report["system"] == "ok: macOS 14, and the wheels need macOS 11"
    assert report["kernel"] == "ok: torch 2.9.0 computes on the processor"
    assert "amd" not in str(report.data).lower()


def test_a_python_and_a_base_are_locked_for_linux_only(user):
    keys = {"interpreter": "python.tar.gz", "base-image": "docker-archive:base.tar"}
    for key, value in keys.items():
        assert "macOS" in user.settings(arch="macos", **{key: value}).fails("lock", status=2)
    user.settings(**keys, **BOTH)
    assert "takes the machine's Python" in user("lock", "macos").stderr
    assert "assets" not in user.read(f"locks/{TWIN}/pylock.toml")


@pytest.mark.slow
def test_a_build_that_would_differ_is_left_to_its_own_system(user, upstream):
    recipe = f"STEM, FILES = 'asks-1', {{}}\nMETADATA = {builds.core_metadata('asks', '1')!r}"
    files = {"pyproject.toml": builds.PYPROJECT, "recipe.py": recipe}
    setup = "import sys\nneeds = ['appnope'] if sys.platform == 'darwin' else []"
    upstream.pypi.add(builds.backend(), sdist("asks", "1", {**files, "setup.py": setup}))
    error = user.settings(["asks"], **BOTH).fails("lock")
    assert "asks has to be built for arm64 macOS, and this machine is x86_64 Linux" in error
    assert f"run `rocmlock lock {TWIN}` on arm64 macOS, with the same mirror" in error
    on_linux = user.program, user.prefix
    as_on_a_mac(user)("lock", TWIN, env=UNCONFINED)
    user.program, user.prefix = on_linux
    assert "building" not in user("lock").stderr

    tools = (wheel("cython", "3", tag=tag(platform=platform)) for platform in (LINUX, MAC))
    project = builds.PYPROJECT.replace('"backend>=1"', '"backend", "cython"')
    files = {"pyproject.toml": project, "recipe.py": recipe.replace("asks", "fast")}
    upstream.pypi.add(*tools, sdist("fast", "1", files))
    error = user.settings(["fast"], **BOTH).fails("lock")
    assert "its build tool cython 3 does not run here" in error
