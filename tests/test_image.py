"""`rocmlock image`: what it sends, what it refuses, and what reads its result."""

import json
import shutil
import sys
import threading

import pytest

from tests.support import builds, engines, images, projects, pythons, registries, tools
from tests.support.engines import BASE_ARCHIVE
from tests.support.images import LIB, image, library, saved_image, system
from tests.support.registries import docker_login
from tests.support.user import TARGET, days_ago, flip_byte
from tests.support.wheels import wheel

QUICK = "--no-compile-bytecode"
LARGE = 17_000_000
SITE = "opt/rocmlock/venv/lib/python3.11/site-packages"
WITH_PIP = {"usr/lib/python3/dist-packages/pip/__main__.py": b""}


@pytest.fixture
def push(user, registry):
    """Locks with a base, and then gives a function that pushes and returns the uploaded blobs."""
    user.base = registry.put("base:1", image(system() | WITH_PIP))

    def run(*flags):
        registry.log.clear()
        before = set(registry.blobs["app"])
        done = user("image", "--push", f"{registry.host}/app:1", QUICK, *flags)
        assert done.stdout == images.digest(registry.manifests["app"]["1"]) + "\n"
        assert registry.log[-1].path == "/v2/app/manifests/1" and "warning" not in done.stderr
        return registry.blobs["app"].keys() - before

    return run


def test_a_push_sends_only_what_the_registry_lacks(
    user, new_user, upstream, nightly, registry, push
):
    upstream.pypi.add(wheel("large", "1", padding=LARGE))
    user.settings(["torch", "torchvision", "large"], base_image=user.base)(
        "lock", "--night", "20241113"
    )
    upstream.pypi.delete("")
    push()
    assert LARGE < registry.moved("PATCH") < LARGE + 100_000
    assert (
        len([call for call in registry.log if call.method == "PATCH"])
        == len(registry.blobs["app"]) - 1
    )

    flip_byte(user.mirrored("large-*"))  # reading it would fail
    assert push() == set() and registry.moved("PATCH") == 0
    assert {call.method for call in registry.log[:-1] if call.path != "/v2/"} == {"HEAD"}

    user("lock", "--night", "20241114")
    assert len(push()) == 3  # the stack, the lock's folder, and the configuration
    manifest = json.loads(registry.manifests["app"]["1"])
    config = json.loads(registry.blobs["app"][manifest["config"]["digest"]])
    labels = config["config"]["Labels"]
    assert (labels["rocmlock.target"], labels["rocmlock.night"]) == (TARGET, "2024-11-14")
    assert f"# lock: {labels['rocmlock.lock']}" in user.read(f"locks/{TARGET}/requirements.txt")

    notes = set(user.mirror.glob("images/*/*"))
    user.commit()
    days_ago(user, -90)("mirror", "gc", "--keep-days", "1", "--delete")
    assert set() < set(user.mirror.glob("images/*/*")) < notes
    flip_byte(user.mirrored("large-*"))
    for note in user.mirror.glob("images/*/*"):
        flip_byte(note)
    assert push() == set()


@pytest.mark.slow
def test_a_push_that_is_killed_goes_on_and_moves_no_tag(user, upstream, registry, push):
    upstream.pypi.add(wheel("large", "1", padding=LARGE))
    registry.auth = "token"
    docker_login(user.home, registry.host)
    user.settings(["large"], index="none", base_image=user.base)("lock")
    was_cut, may_end = threading.Event(), threading.Event()

    def cut_then_stall(call):
        if was_cut.is_set():
            call.status = 503
            may_end.set()
        elif call.method == "PATCH":
            call.cut_at = 10_000_000
            was_cut.set()

    registry.hook = cut_then_stall
    first = user.start("image", "--push", f"{registry.host}/app:1", QUICK)
    assert may_end.wait(120)
    with first:
        first.kill_all()
    assert "1" not in registry.manifests["app"]

    registry.hook = lambda call: call.method == "GET" and "uploads" in call.path and expire()
    expired = []

    def expire():
        if not expired:
            expired.append(registry.tokens.clear())

    push()
    assert expired and registry.moved("PATCH") < LARGE - 9_900_000


