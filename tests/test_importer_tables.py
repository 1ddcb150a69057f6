"""Small inputs to the importer, each with what it must take and what it must say."""

import pytest

from rocmlock.accelerators import presets
from rocmlock.errors import UsageError
from tests.support.dockerfiles import NIGHTLY, Imported

STABLE = "https://download.pytorch.org/whl/rocm6.1"
FAMILY = "https://rocm.nightlies.amd.com/v2"
RADEON = "https://repo.radeon.com/rocm/manylinux/rocm-rel-6.4.1/"
FILES = {
    "pyproject.toml": '[project]\nname = "app"\nversion = "1"\noptional-dependencies.x = []\n',
    "lib/setup.py": "",
    "r.txt": "a==1\nb\n",
    "c.txt": "a<2\n",
    "folders.txt": "-e ./lib\n",
    "broken.txt": "a\nb c\n",
    "torch.txt": "torch\ntimm\n",
    "w/k-1-py3-none-any.whl": "",
    "tools/setup.sh": 'cd "$(dirname "$0")/.."\npip install -r r.txt "$@"\n',
    "tools/loop.sh": "pip install a\nsh tools/loop.sh\n",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("context")
    Imported(root, "FROM x\n", files=FILES)
    return root


@pytest.mark.parametrize(
    ("script", "requirements", "said"),
    [
        ("pip install . -e .[x] ./lib", ["-e .[x]", "./lib"], ""),
        ("cd lib && pip install .", ["./lib"], ""),
        ("(cd lib); pushd w; popd; pip install .[x]", [".[x]"], ""),
        ("pip install lib", ["lib"], ""),
        ("pip install .[typo]", [], "has no extra `typo`"),
        ("cd $(mktemp -d) && pip install .", [], "in a folder that cannot be known"),
        ("pip install w/k-1-py3-none-any.whl", ["k @ ./w/k-1-py3-none-any.whl"], ""),
        ("pip install dist/k-1.tar.gz", [], "is not copied from the build context"),
        ("pip install w/*.whl", [], "which files w/*.whl matches"),
        ("pip install -e git+https://h.test/a@v1#egg=a", ["a @ git+https://h.test/a@v1#egg=a"], ""),
        ("pip install -qr r.txt -r folders.txt", ["-r r.txt", "-r folders.txt"], ""),
        ("uv pip sync r.txt", ["-r r.txt"], ""),
        ("cp r.txt /tmp/s.txt && pip install -r /tmp/s.txt", ["-r r.txt"], ""),
        ("if [ -f r.txt ]; then pip install -r r.txt; fi", ["-r r.txt"], ""),
        ("sed -i /a/d r.txt && pip install -r r.txt", [], "r.txt is written by the command"),
        ("echo c >> r.txt && pip install -r r.txt", [], "r.txt is written by the command"),
        ("pip install -r r.txt && pip install a==2", ["b", "a==2"], "a==1 is replaced by"),
        ("pip install -r r.txt && pip uninstall -y B", ["a==1"], "b is uninstalled"),
        ("pip install -r r.txt; pip uninstall -y b; pip install b==2", ["-r r.txt", "b==2"], ""),
        ("pip install -r broken.txt", ["a"], "broken.txt, line 2: 'b c' is not a requirement"),
        ("pip install a==1 && pip install -U a", ["a"], "a==1 is replaced by"),
        ("pip install a>=2 b", ["a", "b"], "`>=2` is not in quotes"),
        ("pip install --no-deps a torch", ["torch"], "a is installed with --no-deps"),
        ("CMAKE_ARGS=-DHIP=on pip install a", [], "with CMAKE_ARGS, which takes a [[build]]"),
        (
            "pip install a -i https://h.test/simple",
            ["--extra-index-url https://h.test/simple", "a"],
            "",
        ),
        (f"pip install a -i {STABLE[:-7]}cpu", [], "a comes from https://download.pytorch.org"),
        ("pip install a --extra-index-url $INDEX", [], "a comes from an index that cannot be"),
        ("pip install a -i $INDEX", [], "a comes from an index that cannot be known"),
        ("pip install a -i https://pypi.org/simple", ["a"], "is not a ROCm index"),
        ("pip install torch==2.5.0+cu121", [], "is not a ROCm build"),
        ("I=; pip install -i $I torch a", [], "--index-url is incomplete"),
        (f"V=; pip install torch -i {NIGHTLY[:-3]}$V", [], "--index-url is incomplete"),
        ('P=(a "b>=1"); P+=(c); pip install "${P[@]}"', ["a", "b>=1", "c"], ""),
        ("for p in a b; do pip install $p; done", ["a", "b"], ""),
        ("V=3.11; pip install a${V//./}", ["a311"], ""),
        ('I="pip install"; $I a; eval "$I b"; su me -c "$I c"', ["a", "b", "c"], ""),
        ('try() { shift; "$@"; }; try 3 pip install a', ["a"], ""),
        ("V=1; if [ -d /x ]; then V=2; fi; pip install a==$V", [], "cannot be known"),
        ("[ -d /x ] || exit 0; pip install a", [], "may come first"),
        ("[ -d /x ] || exit 1; pip install a", ["a"], ""),
        ('[[ rocm6 == *"rocm"* && 2 -gt 1 ]] && pip install a', ["a"], ""),
        ("true && # note \\\n pip install a", [], "not known to run"),
        ("echo pip install a; apt-get install python3-pip -y", [], ""),
        ("echo pip install a | sh", [], "cannot tell what `echo` does"),
        ('echo "$(pip install a)"', [], "cannot tell what `echo` does"),
        ("pip\xa0install a", [], "a non-breaking space"),
        ("export PIP_NO_INDEX=1; pip install a", [], "with --no-index"),
        ("PIP_NO_INDEX=false pip install a", ["a"], ""),
        ("case $ROCM in 6.1) pip install a;; esac", [], "cannot tell which branch runs"),
        ("[ -d /x ] && pip config set global.index-url /i; pip install a", [], "cannot be known"),
        ("pipx install a", [], "an environment of its own"),
        ("cd / && bash /app/tools/setup.sh c", ["-r r.txt", "c"], ""),
        ("./tools/loop.sh", ["a"], "runs itself"),
        ("sh /opt/other.sh", [], "/opt/other.sh is not copied"),
    ],
)
def test_commands(folder, script, requirements, said):
    imported = Imported(folder, f"FROM x\nWORKDIR /app\nCOPY . .\nRUN {script}\n")
    assert imported.requirements == requirements
    assert said in imported.skipped if said else not imported.skipped


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (
            f"RUN pip install torch==2.4.0 -i {STABLE} --extra-index-url {NIGHTLY}",
            "pytorch-stable 6.1",
        ),
        (f"RUN pip install torch==2.6.0+rocm6.4.1.git1d -f {RADEON} -i {STABLE}", "radeon 6.4.1"),
        (
            f"RUN pip install torch -i {STABLE}\nRUN pip install torch -i {NIGHTLY}",
            "pytorch-stable 6.1",
        ),
        (
            f"RUN pip install torch -i {STABLE}\nRUN pip install -U torch -i {NIGHTLY}",
            "pytorch-nightly 6.2",
        ),
        (f"ENV PIP_INDEX_URL={STABLE}\nRUN pip install torch -i {NIGHTLY}", "pytorch-nightly 6.2"),
        (
            f"RUN pip config set global.index-url {STABLE}\nRUN pip install torch",
            "pytorch-stable 6.1",
        ),
        ("RUN uv pip install torch --torch-backend=rocm6.3", "pytorch-stable 6.3"),
        ("RUN pip install torch==2.4.0+rocm6.1", "pytorch-stable 6.1"),
        (f"RUN pip install torch==2.4.0+rocm6.0 -i {STABLE}", "pytorch-stable 6.0"),
        (f"RUN pip install torch -i {FAMILY}/gfx110X-all", "amd-family"),
        (f"RUN pip install torch -i {FAMILY}/gfx110X-dgpu/", f"{FAMILY}/gfx110X-dgpu/"),
        (f"RUN pip install torch -i {STABLE} --extra-index-url {NIGHTLY}", None),
        ("RUN pip install torch -i https://download.pytorch.org/whl/cpu", None),
        ("RUN pip install torch $FLAGS", None),
    ],
)
def test_the_index_and_its_rocm(folder, lines, expected):
    imported = Imported(folder, f"FROM x\n{lines}\n")
    found = " ".join(imported.found.get("index", []) + imported.found.get("rocm", []))
    assert (found or None, imported.settings.needs_index) == (expected, expected is None)


