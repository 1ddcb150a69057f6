"""`init --from` on the kinds of file that real projects have, through the command line."""

import tomllib

import pytest

from tests.support.dockerfiles import NIGHTLY, TARGET_FLAGS, adopt
from tests.support.in_process import InProcessUser
from tests.support.wheels import wheel

PROJECT = '[project]\nname = "app"\nversion = "1"\ndependencies = ["torch", "six"]\n'
SERVER = '[project]\nname = "server"\nversion = "1"\noptional-dependencies.gpu = ["six"]\n'


@pytest.fixture
def quick(tmp_path, upstream):
    return InProcessUser(tmp_path, upstream)


def test_a_comment_after_an_instruction_hides_nothing(quick):
    text = """FROM x AS base # the image
ARG A=x # note
RUN pip install einops
ENV B=y # it's "quoted
COPY . /app # all
RUN pip install $A $B # pip install no
"""
    settings, said = adopt(quick, text, "--stage", "base")
    assert settings["requirements"] == ["einops", "x", "y"] and "skipped" not in said


def test_a_folder_is_never_a_public_name_nor_the_wrong_project(quick):
    quick.write_all({"pyproject.toml": PROJECT, "server/pyproject.toml": SERVER})
    text = """FROM x
WORKDIR /app
COPY . .
RUN pip install -e server[gpu]
RUN cd /opt/x && pip install .
RUN git clone https://example.invalid/kernels.git && cd kernels && pip install -e . -e python
"""
    settings, said = adopt(quick, text)
    assert settings["requirements"] == ["-e ./server[gpu]"]
    assert "line 5: the project in `.` is not copied from the build context" in said
    assert "`python` is in a clone of https://example.invalid/kernels.git" in said
    assert 'require "."' not in said


def test_a_requirements_file_is_followed_and_every_run_is_named(quick, nightly, upstream):
    upstream.pypi.add(wheel("six", "1.0"), wheel("einops", "1.0"))
    quick.write("requirements.txt", "six\nnvidia-cublas-cu12\n")
    text = f"""FROM x
COPY requirements.txt /tmp/
RUN pip install torch --index-url {NIGHTLY}
RUN apt-get install -y git && pip install -r /tmp/requirements.txt
RUN pip install /wheels/kernels-1-py3-none-any.whl
RUN pip uninstall -y numpy
RUN pip install -U pip && echo done
"""
    settings, said = adopt(quick, text, *TARGET_FLAGS, finds=["rocm", "arch", "python"])
    assert settings["requirements"] == ["torch", "-r requirements.txt"]
    assert settings["exclude"] == ["nvidia-cublas-cu12"]
    for part in (
        "replace the RUN at Dockerfile, line 3",
        "replace the pip commands of the RUN at Dockerfile, line 4",
        "the RUN at Dockerfile, line 5 installs outside the lock",
        "the RUN at Dockerfile, line 6 uninstalls packages",
    ):
        assert part in said
    assert "RUN at Dockerfile, line 7" not in said and upstream.log == []
    quick.write("requirements.txt", "einops\nnvidia-cublas-cu12\n")
    pins = quick.lock()
    assert "einops" in pins and "six" not in pins


@pytest.mark.parametrize("source", ["pyproject.toml", "uv.lock"])
def test_a_project_is_imported(quick, nightly, upstream, source):
    upstream.pypi.add(wheel("six", "1.0"), wheel("six", "2.0"), wheel("pytest", "1.0"))
    more = f'[dependency-groups]\ndev = ["pytest"]\n[tool.uv]\npackage = false\n[[tool.uv.index]]\nurl = "{NIGHTLY}"\n'
    quick.write("pyproject.toml", PROJECT + more)
    quick.write("uv.lock", '[[package]]\nname = "six"\nversion = "1.0"\nsource.registry = "x"\n')
    done = quick("init", "--from", source, "--arch", "gfx942", "--python", "3.11")
    assert len((done.stdout + done.stderr).splitlines()) < 12
    settings = tomllib.loads(quick.read("pyproject.toml"))["tool"]["rocmlock"]
    assert (settings["requirements"], settings["groups"]) == (["."], ["dev"])
    assert (settings["index"], settings["rocm"]) == ("pytorch-nightly", "6.2")
    assert quick.lock()["six"] == "1.0"


def test_a_project_that_cannot_be_required_from_here(quick):
    quick.write_all({"sub/pyproject.toml": PROJECT, "uv.lock": ""})
    assert "no pyproject.toml beside it" in quick.fails("init", "--from", "uv.lock", status=2)
    quick("init", "six", *TARGET_FLAGS)
    error = quick.fails("init", "--from", "sub/pyproject.toml", status=2)
    assert "hint: run `rocmlock init` in sub" in error
    quick.root /= "sub"
    quick("init", *TARGET_FLAGS)


def test_a_workflow_is_refused_in_one_line(user):
    commands = "if true; then\n  pip install six\nfi\n"
    user.write("ci.yml", "jobs:\n  test:\n    steps:\n      - run: |\n" + commands)
    done = user("init", "--from", "ci.yml", *TARGET_FLAGS, status=2)
    cause, hint = (done.stdout + done.stderr).splitlines()
    assert cause.startswith("error: ci.yml is not a Dockerfile") and ".sh file" in hint
    assert not (user.root / "rocmlock.toml").exists()
    assert adopt(user, commands, name="ci.sh")[0]["requirements"] == ["six"]


