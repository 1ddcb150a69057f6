"""`init --from`."""

import pytest

from tests.support.builds import tag
from tests.support.dockerfiles import BROKEN, NIGHTLY, adopt
from tests.support.in_process import InProcessUser
from tests.support.wheels import wheel


@pytest.fixture
def quick(tmp_path, upstream):
    return InProcessUser(tmp_path, upstream)


def test_from_a_broken_dockerfile_to_a_green_build(user, nightly, upstream, buildah, snapshot):
    upstream.pypi.add(wheel("setuptools-scm", "8.1"))
    nightly.unlist("2024111[1-8]")
    user.write("Dockerfile", BROKEN)
    assert "--python 3.12" in user.fails("init", "--from", "Dockerfile", status=2)
    snapshot(
        "adopt",
        user("init", "--from", "Dockerfile", "--python", "3.11").stdout
        + user.read("rocmlock.toml"),
    )
    assert upstream.log == []
    user("lock")
    assert "lines 4 to 12" in user.fails("dockerfile", "--update", "Dockerfile")
    lines = BROKEN.splitlines()
    user.write(
        "Dockerfile", "\n".join([*lines[:3], "# rocmlock:begin", "# rocmlock:end", *lines[12:]])
    )
    user("dockerfile", "--update", "Dockerfile")
    assert "got 2.6.0.dev20241113+rocm6.2" in user.build_dockerfile()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\\\n", "\\  \n"),
        lambda text: text.replace("--pre \\\n", "--pre \\\n  # épinglé: pip install no\n\n"),
        lambda text: (
            text.replace("ARG ", "arg  ")
            .replace("RUN ", "  run\t")
            .replace("FROM ", "from ")
            .replace(" AS ", " as ")
        ),
        lambda text: (
            text
            + 'RUN python3 <<EOF\nprint("pip install no")\nFROM nowhere\nRUN pip install no\nEOF\n'
        ),
        lambda text: text.rstrip(),
    ],
    ids=["crlf", "bom", "space after backslash", "comments", "case", "heredoc", "no newline"],
)
def test_as_people_save_it(quick, save):
    settings, _ = adopt(quick, save(BROKEN), finds=["rocm", "arch"])
    assert settings == {
        "requirements": [
            "torch==2.6.0.dev20241113+rocm6.2",
            "setuptools-scm>=8",
            "torchvision==0.20.0.dev20241113+rocm6.2",
        ],
        "index": "pytorch-nightly",
        "rocm": "6.2",
        "arch": "gfx90a+gfx942",
        "python": "3.9",
    }


VARIABLES = """\
ARG ROCM=6.3
ARG B=1.2
FROM x AS builder
ARG ROCM=6.0
RUN pip install only-in-builder
FROM x AS base
ARG ROCM
ARG B
ARG A= V='' AUDIO=""
ENV PKGS="one two" \\
    QUOTED='$B'
ENV INDEX https://download.pytorch.org/whl/nightly/rocm$ROCM
FROM base
RUN pip install a==${A:-${B}} torch${V:+==${V}} "torchaudio==$AUDIO" $PKGS b==${B%.*} -i "$INDEX"
"""


def test_variables_and_stages(quick):
    settings, said = adopt(quick, VARIABLES, finds=["rocm"])
    assert settings["requirements"] == ["a==1.2", "torch", "torchaudio", "one", "two", "b==1"]
    assert settings["rocm"] == "6.3"
    assert "line 14: the version of torchaudio is empty" in said and "line 5: stage builder" in said
    arguments = [f"--build-arg={pair}" for pair in ("V=2.7.0", "A=3", "ROCM=6.4")]
    settings, _ = adopt(quick, VARIABLES, *arguments, finds=["rocm"])
    assert (settings["requirements"][:2], settings["rocm"]) == (["a==3", "torch==2.7.0"], "6.4")
    assert adopt(quick, VARIABLES, "--stage", "Builder")[0]["requirements"] == ["only-in-builder"]
    assert "did you mean `builder`" in quick.fails(
        "init", "--from", "Dockerfile", "--stage", "bilder", status=2
    )