def test_a_preset_stands_only_for_the_address_that_it_expands_to():
    for name, preset in presets.PRESETS.items():
        for family in ("gfx94X-dcgpu", "gfx1151", "gfx1399"):
            assert presets.preset_of(presets.expand(preset.url, "6.2.4", family)) == name
    for address in (f"{FAMILY}/gfx110X-dgpu/", f"{FAMILY}/gfx942/", f"{NIGHTLY[:-3]}preview/"):
        assert presets.preset_of(address) is None
    assert presets.successor_of(f"{FAMILY}/gfx110X-dgpu/") == "amd-nightly"


@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        ("FROM x\nARG PYTHON_VERSION=3.10\nRUN apt-get install python3.11", "python", None),
        ("FROM x\nARG PY=3.10\nRUN conda create -n a python=$PY", "python", ["3.10"]),
        ("FROM x\nRUN ln -sf /usr/bin/python3.12 /usr/bin/python3", "python", ["3.12"]),
        ("FROM x\nARG ROCM_VERSION=6.1", "rocm", None),
        (f"FROM rocm/dev-ubuntu:6.4\nRUN pip install torch -i {FAMILY}/gfx1151", "rocm", None),
        (
            f"FROM x\nRUN pip install torch -i {FAMILY}/gfx110X-dgpu",
            "arch",
            ["gfx1100+gfx1101+gfx1102"],
        ),
        (
            f"FROM x\nENV PYTORCH_ROCM_ARCH=gfx942\nRUN pip install torch -i {FAMILY}/gfx1151",
            "arch",
            ["gfx1151"],
        ),
        ("FROM pytorch/pytorch:2.4.0-cuda12.1\nRUN pip install a", "provided", None),
        ("FROM rocm/pytorch\nRUN python -m venv /v && /v/bin/pip install a", "provided", None),
        (
            "FROM rocm/pytorch\nCOPY torch.txt .\nRUN pip install -r torch.txt",
            "requirements",
            ["timm"],
        ),
        ("FROM x\nCOPY c.txt .\nRUN pip install a -c c.txt", "constraints", ["-r c.txt"]),
        (
            "FROM x\nRUN --mount=source=r.txt,target=/r pip install -r /r",
            "requirements",
            ["-r r.txt"],
        ),
        ("FROM x\nRUN --mount=target=/m true\nRUN pip install -r /m/r.txt", "requirements", None),
        (
            "FROM x\nCOPY r.txt .\nCOPY --from=y /r.txt .\nRUN pip install -r r.txt",
            "requirements",
            None,
        ),
        (
            "FROM x AS b\nRUN pip install a\nFROM y\nCOPY --from=b /opt/venv /v",
            "requirements",
            ["a"],
        ),
        (
            "FROM x AS b\nRUN pip install a\nFROM y\nCOPY --from=b /out/bin /bin",
            "requirements",
            None,
        ),
        ("FROM x AS b\nONBUILD RUN pip install a\nFROM b", "requirements", ["a"]),
    ],
)
def test_settings(folder, text, key, expected):
    assert Imported(folder, text).found.get(key) == expected


