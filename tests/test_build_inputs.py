"""Only what is declared decides a built wheel: not the shell, the Python that ran, or a night."""

import shutil

import pytest

from tests.support import projects, tools
from tests.support.projects import commit, project, publish, source
from tests.support.wheels import sdist

NIGHTLY_TORCH = "2.6.0.dev20241122+rocm6.2"
HIP_ON = {"CMAKE_ARGS": '-DGGML_HIP=on -DNAME="a b"'}


def with_setup_py(name, before="", keys=""):
    text = f"{before}\nimport setuptools\nsetuptools.setup(name={name!r}, version='1.0', py_modules=[{name!r}], {keys})"
    return sdist(name, "1.0", {"setup.py": text, f"{name}.py": ""})


@pytest.mark.slow
def test_a_variable_that_would_steer_a_build_is_an_error_that_shows_its_entry(user, upstream):
    publish(upstream, "scikit-build-core 0.10")
    build = "import os\nopen('src/llama.py', 'w').write(f'print({os.getenv(\"CMAKE_ARGS\")!r})')"
    upstream.pypi.add(source("llama", build=build, tools=["scikit-build-core"]))
    assert "CMAKE_ARGS is set" in user.settings(["llama"]).fails("lock", env=HIP_ON)
    user("lock")
    assert user.python("import llama") == "None"
    user.paste_entries(user.fails_cleanly("lock", env=HIP_ON))
    user("lock", env=HIP_ON)
    assert user.python("import llama") == HIP_ON["CMAKE_ARGS"]


@pytest.mark.slow
def test_a_setup_py_is_steered_only_by_a_variable_that_it_reads(user, upstream):
    reads = "import os\nos.environ.get('DS_BUILD_OPS')"
    upstream.pypi.add(projects.setuptools(), with_setup_py("plain"), with_setup_py("deep", reads))
    shell = {**HIP_ON, "DS_BUILD_OPS": "1", "SKBUILD_CMAKE_ARGS": "-DX=1"}
    assert user.settings(["plain"]).lock(env=shell) == {"plain": "1.0"}
    assert 'env = { DS_BUILD_OPS = "1" }' in user.settings(["deep"]).fails("lock", env=shell)


@pytest.fixture
def versioned(upstream):
    """An sdist whose setup.py adds a requirement on Python 3.13."""
    publish(upstream, "audioop-lts 0.2")
    needs = "install_requires=['audioop-lts'] if sys.version_info >= (3, 13) else []"
    upstream.pypi.add(projects.setuptools(), with_setup_py("sound", "import sys", needs))


@pytest.mark.tools
@pytest.mark.parametrize("first", [["3.11"], ["3.11", "3.13"]], ids=["added later", "together"])
def test_each_python_gets_its_own_requirements(user, versioned, first):
    tools.python("3.13")
    user.settings(["sound"], python=first)("lock")
    user.settings(["sound"], python=["3.11", "3.13"])("lock")
    assert user.pins("py3.11") == {"sound": "1.0"}
    assert user.pins("py3.13") == {"sound": "1.0", "audioop-lts": "0.2"}


@pytest.mark.slow
def test_another_python_stands_in_only_where_setup_py_would_not_notice(user, upstream, versioned):
    upstream.pypi.add(with_setup_py("old", "import sys\nassert sys.version_info >= (3, 6)"))
    assert user.settings(["old"], python="3.30").lock() == {"old": "1.0"}
    assert "needs Python 3.30" in user.settings(["sound"], python="3.30").fails("lock")