@pytest.mark.slow
def test_a_base_must_have_the_python_and_the_libraries(user, upstream, registry):
    needs = {
        "torch/_C.cpython-311-x86_64-linux-gnu.so": library(None, ["libatomic.so.1", "libc.so.6"])
    }
    upstream.pytorch("6.2").add(builds.torch("2.6.0.dev20241113+rocm6.2", more=needs))
    debian = {"etc/os-release": b"ID=debian\n"}

    def locked_on(files, **keys):
        made = image(files)
        base = registry.put(f"base:{made.digest[7:15]}", made)
        user.settings(["torch"], base_image=base, **keys)("lock")
        return "image", "--push", f"{registry.host}/app:1", QUICK

    error = user.fails(*locked_on(system(python="3.12")))
    assert "has no Python 3.11" in error and "it has 3.12" in error and "interpreter" in error
    error = user.fails(*locked_on(system() | debian))
    assert "torch needs libatomic.so.1" in error and "apt install libatomic1" in error
    error = user.fails(
        *locked_on(system() | {"opt/rocmlock/venv/bin/python": "-> /usr/bin/python3"})
    )
    assert "has /opt/rocmlock/venv already" in error
    assert "rocmlock dockerfile" in user.fails(*locked_on(system(), provided=["numpy"]))
    assert not registry.blobs["app"]

    mounted = locked_on(system() | debian, allow_missing_libraries="libatomic.so.1")
    assert "the base has no pip" in user(*mounted).stderr
    command = locked_on(system() | {f"{LIB}/libatomic.so.1": library("libatomic.so.1")})
    user(*command)
    assert "give --no-compile-bytecode" in user.fails(*command[:-1])


def test_a_base_may_not_put_its_own_stack_first(user, upstream, registry):
    own = {
        "torch/_C.cpython-311-x86_64-linux-gnu.so": library(None, ["libamdhip64.so"]),
        "torch/lib/libamdhip64.so": library("libamdhip64.so"),
    }
    upstream.pytorch("6.2").add(builds.torch("2.6.0.dev20241113+rocm6.2", more=own))
    theirs = {f"opt/{path}": content for path, content in own.items()}
    environ = {"Env": ["LD_LIBRARY_PATH=/opt/torch/lib", "PYTHONPATH=/opt"]}
    base = registry.put("base:1", image(system() | theirs, config=environ))
    command, env = ("image", "--output", "x.tar", QUICK), {}
    user.settings(["torch"], base_image=base)("lock")
    for variable in ("LD_LIBRARY_PATH", "PYTHONPATH"):
        assert f"set {variable} in `env` without" in user.fails(*command)
        env[variable] = ""
        user.settings(["torch"], base_image=base, env=env)
    user(*command)


def test_a_base_that_cannot_say_its_patch_release(user, upstream):
    upstream.pypi.add(wheel("a", "1"))
    user.write("base.tar", image().oci_archive())
    keys, command = {"index": "none", "base_image": "oci-archive:base.tar"}, ("--output", "x.tar")
    user.settings(["a"], python="3.11.2", **keys)("lock")
    assert 'set python = "3.11"' in user.fails("image", *command, QUICK)
    user.settings(["a"], **keys)("lock")
    user("image", *command, QUICK)


