"""An environment is what it seems: its files, its variables, its Python and its pip."""

import os
import platform
import re
import shutil
import subprocess

import pytest

from rocmlock.environment import pip_conf
from tests.support import projects, tools
from tests.support.builds import torch
from tests.support.user import TARGET
from tests.support.wheels import wheel

VENV = f".rocmlock/{TARGET}/venv"
SITE = f"{VENV}/lib/python3.11/site-packages"
ODD_TEXT = """a "b" 'c' $HOME ${X:-y} $(id) `id` {"k": 1} # é \\"""


def times(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_sync_names_a_file_that_is_missing_or_changed(user, upstream, installer):
    files = {"a/gone.py": "", "a/same_size.py": "x = 1", "a-1.data/scripts/tool": "#!python\n"}
    upstream.pypi.add(wheel("a", "1", files=files), wheel("b", "1", files={"a/same_size.py": ""}))
    user.settings(["a", "b"], index="none")("lock")
    user("sync", "--installer", installer)
    user.root = shutil.copytree(user.root, user.home / "copy", True, copy_function=shutil.copy)
    assert user("sync").stderr == user("sync", "--check").stderr == ""

    (user.root / SITE / "a/gone.py").unlink()
    user.write(f"{SITE}/a/same_size.py", "x = 2")
    user.write(f"{VENV}/bin/tool", "edited")
    error = user.fails("sync")
    assert "files of a are missing or changed" in error and "[[patch]]" in error
    assert re.findall(r"^  (\S+)$", error, re.M) == [
        "../../../bin/tool",
        "a/gone.py",
        "a/same_size.py",
    ]
    assert "a/gone.py is missing or changed" in user.fails("sync", "--check")
    assert user.python("import a.same_size as m; print(open(m.__file__).read())") == "x = 2"
    user("sync", "--reinstall")
    user("sync", "--check")


@pytest.mark.slow
def test_check_changes_nothing_and_run_keeps_what_was_added(user, upstream, nightly):
    upstream.pypi.add(wheel("added", "1"), wheel("torchaudio", "2.9"))
    user.settings(["torch"])("lock", "--night", "20241113")
    assert "has no Python 3.11 yet" in user.fails("sync", "--check")
    assert not (user.root / VENV).exists()
    user("sync")
    user.sh("uv", "pip", "install", "--python", VENV, "added", "torchaudio")
    user("lock", "--night", "latest")
    before = times(user.home)
    error = user.fails("sync", "--check")
    assert "added is not locked" in error and "torch 2.6.0.dev20241122+rocm6.2 is not" in error
    assert times(user.home) == before

    assert "removed torchaudio\n" in user("run", "--", "python", "-Bc", "import added").stderr
    before = times(user.home)
    assert user("run", "--", "python", "-Bc", "import added").stderr == ""
    assert times(user.home) == before
    assert user("sync").stderr.startswith("removed added\n")
    assert user("sync", "--check").stdout == f"{VENV}\n"


def test_the_unpacked_sdk_is_no_damage_and_goes_with_its_package(user, upstream):
    index, tar = upstream.pytorch("6.2"), "rocm_sdk_devel/_devel.tar"
    index.add(wheel("rocm-sdk-devel", "6.2.0", files={tar: "x"}))
    user.settings(["rocm-sdk-devel"])("lock")
    user("sync")
    (user.root / SITE / tar).unlink()
    assert tar in user.fails("sync")
    user.write(f"{SITE}/_rocm_sdk_devel/.lock", "")
    assert user("sync").stderr == ""
    index.add(wheel("rocm-sdk-devel", "6.2.1", files={tar: "y"}))
    assert user.lock("--upgrade") == {"rocm-sdk-devel": "6.2.1"}
    user("sync")
    assert not (user.root / SITE / "_rocm_sdk_devel").exists()


@pytest.mark.slow
def test_a_module_that_leaves_a_folder_leaves_the_environment(user, upstream):
    upstream.pypi.add(projects.setuptools())
    keys = "name='lib', version='1', packages=['lib'], include_package_data=True"
    files = dict.fromkeys(
        ("lib/__init__.py", "lib/old.py", "lib/data.txt", "build/lib/lib/older.py"), ""
    )
    files |= {
        "setup.py": f"import setuptools; setuptools.setup({keys})",
        "MANIFEST.in": "graft lib",
    }
    user.write_all(files, "lib").settings(["./lib"], index="none")("lock")
    user("sync")
    (user.root / "lib/lib/old.py").unlink()
    user("sync")
    assert sorted(os.listdir(user.root / SITE / "lib")) == ["__init__.py", "data.txt"]


@pytest.mark.slow
def test_a_copy_with_brackets_in_its_name_imports_its_own_code(user, upstream):
    projects.publish(upstream)
    user.write_all(projects.project("app")).settings(["-e ."], index="none")("lock")
    user("sync")
    user.root = shutil.copytree(user.root, user.home / "project[old]", symlinks=True)
    assert user.python("import app; print(app.__file__)") == str(user.root / "src/app.py")


@pytest.mark.slow
def test_bytecode_is_compiled_on_request_and_only_once(user, upstream):
    upstream.pypi.add(
        wheel("a", "1", files={"a/broken.py": "print 2", "a/sound.py": ""}), wheel("b", "1")
    )
    user.settings(["a"], index="none")("lock")

    def compiled():
        return {path.parts[-3] for path in (user.root / SITE).glob("?/__pycache__/*.pyc")}

    user("sync", "--no-compile-bytecode", env={"UV_COMPILE_BYTECODE": "1"})
    assert compiled() == set()
    user("sync", "--compile-bytecode")
    assert compiled() == {"a"}
    user.env["UV_COMPILE_BYTECODE"] = "true"
    user.settings(["a", "b"], index="none")("lock")
    user("run", "--", "true")
    before = times(user.root)
    user("run", "--", "true")
    assert compiled() == {"a", "b"} and times(user.root) == before


@pytest.mark.tools
def test_a_full_version_of_python_is_taken_at_its_word(user, upstream):
    ask = ["/usr/bin/python3", "-c", "import platform; print(platform.python_version())"]
    older = subprocess.run(ask, capture_output=True, text=True).stdout.strip()
    tools.need(older.startswith("3.11.") and older != platform.python_version(), "a second 3.11")
    upstream.pypi.add(wheel("a", "1"))
    for wanted, expected in (("3.11", platform.python_version()), (older, older)):
        user.settings(["a"], index="none", name="x", python=wanted)("lock")
        assert user.python(ask[2]) == expected


@pytest.mark.slow
def test_pip_is_held_to_the_lock_without_run(user, upstream, nightly):
    """This is how a notebook's `%pip` starts it."""
    user.root = user.root.rename(user.home / "my 100% project")
    user.settings(["torch"])("lock")
    upstream.pypi.add(
        torch("2.9.0", mark="cuda"), wheel("node", "1", ["torch"]), wheel("node", "2")
    )
    (theirs := user.home / ".config/pip").mkdir(parents=True)
    (theirs / "own.txt").write_text("node<2\n")
    (theirs / "pip.conf").write_text(f"[global]\nconstraint = {theirs}/own.txt\n")
    user("sync")
    user.write(
        f"{VENV}/pip.conf", f"# mine\n[global]\nretries = 0\n{user.read(f'{VENV}/pip.conf')}"
    )
    user.root = user.root.rename(user.home / "moved 100%")
    user("sync")
    assert user.read(f"{VENV}/pip.conf").startswith("# mine\n[global]\nretries = 0\n[install]\n")

    del user.env["PIP_CONFIG_FILE"]
    pip = f"{VENV}/bin/python", "-m", "pip", "install", "-U"
    user.env |= {"PIP_EXTRA_INDEX_URL": upstream.pypi.url, "PIP_FIND_LINKS": str(theirs)}
    assert "Successfully installed node-1\n" in user.sh(*pip, "torch", "node").stdout
    assert "(constraint) torch==2.6.0" in user.sh(*pip, "torch>=2.9", status=1).stdout
    assert "(constraint) node<2" in user("run", "--", "pip", "install", "node==2", status=1).stdout

    (theirs / "pip.conf").write_text("[global]\nconstraint = http://127.0.0.1/c?key=SECRET\n")
    assert "c?key=SECRET" in user("run", "--", "printenv", "PIP_CONSTRAINT").stdout
    assert "SECRET" not in user.read(f"{VENV}/rocmlock-run/pip-constraints.txt")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("[global]\nx = 1", "[global]\nx = 1\n[install]\nconstraint = OURS\n"),
        ("[install]\n; c\nx = 1\n[list]\n", "[install]\n; c\nx = 1\nconstraint = OURS\n[list]\n"),
        ("[install]\nConstraint:\n  a\n  b\nx = 1\n", "[install]\nconstraint = a b OURS\nx = 1\n"),
        ("[install]\nconstraint = file:///old/run/c.txt a\n", "[install]\nconstraint = a OURS\n"),
        ("no section\n", "no section\n"),
    ],
)
def test_only_our_constraint_is_added_to_a_pip_conf(tmp_path, before, after):
    file = tmp_path / "run/c.txt"
    assert pip_conf.with_constraint(before, file, is_wanted=True) == after.replace(
        "OURS", file.as_uri()
    )


