"""Environments, and installing a lock without rocmlock."""

import shutil
import struct
import sys

import pip
import pytest

from tests.support import tools
from tests.support.builds import tag, torch, triton
from tests.support.user import BIN, TARGET, flip_byte
from tests.support.wheels import wheel

VENV = f".rocmlock/{TARGET}/venv"
WHEELS = f".rocmlock/{TARGET}/wheels"


def put(user, venv, *files):
    paths = [user.write(f"other/{file.filename}", file.data) for file in files]
    user.sh(
        "uv", "pip", "install", "--python", venv, "--no-deps", "--reinstall", "--no-cache", *paths
    )


def installed(user, venv=VENV):
    return dict(
        line.split("==")
        for line in user.sh("uv", "pip", "list", "--format=freeze", "--python", venv).stdout.split()
    )


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_sync_makes_the_environment_exact(user, nightly, installer):
    user.settings()("lock")
    user("sync", "--installer", installer)
    assert installed(user) == user.pins()
    put(
        user,
        VENV,
        torch("2.6.0.dev20241122+rocm6.2", mark="other"),
        wheel("stray", "1"),
        triton("triton-rocm"),
    )
    code = "import torch, triton; print(repr(torch.MARK), triton.NAME)"
    assert user.python(code, "--installer", installer) == "'' pytorch-triton-rocm"
    assert installed(user) == user.pins() | {"stray": "1"}
    user("sync", "--installer", installer)
    assert installed(user) == user.pins()
    user.sh("uv", "pip", "check", "--python", VENV)


def test_nothing_to_do_reads_no_wheel_and_needs_no_mirror(user, nightly, upstream):
    user.settings()("lock")
    user("sync")
    upstream.log.clear()
    # Damage that leaves size and time alone would be noticed by any rehash.
    flip_byte(user.mirrored("torch-*"))
    shutil.rmtree(user.mirror)
    assert user("sync").stderr == user("fetch").stderr == ""
    assert upstream.log == []


def test_the_wheel_folder_holds_exactly_the_locked_wheels(user, nightly):
    user.settings()("lock", "--night", "20241113")
    user("fetch")
    user("lock", "--night", "latest")
    user("fetch")
    names = {package["wheels"][0]["name"] for package in user.packages().values()}
    assert {path.name for path in (user.root / WHEELS).iterdir()} == names | {".layers"}
    [numpy] = (user.root / WHEELS).glob("numpy*")
    numpy.unlink()
    numpy.write_bytes(b"junk")
    user("fetch")
    assert numpy.read_bytes() == user.mirrored("numpy*").read_bytes()


def test_an_edit_reaches_no_other_environment_and_reinstall_undoes_it(user, nightly):
    user.settings()("lock")
    user.python("import numpy; open(numpy.__file__, 'a').write('MARK = 1')")
    assert user.python("import numpy; print(repr(numpy.MARK))", "--venv", "second") == "''"
    assert user.python("import numpy; print(repr(numpy.MARK))", "--reinstall") == "''"


def test_someone_elses_environment_is_not_pruned_unasked(user, nightly):
    user.settings()("lock")
    user.sh("uv", "venv", "--python", sys.executable, "mine")
    put(user, "mine", wheel("precious", "1"), wheel("torchaudio", "1"))
    assert "precious, torchaudio" in user.fails("sync", "--venv", "mine")
    assert installed(user, "mine") == {"precious": "1", "torchaudio": "1"}
    user("sync", "--venv", "mine", "--no-prune")
    assert installed(user, "mine") == user.pins() | {"precious": "1"}
    user("sync", "--venv", "mine", "--prune")
    assert installed(user, "mine") == user.pins()
    assert "is not a working virtual environment" in user.fails("sync", "--venv", "locks")


def test_removing_a_package_does_not_take_a_locked_ones_files(user, nightly):
    user.settings(["numpy"])("lock")
    user("sync")
    put(user, VENV, wheel("numpy-fork", "1", files={"numpy/__init__.py": ""}))
    assert user.python("import numpy; print(numpy.__version__)") == "2.1.3"


