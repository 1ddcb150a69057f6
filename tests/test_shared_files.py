"""Environments, wheel folders and the mirror have files of their own, so a write stays put."""

import os
import shutil
import sys

import pytest

from tests.support import projects
from tests.support.user import TARGET, flip_byte
from tests.support.wheels import wheel

WORK = f".rocmlock/{TARGET}"
LIBRARY = f"{WORK}/venv/lib/python3.11/site-packages/a/lib.so"


@pytest.fixture
def file(user, upstream):
    """A locked wheel. Two of its files have the same bytes, which invites a link between them."""
    files = {"a/__init__.py": "", "a/lib.so": "right", "a/lib.so.1": "right"}
    upstream.pypi.add(file := wheel("a", "1", files=files, padding=100_000), wheel("b", "1"))
    user.settings(["a", "b"], index="none")("lock")
    return file


def hard_linked(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    return [path for path in files if path.stat().st_nlink > 1]


def fetched(user):
    return {path.read_bytes() for path in (user.root / WORK / "wheels").rglob("a-1-*.whl")}


@pytest.mark.parametrize("mode", ["clone", "hardlink", "symlink"])
def test_a_copy_over_an_installed_library_reaches_no_other_project(user, new_user, file, mode):
    user.env["UV_LINK_MODE"] = mode
    other = new_user().checks_out(user)
    other.env = user.env
    user("sync"), other("sync")
    user.sh("cp", user.write("wsl.so", "patched"), LIBRARY)
    assert (user.read(LIBRARY), other.read(LIBRARY)) == ("patched", "right")
    assert hard_linked(user.root / WORK / "venv") == []


@pytest.mark.parametrize("command", ["fetch", "sync"])
def test_a_copy_over_a_fetched_wheel_leaves_the_mirror_alone(user, file, command):
    user(command)
    path = user.root / WORK / "wheels" / file.filename
    path.chmod(0o644)
    user.sh("cp", user.write("patched.whl", "patched"), path)
    assert user.mirrored("a-*").read_bytes() == file.data
    user(command, "--offline")
    assert fetched(user) == {file.data} and hard_linked(user.mirror) == []


def test_a_wheel_folder_shares_nothing_with_the_cache_of_a_remote_mirror(user, new_user, file):
    with user.start("mirror", "serve", "--port", "0") as server:
        other = new_user().checks_out(user)
        other("fetch", "--mirror", server.stdout.readline().strip())
        server.terminate()
    assert list((other.home / ".cache").rglob(file.filename))
    assert hard_linked(other.home / ".cache") == []


def test_a_build_cannot_write_to_the_mirror_through_its_tools(user, upstream):
    projects.publish(upstream)
    tool = f"os.path.dirname(sys.prefix) + '/tools1/{projects.backend().filename}'"
    upstream.pypi.add(projects.source("app", build=f"import os, sys\nopen({tool}, 'r+')"))
    assert "Permission denied" in user.settings(["app"], index="none").fails("lock")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["fetch", "sync"])
def test_wheel_folders_that_were_linked_to_the_mirror_get_copies(user, upstream, file, command):
    projects.publish(upstream)
    user.write_all(projects.project("app")).settings(["a", "-e ."], index="none")("lock")
    user("sync")
    for path in list((user.root / WORK).rglob("*.whl")):
        path.unlink()
        os.link(user.mirrored(path.name), path)
    assert len(hard_linked(user.mirror)) == 2
    user(command, "--offline")
    assert fetched(user) == {file.data} and hard_linked(user.mirror) == []


def test_an_environment_that_was_linked_to_a_cache_is_installed_again(user, file):
    user("sync")
    user.sh("cp", "-al", f"{WORK}/venv/lib", "cache")
    user.write("cache/python3.11/site-packages/a/lib.so", "patched")
    assert "installed 2 packages" in user("sync").stderr
    assert user.read(LIBRARY) == "right"
    assert hard_linked(user.root / LIBRARY.removesuffix("lib.so")) == []
    assert user("sync").stderr == ""


def test_a_damaged_wheel_is_fetched_again_before_it_is_installed(user, file):
    flip_byte(user.mirrored("a-*"))
    assert f"{file.filename} is damaged" in user("sync").stderr
    assert fetched(user) == {user.mirrored("a-*").read_bytes()} == {file.data}
    user.sh(f"{WORK}/venv/bin/python", "-c", "import a, b")


def test_with_no_other_copy_nothing_is_made_from_a_damaged_wheel(user, file):
    user.sh("uv", "venv", "--python", sys.executable, "mine")
    flip_byte(user.mirrored("a-*"))
    for flags in ([], ["--venv", "mine"]):
        assert "is damaged in the mirror" in user.fails("sync", "--offline", *flags)
    assert not (user.root / WORK / "venv").exists() and fetched(user) == set()
    assert not list(user.root.glob("mine/lib/*/site-packages/*.dist-info"))


def test_two_wheels_of_one_name_are_told_apart(user, upstream):
    locks = {}
    for mark in ("first", "other"):
        upstream.pypi.delete("a-1")
        upstream.pypi.add(wheel("a", "1", mark=mark))
        shutil.rmtree(user.root / "locks", ignore_errors=True)
        user.settings(["a"], index="none")("lock")
        locks[mark] = user.lock_bytes()
    for mark in ("first", "other", "first"):
        assert user.write_all(locks[mark]).python("import a; print(a.MARK)", "--offline") == mark
