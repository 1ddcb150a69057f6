"""Daily work in an environment: moving it, adding to it, and what `run` gives a command."""

import shutil

import pytest

from tests.support import tools
from tests.support.builds import torch
from tests.support.user import TARGET
from tests.support.wheels import wheel

VENV = f".rocmlock/{TARGET}/venv"
SITE = f"{VENV}/lib/python3.11/site-packages"


def with_script(name):
    files = {
        f"{name}.py": "import sys\ndef main(): print(sys.prefix)\n",
        f"{name}-1.dist-info/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    return wheel(name, "1", files=files)


def shell(user, script, *flags, **options):
    return user("run", *flags, "--", "sh", "-ec", script, **options)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_nothing_is_touched_until_every_wheel_and_the_python_are_there(user, upstream):
    upstream.pypi.add(wheel("a", "1"))
    user.settings(["a"], index="none", name=TARGET)("lock")
    user("sync")
    before = files(user.root / VENV)
    user.settings(["a"], index="none", name=TARGET, python="3.99")("lock")
    assert "needs Python 3.99" in user.fails("sync")
    user.settings(["a"], index="none", name=TARGET)("lock")
    upstream.pypi.delete("")
    user.mirrored("a-*").unlink()
    shutil.rmtree(user.root / f".rocmlock/{TARGET}/wheels")
    assert "a 1 is not in the mirror" in user.fails("sync", "--reinstall")
    user.fails("sync", "--venv", "second")
    assert files(user.root / VENV) == before
    assert not (user.root / "second").exists()


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_a_project_that_is_renamed_or_copied(user, upstream, installer):
    upstream.pypi.add(with_script("torchrun"), with_script("mine"))
    user.root = user.root.rename(user.home / ("a b" if installer == "pip" else "ab"))
    user.settings(["torchrun"], index="none", prune=False)("lock")
    shell(user, "pip install mine", "--installer", installer)
    if installer == "uv":
        user.root = user.root.rename(user.home / "renamed")
    else:
        user.root = shutil.copytree(user.root, user.home / "copy", symlinks=True)
    done = shell(user, "torchrun; mine")
    assert done.stdout.splitlines() == [str(user.root / VENV)] * 2
    assert done.stderr == ""


def test_a_read_only_project(user, upstream, root):
    upstream.pypi.add(with_script("torchrun"))
    user.settings(["torchrun"], index="none")("lock")
    user("sync")
    original, user.root = user.root, user.home / "mounted"
    user.root.mkdir()
    mount = f'mount --bind -o ro {original} {user.root} && cd {user.root} && exec "$@"'
    user.prefix = ["unshare", "--mount", "sh", "-c", mount, "-"]
    assert user("run", "--", "torchrun").stdout == f"{user.root / VENV}\n"
    assert "is read-only" in user.fails("sync", "--reinstall")


@pytest.mark.slow
def test_files_that_a_package_adds_to_its_record_stay_as_long_as_it_does(user, upstream):
    upstream.pypi.add(wheel("devel", "1"), wheel("other", "1"))
    user.settings(["devel"], index="none")("lock")
    user("sync", "--installer", "pip")
    unpacked, outside = user.write(f"{SITE}/_devel/lib/libamdhip64.so", ""), user.write("x/y", "")
    (unpacked.parent / "link").symlink_to(outside.parent)
    record = user.root / SITE / "devel-1.dist-info/RECORD"
    added = "_devel/lib/libamdhip64.so", "_devel/lib/link/y", "_devel/lib/link", outside
    assert b"\r\n" in record.read_bytes()  # as `rocm-sdk init` does, this rewrites them as LF
    record.write_text(record.read_text() + "".join(f"{path},,\n" for path in added))
    assert user("run", "--", "true").stderr == ""
    user.settings(["devel", "other"], index="none")("lock")
    assert "installed 1 package\n" in user("sync").stderr
    assert unpacked.exists()
    user.settings(["other"], index="none")("lock")
    assert user("sync").stderr == "removed devel\n"
    assert outside.exists() and not (user.root / SITE / "_devel").exists()


def test_packages_without_a_record_are_replaced_or_removed(user, upstream):
    upstream.pypi.add(wheel("a", "1"))
    user.settings(["a"], index="none")("lock")
    user("sync")
    (user.root / SITE / "a-1.dist-info/RECORD").unlink()
    (user.root / SITE / "a/__init__.py").unlink()
    egg = {"PKG-INFO": "Metadata-Version: 1.1\nName: old\nVersion: 1\n", "top_level.txt": "old\n"}
    user.write_all(egg, f"{SITE}/old-1.egg-info").write(f"{SITE}/old/__init__.py", "")
    assert user.python("import a; print(a.__version__)", "--prune") == "1"
    assert not list((user.root / SITE).glob("old*"))


@pytest.mark.slow
def test_another_torch_on_pythonpath(user, nightly):
    user.settings(["torch"])("lock")
    user.write_all({"src/torch/notes.txt": "", "theirs/torch/__init__.py": ""})
    harmless = f"{user.env['PYTHONPATH']}:src:{SITE}"
    assert "warning" not in shell(user, "true", env={"PYTHONPATH": harmless}).stderr
    hiding = {"PYTHONPATH": f"theirs:{harmless}"}
    assert "warning: PYTHONPATH hides the locked torch" in user("sync", env=hiding).stderr
    error = user.fails("run", "--", "touch", "ran", env=hiding)
    assert "PYTHONPATH hides the locked torch" in error and "project/theirs" in error
    assert "`env PYTHONPATH=FOLDER`" in error and not (user.root / "ran").exists()
    show = "python", "-c", "import torch; print(torch.__file__)"
    assert "project/theirs" in user("run", "--", "env", "PYTHONPATH=theirs", *show).stdout


@pytest.mark.parametrize(
    "install",
    [
        "pip install -U",
        pytest.param("python -m pip install", marks=pytest.mark.slow),
        "uv pip install -U",
    ],
)
def test_installers_act_on_this_environment_under_the_lock(user, nightly, upstream, install):
    user.root = user.root.rename(user.home / "my project")
    user.settings(["torch", "numpy"], prune=False)("lock")
    upstream.pypi.add(torch("2.9.0", mark="cuda"), wheel("numpy", "3"), wheel("torchaudio", "2.9"))
    upstream.pypi.add(wheel("node", "1", ["torch", "numpy"]), wheel("node", "2"))
    upstream.pypi.add(wheel("greedy", "1", ["torch>=2.9"]))
    own = user.home / "own.txt"
    own.write_text("node<2\n")
    user.env |= dict.fromkeys(("PIP_CONSTRAINT", "UV_CONSTRAINT"), str(own))
    user.env |= dict.fromkeys(("UV_PYTHON", "PIP_PYTHON", "PIP_TARGET"), str(user.home / "other"))
    script = f"{install} node; if {install} greedy || {install} torchaudio; then exit 9; fi"
    shell(user, script)
    done = shell(user, "uv pip list -q --format freeze")
    assert done.stderr == ""
    assert dict(line.split("==") for line in done.stdout.split()) == user.pins() | {"node": "1"}


@pytest.mark.slow
def test_prune_decides_whether_additions_stay(user, upstream):
    upstream.pypi.add(wheel("a", "1"), wheel("node", "1"))
    upstream.pypi.add(
        wheel("pip", "99", files={"pip/__init__.py": "", "pip/__main__.py": "print(99)"})
    )
    user.settings(["a"], index="none")("lock")
    assert "warning" not in shell(user, "uv pip install node").stderr
    assert user("sync").stderr == "removed node\nto keep what pip or uv adds, set `prune = false`\n"
    user.settings(["a"], index="none", prune=False)
    assert shell(user, "pip install -qU node pip; python -m pip").stdout == "99\n"
    assert user.installed("--reinstall") == {"a", "node", "pip"}
    done = shell(user, "pip3 list --format freeze", "--prune")
    assert (done.stdout, done.stderr) == ("a==1\n", "removed node, pip\n")
    assert "true or false" in user.settings(prune="no").fails("sync", status=2)


def test_a_run_inside_a_run_has_only_its_own_constraints(user, nightly):
    user.settings(["torch"])("lock")
    names = shell(user, "rocmlock run --venv inner -- env").stdout.splitlines()
    found = dict(line.split("=", 1) for line in names if "_CONSTRAINT=" in line)
    assert found.keys() == {"PIP_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT"}
    assert all("/inner/" in value and " " not in value for value in found.values())


@pytest.mark.slow
@pytest.mark.parametrize("venv", [VENV, "env"])
@pytest.mark.parametrize(
    "event",
    [
        "--reinstall",
        pytest.param("another Python", marks=pytest.mark.tools),
        "no Python",
        "killed creation",
    ],
)
def test_only_packages_are_replaced(user, upstream, venv, event):
    upstream.pypi.add(with_script("torchrun"), with_script("gone"))
    user.settings(["torchrun", "gone"], index="none", name=TARGET)("lock")
    user("sync", "--venv", venv)
    site = "lib/python3.11/site-packages"
    names = "src/lib/.git/HEAD", "pip.conf", ".tmp-notes", f"{site}/mine.pth", f"{site}/.tmpbackup"
    mine = dict.fromkeys(names, "# mine\n") | {"bin/launch": "#!/opt/far/bin/python\n"}
    user.write_all(mine, venv)
    python = "3.11"
    if event == "another Python":
        tools.python(python := "3.12")
    elif event == "no Python":
        (user.root / venv / "bin/python").unlink()
    elif event == "killed creation":
        user.write(f"{venv}/rocmlock-incomplete", "")
    user.settings(["torchrun"], index="none", name=TARGET, python=python)("lock")
    flags = ["--reinstall"] * (event == "--reinstall")
    done = shell(user, "torchrun; python -V; ! command -v gone", "--venv", venv, *flags)
    assert done.stdout.startswith(f"{user.root / venv}\nPython {python}.")
    assert {name: user.read(f"{venv}/{name}") for name in mine} == mine
    [info] = (user.root / venv).rglob("*.dist-info")
    assert info.match(f"python{python}/site-packages/torchrun-1.dist-info")
    assert user("sync", "--venv", venv).stderr == ""


@pytest.mark.tools
def test_a_change_of_python_leaves_nothing_of_the_former(user, upstream):
    tools.python("3.12")
    upstream.pypi.add(with_script("torchrun"))
    for python in ("3.11", "3.12"):
        user.settings(["torchrun"], index="none", name=TARGET, python=python)("lock")
        shell(user, "torchrun")
    assert not list((user.root / VENV).rglob("*3.11*"))


def test_a_damaged_journal(user, upstream):
    upstream.pypi.add(wheel("a", "1"))
    user.settings(["a"], index="none")("lock")
    user("sync")
    journal = user.write(f"{VENV}/rocmlock-journal.json", "{")
    assert "delete that file, and run `rocmlock sync --reinstall`" in user.fails("sync")
    journal.unlink()
    assert user.installed("--reinstall") == {"a"}


def test_a_provided_package_must_have_its_stated_version(user, upstream):
    upstream.pypi.add(wheel("a", "1", ["base"]), wheel("base", "1+x"), wheel("base", "2"))
    user.settings(["a"], index="none", provided=["base==1"])("lock")
    assert "base is `provided` by the image, and is not in" in user("sync").stderr
    install = "uv", "pip", "install", "--python", VENV
    user.sh(*install, "base==2")
    assert "hint: install that version" in user.fails("run", "--", "true")
    user.sh(*install, "base==1")
    assert user.python("import base; print(base.__version__)") == "1+x"