@pytest.mark.tools
def test_the_targets_python_is_found_or_asked_for(user, nightly):
    tools.python("3.12")
    user.settings(["numpy"], python=["3.12", "3.99"])("lock")
    assert user.python("import sys; print(sys.version_info[:2])", "py3.12") == "(3, 12)"
    assert "needs Python 3.99" in user.fails("sync", "py3.99")
    assert "takes one target, and 2 fit" in user.fails("sync", status=2)


@pytest.mark.slow
def test_pip_takes_over_when_uv_cannot_read_a_wheel(user, upstream):
    file = wheel("torch", "2.12.0.dev20260601+rocm6.2", tag=tag())
    # A ZIP64 extra field that holds sizes which the header does not defer to it.
    extra = struct.pack("<HHQQQ", 1, 24, 1, 1, 0)
    head, name, tail = file.data.rpartition(b"torch/__init__.py")
    head = head[:-16] + struct.pack("<H", len(extra)) + head[-14:]
    [size] = struct.unpack("<I", tail[-10:-6])
    file.data = head + name + extra + tail[:-10] + struct.pack("<I", size + len(extra)) + tail[-6:]
    upstream.pytorch("6.2").add(file)
    user.settings(["torch"])("lock")
    assert "uv cannot read one of the wheels; installing with pip" in user("sync").stderr
    assert installed(user) == user.pins()


def test_run_passes_on_arguments_and_status(user, nightly):
    user.settings(["numpy"])("lock")
    done = user(
        "run",
        "gfx942",
        "--",
        "sh",
        "-c",
        'echo "$VIRTUAL_ENV" "$@"; exit 7',
        "-",
        "--help",
        status=7,
    )
    assert done.stdout == f"{user.root / VENV} --help\n"
    assert "after `--`" in user.fails("run", "python", status=2)
    assert "cannot run nowhere" in user.fails("run", "--", "nowhere")


@pytest.mark.parametrize(
    "way",
    [pytest.param("old pip", marks=pytest.mark.slow), "new pip", "pip-sync", "uv", "uv pylock"],
)
def test_other_installers_take_the_lock(user, nightly, upstream, way):
    upstream.pypi.add(
        wheel("setuptools", "99.0"),
        wheel("a", "1", ['c; extra == "x"'], extras=["x"]),
        wheel("b", "1", ["a[x]", "setuptools"]),
        wheel("c", "1"),
    )
    user.settings(["torch", "a", "b"])("lock")
    user("fetch")
    nightly.delete("")
    create = ["uv", "venv", "--python", sys.executable]
    user.sh(*([sys.executable, "-m", "venv"] if way == "old pip" else create), "env")
    if way == "pip-sync":  # it needs a current pip in the environment itself
        [site] = user.root.glob("env/lib/*/site-packages")
        (site / "pip").symlink_to(pip.__path__[0])
    listing, python = f"locks/{TARGET}/requirements.txt", "env/bin/python"
    local = ["--no-index", "--find-links", WHEELS]
    command = {
        "old pip": [python, "-m", "pip", "install", "--require-hashes", *local, "-r", listing],
        "new pip": [
            BIN / "pip",
            "--python",
            python,
            "install",
            "--require-hashes",
            *local,
            "-r",
            listing,
        ],
        "pip-sync": ["pip-sync", "--python-executable", python, *local, listing],
        "uv": [
            "uv",
            "pip",
            "install",
            "--python",
            python,
            "--require-hashes",
            *local,
            "-r",
            listing,
        ],
        "uv pylock": [
            "uv",
            "pip",
            "install",
            "--python",
            python,
            "--offline",
            "-r",
            f"locks/{TARGET}/pylock.toml",
        ],
    }
    user.sh(*command[way])
    assert installed(user, "env").items() >= user.pins().items()