def test_what_else_is_refused(user, upstream):
    upstream.pypi.add(wheel("a", "1"), wheel("sly", "1", files={".wh.a": ""}))
    user.settings(["a"], index="none")("lock")
    assert "choose --push" in user("image", status=2).stderr
    assert 'base-image = "python:3.11-slim"' in user.fails("image", "--output", "x.tar")
    assert "takes a tag" in user.fails(
        "image", "--push", f"localhost/a@sha256:{'0' * 64}", status=2
    )
    assert "is not an archive that" in user.fails("image", "--output", "rocmlock.toml")
    user.write("base.tar", image().oci_archive())
    assert "is not an archive that" in user.fails("image", "--output", "base.tar")
    user.settings(["a", "sly"], index="none", base_image="oci-archive:base.tar")("lock")
    assert "'.wh.a' would land outside" in user.fails("image", "--output", "x.tar", QUICK)
    assert not list(user.root.glob("*x.tar")) + list(user.root.glob(".tmp*"))


def test_groups_variables_and_a_base_whose_opt_is_a_link(user, upstream):
    projects.publish(upstream, "six 1.17", "pytest 9")
    user.write("pyproject.toml", '[dependency-groups]\ntest = ["pytest"]')
    environ = {"Env": ["PATH=/bin", "UV_SYSTEM_PYTHON=1", "KEPT=1"], "Cmd": ["sh"], "User": "me"}
    user.write(
        "base.tar",
        image(system() | {"var/opt": None, "opt": "-> var/opt"}, config=environ).oci_archive(),
    )
    keys = {
        "groups": "test",
        "env": {"WHERE": "{site-packages}"},
        "base_image": "oci-archive:base.tar",
    }
    user.settings(["six"], index="none", **keys)("lock")
    for flags, expected in (([], {"six"}), (["--group", "test"], {"six", "pytest"})):
        user("image", "--output", "image.tar", QUICK, *flags)
        config = images.unpack_image(
            user, user.root / "image.tar", root := user.home / str(len(flags))
        )
        assert {
            path.name for path in (root / "var" / SITE).glob("*[a-z]") if path.suffix == ""
        } == expected
    found = dict(pair.split("=", 1) for pair in config["config"]["Env"])
    assert (found["PATH"], found["WHERE"]) == ("/opt/rocmlock/venv/bin:/bin", f"/{SITE}")
    assert found["KEPT"] == "1" and "UV_SYSTEM_PYTHON" not in found
    assert (config["config"]["Cmd"], config["config"]["User"]) == (["sh"], "me")


@pytest.fixture
def on_debian(user, upstream, nightly):
    """A project with torch, a script and its own folder, locked on a real base."""
    tools.need(BASE_ARCHIVE.exists(), "the base image")
    files = {
        "tool.py": "def main(): print('ran')",
        "tool-1.dist-info/entry_points.txt": "[console_scripts]\ntool = tool:main",
    }
    upstream.pypi.add(projects.backend(), wheel("tool", "1", files=files))
    user.write_all(projects.project("app", ["torch", "tool"]))
    user.settings(["-e ."], base_image=f"docker-archive:{BASE_ARCHIVE}")("lock")
    return user


@pytest.mark.images
@pytest.mark.parametrize("store", ["docker", pytest.param("containerd", marks=pytest.mark.long)])
def test_docker_pulls_it_and_builds_on_it(on_debian, tmp_path, store):
    user = on_debian
    cuda = builds.torch("2.9.0", mark="cuda")
    user.write(cuda.filename, cuda.data)
    steps = [
        "pip install --no-index --no-deps -e . && pip check && tool",
        "python -v -c 'import app, torch' 2>&1 | grep 'code object from .*torch/__pycache__'",
        f"! pip install --no-index {cuda.filename}",
        f"pip uninstall -y tool && ! ls /{SITE}/*tool* /{SITE}/__pycache__/tool* /opt/rocmlock/venv/bin/tool",
    ]
    with (
        engines.private_docker(tmp_path, containerd_store=store == "containerd") as docker,
        docker.network(),
        registries.real_registry(tmp_path / "registry") as registry,
    ):
        registry.admit(user)
        user.prefix = ["env"]  # a fork would be on the first loopback
        name = f"{registry.host}/team/app"
        digest = user("image", "--push", f"{name}:1", "--offline").stdout.strip()
        docker.run(user, "--config", user.home / ".docker", "pull", f"{name}@{digest}")
        docker.run(user, "tag", f"{name}@{digest}", "localhost/pulled")
        user.write(
            "Dockerfile", "FROM localhost/pulled\nCOPY . .\n" + "".join(f"RUN {s}\n" for s in steps)
        )
        status, log = docker.build(user, [])
        assert status == 0, log

        done = user("image", "--output", "../image.tar", "--offline")
        loaded = docker.run(user, "load", "-i", "../image.tar").stdout.split()[-1]
        assert done.stdout.strip() == digest and f"loads as {loaded} " in done.stderr
        assert (
            docker.run(user, "run", "--rm", "--network=none", "--user=1000", loaded, "tool").stdout
            == "ran\n"
        )


