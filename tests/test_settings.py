"""Settings as people type them, and `init`."""

import tomllib

import pytest

from rocmlock.accelerators.gpus import host_archs, host_rocm
from rocmlock.errors import UsageError
from rocmlock.lockfile.lock import LockInputs
from rocmlock.project.document import find_settings
from rocmlock.project.project import Project
from tests.support.wheels import wheel

CLEAN = {"requirements": '["torch"]', "rocm": '"6.2"', "arch": '"gfx942"', "python": '"3.10"'}


@pytest.fixture
def load(tmp_path):
    def load(more="", save=str.encode, **keys):
        text = (
            "".join(f"{key} = {value}\n" for key, value in (CLEAN | keys).items() if value) + more
        )
        (tmp_path / "rocmlock.toml").write_bytes(save(text))
        return Project.of(find_settings(tmp_path), {})

    return load


def asked(project):
    return [(target.name, LockInputs.of(target)) for target in project.targets]


@pytest.mark.parametrize(
    "typed",
    [
        {"python": "3.10"},
        {"python": '" Python 3.10"'},
        {"python": '["py3.10", "cp310"]'},
        {"rocm": "6.2"},
        {"rocm": '"rocm6.2"'},
        {"rocm": '"ROCm 6.2"'},
        {"arch": '"GFX942"'},
        {"arch": '"AMD Instinct MI300X"'},
        {"arch": '"gfx942:sramecc+:xnack-"'},
        {"arch": '["MI300X", "MI325X"]'},
        {"requirements": '" Torch  # le cœur"'},
        {"index": '"PyTorch-Nightly "'},
        {"index": '"https://download.pytorch.org/whl/nightly/rocm{rocm}"'},
        {"save": lambda text: ("\ufeff# café\n" + text).replace("\n", "\r\n").encode()},
    ],
)
def test_spellings_agree(load, typed):
    assert asked(load(**typed)) == asked(load())


@pytest.mark.parametrize(
    "text",
    [
        "gfx950;gfx942",
        "MI355X + MI300X",
        "gfx942:xnack++gfx950",
        "gfx942:xnack-+gfx950",
        "gfx942 gfx950;",
    ],
)
def test_several_archs(load, text):
    assert load(arch=f'"{text}"').targets[0].name == "rocm6.2-gfx942+gfx950-py3.10"


@pytest.mark.parametrize(
    ("typed", "cause", "hint"),
    [
        (
            {"requirments": '["x"]'},
            "line 5: unknown key `requirments`",
            "did you mean `requirements`",
        ),
        ({"find_links": '"x"'}, "unknown key", "`find-links`"),
        ({"more": '[[target]]\nArch = "gfx950"'}, "line 6: unknown key `Arch`", "`arch`"),
        ({"arch": '"gfx94"'}, "line 3: `gfx94` is not a GPU", "gfx942"),
        ({"arch": '"gfx9422"'}, "not a GPU", "gfx942"),
        ({"arch": '"MI300"'}, "not a GPU", "MI300"),
        ({"arch": '"gfx110X"'}, "not a GPU", "gfx1100, gfx1101"),
        ({"rocm": "6.2.4"}, "not valid TOML", "quotes"),
        ({"rocm": '"6,2"'}, "not a ROCm version", "7.2"),
        ({"rocm": '\xa0"6.2"'}, "not valid TOML", "non-breaking"),
        ({"requirements": '["# none"]'}, "names no package", "empty"),
        ({"rocm": ""}, "`rocm` is missing", "every target needs"),
        ({"python": "3.1"}, "not a Python version", "3.12"),
        ({"python": "true"}, "must be text", "python ="),
        ({"index": '"pytorch-nigthly"'}, "neither", "`pytorch-nightly`"),
        ({"index": '"https://h/{arch}"'}, "unknown placeholder", "{family}"),
        ({"index": '"https://h:port/"'}, "not a valid URL", "port"),
        ({"platform": '"win_amd64"'}, "not a manylinux", "manylinux_2"),
        ({"name": '"../x"'}, "cannot name a target", "letters"),
        ({"name": '"x"', "python": '["3.10", "3.11"]'}, "2 targets are called x", "`name`"),
        (
            {"requirements": '[\n"a",\n"torch torchvision"]'},
            "line 3: 'torch torchvision' is not",
            "one to a line",
        ),
        ({"requirements": '["-r nowhere.txt"]'}, "no file nowhere.txt", "paths start"),
        (
            {"requirements": '["a @ https://h/b-1-py3-none-any.whl"]'},
            "is not a",
            "correct the name",
        ),
        ({"requirements": '["./src"]'}, "there is no folder src", "paths start"),
        ({"sources": '{ torch = "pypi" }'}, "CUDA build", "URL"),
        ({"provided": '["torch>=2"]'}, "names and exact pins", "freeze"),
        ({"exclude": '["torch"]'}, "required and excluded", "drop"),
        ({"more": '[build]\nname = "x"'}, "list of tables", "[[build]]"),
        ({"more": '[[build]]\nname = "x"\ngit = "-o"\nrev = "1"'}, "git cannot use", "correct"),
        ({"rocm": str([f"6.{n}" for n in range(257)])}, "limit of 256 targets", "real input"),
        (
            {"save": lambda text: (text + "# café").encode("latin-1")},
            "not UTF-8 text (line 5)",
            "UTF-8",
        ),
        ({"save": lambda text: text.encode("utf-16")}, "not UTF-8", "UTF-8"),
    ],
)
def test_mistakes(load, typed, cause, hint):
    with pytest.raises(UsageError) as raised:
        load(**typed)
    assert cause in raised.value.cause and hint in raised.value.hint