def test_ways_to_call_pip(quick):
    text = """FROM x
RUN python3 -m pip install a && pip3 install -U --no-cache-dir b
RUN /opt/venv/bin/uv pip install --python /opt/venv/bin/python c
RUN pip --no-cache-dir --timeout 60 install d; MAX_JOBS=4 pip install e 2>&1 f | tee log
RUN --mount=type=cache,target=/c ["pip", "install", "g>=1"]
RUN bash -c "pip install h" && echo pip install no && pip download no && apt-get install no
RUN <<EOF
set -e
sudo -H pip install "i[x]"
EOF
ARG WITH_J=1
RUN if [ "$WITH_J" = "1" ]; then pip install j; else pip install no; fi
"""
    settings, said = adopt(quick, text)
    assert settings["requirements"] == [*"abcdef", "g>=1", "h", "i[x]", "j"]
    assert "i[x] (Dockerfile, line 9)" in said


def test_the_branch_for_the_images_rocm_is_taken(quick):
    branch = '*"rocm-{0}"*) pip install torch -i https://download.pytorch.org/whl/nightly/rocm{0};;'
    run = f'RUN case "$(ls /opt)" in {branch.format("6.1")} {branch.format("6.2")} esac && pip install a\n'
    assert (
        adopt(quick, f"FROM rocm/dev-ubuntu-22.04:6.1.2\n{run}", finds=["rocm"])[0]["rocm"] == "6.1"
    )
    settings, said = adopt(quick, f"FROM x\n{run}")
    assert settings["requirements"] == ["a"] and "cannot tell which branch runs" in said


@pytest.mark.parametrize(
    ("lines", "arch"),
    [
        ('ENV PYTORCH_ROCM_ARCH="gfx908;gfx90a"', "gfx908+gfx90a"),
        ("ARG PYTORCH_ROCM_ARCH=gfx908;gfx90a", "gfx908+gfx90a"),
        ("RUN GPU_ARCHS=gfx942 python3 setup.py install", "gfx942"),
        ("RUN pip install -i https://rocm.nightlies.amd.com/v2/gfx1151/ torch", "gfx1151"),
        (
            "RUN pip install -i https://rocm.nightlies.amd.com/v2/gfx120X-all/ torch",
            "gfx1200+gfx1201",
        ),
    ],
)
def test_archs(quick, lines, arch):
    noise = (
        "# PYTORCH_ROCM_ARCH=gfx900\nRUN sed -i 's/GPU_ARCHS=gfx906/gfx1030/' x && pip install a"
    )
    assert adopt(quick, f"FROM x\n{lines}\n{noise}\n", finds=["arch"])[0]["arch"] == arch


def test_the_index_beats_the_images_tag(quick):
    text = f"FROM rocm/pytorch:rocm6.2.4_ubuntu22.04_py3.10_pytorch_release_2.3.0\nRUN pip install torch -i {NIGHTLY}\n"
    settings, said = adopt(quick, text, finds=["rocm", "python"])
    assert (settings["rocm"], settings["python"], "provided" in settings) == ("6.2", "3.10", False)
    assert "warning: Dockerfile, line 1 says ROCm 6.2.4, but Dockerfile, line 2 says 6.2" in said


