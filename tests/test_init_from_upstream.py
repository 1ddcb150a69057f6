"""`init --from` finds the torch that a file means: its index, its base image or its extra."""

import re
import shlex
import tomllib

import pytest

from tests.support import builds, projects
from tests.support.dockerfiles import NIGHTLY, TARGET_FLAGS, Imported, adopt
from tests.support.in_process import InProcessUser
from tests.support.wheels import wheel

IMAGE = "FROM rocm/pytorch:rocm7.2_ubuntu22.04_py3.11_pytorch_release_2.9.1\n"
CUDA = "https://download.pytorch.org/whl/cu128"
FLAGS = ("--arch", "gfx942", "--python", "3.11")


@pytest.fixture
def quick(tmp_path, upstream):
    return InProcessUser(tmp_path, upstream)


@pytest.mark.parametrize("channel", ["nightly", "stable"])
@pytest.mark.parametrize(
    "options",
    [
        "torch -i {0}/pytorch/whl-next",
        "torch -i {0}/pytorch/whl-next/ --extra-index-url {0}/core/whl-next/",
        "torch -i {0}/whl-next/ --extra-index-url {0}/jax/whl-next/",
        "{0}/pytorch/whl-next/torch/torch-2.13.0%2Brocm10.1.0-cp311-cp311-linux_x86_64.whl",
    ],
)
def test_the_parts_of_amds_index_are_its_preset(quick, channel, options):
    command = "pip install " + options.format(f"https://{channel}.repo.amd.com/rocm")
    settings, said = adopt(quick, f"FROM x\nRUN {command}\n")
    assert settings["index"] == f"amd-{channel}" and "skipped" not in said


def test_torch_from_a_part_of_amds_index_locks_with_its_sdk(quick, upstream):
    builds.split(upstream, ["10.1.0a20260901"])
    address = "https://nightly.repo.amd.com/rocm/pytorch/whl-next"
    quick.write("Dockerfile", f"FROM x\nRUN pip install torch -i {address}\n")
    quick("init", "--from", "Dockerfile", "--rocm", "10.1", *FLAGS)
    assert quick.lock()["rocm-sdk-core"] == "10.1.0a20260901"


@pytest.mark.parametrize(
    ("requirement", "address"),
    [
        ("torch", "https://nightly.repo.amd.com/rocm/core/whl-next-asan/"),
        ("torch", "https://rocm.nightlies.amd.com/v2/gfx130X-all/"),
        ("torch==3.0.0+rocm12.0", "https://download.pytorch.org/v2/rocm12.0/"),
        ("torch==2.4.0+rocm6.1", "https://h.test/simple/"),
        ("torch==2.4.0+rocm6.1", "https://h.test/api/pypi/wheels/simple/"),
    ],
)
def test_an_unknown_address_is_taken_as_it_is(quick, requirement, address):
    text = f"FROM x\nRUN pip install {requirement} -i {address}\n"
    assert adopt(quick, text)[0]["index"] == address


@pytest.mark.parametrize(
    "options",
    ["-i https://h.test/a/", "-i https://h.test/rocm/a/ --extra-index-url https://h.test/rocm/b/"],
)
def test_an_index_in_doubt_is_offered_from_the_file(quick, options):
    quick.write("Dockerfile", f"FROM x\nRUN pip install torch {options}\n")
    error = quick.fails("init", "--from", "Dockerfile", *TARGET_FLAGS, status=2)
    address = re.search(r"hint: add --index (\S+),", error)[1]
    assert address == options.split()[1]
    quick("init", "--from", "Dockerfile", *TARGET_FLAGS, "--index", address)


@pytest.fixture
def radeon(upstream):
    """The wheels that AMD's image is made of, beside newer ones, and PyTorch's nightlies."""
    builds.fat(upstream, ["20260301"], rocm="7.2")
    index = upstream.index("/repo.radeon.com/rocm/manylinux/rocm-rel-7.2/", "flat")
    for torch, audio in (("2.9.1", "2.9.0"), ("2.11.0", "2.11.0")):
        index.add(builds.torch(f"{torch}+rocm7.2.0.lw.git7e1940d4"))
        index.add(wheel("torchaudio", f"{audio}+rocm7.2.0.gite3c6ee2b", tag=builds.tag()))


def test_a_companion_is_locked_for_the_images_torch(quick, radeon):
    quick.write("Dockerfile", IMAGE + "RUN pip install torchaudio\n")
    quick("init", "--from", "Dockerfile", "--arch", "gfx942")
    assert "torch==2.9.1" in tomllib.loads(quick.read("rocmlock.toml"))["provided"]
    assert quick.lock() == {"torchaudio": "2.9.0+rocm7.2.0.gite3c6ee2b"}


