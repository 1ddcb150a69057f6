"""The parts `image`, `cuda_image` and `huge_image`: from mirrored wheels to a pushed image."""

import os
import shlex
import shutil
import zipfile

import psutil

from tests.benchmarks.rig import MB, median, report, timed, torch_on_disk
from tests.support import engines, registries, tools
from tests.support.user import User
from tests.support.wheels import ARCHS, bundle, elf_ends

TORCH = "torch==2.14.1"
NVIDIA = """cuda-toolkit cuda-bindings nvidia-cudnn-cu13 nvidia-cusparselt-cu13
nvidia-nccl-cu13 nvidia-nvshmem-cu13 triton"""
BASE = f"docker-archive:{engines.BASE_ARCHIVE}"
COMPUTE = "import torch; print(int((torch.ones(3, 3) @ torch.ones(3, 3)).sum()))"


def daemon_seconds():
    """The processor time of Docker's daemon and of all that it has started, if one is running."""
    daemons = (p for p in psutil.Process().children(recursive=True) if p.name() == "dockerd")
    return sum(sum(p.cpu_times()[:4]) for d in daemons for p in (d, *d.children(recursive=True)))


class Measured:
    """A command's time, and its processor time with the daemon's. The registry's is left out."""

    def __init__(self, user, script):
        os.sync()
        before = daemon_seconds()
        run = timed(user, script)
        self.cpu = run.cpu + daemon_seconds() - before
        self.seconds, self.megabytes = run.seconds, run.megabytes

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.cpu:.1f} s of CPU"


def real_project(home, upstream, **more):
    """PyPI's torch, and some everyday packages."""
    user = User(home, upstream)
    user.env |= tools.real_index()
    keys = {"index": "none", "arch": "cuda13.0", "cuda_index": "pypi", "base_image": BASE}
    user.settings([TORCH, "scipy", "pandas", "transformers"], **keys, **more)("lock")
    return user


def image(folder, upstream):
    """Without NVIDIA's libraries, which take Docker and buildah half an hour."""
    keys = {"exclude": NVIDIA.split(), "allow_missing_libraries": "lib*"}
    side_by_side(real_project(folder / "home", upstream, **keys), folder, computes=False)


def cuda_image(folder, upstream):
    side_by_side(real_project(folder / "home", upstream), folder, computes=True)


def side_by_side(user, folder, *, computes):
    size = sum(package["wheels"][0]["size"] for package in user.packages().values())
    print(f"An image of {len(user.pins())} real wheels, {size / 1e9:.1f} GB")
    context, lines = user.wheels_context(), user("dockerfile").stdout
    with (
        engines.private_docker(folder) as docker,
        docker.network(),
        registries.real_registry(folder / "registry") as registry,
    ):
        registry.admit(user)
        cli = shlex.join(map(str, [*docker.command(user.root), "--config", user.home / ".docker"]))
        buildah = shlex.join(map(str, engines.Buildah(folder).command))
        flags = shlex.join([*context, "."])

        def ours(name, *options):
            shutil.rmtree(user.mirror / "images", ignore_errors=True)
            return Measured(
                user, f"rocmlock image --push {registry.host}/{name} {' '.join(options)}"
            )

        def with_docker(name):
            tag = f"{registry.host}/{name}"
            done = Measured(
                user, f"{cli} build -q --network none -t {tag} {flags}; {cli} push -q {tag}"
            )
            user.sh("sh", "-ec", f"{cli} rmi {tag}; {cli} builder prune -af")
            return done

        user.write("Dockerfile", f"FROM localhost/base\nENV PIP_COMPILE=0\n{lines}")
        plain, theirs = ours("plain", "--no-compile-bytecode"), with_docker("docker-plain")
        report("  rocmlock image, without bytecode", f"{plain}, {plain.megabytes:.0f} MB")
        ratio = theirs.cpu / plain.cpu
        report("  docker build and push", f"{theirs}, {ratio:.1f} times the CPU", ratio >= 10)
        tag, login = (
            f"{registry.host}/buildah",
            f"--creds {registries.LOGIN} --cert-dir {registry.ca.parent}",
        )
        build = f"{buildah} bud -q --pull=never --isolation chroot -t {tag} {flags}"
        theirs = Measured(user, f"{build}; {buildah} push -q {login} {tag}")
        user.sh("sh", "-ec", f"{buildah} rmi {tag}")
        ratio = theirs.cpu / plain.cpu
        report("  buildah bud and push", f"{theirs}, {ratio:.1f} times the CPU", ratio >= 7)

        user.write("Dockerfile", f"FROM localhost/base\n{lines}")
        compiled, theirs = ours("compiled"), with_docker("docker-compiled")
        report("  rocmlock image, with bytecode", f"{compiled}, {compiled.megabytes:.0f} MB")
        ratio = theirs.seconds / compiled.seconds
        report("  docker build and push", f"{theirs}, {ratio:.1f} times as long", ratio >= 3)
        again = median(
            timed(user, f"rocmlock image --push {registry.host}/compiled") for _ in range(5)
        )
        report("  nothing changed", f"{again.seconds:.2f} s", again.seconds < 1.5)
        if not computes:
            return

        run = f"{cli} run --rm --network none {registry.host}/compiled"
        done = user.sh("sh", "-ec", f"{run} python -c {shlex.quote(COMPUTE)}; {run} pip check")
        report(
            "  pulled by Docker, torch computes",
            " ".join(done.stdout.split()),
            done.stdout[:3] == "27\n",
        )


def huge_image(folder, upstream):
    """Its largest member is a library, so that the check of libraries reads it too."""
    noise = os.urandom(MB // 2) + bytes(MB // 2)
    head, tail = elf_ends({".text": 4500 * MB, ".hip_fatbin": len(bundle(ARCHS))})
    with zipfile.ZipFile(folder / "body", "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        with archive.open("torch/lib/libtorch_hip.so", "w", force_zip64=True) as member:
            member.writelines([head, *[noise] * 4500, bundle(ARCHS), tail])
        for number in range(15):
            archive.writestr(f"torch/lib/{number}.bin", noise * 100)
    file = torch_on_disk(folder / "body", "2.6.0.dev20241113+rocm6.2")
    (folder / "body").unlink()
    upstream.pytorch("6.2").add(file)
    user = User(folder / "home", upstream).settings(["torch"], base_image=BASE)
    user("lock")
    size = file.data.stat().st_size
    file.data.unlink()
    with registries.real_registry(folder / "registry") as registry:
        registry.admit(user)
        # No file of over 100 MB can be written.
        run = Measured(user, f"ulimit -f 200000; rocmlock image --push {registry.host}/huge")
    what = f"A wheel of {size / 1e9:.1f} GB with a member of 4.5 GB, with no copy"
    report(what, f"{run}, {run.megabytes:.0f} MB of memory", run.megabytes < 250)
