"""Compiling a HIP extension once, and wheels that were compiled elsewhere."""

import pytest

from tests.support.builds import tag
from tests.support.hip_extension import configure
from tests.support.wheels import gpu_library, wheel


@pytest.mark.slow
def test_compiled_once_for_everyone(user, new_user, repository):
    assert "rocmlock lock t --build" in configure(user, repository).fails("lock")
    assert "compiling against 2.6.0.dev20241122+rocm6.2" in user("lock", "--build").stderr
    facts = user.facts("flash-attn")
    assert (
        facts["archs"] == {"gfx90a": "verified", "gfx942": "verified"} and "einops" in user.pins()
    )
    assert facts["build"]["commit"] == repository.sh("git", "rev-parse", "HEAD").stdout.strip()
    assert "clang version 19" in facts["build"]["compiler"] and facts["build"]["glibc"].startswith(
        "2."
    )
    assert "compiling" not in user("lock", "--build").stderr
    assert str(repository.root).encode() not in b"".join(user.lock_bytes().values())

    colleague = configure(new_user(), repository)
    colleague("lock", "--mirror", user.mirror, umask=0o077)
    assert colleague.lock_bytes() == user.lock_bytes()
    runner = new_user().checks_out(user)
    runner.env["PATH"] = runner.env["PATH"].partition(":")[0]
    assert runner.python(
        "import flash_attn as f; print(f.TORCH)", "--mirror", user.mirror
    ).endswith("1122+rocm6.2")
    [file] = runner.root.glob(".rocmlock/t/wheels/flash_attn*")
    assert runner.json("inspect", file)["archs"] == ["gfx90a", "gfx942"]
    assert "was compiled, and is not in the mirror" in new_user().checks_out(user).fails("fetch")


@pytest.mark.slow
def test_what_forces_a_rebuild(user, repository, upstream):
    configure(user, repository)("lock", "--build")
    upstream.pypi.add(wheel("numpy", "2.2.0"), wheel("filelock", "3.17.0"))
    built = user.packages()["flash-attn"]
    assert user.lock("-P", "numpy", "-P", "filelock")["filelock"] == "3.17.0"
    assert user.packages()["flash-attn"] == built

    before = user.lock_bytes()
    repository.commit("v2")
    assert "torch is now 2.6.0.dev20241113+rocm6.2" in user.fails("lock", "--night", "20241113")
    assert "`rocmlock lock t --night 2024-11-13 --build`" in user.fails(
        "lock", "--night", "20241113"
    )
    assert "its source changed" in configure(user, repository, rev="v2").fails("lock")
    assert "its archs changed" in configure(user, repository, "gfx942").fails("lock")
    assert "its env changed" in configure(user, repository, env={"FAST": "1"}).fails("lock")
    assert "toolchain changed" in configure(user, repository, toolchain="other").fails("lock")
    assert user.lock_bytes() == before
    configure(user, repository)("lock", "--night", "20241113", "--build")
    assert user.python("import flash_attn as f; print(f.TORCH)") == "2.6.0.dev20241113+rocm6.2"


def test_archs_are_checked_and_a_gap_is_recorded(user, repository):
    wrong = configure(user, repository, env={"GPU_ARCHS": "gfx942"})
    assert "has no code for gfx90a" in wrong.fails("lock", "--build")
    assert not list(user.mirror.glob("builds/*"))
    configure(user, repository, arch=["gfx942"])("lock", "--build")
    assert user.facts("flash-attn")["archs"] == {"gfx90a": "missing", "gfx942": "verified"}


@pytest.mark.slow
def test_bisect_compiles_only_on_request(user, repository):
    configure(user, repository)("lock", "--build")
    ends = "bisect", "--good", "20241121", "--bad", "20241122"
    done = user(*ends, "--", "python", "-c", "import torch; exit('1122' in torch.__version__)")
    assert "leaving out flash-attn" in done.stderr and "compiling" not in done.stderr
    done = user(
        *ends,
        "--build",
        "--",
        "python",
        "-c",
        "import flash_attn; exit('1122' in flash_attn.TORCH)",
    )
    assert done.stdout.endswith("first bad night: 2024-11-22\n")


def test_a_build_against_the_images_own_torch(user, repository):
    image = user.home / "image"
    user.settings(["torch"], name="t")("lock")
    user("sync", "--venv", image)
    configure(user, repository)
    user.write(
        "rocmlock.toml",
        'provided = ["torch"]\n' + user.read("rocmlock.toml").replace('["torch", "numpy", ', "["),
    )
    done = user("lock", "--build", env={"PATH": f"{image}/bin:{user.env['PATH']}"})
    assert "compiling against 2.6.0.dev20241122" in done.stderr
    assert user.pins() == {"flash-attn": "2.7.0", "einops": "0.8"}


@pytest.mark.slow
def test_a_wheel_from_elsewhere(user, new_user, nightly):
    def compiled(mark):
        file = wheel(
            "aiter", "0.1", ["torch"], tag=tag(), files={"aiter.so": gpu_library(), "mark": mark}
        )
        return user.write(f"dist/{file.filename}", file.data)

    path = compiled("first")
    user.settings([f"aiter @ dist/{path.name}"])("lock", "--night", "20241113")
    path.unlink()
    other = new_user().checks_out(user)
    other("sync", "--mirror", user.mirror)
    before, error = user.lock_bytes(), user.fails("lock", "--upgrade")
    assert "aiter was first locked with torch 2.6.0.dev20241113+rocm6.2, and torch is now" in error
    assert "add `--upgrade-package aiter`" in error and user.lock_bytes() == before
    compiled("second")
    assert "warning" not in user("lock", "--upgrade", "-P", "aiter").stderr
    assert user.facts("aiter")["torch"] == "2.6.0.dev20241122+rocm6.2"

    assert "remove the requirement, move torch" in user.fails("lock", "--night", "20241120")
    user.settings(["torch"])("lock", "--night", "20241120")
    user.settings(["torch", f"aiter @ dist/{path.name}"])("lock")
    assert user.facts("aiter")["torch"] == "2.6.0.dev20241120+rocm6.2"


def test_a_wheel_from_elsewhere_that_is_not_compiled_for_torch_survives_a_bump(user, nightly):
    files = wheel("pure", "1", ["torch"]), wheel("apart", "1", tag=tag())
    for file in files:
        user.write(file.filename, file.data)
    user.settings([f"{file.project} @ ./{file.filename}" for file in files])
    user("lock", "--night", "20241113")
    stderr = user("lock", "--upgrade").stderr
    assert "apart was first locked with" in stderr and "pure was first" not in stderr
