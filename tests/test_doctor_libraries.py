"""`doctor` on shared libraries. They are real ones, so the system's linker can be asked too."""

import posixpath
import random
import re
import shutil
import subprocess

import pytest

from rocmlock.doctor import libraries
from rocmlock.doctor.loader import Loader, LocalFiles
from rocmlock.lockfile.folder import read_lock
from rocmlock.wheel.elf import Linking
from tests.support import builds, machines, tools
from tests.support.machines import IGPU, RX_7900, Report, library, on_machine
from tests.support.wheels import gpu_library, wheel

MODULE = "torch/_C.cpython-311-x86_64-linux-gnu.so"
HIP, BLAS, BOGUS = "libamdhip64.so.7", "librocblas.so.5", "libvendor-fabric.so.2"


@pytest.fixture(autouse=True)
def compiler():
    tools.need(shutil.which("cc"), "cc")


def bundling(needs=(), **options):
    """The files of a torch that has its own HIP, which needs these libraries of the system."""
    return {
        MODULE: library(needs=[HIP], search="$ORIGIN/lib", **options),
        f"torch/lib/{HIP}": library(HIP, needs),
    }


def synced(user, upstream, files, requirements=("torch",), **keys):
    machines.serve(upstream, files)
    machines.settings(user, requirements, **keys)("lock")
    user("sync")
    return on_machine(user)


def test_a_library_that_the_system_lacks(user, upstream, root):
    synced(user, upstream, bundling(["libopenblas.so.0", BOGUS]))
    # Whether this machine has OpenBLAS must not matter.
    hide = "for f in /usr/lib/*/libopenblas.so.0; do [ ! -e $f ] || mount --bind /dev/null $f; done"
    report = Report(on_machine(user, then=hide))
    assert report.troubles == {"libraries": "failed"}
    assert f"torch needs libopenblas.so.0, {BOGUS}\n" in report["libraries"]
    assert report["libraries"].endswith("sudo apt install libopenblas0")
    rocky = {"etc/os-release": 'ID="rocky"\nID_LIKE="rhel centos fedora"\n'}
    said = Report(on_machine(user, then=hide, files=rocky))["libraries"]
    assert said.endswith("sudo dnf install openblas-serial")

    installed = {f"usr/lib/{name}": library(name) for name in ("libopenblas.so.0", BOGUS)}
    report = Report(on_machine(user, files=installed))
    assert {check["status"] for check in report.data["checks"]} == {"ok"}


def test_an_allowed_library_is_left_to_the_kernel_check(user, upstream, root):
    synced(user, upstream, bundling([BOGUS]))
    locked = user.lock_bytes()
    machines.settings(user, ["torch"], allow_missing_libraries=["libvendor-*.so*"])
    report = Report(user)
    assert report.troubles == {"kernel": "failed"}
    assert f"{BOGUS}: cannot open shared object file" in report["kernel"]
    user("lock")
    assert user.lock_bytes() == locked


def test_a_rocm_that_is_absent_or_off_the_linkers_path(user, upstream, root):
    synced(user, upstream, {MODULE: library(needs=[HIP, BLAS])})
    older = {"opt/rocm/.info/version": "6.4.1-83\n"}
    said = Report(on_machine(user, files=older))["libraries"]
    assert "/opt/rocm holds ROCm 6.4\ninstall ROCm 7.0" in said
    assert said.endswith("sudo apt install hip-runtime-amd rocblas")

    rocm = {f"opt/rocm/lib/{name}": library(name) for name in (HIP, BLAS)}
    report = Report(on_machine(user, files=rocm))
    assert "/opt/rocm/lib has 2 of them, but the linker does not look there" in report["libraries"]
    assert report.after_commands_of("libraries").troubles == {}
    # `ldconfig` serves as well.
    cache = "mount -t tmpfs none /var/cache; ldconfig -X -C /var/cache/new /opt/rocm/lib; "
    cache += "mount --bind /var/cache/new /etc/ld.so.cache"
    assert Report(on_machine(user, files=rocm, then=cache)).troubles == {}


def test_a_library_that_is_too_old(user, upstream, root):
    synced(user, upstream, {MODULE: library(needs=[BOGUS], uses="FABRIC_2")})
    old, new = ({f"usr/lib/{BOGUS}": library(BOGUS, defines=f"FABRIC_{n}")} for n in (1, 2))
    report = Report(on_machine(user, files=old))
    assert report.troubles == {"libraries": "failed", "kernel": "failed"}
    assert f"/usr/lib/{BOGUS} lacks FABRIC_2" in report["libraries"]
    assert Report(on_machine(user, files=new)).troubles == {}


