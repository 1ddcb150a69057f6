"""A disk that fills up: the error names the place, and the command works once there is room."""

import errno
import os
import shutil

import pytest

from rocmlock.cli.terminal import explain_os_error
from tests.support.builds import fat
from tests.support.user import TARGET
from tests.support.wheels import wheel

FULL = "error: No space left on device: "


@pytest.fixture(autouse=True)
def index(user, upstream, root):
    user.settings(["torch"])
    return fat(upstream, ["20241113"], padding=400_000)


def fails_when_small(user, folder, *command, size="200k"):
    """Run a command with a tiny tmpfs at `folder`, in a mount namespace of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    mount = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
    user.prefix = ["unshare", "-m", "sh", "-c", mount, folder]
    error = user.fails(*command)
    user.prefix = []
    return error


def assert_names(error, folder):
    assert error.startswith(f"{FULL}{folder}"), error
    assert f"file system at {folder}," in error and ".tmp-" not in error


def test_the_mirror(user):
    assert_names(fails_when_small(user, user.mirror, "lock"), user.mirror)
    assert user.lock()["torch"] == "2.6.0.dev20241113+rocm6.2"


@pytest.mark.slow
def test_the_cache(user, minio):
    user.env |= minio.env | {"ROCMLOCK_MIRROR": f"s3://{minio.bucket()}"}
    cache = user.home / ".cache/rocmlock"
    assert_names(fails_when_small(user, cache, "lock"), cache)
    user("lock")
    assert_names(fails_when_small(user, cache, "fetch"), cache)


def test_the_wheel_folder_a_copy_and_a_bundle(user):
    user("lock")
    wheels, other = user.root / ".rocmlock" / TARGET / "wheels", user.home / "other"
    assert_names(fails_when_small(user, wheels, "fetch"), wheels)
    assert_names(fails_when_small(user, other, "mirror", "copy", user.mirror, other), other)
    assert_names(fails_when_small(user, other, "bundle", "create", other / "b.tar"), other)
    user("fetch")
    assert len(list(wheels.glob("[!.]*"))) == len(user.pins())


def test_the_environment(user):
    user("lock")
    user("fetch")
    venv = user.home / "small"
    error = fails_when_small(user, venv, "sync", "--venv", venv / "env")
    assert "No space left on device" in error and str(venv) in error
    assert "hint: free some space" in error, error


def test_the_output(user):
    user("lock")
    user.prefix = ["sh", "-c", 'exec "$@" >/dev/full', "sh"]
    error = user.fails("bundle", "create", "-")
    assert "No space left on device" in error and "wherever the output goes" in error


def test_the_temporary_folder(user, upstream):
    upstream.pypi.add(wheel("small", "1.0", padding=30_000))
    scratch = user.home / "tmp"
    user.env["TMPDIR"] = str(scratch)
    assert_names(fails_when_small(user.settings(["small"]), scratch, "lock", size="8k"), scratch)


def test_a_tree_copy_names_its_destination(tmp_path):
    why = str(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    error = explain_os_error(shutil.Error([("/source/file", str(tmp_path / "gone/file"), why)]))
    assert error.cause == f"No space left on device: {tmp_path}"


def try_on_a_filling_disk(user, command, free_kb):
    """Run a command in a copy of the project, on a disk where another job takes all that is freed.

    The output is its exit status, and how the project then differs.
    """
    (small := user.home / "small").mkdir(exist_ok=True)
    script = f"""
        mount -t tmpfs -o size=1m tmpfs {small} && cp -a . {small}/project && cd {small}/project
        head -c {free_kb}k /dev/zero > ../spare; cat /dev/zero > ../filler 2> /dev/null; rm ../spare
        mkfifo {user.home}/go {user.home}/said
        TEST_HOLD_AT="$1" rocmlock {command} < {user.home}/go 2> {user.home}/said &
        exec 3> {user.home}/go
        while read -r line; do
            if [ "$line" = held ]; then cat /dev/zero >> ../filler 2> /dev/null; echo >&3; fi
            echo "$line" >&2
        done < {user.home}/said
        wait $!; echo "status $?"; rm {user.home}/go {user.home}/said
        diff -r -x .rocmlock . {user.root}
    """
    # Each command publishes a page after its edit, and before it writes the locks.
    return user.sh("unshare", "-m", "sh", "-c", script, "sh", f"{user.mirror}/pages", status=None)


@pytest.mark.parametrize("free_kb", [0, 4, 8])
@pytest.mark.parametrize("command", ["add b", "remove c", "bundle import ../../b.tar --overwrite"])
def test_an_edit_is_undone_with_no_free_space(user, upstream, command, free_kb):
    upstream.pypi.add(*(wheel(name, "1") for name in "abc"))
    if command.startswith("bundle"):
        user.settings(["b"], index="none")("lock")
        user("bundle", "create", user.home / "b.tar")
    user.settings(["a", "c"], index="none")("lock")
    done = try_on_a_filling_disk(user, command, free_kb)
    assert FULL.strip() in done.stderr and done.stdout == "status 1\n", done.stdout + done.stderr