def test_requirements_files(quick):
    url = f"{NIGHTLY}/torch-2.6.0.dev20241113%2Brocm6.2-{tag('3.12')}.whl"
    quick.write(
        "x.txt",
        "\ufeff# café\r\nsix==1.16.0 \\ \r\n  --hash=sha256:ab \\\r\n  --hash=sha256:cd\r\n  # via y\r\n",
    )
    text = f'--pre --extra-index-url={NIGHTLY}\n{url}\n-r ../x.txt\ntorchvision==0.20.0+rocm6.2; sys_platform == "linux"\n'
    expected = [
        f"torch @ {url}",
        "six==1.16.0",
        'torchvision==0.20.0+rocm6.2; sys_platform == "linux"',
    ]
    settings, said = adopt(quick, text, name="req/rocm.txt", finds=["rocm", "python"])
    assert (settings["requirements"], settings["index"], settings["python"]) == (
        expected,
        "pytorch-nightly",
        "3.12",
    )
    assert "six==1.16.0 (x.txt, line 2)" in said
    assert "x.txt: its hashes are not copied" in said and "line 1: --pre is not copied" in said
    dockerfile = (
        "FROM x\nWORKDIR /app\nCOPY req/ deps/\nRUN cd deps && pip install -r rocm.txt -r /no.txt\n"
    )
    settings, said = adopt(quick, dockerfile, finds=["rocm"])
    assert settings["requirements"] == ["-r req/rocm.txt"] and "/no.txt is not copied" in said


def test_what_cannot_be_known_is_said_and_nothing_runs(quick):
    text = """FROM rocm/pytorch:latest
RUN git clone https://example.invalid/pytorch/pytorch.git && cd pytorch && python3 setup.py install
RUN pip install -e . a b==$(touch ran) c==$MYSTERY git+https://example.invalid/d.git
"""
    settings, said = adopt(quick, text)
    assert settings["requirements"] == ["a", "git+https://example.invalid/d.git"]
    assert settings["provided"] == ["torch", "torchvision"]
    for part in (
        "torch comes from the base image (Dockerfile, line 1)",
        "line 2: torch is built from source",
        "line 3: the project in `.` is not copied",
        "line 3: b==$(touch ran) depends on something that cannot be known",
        "line 3: c==$MYSTERY depends on",
    ):
        assert part in said
    assert not (quick.root / "ran").exists()


def test_it_asks_for_what_it_cannot_find(quick):
    quick.write("Dockerfile", "FROM python:3.12\nRUN pip install torch\n")
    error = quick.fails("init", "--from", "Dockerfile", status=2)
    assert "add --rocm 7.2 --arch gfx942, or" in error


def test_repeated_names_are_merged(quick):
    text = "FROM x\nRUN pip install a==1 'b<2' c[x]==1 d==1\nRUN pip install a[y] 'b>=1' c[y]==1 d==2\n"
    settings, said = adopt(quick, text)
    assert settings["requirements"] == ["a[y]==1", "b<2,>=1", "c[x,y]==1", "d==2"]
    assert "d==1 is replaced by Dockerfile, line 3" in said


def test_conditions_launchers_and_clustered_flags(quick):
    quick.write("r.txt", "e")
    text = """FROM x
ARG GPU=rocm FA=0
COPY r.txt .
RUN [ "$GPU" = cuda ] && pip install no || pip install a
RUN if test "$GPU" = cuda || [ $FA -eq 1 ]; then pip install no; fi; echo ${}
RUN pip install b==1 || pip install b==0.9
RUN bash -euo pipefail -c 'timeout 60 pip install c'
RUN [ "pip", "install", "d" ]
RUN pip install -Ur r.txt && $PIP install x && uv sync
RUN if [ -d /opt ]; then pip install f; fi
"""
    settings, said = adopt(quick, text, "--build-arg", "TYPO=1")
    assert settings["requirements"] == ["a", "b==1", "c", "d", "-r r.txt"]
    for part in ("$PIP may be pip", "installs a project", "cannot tell which", "declares TYPO"):
        assert part in said


def test_a_second_index_and_a_loose_torch_on_an_image_that_has_one(quick):
    text = (
        f"FROM x\nRUN pip install torch -i {NIGHTLY}\nRUN pip install a -i https://h.test/rocm/\n"
    )
    settings, said = adopt(quick, text)
    assert settings["index"] == "pytorch-nightly" and "skipped" not in said
    assert settings["requirements"] == ["--extra-index-url https://h.test/rocm/", "torch", "a"]
    settings, _ = adopt(quick, "FROM rocm/pytorch\nRUN pip install 'torch>=2' timm\n")
    assert (settings["requirements"], settings["provided"]) == (["timm"], ["torch", "torchvision"])