@pytest.mark.slow
def test_a_pure_source_gets_the_locked_torch_and_survives_a_bump(user, new_user, upstream, nightly):
    build = "import torch\nopen('src/%s_against.py', 'w').write(f'print({torch.__version__!r})')"
    publish(upstream)
    upstream.pypi.add(
        source("declares", build=build % "declares", tools=["torch"], static=True),
        source("imports", build=build % "imports"),
        source("asks", build=build % "asks", more='[tool.tiny]\nasks-for = ["torch"]'),
    )
    user.settings(["torch", "declares", "imports", "asks"])("lock", "--night", "20241113")
    seen = user.python("import declares_against, imports_against, asks_against")
    assert seen.split() == ["2.6.0.dev20241113+rocm6.2"] * 3
    built = {name: user.packages()[name] for name in ("declares", "imports", "asks")}
    assert [tool["name"] for tool in user.facts("asks")["build"]["tools"]] == ["tiny"]

    assert "building" not in user("lock", "--upgrade").stderr
    assert user.pins()["torch"] == NIGHTLY_TORCH
    assert {name: user.packages()[name] for name in built} == built
    colleague = new_user().settings(["torch", *built])
    assert "building" not in colleague("lock", "--mirror", user.mirror).stderr
    assert colleague.lock_bytes() == user.lock_bytes()


@pytest.mark.slow
def test_setup_requires_with_torch_locks_and_a_lost_wheel_is_built_again(user, upstream, nightly):
    keys = "setup_requires=['numpy', 'torch'], install_requires=['torch']"
    upstream.pypi.add(projects.setuptools(), with_setup_py("restore", keys=keys))
    assert user.settings(["restore"]).lock()["torch"] == NIGHTLY_TORCH
    assert len([path for path in upstream.downloaded() if "torch-2" in str(path)]) == 1
    user.mirrored("restore-*.whl").unlink()
    assert "building restore" in user("fetch", "--offline").stderr


@pytest.mark.slow
@pytest.mark.parametrize("file", ["rocmlock.toml", "pyproject.toml"])
def test_compiling_against_torch_is_stopped_until_an_entry_asks_for_it(
    user, upstream, nightly, file
):
    tools.need(shutil.which("cc"), "a C compiler")
    build = (
        "import subprocess, torch\nsubprocess.run(['cc', '--version'], check=True)\n"
        "subprocess.run('echo \"int x;\" | cc -x c -c - -o src/x.o', shell=True)\nprint('went on')"
    )
    publish(upstream)
    upstream.pypi.add(source("attention", build=build))
    user.settings(["torch", "attention"])
    if file == "pyproject.toml":
        user.write(file, "[tool.rocmlock]\n" + user.read("rocmlock.toml"))
        (user.root / "rocmlock.toml").unlink()
    error = user.fails("lock")
    assert "attention compiles code against torch" in error and "rocmlock lock --build" in error
    assert not list(user.mirror.glob("files/*/attention-*.whl"))
    user.paste_entries(error, file)
    assert "went on" in user("lock", "--build").stderr


@pytest.mark.slow
def test_a_repository_that_needs_torch_needs_a_name(user, new_user, upstream, nightly):
    publish(upstream)
    url = commit(new_user(), project("kernels", ["torch"], build="import torch"))
    assert "write the requirement as `NAME @ ADDRESS`" in user.settings([url]).fails("lock")
    assert user.settings([f"kernels @ {url}"]).lock()["torch"] == NIGHTLY_TORCH


@pytest.mark.slow
@pytest.mark.pypi
@pytest.mark.parametrize(
    "package", ["markupsafe==3.0.2", pytest.param("ninja==1.11.1.4", marks=pytest.mark.long)]
)
def test_real_compiled_sdists_build_in_the_sandbox(user, new_user, package):
    """MarkupSafe has a C extension, and gives the same bytes twice. ninja is a CMake project."""
    name = package.partition("==")[0]
    keys = {"index": "none", "build": [{"name": name}]}
    user.env |= tools.real_index()
    user.settings([package], **keys)("lock")
    assert not user.packages()[name]["wheels"][0]["name"].endswith("-any.whl")
    if name == "markupsafe":
        other = new_user()
        other.env |= tools.real_index()
        other.settings([package], **keys)("lock")
        assert other.lock_bytes() == user.lock_bytes()
        assert user.python("import markupsafe._speedups; print('compiled')") == "compiled"
