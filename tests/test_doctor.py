"""`doctor` on an environment: the system, Python, the packages, the variables and a kernel."""

import shutil
import sys

import pytest

from tests.support import builds, machines
from tests.support.machines import RX_7900, Report, on_machine
from tests.support.processes import has_ended
from tests.support.wheels import wheel

VENV = ".rocmlock/rocm7.0-gfx942-py3.11/venv"
SITE = f"{VENV}/lib/python3.11/site-packages"


@pytest.fixture
def sound(user, upstream, root):
    """A user with a synced environment, on a machine that can run it."""
    machines.serve(upstream)
    machines.settings(user)("lock")
    user("sync")
    return on_machine(user)


def torch_does(step, code):
    return {"TORCH_AT": step, "TORCH_DOES": code}


def files_in(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.slow
def test_from_no_lock_to_a_kernel_on_the_processor(user, upstream):
    machines.serve(upstream)
    cpu = upstream.index("/download.pytorch.org/whl/cpu/", "pytorch")
    files = {"torch/__init__.py": machines.TORCH.format(version="2.9.0+cpu")}
    cpu.add(wheel("torch", "2.9.0+cpu", tag=builds.tag(), files=files))
    machines.settings(user, ["torch"], arch=["gfx942", "cpu"])
    assert Report(user, "cpu")["lock"].endswith("has no lock\nlock it\nrocmlock lock")
    user("lock")
    report = Report(user, "cpu", "--venv", "my env")
    assert report["python"].startswith("failed: there is no environment in my env")
    report = report.after_commands_of("python")
    assert report.data["ok"] and report["kernel"] == "ok: torch 2.9.0+cpu computes on the processor"

    crash = torch_does("kernel", "ctypes.string_at(0)")
    shown = user("doctor", "cpu", "--venv", "my env", env=crash, status=1).stdout
    assert "FAILED   kernel     torch crashed (Segmentation fault) while running a kernel" in shown


def test_a_sound_machine_is_left_as_it_was(sound, upstream):
    sound.mirror.rename(sound.home / "elsewhere")
    sound.write("resource.py", "exit('a module of the project was imported')")
    before = files_in(sound.home)
    upstream.log.clear()
    report = Report(sound)
    assert {check["status"] for check in report.data["checks"]} == {"ok"}
    assert report["kernel"] == "ok: torch 2.9.0+rocm7.0 computes on gfx942"
    assert files_in(sound.home) == before and not upstream.log


def test_a_stale_lock_is_still_examined(sound):
    report = Report(machines.settings(sound, ["torch"]))
    assert report.troubles == {"lock": "warning"} and report["kernel"].startswith("ok")
    assert report.after_commands_of("lock")["lock"].startswith("ok")
    (sound.lock_folder() / "pylock.toml").write_text("[")
    assert Report(sound).troubles == {"lock": "failed"}


@pytest.mark.parametrize(
    ("platform", "says"),
    [
        ("manylinux_2_90_x86_64", "torch needs glibc 2.90, and this machine has glibc 2."),
        ("manylinux_2_28_ppc64le", "the lock is for ppc64le Linux, and this is x86_64 Linux"),
    ],
)
def test_a_system_that_does_not_fit(user, upstream, root, platform, says):
    upstream.pytorch("7.0", "").add(machines.torch(tag=builds.tag(platform=platform)))
    machines.settings(user, ["torch"], platform=platform)("lock")
    report = Report(on_machine(user))
    assert report.troubles == {"system": "failed"} and says in report["system"]


def test_a_python_that_is_gone_or_broken(sound):
    python = sound.root / VENV / "bin/python"
    python.unlink()
    python.symlink_to("/apps/python/bin/python3.11")
    report = Report(sound)
    assert "failed: the environment's Python is gone: /apps/python" in report["python"]
    assert report.after_commands_of("python").troubles == {}

    python.unlink()
    sound.write(f"{VENV}/bin/python", "#!/bin/sh\necho 'error: no libpython'; exit 127").chmod(
        0o755
    )
    assert "Python failed while starting\nerror: no libpython" in Report(sound)["python"]
    python.write_text("#!/bin/sh\nprintf 'version 3.10.4\\nsite /\\ninclude /\\n'")
    assert "has Python 3.10.4, and the lock is for 3.11" in Report(sound)["python"]


def test_packages_that_differ_from_the_lock(sound):
    cuda = wheel("torch", "2.9.1")
    file = sound.write(cuda.filename, cuda.data)
    sound.sh("uv", "pip", "install", "--no-index", "--python", VENV, file)
    sound.sh("uv", "pip", "uninstall", "--python", VENV, "torchvision")
    report = Report(sound)
    assert report.troubles == {"packages": "failed"}
    assert (
        "missing: torchvision\ntorch is 2.9.1, and the lock has 2.9.0+rocm7.0" in report["packages"]
    )
    assert report.after_commands_of("packages").troubles == {}


def test_a_library_that_was_deleted_and_a_module_that_was_edited(sound):
    (sound.root / SITE / "torch/lib/libtorch_hip.so").unlink()
    sound.write(f"{SITE}/torchvision/__init__.py", "")
    report = Report(sound)
    assert report.troubles == {"packages": "failed"}
    for file in ("torch/lib/libtorch_hip.so", "torchvision/__init__.py"):
        assert f"missing or changed: {file}\n" in report["packages"]
    assert report.after_commands_of("packages").troubles == {}


def test_the_venv_and_env_keys_count(sound):
    machines.settings(sound, venv="envs/{lock}", env={"HIP_VISIBLE_DEVICES": "1"})("sync")
    report = Report(sound)
    assert report.troubles == {"gpus": "failed"} and ", in envs/" in report["python"]
    assert "the `env` key sets HIP_VISIBLE_DEVICES" in report["gpus"]
    assert Report(machines.settings(sound, venv="envs/{lock}")).troubles == {}


def test_an_environment_that_pip_filled(sound):
    wheels, listing = sound("fetch").stdout.strip(), sound.lock_folder() / "requirements.txt"
    sound.sh("uv", "venv", "--python", sys.executable, "env")
    sound.sh("pip", "--python", "env", "install", "--no-index", "-f", wheels, "-r", listing)
    report = Report(sound, "--venv", "env")
    assert report.troubles == {"packages": "warning"} and report["kernel"].startswith("ok")
    assert report.after_commands_of("packages").troubles == {}


def test_a_group_that_was_left_out_is_no_fault(user, upstream, root):
    machines.serve(upstream)
    upstream.pypi.add(wheel("pytest", "9"))
    user.write("pyproject.toml", '[dependency-groups]\ndev = ["pytest"]\n')
    machines.settings(user, groups=["dev"])("lock")
    user("sync", "--no-groups")
    assert Report(on_machine(user))["packages"].endswith("as locked, without the groups dev")


def test_variables_that_undo_the_lock(sound):
    sound.write("theirs.txt", "numpy<2\n")
    report = Report(sound, env={"PIP_CONSTRAINT": "theirs.txt"})
    assert report.troubles == {"variables": "warning"} and "PIP_CONSTRAINT" in report["variables"]
    assert report.after_commands_of("variables").troubles == {}
    under_run = sound("run", "--", "rocmlock", "doctor", env={"PIP_CONSTRAINT": "theirs.txt"})
    assert "warning" not in under_run.stdout

    shutil.copytree(sound.root / SITE / "torch", sound.root / "checkout/torch")
    report = Report(sound, env={"PYTHONPATH": f"{sound.env['PYTHONPATH']}:checkout"})
    assert "failed: PYTHONPATH hides the locked torch" in report["variables"]


def test_what_torch_needs_later(sound):
    small = "mount -o remount,size=64m /dev/shm"
    sound.write("../.config/other", "").parent.chmod(0o555)
    report = Report(on_machine(sound, then=small), env={"CC": "icx"})
    assert report.troubles == {"runtime": "warning"}
    for words in ("MIOpen cannot write to ~/.config/miopen", "only 64 MiB", "there is no icx"):
        assert words in report["runtime"]
    on_machine(sound)
    assert report.after_commands_of("runtime").troubles == {}

    include = sound.python("import sysconfig; print(sysconfig.get_path('include'))")
    on_machine(sound, then=f"mount -t tmpfs none {include}")
    said = Report(sound)["runtime"]
    assert "warning: Triton and torch.compile need Python.h" in said


def test_each_failure_of_a_kernel_has_its_hint(sound):
    def raising(text):
        return f"raise RuntimeError({text!r})"

    aborts = "print('rocBLAS error: Cannot read TensileLibrary.dat', flush=True); os.abort()"
    for step, code, words in [
        ("import", raising("cannot enable executable stack"), ["imported", "execstack=2"]),
        ("init", raising("No HIP GPUs are available"), ["looking for its device", "dmesg"]),
        ("kernel", raising("HIP error: invalid device function"), ["lacks code for this GPU"]),
        ("kernel", raising("it cannot be performed in the present state"), ["PCIe atomics"]),
        ("kernel", raising("hipBLASLt on a unsupported architecture"), ["PREFER_HIPBLASLT=0"]),
        ("kernel", aborts, ["crashed (Aborted)", "rocBLAS error", "lacks code for this GPU"]),
        ("kernel", "TOTAL = 0", ["wrong result: 0.0 instead of 512"]),
        ("kernel", "os._exit(0)", ["failed while running a kernel"]),
        ("torchvision", raising("operator torchvision::nms does not exist"), ["another torch"]),
    ]:
        report = Report(sound, env=torch_does(step, code))
        assert report.troubles == {"kernel": "failed"}
        assert all(word in report["kernel"] for word in words), report["kernel"]
        assert "Traceback" not in report["kernel"] and 'File "' not in report["kernel"]


def test_a_hang_is_ended_with_its_children(sound):
    code = "child = os.fork(); child and open('pids', 'w').write(f'{os.getpid()} {child}'); "
    report = Report(sound, "--timeout", "5", env=torch_does("kernel", code + "time.sleep(999)"))
    assert report["kernel"].startswith("failed: torch hung for 5 s while running a kernel")
    assert [has_ended(int(pid)) for pid in sound.read("pids").split()] == [True, True]


def test_no_kernel_is_run_on_another_gpu(sound):
    report = Report(on_machine(sound, [RX_7900]), env=torch_does("init", "os.abort()"))
    assert report.troubles == {"gpus": "failed"}
    assert report["kernel"] == "skipped: torch 2.9.0+rocm7.0 imports, but has no GPU to use"


def test_wsl_has_a_hint_of_its_own(sound):
    wsl = {
        "kernel": "6.6-microsoft-WSL2",
        "devices": ["dxg"],
        "files": {"usr/lib/libdxcore.so": ""},
    }
    fails = torch_does("init", "raise RuntimeError('No HIP GPUs are available')")
    assert "librocdxg" in Report(on_machine(sound, (), **wsl), env=fails)["kernel"]


def test_the_report_holds_no_secret_and_no_folder_of_the_user(sound):
    code = """raise RuntimeError(" ".join([
        os.environ["HF_TOKEN"], "https://me:hunter2@hub.test/a?token=abcdef", "\\nerror:", repr(__file__),
        "\\x1b[2J", "\\nerror:", os.environ["HOME"] + "/data", os.environ["DEPLOY_KEY"].split()[1],
    ]))"""
    env = {"HF_TOKEN": "hf_0123456789", "DEPLOY_KEY": "BEGIN\nc2VjcmV0IGtleQ\nEND"}
    for form in ([], ["--json"]):
        done = sound("doctor", *form, env=env | torch_does("import", code), status=1)
        shown = done.stdout + done.stderr
        assert "${HF_TOKEN}" in shown and "${DEPLOY_KEY}" in shown and "~/data" in shown
        for hidden in ("hf_0", "hunter2", "abcdef", "c2Vj", str(sound.home), "\x1b", "u001b"):
            assert hidden not in shown