def test_the_pins_decide_and_nothing_is_guessed(quick):
    text = f"""# escape=`
FROM x
ARG PYTHON_VERSION=3.10
RUN pip install torch==2.6.0.dev20241113+rocm6.2 helper `
    --index-url {NIGHTLY} `
    --extra-index-url https://download.pytorch.org/whl/rocm6.1
RUN pip install --dry-run tried
RUN pip uninstall -y helper
"""
    quick.write("Dockerfile", text)
    error = quick.fails("init", "--from", "Dockerfile", "--arch", "gfx942", status=2)
    assert "cannot tell what to use for python" in error
    settings, said = adopt(quick, text, finds=["rocm"])
    assert settings["requirements"] == ["torch==2.6.0.dev20241113+rocm6.2"]
    assert (settings["index"], settings["rocm"]) == ("pytorch-nightly", "6.2")
    for part in ("rocm6.1 is a second ROCm index", "with --dry-run", "helper is uninstalled at"):
        assert part in said


def test_an_index_in_doubt_is_asked_for(quick):
    text = "FROM x\nRUN pip install torch --index-url $(cat /index)\n"
    quick.write("Dockerfile", text)
    error = quick.fails("init", "--from", "Dockerfile", *TARGET_FLAGS, status=2)
    assert "hint: add --index pytorch-nightly" in error
    assert adopt(quick, text, "--index", "pytorch-nightly")[0]["requirements"] == ["torch"]


def test_someone_elses_checkout(quick, nightly):
    quick.write_all({"pyproject.toml": PROJECT, "Dockerfile": "FROM x\nRUN pip install torch\n"})
    done = quick("init", "--from", "Dockerfile", "--settings", "rocmlock.toml", *TARGET_FLAGS)
    assert "using the default index, pytorch-nightly" in done.stderr
    assert quick.read("pyproject.toml") == PROJECT
    assert quick.lock()["torch"].endswith("+rocm6.2")
    error = quick.fails("init", "--settings", "pyproject.toml", "--python", "3.12", status=2)
    assert "hint: leave out --settings" in error
    quick("init", "--python", "3.12")
    assert quick.read("pyproject.toml") == PROJECT and "3.12" in quick.read("rocmlock.toml")


def test_what_is_refused_leaves_a_way_forward(quick):
    quick.write("Dockerfile", "FROM x\nRUN " + "{ " * 2000 + "pip install six" + "; }" * 2000)
    assert "as arguments of `init`" in quick.fails("init", "--from", "Dockerfile", status=2)
    quick("init", "six", *TARGET_FLAGS)
    quick.write("r.txt", "einops")
    assert "leave it out" in quick.fails("init", "--from", "r.txt", "--stage", "a", status=2)
    quick("init", "--from", "r.txt")
    assert "einops" in quick.read("rocmlock.toml")


def test_no_login_is_shown_or_stored(quick):
    text = """FROM x
RUN pip install torch -i https://me:hunter2@h.test/rocm6.2/?key=hunter2
RUN pip install "a @ https://me:hunter2@h.test/a-1-py3-none-any.whl?key=hunter2"
RUN pip install --no-deps git+https://hunter2@h.test/b.git -r https://h.test/r.txt?key=hunter2
RUN git clone https://me:hunter2@h.test/c.git && pip install ./c
"""
    settings, said = adopt(quick, text)
    assert settings["requirements"] == ["torch", "a @ https://h.test/a-1-py3-none-any.whl"]
    assert "hunter2" not in said + str(settings) and "put it in ~/.netrc" in said


def test_an_archive_is_not_taken_without_the_query_that_chooses_it(quick):
    text = "FROM x\nRUN pip install six 'a @ https://h.test/archive.tar.gz?sha=v1&key=hunter2'\n"
    settings, said = adopt(quick, text)
    assert settings["requirements"] == ["six"]
    assert "line 2: the query of https://h.test/archive.tar.gz" in said and "hunter2" not in said


SOURCES_U = 'source "$(dirname "${BASH_SOURCE[0]}")/u.sh"\n'


@pytest.mark.parametrize("folder", [".", "scripts/lib"])
def test_a_sourced_script_finds_its_neighbours(quick, folder):
    helper = 'get() { pip install "$@"; }\n'
    quick.write_all({"common.sh": SOURCES_U, "u.sh": helper}, folder)
    text = f"source {folder}/common.sh\nget einops\n{SOURCES_U.replace('u.sh', 'last.sh')}"
    quick.write("last.sh", "pip install six\n")
    settings, said = adopt(quick, text, name="install.sh")
    assert settings["requirements"] == ["einops", "six"] and "skipped" not in said


@pytest.mark.parametrize(
    "command",
    [
        SOURCES_U.strip(),
        ". /opt/u.sh",
        "source $(find / -name u.sh)",
        "source <(curl https://h.test/u.sh)",
        "curl https://h.test/u.sh | bash",
        "curl https://h.test/u.sh | sudo sh -s -- -y",
        "./tool",
    ],
)
def test_a_script_that_was_not_read_is_listed(quick, command):
    quick.write_all({"u.sh": 'get() { pip install "$@"; }\n', "tool": "#!/usr/bin/perl\n"})
    text = f"FROM x\nCOPY tool .\nRUN . /v/bin/activate && pip install six\nRUN {command}; get a\n"
    settings, said = adopt(quick, text)
    assert settings["requirements"] == ["six"]
    assert "skipped: Dockerfile, line 4: the script" in said and "is not read" in said


@pytest.mark.slow
@pytest.mark.parametrize("runs", ["source", "bash"])
def test_scripts_that_each_run_the_next_three_times(quick, runs):
    quick.write_all({f"{n}.sh": f"{runs} {n + 1}.sh\n" * 3 for n in range(1, 19)})
    quick.write("19.sh", "pip install six\n")
    settings, _ = adopt(quick, f"{runs} 1.sh\npip install einops\n", name="0.sh")
    assert settings["requirements"] == ["six", "einops"]