@pytest.mark.images
def test_buildah_skopeo_and_apptainer_read_the_archive(on_debian, buildah, tmp_path):
    user = on_debian
    digest = user("image", "--output", "image.tar").stdout.strip()
    assert (
        json.loads(registries.skopeo(user, "inspect", "oci-archive:image.tar"))["Digest"] == digest
    )
    user.write("Dockerfile", "FROM oci-archive:image.tar\nRUN tool && pip check")
    status, log = engines.Buildah(tmp_path).build(user, [])
    assert status == 0, log
    user.sh(
        registries.reader("apptainer"), "build", "--sandbox", "sandbox", "oci-archive:image.tar"
    )
    images.unpack_image(user, user.root / "image.tar", user.home / "root")
    expected = images.tree(user.home / "root/opt/rocmlock")
    assert images.tree(user.root / "sandbox/opt/rocmlock") == expected and len(expected) > 30


@pytest.mark.images
def test_the_digest_is_the_same_for_another_user_umask_and_python(on_debian, new_user, root):
    """The second user's rocmlock runs on another build of Python, and has a mirror of its own."""
    other = new_user().checks_out(on_debian)
    python = next(p for p in ("/usr/bin/python3.11", tools.python("3.12")) if shutil.which(p))
    site = next(path for path in sys.path if path.endswith("site-packages"))
    other.env["PYTHONPATH"] += f":{tools.ROOT}:{site}"
    other.prefix = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
    command = "image", "--output", "image.tar"
    done = other.sh(python, "-m", "rocmlock", *command, umask=0o077, env={"TZ": "Asia/Tokyo"})
    assert done.stdout == on_debian(*command).stdout
    assert saved_image(other.root / "image.tar") == saved_image(on_debian.root / "image.tar")


@pytest.mark.images
def test_a_patch_release_of_python_is_checked_in_the_base(on_debian):
    base = f"docker-archive:{BASE_ARCHIVE}"
    on_debian.settings(["tool"], base_image=base, python="3.11.99", name="x")("lock")
    assert "has no Python 3.11.99\n  it has 3.11.2" in on_debian.fails(
        "image", "--output", "x.tar", QUICK
    )


@pytest.mark.images
def test_a_locked_python_is_the_images(on_debian, real_python, buildah, tmp_path):
    user, archive = on_debian, real_python
    user.write_all(projects.project("app", ["tool"]))
    keys = {"interpreter": archive.url, "base_image": f"docker-archive:{BASE_ARCHIVE}"}
    pythons.serve(user, archive).settings(["-e ."], python=archive.version, **keys)("lock")
    user("image", "--output", "image.tar")
    steps = [
        f"python -V | grep {archive.version} && tool",
        "python -Bv -c 'import json' 2>&1 | grep 'code object from ./opt/rocmlock/python/.*/json/__pycache__'",
        "pip install --no-index --no-deps -e . && pip check",
    ]
    user.write(
        "Dockerfile",
        "FROM oci-archive:image.tar\nCOPY . .\n" + "".join(f"RUN {s}\n" for s in steps),
    )
    status, log = engines.Buildah(tmp_path).build(user, [])
    assert status == 0, log
