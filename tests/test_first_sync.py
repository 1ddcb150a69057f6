"""A new environment leaves the hashing to its installer, and still never gets wrong bytes."""

import fcntl
import shutil
import zipfile

import pytest

from tests.support.user import TARGET, finish, flip_byte, wait_for
from tests.support.wheels import wheel

WORK = f".rocmlock/{TARGET}"


@pytest.fixture
def file(user, upstream):
    upstream.pypi.add(file := wheel("a", "1", padding=100_000), wheel("b", "1"))
    user.settings(["a", "b"], index="none")("lock")
    return file


def damage(path, place):
    """Change one bit. No CRC covers the time in a member's header or in the directory."""
    data = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        offsets = {"header": 10, "member": len(data) // 2, "directory": archive.start_dir + 12}
    data[offsets[place]] ^= 1
    path.chmod(0o644)
    path.write_bytes(data)


def fetched(user):
    return {path.read_bytes() for path in (user.root / WORK / "wheels").rglob("a-1-*.whl")}


@pytest.mark.parametrize(
    ("installer", "place"),
    [("uv", "header"), ("uv", "member"), ("uv", "directory"), ("pip", "directory")],
)
def test_a_damaged_file_is_replaced_and_the_mirror_repaired(user, file, installer, place):
    damage(user.mirrored("a-*"), place)
    said = user("sync", "--installer", installer).stderr
    assert f"{file.filename} is damaged" in said and "cannot read" not in said
    assert fetched(user) == {user.mirrored("a-*").read_bytes()} == {file.data}
    user.sh(f"{WORK}/venv/bin/python", "-c", "import a, b")
    assert user("sync").stderr == ""


@pytest.mark.parametrize("is_unpacked", [False, True])
def test_with_no_other_copy_nothing_is_left_of_a_damaged_file(user, file, is_unpacked):
    if is_unpacked:
        user("sync")
        shutil.rmtree(user.root / ".rocmlock")
    damage(user.mirrored("a-*"), "directory")
    assert "is damaged in the mirror" in user.fails("sync", "--offline")
    assert not (user.root / WORK / "venv").exists()
    assert fetched(user) == set()


def test_a_file_that_no_installer_has_seen_is_not_trusted_later(user, file):
    damage(user.mirrored("a-*"), "directory")
    # uv needs a temporary folder, and its failure shows only once the wheels have been linked.
    assert "uv venv failed" in user.fails("sync", env={"TMPDIR": "/dev/null"})
    assert fetched(user) == {user.mirrored("a-*").read_bytes()} != {file.data}
    user("fetch")
    assert fetched(user) == {file.data}


def test_a_mirror_restored_with_its_times_reaches_the_image_layers(user, file):
    mirrored = user.mirrored("a-*")
    backup = shutil.copy2(mirrored, user.home / "backup")
    flip_byte(mirrored)
    user.fails("sync", env={"TMPDIR": "/dev/null"})
    backup.replace(mirrored)
    user("fetch")
    assert fetched(user) == {file.data}


def test_an_install_does_not_vouch_for_a_file_that_was_replaced_before_it(user, file):
    user("sync")
    shutil.rmtree(user.root / ".rocmlock")
    [entries] = user.home.rglob("unpacked/entries.json")
    entries.unlink()
    damage(user.mirrored("a-*"), "directory")
    with open(entries.with_name("lock"), "w") as another_install:
        fcntl.flock(another_install, fcntl.LOCK_EX)
        wait_for(sync := user.start("sync"), "waiting for another install")
        # As `fetch` does when the mirror is read-only.
        user.write("good", file.data).replace(user.root / WORK / "wheels" / file.filename)
    assert finish(sync) == 0
    shutil.rmtree(user.root / WORK / "wheels")
    user("fetch")
    assert fetched(user) == {file.data}