@pytest.mark.parametrize("tag", ["RUNPATH", "RPATH"])
def test_another_rocm_on_the_path(user, upstream, root, tag):
    synced(user, upstream, bundling(tag=tag))
    on_machine(user, files={f"opt/rocm/lib/{HIP}": library(HIP)})
    env = {"LD_LIBRARY_PATH": "/opt/mpi/lib:/opt/rocm/lib"}
    code = "import torch; print('/opt/rocm' in open('/proc/self/maps').read())"
    is_shadowed = user("run", "--", "python", "-c", code, env=env).stdout == "True\n"
    assert is_shadowed == (tag == "RUNPATH")
    report = Report(user, env=env)
    assert report.troubles == ({"shadowing": "failed"} if is_shadowed else {})
    if is_shadowed:
        assert report["shadowing"].endswith("export LD_LIBRARY_PATH=/opt/mpi/lib")
    else:
        report = Report(user, env={"LD_PRELOAD": f"/opt/rocm/lib/{HIP}"})
        assert report.troubles == {"shadowing": "warning"}
    assert report.after_commands_of("shadowing").troubles == {}


def test_a_rocm_that_comes_in_wheels(user, upstream, root):
    """torch loads the SDK's libraries by their paths. A wheel that does not depend on it cannot."""
    index = upstream.pytorch("7.14", "", hashes=True)
    builds.sdk(index, "7.14.0")
    core = {
        f"_rocm_sdk_core/lib/{HIP}": library(HIP),
        "_rocm_sdk_core/lib/librocprof-tool.so": library(needs=[HIP, BOGUS]),
    }
    index.add(wheel("rocm-sdk-core", "7.14.0", tag="py3-none-linux_x86_64", files=core))
    files = {"torch/lib/libc10_hip.so": library(needs=[HIP])}
    index.add(machines.torch("2.12.0+rocm7.14.0", ["rocm[libraries]==7.14.0"], files))
    files = {"cupy/core.abi3.so": library(needs=[HIP]), "cupy/kernels.so": gpu_library()}
    upstream.pypi.add(wheel("cupy-rocm-7-0", "14", tag=builds.tag(), files=files))
    user.settings(["torch"], rocm="7.14", index="pytorch-stable")("lock")
    user("sync")
    on_machine(user, files={f"opt/rocm/lib/{HIP}": library(HIP)})
    assert Report(user).troubles == {}
    assert Report(user, env={"LD_LIBRARY_PATH": "/opt/rocm/lib"}).troubles == {
        "shadowing": "warning"
    }

    user("add", "cupy-rocm-7-0")
    user("sync")
    report = Report(user)
    assert "warning: cupy-rocm-7-0 may not find what another wheel has" in report["libraries"]
    assert "=$PWD/.rocmlock/" in report["libraries"]
    report = report.after_commands_of("libraries")
    assert report["libraries"].startswith("ok") and report["shadowing"].startswith("ok")


def test_plugins_raise_no_alarm_but_the_library_for_this_rocm_does(user, upstream, root):
    def bits(version, rocm_needs):
        files = {
            "bits/kernels.so": gpu_library(),
            "bits/libbits_cuda128.so": library(needs=["libcudart.so.12"]),
            "bits/libbits_rocm64.so": library(needs=["libamdhip64.so.6"]),
            "bits/libbits_rocm70.so": library(needs=rocm_needs),
            "bits/libvideo6.so": library(needs=[HIP, "libavcodec.so.999"]),
            "bits/libfabric_plugin.so": library(needs=[BOGUS]),
        }
        return wheel("bits-rocm", version, tag=builds.tag(), files=files)

    ordinary = {"tbb/pool.cpython-311-x86_64-linux-gnu.so": library(needs=[BOGUS])}
    upstream.pypi.add(bits("1", [HIP]), bits("2", [HIP, BLAS]), wheel("tbb", "1", files=ordinary))
    synced(user, upstream, bundling(), ["torch", "tbb", "bits-rocm==1"])
    assert Report(user).troubles == {}
    machines.settings(user, ["torch", "tbb", "bits-rocm==2"])("lock")
    user("sync")
    report = Report(user)
    assert report.troubles == {"libraries": "failed"} and report["kernel"].startswith("ok")
    assert f"\nbits-rocm needs {BLAS}\n" in report["libraries"]