def test_a_project_keeps_the_images_torch(quick, upstream, radeon):
    projects.publish(upstream, "six 1.0")
    quick.write_all(projects.project("app", ["torch>=2.4", "six"]))
    quick.write("Dockerfile", IMAGE + "COPY . .\nRUN pip install .\n")
    quick("init", "--from", "Dockerfile", "--arch", "gfx942")
    assert quick.lock() == {"six": "1.0"}
    assert "torch 2.9.1 is provided" in quick("why", "torch").stdout


@pytest.mark.parametrize(
    ("needs", "is_kept"),
    [("torch>=2.4", True), ("torch==2.9.1", True), ("torch>=2.10", False), ("torch==2.8.0", False)],
)
@pytest.mark.parametrize("command", ["pip install six '{}'", "pip install ."])
def test_the_images_torch_stays_if_pip_would_keep_it(tmp_path, needs, is_kept, command):
    text = f"{IMAGE}COPY . .\nRUN {command.format(needs)}\n"
    found = Imported(tmp_path, text, files=projects.project("app", [needs])).found
    assert found.get("provided") == (["torch==2.9.1", "torchvision"] if is_kept else None)
    assert (needs in found["requirements"]) == (not is_kept and "six" in command)


def with_variants(table, variants):
    """A project with an extra or a group for each index that its torch may come from."""
    lines = ['[project]\nname = "app"\nversion = "1"\ndependencies = ["six"]', f"[{table}]"]
    lines += [f'{name} = ["torch==2.6.0.dev20241113"]' for name in variants]
    lines += ['docs = ["six"]', "[tool.uv]\npackage = false"]
    kind = "group" if table == "dependency-groups" else "extra"
    for name, url in variants.items():
        lines.append(f'[[tool.uv.index]]\nname = "{name}"\nurl = "{url}"\nexplicit = true')
        lines.append(f'[[tool.uv.sources.torch]]\nindex = "{name}"\n{kind} = "{name}"')
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("table", ["project.optional-dependencies", "dependency-groups"])
def test_the_extra_or_group_that_the_index_comes_from_is_taken(quick, upstream, nightly, table):
    upstream.pypi.add(wheel("six", "1.0"))
    quick.write("pyproject.toml", with_variants(table, {"cuda": CUDA, "rocm": NIGHTLY}))
    quick("init", "--from", "pyproject.toml", *FLAGS)
    settings = tomllib.loads(quick.read("pyproject.toml"))["tool"]["rocmlock"]
    expected = (["."], ["docs", "rocm"]) if table == "dependency-groups" else ([".[rocm]"], None)
    assert (settings["requirements"], settings.get("groups")) == expected
    assert quick.lock()["torch"] == "2.6.0.dev20241113+rocm6.2"


def test_a_project_whose_only_dependency_is_an_extra_with_a_rocm_pin(quick):
    extras = 'gpu = ["torch==2.4.0+rocm6.1"]\ncpu = ["torch==2.4.0+cpu"]\n'
    text = f'[project]\nname = "app"\nversion = "1"\n[project.optional-dependencies]\n{extras}'
    settings, _ = adopt(quick, text, name="pyproject.toml", finds=["rocm"])
    assert settings["requirements"] == [".[gpu]"]
    assert (settings["index"], settings["rocm"]) == ("pytorch-stable", "6.1")


def test_one_of_several_rocm_extras_has_to_be_chosen(quick):
    variants = {"new": NIGHTLY.replace("6.2", "6.3"), "old": NIGHTLY}
    text = with_variants("project.optional-dependencies", variants)
    quick.write("pyproject.toml", text)
    error = quick.fails("init", "--from", "pyproject.toml", *FLAGS, status=2)
    assert "new, old" in error
    quick("init", "--from", "pyproject.toml", *FLAGS, *shlex.split(re.search("'.*'", error)[0]))
    settings = tomllib.loads(quick.read("pyproject.toml"))["tool"]["rocmlock"]
    assert (settings["requirements"], settings["rocm"]) == ([".[new]"], "6.3")
    quick.write("pyproject.toml", text)
    quick("init", "--from", "pyproject.toml", *TARGET_FLAGS)
    assert 'requirements = [".[old]"]' in quick.read("pyproject.toml")


def test_the_rocm_index_of_a_poetry_project_is_taken(quick):
    text = f"""[tool.poetry]
package-mode = false
dependencies.torch = {{ version = "*", source = "gpu" }}
source = [{{ name = "gpu", url = "{NIGHTLY}", priority = "explicit" }}]
"""
    settings, _ = adopt(quick, text, name="pyproject.toml", finds=["rocm"])
    assert settings["requirements"] == ["."]
    assert (settings["index"], settings["rocm"]) == ("pytorch-nightly", "6.2")