def test_the_env_setting(user, upstream):
    upstream.pypi.add(wheel("a", "1"))
    env = {"ODD": ODD_TEXT, "COUNT": 4, "PLACES": "{venv}:{site-packages}/a"}
    user.settings(["a"], index="none")("lock")
    user.settings(["a"], index="none", env=env)
    done = user("run", "--", "printenv", *env, env={"COUNT": "1"})
    assert done.stdout.splitlines() == [ODD_TEXT, "4", f"{user.root / VENV}:{user.root / SITE}/a"]
    for wrong, cause in (
        ({"PATH": "/x:$PATH"}, "`env` is plain text"),
        ({"A": "1\nRUN true"}, "control character"),
        ({"A B": "1"}, "no name for a variable"),
        ({"A": "https://me:dummy-secret@host/"}, "holds a login"),
    ):
        assert cause in user.settings(env=wrong).fails("dockerfile", status=2)


def test_an_image_has_the_variables_and_builds_the_project_offline(user, upstream, engine):
    projects.publish(upstream, "six 1.17")
    user.write_all(projects.project("app", ["six"]))
    env = {"ODD": ODD_TEXT, "SIX": "{site-packages}/six", "PREFIX": "{venv}"}
    user.settings(["-e ."], index="none", env=env)("lock")
    user.write("check.py", f"import app, os\nassert os.environ['ODD'] == {ODD_TEXT!r}")
    [install] = re.findall(r"^#   (RUN .*)", user("dockerfile").stdout, re.M)
    check = 'RUN python3 check.py && ls "$SIX/__init__.py" "$PREFIX/bin/python3"'
    user.build(after=f"WORKDIR /app\nCOPY . .\n{install}\n{check}")