@pytest.mark.slow
def test_the_loader_agrees_with_ldd(tmp_path):
    """A module needs a middle library, which needs a leaf. Each folder may hold a copy of either."""
    chance, seen = random.Random(25), set()
    searches = [(None, "RPATH")] + [
        (folders, tag)
        for folders in ("$ORIGIN/../a", "${ORIGIN}/../b:$ORIGIN")
        for tag in ("RPATH", "RUNPATH")
    ]
    variants = {
        name: [library(name, needs, search=search, tag=tag) for search, tag in searches]
        for name, needs in {"top.so": ["libmid.so"], "libmid.so": ["libleaf.so"]}.items()
    } | {"libleaf.so": [library("libleaf.so")]}
    for number in range(120):
        top = tmp_path / str(number)
        for folder in "abcd":
            (top / folder).mkdir(parents=True)
            for name, choices in variants.items():
                if name == "top.so" or chance.random() < 0.6:
                    (top / folder / name).write_bytes(chance.choice(choices))
        path = ":".join(str(top / folder) for folder in chance.sample("abcd", chance.randrange(3)))
        environ = {"LD_LIBRARY_PATH": path}
        ldd = subprocess.run(
            [shutil.which("ldd"), top / "d/top.so"], env=environ, capture_output=True, text=True
        )
        expected = list(map(posixpath.normpath, re.findall(r"=> (/\S+)", ldd.stdout)))
        loader = Loader(LocalFiles(), environ, "x86_64")
        chain = [loader.open(str(top / "d/top.so"))]
        for name in ("libmid.so", "libleaf.so"):
            if not (found := loader.find(name, chain)):
                break
            chain.insert(0, found.binary)
        assert [binary.path for binary in reversed(chain[:-1])] == expected, top
        seen.add(len(expected))
    assert seen == {0, 1, 2}


class ListedFiles:
    """The `Files` of an image that was never unpacked: each binary's path, with what it needs."""

    def __init__(self, needs):
        self._needs = needs

    def real_path(self, path):
        return posixpath.normpath(path)

    def read(self, path):
        return b"ID=debian\n" if path == "/etc/os-release" else b""

    def linking(self, path):
        if (needs := self._needs.get(self.real_path(path))) is None:
            return None
        return Linking(("EM_X86_64", 64), None, {name: set() for name in needs}, set(), None, None)

    def has_gpu_code(self, path):
        return False


def test_an_image_is_judged_by_its_own_files(user, upstream):
    machines.serve(upstream)
    machines.settings(user, ["torch"])("lock")
    module = f"/venv/{MODULE}"
    installation = libraries.Installation(
        files=ListedFiles({module: ["libstdc++.so.6", BOGUS], f"/usr/lib64/{BOGUS}": []}),
        lock=read_lock(user.lock_folder()),
        python="/venv/bin/python",
        contents={"torch": [module]},
        environ={},
    )
    survey = libraries.Surveyor(installation, allowed=()).survey()
    assert survey.missing == {"torch": {"libstdc++.so.6"}}  # though this machine has it
    assert libraries.check_libraries(survey, installation).commands == [
        "sudo apt install libstdc++6"
    ]


@pytest.mark.pypi
@pytest.mark.slow
def test_real_cupy_lacks_what_ldd_says(user):
    user.env |= tools.real_index()
    user.settings(["cupy-rocm-7-0==14.2.0"], index="none", rocm="7.0")("lock")
    venv = user.root / user("sync").stdout.strip()
    ldd = user.sh("ldd", *venv.glob("lib/*/site-packages/cupy*/**/*.so")).stdout
    lacking = set(re.findall(r"(\S+) => not found", ldd))
    tools.need(HIP in lacking, "a machine without ROCm 7", see="docs/doctor.md")
    assert set(re.findall(r"lib\S+\.so\.\d+", Report(user)["libraries"])) == lacking


def test_the_manual_shows_real_output(user, upstream, root):
    synced(user, upstream, bundling(), arch="gfx1100")
    on_machine(user, [IGPU, RX_7900], groups=(), files={f"opt/rocm/lib/{HIP}": library(HIP)})
    shown = user("doctor", env={"LD_LIBRARY_PATH": "/opt/rocm/lib"}, status=1).stdout

    def on_any_system(text):
        return re.sub(r"(rocmlock|glibc|python) +[\d.]+", r"\1", text)

    [block] = tools.blocks("doctor.md")
    assert on_any_system(block) == on_any_system(f"$ rocmlock doctor\n{shown}")
