"""Environments share unpacked wheels, and an edit in one is never installed into another."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.user import TARGET, finish, flip_byte, wait_for
from tests.support.wheels import wheel

CODE = "MARK = 'right'\n"


def package(name, version="1", code=CODE, **keys):
    files = {
        f"{name}/__init__.py": code,
        f"{name}-{version}.data/scripts/{name}": f"#!python\nimport {name}; print({name}.MARK)\n",
    }
    return wheel(name, version, files=files | keys.pop("files", {}), **keys)


def module(user, venv, name="a"):
    return user.root / venv / "lib/python3.11/site-packages" / name / "__init__.py"


def cache(user):
    return user.home / ".cache/rocmlock/unpacked"


def unpacked(user):
    return sorted(path.stem for path in cache(user).glob("uv/archive-*/*/*.dist-info"))


def test_an_edited_environment_gives_no_wrong_bytes_to_another(user, upstream):
    names = ["appended", "overwritten", "closed", "replaced", "recorded"]
    upstream.pypi.add(*map(package, names))
    user.settings(names, index="none")("lock")
    user.sh("uv", "venv", "--python", sys.executable, "first")
    user("sync", "--venv", "first")
    user("sync", "--venv", "copied", env={"UV_LINK_MODE": "copy"})
    first = {name: module(user, "first", name) for name in names}
    mode = first["closed"].stat().st_mode

    first["appended"].write_text(CODE + "MARK = 'wrong'\n")
    first["overwritten"].write_text(CODE.replace("right", "wrong"))
    first["closed"].chmod(0o400)
    first["replaced"].unlink()
    first["replaced"].write_text("MARK = 'wrong'\n")
    with (first["recorded"].parents[1] / "recorded-1.dist-info/RECORD").open("a") as record:
        record.write("recorded/extra.py,,\n")

    warnings = [
        line.split()[1]
        for line in user("sync", "--venv", "second").stderr.splitlines()
        if "was edited in another environment" in line
    ]
    assert warnings == ["appended", "closed", "overwritten"]
    for venv in ("second", "copied"):
        assert {module(user, venv, name).read_text() for name in names} == {CODE}
    assert module(user, "second", "closed").stat().st_mode == mode
    assert module(user, "second", "recorded").samefile(first["recorded"])
    assert "extra" not in user.read(
        "second/lib/python3.11/site-packages/recorded-1.dist-info/RECORD"
    )
    assert user.sh("second/bin/appended").stdout == "right\n"
    assert len(unpacked(user)) == len(names)

    flip_byte(first["recorded"])
    user("sync", "--venv", "first", "--reinstall")
    assert {path.read_text() for path in first.values()} == {CODE}
    user("sync", "--venv", "third")
    assert all(module(user, "third", name).samefile(first[name]) for name in names)


def test_a_package_that_is_copied_over_a_shared_file_changes_no_other_environment(user, upstream):
    upstream.pypi.add(package("a"), package("b", files={"a/__init__.py": "MARK = 'of b'\n"}))
    user.settings(["a"], index="none")("lock")
    user("sync", "--venv", "first"), user("sync", "--venv", "second")
    user.settings(["a", "b"], index="none")("lock")
    user("sync", "--venv", "second", env={"UV_LINK_MODE": "copy"})
    assert module(user, "second").read_text() == "MARK = 'of b'\n"
    assert module(user, "first").read_text() == CODE


def test_a_switch_back_reads_no_wheel_though_two_have_one_name(user, upstream):
    locks, files = [], [package("a", code=code, padding=100_000) for code in (CODE, "MARK = 2\n")]
    for number, file in enumerate(files):
        upstream.pypi.delete(file.filename)
        upstream.pypi.add(file)
        shutil.rmtree(user.root / "locks", ignore_errors=True)
        user.settings(["a"], index="none")("lock")
        locks.append(user.lock_bytes())
        user("sync", "--venv", "env")
        os.link(module(user, "env"), user.root / str(number))
    assert (user.read("0"), user.read("1")) == (CODE, "MARK = 2\n")

    # Damage that leaves size and time alone would be noticed by any rehash.
    [mirrored] = user.mirror.glob(f"files/{files[0].sha256}/*.whl")
    flip_byte(mirrored)
    for number in (0, 1, 0):
        user.write_all(locks[number])("sync", "--venv", "env", "--offline")
        assert module(user, "env").samefile(user.root / str(number))
    assert "is damaged" in user.fails("sync", "--venv", "env", "--offline", "--reinstall")
    assert module(user, "env").read_text() == CODE

    user.write_all(locks[1])("fetch")
    assert "is damaged" in user.write_all(locks[0]).fails("sync", "--offline")
    assert not (user.root / f".rocmlock/{TARGET}/venv").exists()


def test_the_least_recently_used_wheel_goes_first(user, upstream):
    upstream.pypi.add(*(package(name, padding=100_000) for name in "abc"))
    upstream.pypi.add(package("huge", padding=300_000), package("tiny"))
    user.write("pyproject.toml", '[dependency-groups]\na = ["a"]\nb = ["b"]\nc = ["c", "huge"]\n')
    user.settings(["tiny"], index="none", groups=["a", "b", "c"])("lock")
    user.env["ROCMLOCK_CACHE_SIZE"] = "250kB"
    for name in "abac":
        user("sync", "--group", name, "--venv", "env")
    assert unpacked(user) == ["a-1", "c-1"]  # `tiny` was installed once, at first
    assert module(user, "env", "huge").read_text() == CODE


def test_syncs_take_turns_and_the_second_unpacks_nothing(user, new_user, upstream):
    upstream.pypi.add(package("a"))
    user.settings(["a"], index="none")("lock")
    other = new_user().checks_out(user)
    other.env["XDG_CACHE_HOME"] = str(user.home / ".cache")
    first = user.start("sync", "--venv", "env", env={"TEST_HOLD_AT": "entries.json"})
    wait_for(first, "held")
    second = other.start("sync", "--venv", "env")
    wait_for(second, "waiting for another install")
    assert finish(first) == finish(second) == 0
    assert module(other, "env").samefile(module(user, "env"))


def test_a_cache_that_cannot_serve_is_passed_over(user, upstream):
    upstream.pypi.add(package("a"))
    user.settings(["a"], index="none")("lock")
    user("sync", "--venv", "first")

    def assert_own_files(venv, **options):
        assert "warning" not in user("sync", "--venv", venv, **options).stderr
        assert module(user, venv).read_text() == CODE
        assert not module(user, venv).samefile(module(user, "first"))

    assert_own_files("off", env={"ROCMLOCK_CACHE_SIZE": "0"})
    (cache(user) / "entries.json").write_text("{")
    assert_own_files("damaged")
    assert unpacked(user) == ["a-1"]
    assert_own_files("private", umask=0o077)
    assert module(user, "private").stat().st_mode & 0o077 == 0
    (cache(user) / "lock").unlink()
    (cache(user) / "lock").mkdir()  # as good as read-only, which means nothing to root
    assert_own_files("unwritable")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as far:
        if os.stat(far).st_dev == user.root.stat().st_dev:
            pytest.skip("no second file system")
        assert_own_files("far", env={"XDG_CACHE_HOME": far})
        assert not Path(far, "rocmlock/unpacked").exists()