def test_the_build_context_is_the_folder_that_has_the_copied_files(tmp_path):
    files = {"r.txt": "a", "docker/r.txt": "b", "src/x": ""}
    text = "FROM x\nCOPY r.txt .\nRUN pip install -r r.txt\n"
    beside = Imported(tmp_path, text, "docker/Dockerfile", files)
    assert beside.requirements == ["-r docker/r.txt"] and "taken to be docker" in beside.advice
    assert Imported(tmp_path, text + "COPY src .", "docker/Dockerfile").requirements == ["-r r.txt"]


def test_a_shell_script_is_read_as_if_run_without_arguments(folder):
    text = f"""#!/usr/bin/env bash
set -euo pipefail
CHANNEL={STABLE}
while [ $# -gt 0 ]; do
  case "$1" in --nightly) CHANNEL={NIGHTLY};; --help) exit 0;; esac
  shift
done
main() {{
  pip install torch \\
    --index-url "$CHANNEL"
  source tools/setup.sh
}}
main "$@"
"""
    imported = Imported(folder, text, "tools/install")
    assert imported.requirements == ["torch", "-r r.txt"] and not imported.skipped
    assert imported.found["index"] == ["pytorch-stable"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("workflow", "jobs:\n  a:\n    steps:\n      - run: pip install a\n"),
        ("environment.yml", "name: a\n"),
        ("install.py", "from os import system\n"),
        ("notes", "if it fails, ask\nfi\n"),
        ("CMakeLists.txt", "project(a b)\nadd_library(a a.c)\nfi\n"),
    ],
)
def test_other_files_are_refused(folder, name, text):
    with pytest.raises(UsageError, match="is not a Dockerfile, shell script"):
        Imported(folder, text, name)
