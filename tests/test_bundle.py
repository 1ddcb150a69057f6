"""Across an air gap, and files of format 1 that every later version must open."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.builds import slim
from tests.support.bundles import rewritten
from tests.support.user import TARGET
from tests.support.wheels import wheel

FORMAT_1 = Path(__file__).with_name("fixtures") / "format-1"


def test_inside_the_air_gap(user, new_user, upstream, buildah):
    slim(upstream, ["20260901"])
    user.settings(rocm="7.14")("lock")
    user("bundle", "create", user.home / "b.tar")
    inside = new_user().settings(rocm="7.14")
    inside.prefix = ["unshare", "-n"]
    inside.sh("sh", "-c", f"cat {user.home}/b.tar | rocmlock bundle import -")
    assert inside.lock_bytes() == user.lock_bytes()
    assert inside.python("import torchvision, rocm_sdk; print('ok')") == "ok"
    assert "No broken requirements" in inside.build(after="RUN pip check")
    pins = user.pins()
    del pins["torchvision"]
    assert inside.settings(["torch"], rocm="7.14").lock("--offline") == pins
    shutil.rmtree(inside.root / "locks")
    assert inside.lock("--offline") == pins
    inside("mirror", "verify")


def test_tar_and_pip_are_enough(user, new_user, nightly):
    user.settings()("lock")
    plain = new_user()
    user.sh("sh", "-c", f"rocmlock bundle create - | tar -x -C {plain.root}")
    plain.sh("uv", "venv", "--python", sys.executable, "env")
    options = ["--no-index", "--require-hashes", "--find-links", f".rocmlock/{TARGET}/wheels"]
    plain.sh(
        "pip", "--python", "env", "install", *options, "-r", f"locks/{TARGET}/requirements.txt"
    )
    plain.sh("env/bin/python", "-c", "import torchvision")


def test_tar_and_an_image_builder_are_enough(user, new_user, nightly, engine):
    lines = user.settings()("dockerfile").stdout
    user("lock")
    plain = new_user()
    plain.engine = engine
    user.sh("sh", "-c", f"rocmlock bundle create - | tar -x -C {plain.root}")
    options = ["--build-context", f"rocmlock-wheels=.rocmlock/{TARGET}/wheels"]
    assert "Successfully installed filelock" in plain.build(lines=lines, options=options)


@pytest.fixture
def locked(user, upstream):
    upstream.pypi.add(wheel("a", "1"))
    user.settings(["a"], index="none")("lock")
    return user


def is_bundle(user, name):
    return user.sh("tar", "-tf", name).stdout.startswith("rocmlock-bundle.json\n")


@pytest.mark.parametrize(
    "make",
    [
        "tar -czf data.tar.gz locks",
        "tar -cf data.tar.gz -T /dev/null",
        "tar -czf - locks | head -c 30 > data.tar.gz",
        "tar -cf real.tar locks && ln -s real.tar data.tar.gz",
        "echo notes > data.tar.gz",
    ],
)
def test_create_replaces_nothing_but_a_bundle(locked, make):
    locked.sh("sh", "-c", make)
    before = (path := locked.root / "data.tar.gz").read_bytes()
    error = locked.fails("bundle", "create", "data.tar.gz", status=2)
    assert "is not a bundle" in error and "delete it" in error and path.read_bytes() == before
    path.unlink()
    locked("bundle", "create", "data.tar.gz")
    assert is_bundle(locked, "data.tar.gz")


def test_create_writes_through_a_symlink_and_keeps_the_mode(locked):
    link, real = locked.root / "latest.tar", locked.home / "real.tar"
    link.symlink_to(real)
    locked("bundle", "create", link)
    real.chmod(0o600)
    os.truncate(real, 5000)
    locked("bundle", "create", link)
    assert link.is_symlink() and is_bundle(locked, real) and real.stat().st_mode & 0o777 == 0o600

    before = real.read_bytes()
    locked.fails("bundle", "create", link, "--since", "nowhere")
    assert real.read_bytes() == before


@pytest.mark.parametrize(
    "script",
    [
        "mkfifo pipe; cat pipe > b.tar & rocmlock bundle create pipe; test -p pipe; wait",
        # A link of the test's own stands for /dev/stdout, which a fault here would replace.
        "ln -s /proc/self/fd/1 stdout; rocmlock bundle create stdout | cat > b.tar",
        "ln -s /proc/self/fd/1 stdout; rocmlock bundle create stdout > b.tar",
        "touch b.tar; ln b.tar open; rocmlock bundle create /dev/fd/3 3> open",
    ],
)
def test_create_writes_into_what_is_open_or_a_pipe(locked, script):
    locked.sh("sh", "-ec", script)
    assert is_bundle(locked, "b.tar") and b"wrote " not in (locked.root / "b.tar").read_bytes()


def test_create_leaves_a_device_in_place(locked, root):
    locked.sh("mknod", "null", "c", "1", "3")
    locked("bundle", "create", "null")
    assert (locked.root / "null").is_char_device()


def test_create_makes_no_folder(locked):
    assert "No such file or directory: typo/b.tar" in locked.fails("bundle", "create", "typo/b.tar")
    assert not (locked.root / "typo").exists()


def test_locks_that_sync_would_not_use_are_imported_only_on_request(user):
    for settings in ({"rocm": "6.2"}, {"rocm": "7.14", "constraints": ["filelock<3"]}):
        command = "bundle", "import", FORMAT_1 / "bundle.tar"
        error = user.settings(**settings).fails(*command)
        assert "do not fit" in error and "--keep-settings" in error and not user.lock_bytes()
    user(*command, "--keep-settings")
    assert user.lock_bytes()


def test_an_import_is_undone_if_a_file_that_it_lacks_would_outdate_its_locks(locked, new_user):
    locked.write("lists/a.txt", "a\n")
    locked.settings(["-r lists/*.txt"], index="none")("lock")
    locked("bundle", "create", "b.tar")
    inside = new_user().settings(["a"], index="none")
    stray, before = inside.write("lists/old.txt", "b\n"), inside.read("rocmlock.toml")
    command = "bundle", "import", locked.root / "b.tar", "--overwrite"
    error = inside.fails(*command)
    assert "lists/old.txt" in error and "hint: delete the files" in error
    assert inside.read("rocmlock.toml") == before and list(stray.parent.iterdir()) == [stray]
    stray.unlink()
    inside(*command)
    assert inside.installed("--offline") == {"a"}


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: b"junk" * 999, "damaged"),
        (lambda data: rewritten(data, lambda m: m[:-1]), "it ends before files/"),
        (
            lambda data: rewritten(data, lambda m: [*m[:-1], (m[-1][0], b"x")]),
            "does not have its hash",
        ),
        (
            lambda data: rewritten(data, lambda m: [*m, ("../escape", b"")]),
            "does not list '../escape'",
        ),
        (lambda data: rewritten(data, lambda m: m[1:]), "not a rocmlock bundle"),
        (
            lambda data: rewritten(data, lambda m: [(m[0][0], json.dumps({"format": 4}).encode())]),
            "bundle format 4",
        ),
    ],
)
def test_a_bad_bundle_writes_no_lock(user, damage, said):
    user.settings().write("b.tar", damage((FORMAT_1 / "bundle.tar").read_bytes()))
    assert said in user.fails("bundle", "import", "b.tar")
    assert not user.lock_bytes() and not user.mirror.exists()
    assert not list(user.home.parent.rglob("escape"))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["mirror", "bundle"])
@pytest.mark.parametrize("number", [1, 2, 3])
def test_every_format_still_opens(user, upstream, source, number):
    sample = FORMAT_1.with_name(f"format-{number}")
    shutil.copytree(sample / "project", user.root, dirs_exist_ok=True)
    before = user.lock_bytes()
    if source == "mirror":
        shutil.copytree(sample / "mirror", user.mirror)
    else:
        shutil.rmtree(user.root / "locks")
        user("bundle", "import", sample / "bundle.tar")
    user("lock", "--check")
    assert user.json("mirror", "verify", "--offline")["faults"] == []
    assert [lock["pinned"] for lock in user.json("mirror", "list")["locks"]] == [source == "mirror"]
    assert user.python("import torchvision, rocm_sdk, triton; print(triton.NAME)") == "triton-rocm"
    for generated in ("rocm-*.whl", "triton-*"):
        user.mirrored(generated).unlink()
    user("lock", "--offline")
    user("lock", "--offline", "--upgrade")
    kept = {name: data for name, data in before.items() if "preflight" not in name}
    assert user.lock_bytes().items() >= kept.items() and upstream.log == []


def test_the_small_bundle_of_format_2_still_opens(user):
    sample = FORMAT_1.with_name("format-2")
    assert "leaves out files" in user.fails("bundle", "import", sample / "small-bundle.tar")
    user("bundle", "import", sample / "bundle.tar")
    user("bundle", "import", sample / "small-bundle.tar", "--overwrite")
    assert user.python("import torchvision, six; print('ok')", "--offline") == "ok"
