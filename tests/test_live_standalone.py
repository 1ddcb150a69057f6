"""What the stand-in assumes of python-build-standalone: `make test ARGS='-m live'`.

Each test downloads one archive from GitHub, of about 30 MB.
"""

import os
import platform
import subprocess

import pytest
import tomlkit

from tests.support.user import PROGRAM

pytestmark = pytest.mark.live
PROBE = """
import ctypes, lzma, os, sqlite3, ssl, sys, sysconfig
assert os.path.exists(os.path.join(sysconfig.get_config_var("INCLUDEPY"), "Python.h"))
assert not sysconfig.get_config_var("CC").startswith("clang")
print(f"{sys.version_info[0]}.{sys.version_info[1]}{sys.abiflags}")
"""


def in_project(home, python, machine):
    """Write settings, and return a function that runs a command beside them."""
    keys = {"requirements": ["six"], "rocm": "7.2", "arch": "cpu", "index": "none"}
    keys |= {"python": python, "interpreter": "standalone", "platform": f"manylinux_2_28_{machine}"}
    (home / "rocmlock.toml").write_text(tomlkit.dumps(keys))
    env = os.environ | {"XDG_DATA_HOME": str(home), "ROCMLOCK_MIRROR": str(home / "mirror")}
    return lambda *command: subprocess.check_output(command, cwd=home, env=env, text=True).strip()


@pytest.mark.parametrize("python", ["3.10", "3.12", "3.14t"])
def test_the_listed_archive_has_its_hash_and_layout_and_runs(tmp_path, python):
    run = in_project(tmp_path, python, platform.machine())
    run(PROGRAM, "lock")
    assert run(PROGRAM, "run", "--", "python", "-c", PROBE) == python

    # As the Dockerfile lines do.
    [archive] = tmp_path.glob("mirror/files/*/cpython-*")
    run("tar", "-xzf", archive)
    run("python/bin/python3", "-m", "venv", "venv")
    run("venv/bin/python3", "-m", "pip", "--version")


def test_another_processors_archive_can_be_locked(tmp_path):
    in_project(tmp_path, "3.12", "aarch64")(PROGRAM, "lock")
    assert list(tmp_path.glob("mirror/files/*/cpython-3.12.*-aarch64-*"))