def test_the_project_is_built_with_tools_from_a_web_mirror(user, upstream, buildah):
    projects.publish(upstream, "six 1.17")
    user.write_all(projects.project("app", ["six"])).settings(["-e ."], index="none")("lock")
    server = user.start("mirror", "serve", "--port", "0")
    address = re.search(r"http://[\d.:]+", server.stdout.readline())
    lines = user("dockerfile", "--mirror-url", address[0]).stdout
    [install] = re.findall(r"^#   (RUN .*)", lines, re.M)
    after = f"WORKDIR /app\nCOPY . .\n{install}\nRUN python3 -c 'import app'"
    user.build(after=after, lines=lines, options=[], network=True)


def test_pages_and_metadata_are_kept_within_the_limit(user, upstream):
    names = [f"package{number}" for number in range(12)]
    upstream.pypi.add(*(wheel(name, "1") for name in names))
    user.settings(names, index="none")("lock", env={"ROCMLOCK_CACHE_SIZE": "2kB"})
    kept = [
        *user.home.glob(".cache/rocmlock/pages/*"),
        *user.home.glob(".cache/rocmlock/metadata/*"),
    ]
    assert 1000 < sum(path.stat().st_size for path in kept) <= 2000
    assert len(user.lock("--upgrade")) == 12
