"""What a change to the lock rebuilds, and that two machines build the same layers."""

import shutil
import signal
from contextlib import nullcontext

import pytest
from uv import find_uv_bin

from tests.support import builds, engines, projects, tools
from tests.support.user import finish
from tests.support.wheels import wheel

FIRST, SECOND = "20260901", "20260902"
#: Where each RUN stands among the image's layers.
SDK, TORCH = 2, 4


@pytest.fixture
def slim(user, upstream):
    """A user with a lock of the slim packaging, in which the SDK and torch are most of the bytes."""
    index = builds.slim(upstream, [FIRST])
    size = {"padding": 3_000_000}
    index.add(wheel("rocm-sdk-core", f"7.14.0a{FIRST}", tag="py3-none-linux_x86_64", **size))
    needs = ["rocm[device-all,libraries]==7.14.*", "triton-rocm", "filelock"]
    for night in (FIRST, SECOND):
        index.add(builds.torch(f"2.14.0.dev{night}+rocm7.14", needs, **size))
    # Like many, it requires torch. That must not change torch's layer.
    upstream.pypi.add(wheel("einops", "0.8", ["torch"], padding=50_000))
    user.write(".dockerignore", ".rocmlock\n")
    user.settings(["torch"], rocm="7.14")("lock", "--night", FIRST)
    return user


@pytest.fixture
def with_cache(engine, tmp_path):
    """The engine. buildah gets a store of its own, so that no earlier run is in its cache."""
    return engines.Buildah(tmp_path) if isinstance(engine, engines.Buildah) else engine


def write_dockerfile(user, *flags):
    user.write("Dockerfile", "FROM localhost/base\n" + user("dockerfile", *flags).stdout)


def check_rebuilds(user, build):
    """Add a package and then move the night. `build` returns the layers' sizes by digest."""
    first = build()
    user.settings(["torch", "einops"], rocm="7.14")("lock")
    second = build()
    rebuilt = sum(size for digest, size in second.items() if digest not in first)
    assert 50_000 < rebuilt < 0.05 * sum(second.values())

    user("lock", "--night", SECOND)
    assert SECOND in user.pins()["torch"] and FIRST in user.pins()["rocm-sdk-core"]
    third = build()
    sdk, torch = list(third)[SDK], list(third)[TORCH]
    assert sdk in first and torch not in second
    assert third[sdk] > 3_000_000 and third[torch] > 3_000_000
    assert sum(third.values()) < 6_600_000, "a wheel stayed in a layer"
    return third


def test_a_change_rebuilds_only_its_layer_and_those_after(slim, with_cache):
    write_dockerfile(slim)
    last = check_rebuilds(slim, lambda: with_cache.layers(slim, slim.wheels_context()))

    # The same wheels, fetched under another umask.
    shutil.rmtree(slim.root / ".rocmlock")
    slim.mirror.chmod(0o2775)
    slim("fetch", umask=0o077)
    assert with_cache.layers(slim, slim.wheels_context()) == last


def test_the_same_holds_from_a_mirror_over_http(slim, with_cache):
    slim.prefix = list(with_cache.beside)
    with slim.start("mirror", "serve", "--port", "0") as server:
        slim.prefix = []
        write_dockerfile(slim, "--mirror-url", server.stdout.readline().strip())
        check_rebuilds(slim, lambda: with_cache.layers(slim, [], network=True))
        server.send_signal(signal.SIGINT)
        assert finish(server) == 0


# Docker is the second builder here: it needs two daemons, and takes three times as long.
@pytest.mark.images
@pytest.mark.parametrize("name", ["buildah", pytest.param("docker", marks=pytest.mark.long)])
def test_two_machines_build_the_same_layers(slim, new_user, upstream, name):
    upstream.pypi.add(projects.setuptools())  # hundreds of real modules for pip to compile
    slim.settings(["torch", "setuptools"], rocm="7.14")("lock")
    shutil.copy(find_uv_bin(), slim.root / "uv")
    lines = [slim("dockerfile", "--installer", tool).stdout for tool in ("pip", "uv")]
    slim.write("Dockerfile", "FROM localhost/base\n" + "COPY --chmod=755 uv /bin/\n".join(lines))
    other = new_user()
    other.sh("cp", "-r", "--no-preserve=all", f"{slim.root}/.", ".", umask=0o002)
    shutil.rmtree(other.root / ".rocmlock")
    other.env["ROCMLOCK_MIRROR"] = str(slim.mirror)

    def digests(user):
        with (
            engines.private_docker(user.home, containerd_store=True)
            if name == "docker"
            else nullcontext(engines.Buildah(user.home))
        ) as engine:
            return engine.reproducible_digests(user, user.wheels_context())

    first = digests(slim)
    assert len(set(first)) >= 12 and digests(other) == first


def test_docker_is_sent_each_wheel_once(slim, docker):
    write_dockerfile(slim)
    flags = "--progress=plain", "--no-cache", "--network=none", "--output=type=cacheonly"
    log = docker.run(slim, "build", *flags, *slim.wheels_context(), ".").stderr
    wheels = sum(path.stat().st_size for path in slim.root.glob(".rocmlock/*/wheels/*.whl"))
    assert 0 < engines.bytes_sent(log, "rocmlock-wheels") < 1.05 * wheels, log


@pytest.mark.slow
def test_the_wheel_folder_stays_flat_and_its_layers_follow_the_lock(slim):
    folder = slim.root / slim("fetch").stdout.strip()
    slim("lock", "--night", SECOND)
    slim("sync")
    flat = {path.name: path for path in folder.glob("[!.]*")}
    assert set(flat) == {package["wheels"][0]["name"] for package in slim.packages().values()}
    linked = list(folder.glob(".layers/*/*"))
    assert len(linked) == len(flat) and all(path.samefile(flat[path.name]) for path in linked)
    layer_of = {path.name.split("-")[0]: path.parent.name for path in linked}
    assert layer_of == {
        **dict.fromkeys(["rocm", "rocm_sdk_core", "rocm_sdk_libraries"], "sdk"),
        "rocm_sdk_device_gfx942": "sdk",
        **dict.fromkeys(["torch", "triton", "triton_rocm"], "torch"),
        "filelock": "rest",
    }


def test_compose_and_bake_as_the_docs_show(user, upstream, docker):
    builds.slim(upstream, [FIRST], "10.1")
    user.settings(rocm="10.1")("lock")
    user("fetch")
    write_dockerfile(user)
    user.write("Dockerfile", user.read("Dockerfile") + "RUN pip list --format=freeze\n")
    user.write("compose.yaml", *tools.blocks("docker.md", "yaml"))
    user.write("docker-bake.hcl", *tools.blocks("docker.md", "hcl"))
    for command in (
        "compose --progress=plain build",
        "buildx bake --progress=plain -f docker-bake.hcl",
    ):
        done = docker.run(user, *command.split(), "--no-cache", "app")
        assert f"torch==2.14.0.dev{FIRST}+rocm10.1" in done.stdout + done.stderr


@pytest.mark.pypi
def test_the_real_cupy_wheel_installs_with_no_network(user, docker):
    user.env |= tools.real_index()
    user.settings(["cupy-rocm-7-0==14.2.0"], index="none", rocm="7.0")("lock")
    user.engine = docker
    log = user.build(after="RUN pip check && pip list --format=freeze")
    assert "No broken requirements found" in log and "cupy-rocm-7-0==14.2.0" in log