def test_the_matrix_and_selecting_from_it(load):
    project = load(
        '[[target]]\nrocm = "10.1"\narch = "gfx1299"\nindex = "amd-nightly"',
        rocm='["7.1", "7.14"]',
        arch='["gfx942", "gfx942+gfx950"]',
    )
    assert len(project.targets) == 5 and project.targets[-1].python == "3.10"

    def selected(*words):
        return [project.targets.index(target) for target in project.select(words)]

    assert selected("rocm7.1") == [0, 1]
    assert selected("MI355X") == selected("GFX950") == [1, 3]
    assert selected("rocm7.14-gfx950", "gfx1299") == [3, 4]
    assert selected("locks/rocm7.1-gfx942-py3.10/") == [0]
    with pytest.raises(UsageError, match="no target fits `rocm7`"):
        selected("rocm7")


def test_requirements_files_and_the_projects_own_dependencies(load, tmp_path):
    (tmp_path / "r").mkdir()
    (tmp_path / "r/a.txt").write_bytes(
        "\ufeff-i https://h/\r\nA>=1 \\\r\n ; os_name=='posix' # é\r\n-c c.txt\r\n-e .[Dev]".encode()
    )
    (tmp_path / "r/c.txt").write_text("b<2")
    (tmp_path / "pyproject.toml").write_text(
        '[project]\nname = "my_app"\ndependencies = ["c"]\n[project.optional-dependencies]\ndev = ["my-app[x]"]\nx = ["d"]\ny = ["no"]'
    )
    project = load(requirements='["-r r/a.txt"]')
    [(_, lock)] = asked(project)
    assert (lock.requirements, lock.constraints) == (("a>=1", "c", "d", "my-app[dev]"), ("b<2",))
    assert lock.options == ("--index-url https://h/",)


def test_includes_that_never_end(load, tmp_path):
    for number in range(30):
        (tmp_path / f"{number}.txt").write_text(f"-r {number + 1}.txt")
    with pytest.raises(UsageError, match="limit of 20 levels"):
        load(requirements='["-r 0.txt"]')
    (tmp_path / "3.txt").write_text("-r ./0.txt")
    with pytest.raises(UsageError, match="includes itself"):
        load(requirements='["-r 0.txt"]')


def test_init_keeps_the_rest_of_the_file(user):
    old = '\ufeff# café\r\n[project]\r\nname = "x"   # mine\r\n\r\n[tool.ruff]\r\nfix = true\r\n'.encode()
    path, ignore = user.write("pyproject.toml", old), user.write(".gitignore", "*.pyc")
    user("init", "--rocm", "ROCm 7.2", "--arch", "MI300X", "--arch", "mi355x", "--python", "3.10")
    user("init", "--rocm", "10.1")
    assert path.read_bytes().startswith(old) and path.read_bytes().count(
        b"\n"
    ) == path.read_bytes().count(b"\r\n")
    assert tomllib.loads(path.read_text("utf-8-sig"))["tool"]["rocmlock"] == {
        "requirements": ["torch", "torchvision", "torchaudio"],
        "rocm": "10.1",
        "arch": ["gfx942", "gfx950"],
        "python": "3.10",
    }
    assert (ignore.read_text(), user.read(".dockerignore")) == ("*.pyc\n.rocmlock\n", ".rocmlock\n")
    before = path.read_bytes()
    user.fails("init", "--index", "nightly", status=2)
    assert path.read_bytes() == before


def test_on_a_terminal_init_asks_again_and_lock_shows_bars(user, upstream):
    def on_a_terminal(command, typed):
        return user.sh("script", "-qec", command, "/dev/null", input=typed).stdout

    assert "did you mean `MI300X`" in on_a_terminal("rocmlock init a", "7.2\nMI300\nMI300X\n3.11\n")
    upstream.pypi.add(wheel("a", "1", padding=99_000))
    user.env |= {"TERM": "xterm", "COLUMNS": "80"}
    assert "━" in on_a_terminal("rocmlock lock", "")
    assert user.lock_folder().name == "rocm7.2-gfx942-py3.11"


def test_this_machines_gpus_and_rocm(tmp_path):
    assert (host_archs(tmp_path), host_rocm(tmp_path)) == ([], None)
    files = {
        f"sys/class/kfd/kfd/topology/nodes/{n}/properties": f"cpu_cores_count 0\ngfx_target_version {n}\n"
        for n in (0, 90010, 110501)
    }
    for name, text in (files | {"opt/rocm/core/.info/version": "7.14.0-12\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert (host_archs(tmp_path), host_rocm(tmp_path)) == (["gfx90a", "gfx1151"], "7.14")


def test_usage_errors(user):
    assert "run `rocmlock init`" in user.fails("lock", status=2)
    assert "did you mean `lock`" in user.fails("lokc", status=2)
    assert "rocmlock lock --help" in user.fails("lock", "--upgarde", status=2)


@pytest.mark.slow
def test_shell_completion(user):
    user.settings()
    script = 'eval "$(rocmlock completion bash)"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _rocmlock_completion rocmlock; echo "${COMPREPLY[@]}"'
    for words, offered in (
        (["bi"], "bisect"),
        (["sync", "roc"], "rocm6.2-gfx942-py3.11"),
        (["lock", "--ni"], "--night"),
    ):
        assert user.sh("bash", "-c", script, "-", "rocmlock", *words).stdout.strip() == offered
