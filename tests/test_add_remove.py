"""`add` and `remove`: which list they edit, and that a failure changes nothing."""

import codecs
import signal
import threading
import tomllib

import pytest

from tests.support import projects
from tests.support.projects import project, publish
from tests.support.user import finish
from tests.support.wheels import wheel

TARGET = 'rocm = "6.2"\narch = "gfx942"\npython = "3.11"\nindex = "none"\n'
PYPROJECT = f"""\
# Notes.
[project]
name = "app"
version = "1"
dependencies = [
    # The first.
    "My_Lib[fast]>=1",  # pinned for a reason
    "my-lib<1; sys_platform == 'win32'",
    "b",
    # The end.
]

[tool.rocmlock]
requirements = ["."]  # this project
{TARGET}"""


@pytest.fixture(autouse=True)
def packages(upstream):
    publish(upstream, "a 1", "b 1", "c 1", "speed 1")
    for version in "12":
        upstream.pypi.add(wheel("my-lib", version, ['speed; extra == "fast"'], extras=["fast"]))


def files(user):
    found = (path for path in user.root.rglob("*") if ".rocmlock" not in path.parts)
    return {path: path.read_bytes() for path in found if path.is_file()}


def settings(user):
    return tomllib.loads(user.read("rocmlock.toml"))


@pytest.mark.slow
def test_the_projects_own_lists_keep_comments_order_crlf_and_bom(user):
    def on_windows(text):  # one line was written elsewhere
        return codecs.BOM_UTF8 + text.replace("\n", "\r\n").replace("Notes.\r", "Notes.").encode()

    path = user.write("pyproject.toml", on_windows(PYPROJECT))
    user("add", "my.lib<2", 'a; python_version >= "3"', "b")
    text = PYPROJECT.replace("My_Lib[fast]>=1", "my.lib[fast]<2")
    text = text.replace("end.\n", """end.\n    'a; python_version >= "3"',\n""")
    assert path.read_bytes() == on_windows(text)
    assert user.pins() == {"a": "1", "b": "1", "my-lib": "1", "speed": "1"}
    assert "my.lib[fast]<2 is in pyproject.toml, [project] already" in user("add", "my-lib").stderr

    [target] = user.json("add", "c", "--group", "Dev")["targets"]
    assert [change["name"] for change in target["changes"]] == ["c"]
    assert "dev" in user.packages()["c"]["marker"]
    assert "hint: remove it with --group dev" in user.fails("remove", "c", status=2)
    user("remove", "c", "--group", "dev", "--offline")
    user("remove", "MY_LIB", "a")
    assert user.pins() == {"b": "1"}
    assert all(
        f"# {word}" in user.read("pyproject.toml") for word in ("Notes", "The first", "The end")
    )
    assert "lib" not in user.read("pyproject.toml").lower()


def test_every_table_with_a_list_is_edited(user):
    more = '[[target]]\npython = "3.12"\nrequirements = ["b"]\ngroups = []\n[[target]]\npython = "3.13"\n'
    user.write("rocmlock.toml", f'requirements = "a"\n{TARGET}{more}')
    user("add", "c")
    user("add", "speed", "--group", "test")
    assert user.read("pyproject.toml") == '[dependency-groups]\ntest = ["speed"]\n'
    assert set(user.pins("py3.12")) == {"b", "c", "speed"}
    assert set(user.pins("py3.11")) == set(user.pins("py3.13")) == {"a", "c", "speed"}
    user("remove", "c")
    assert [settings(user)["requirements"], settings(user)["target"][0]["requirements"]] == [
        ["a"],
        ["b"],
    ]
    assert "add another one first" in user.fails("remove", "a", status=2)


def test_a_last_item_without_a_comma_and_a_table_in_two_parts(user):
    head = f'[tool.rocmlock]\n{TARGET}requirements = [\n  "a"  # one\n  # "b"\n]  # all\n'
    tail = '[project]\nname = "app"\n[tool.rocmlock.sources]\na = "pypi"\n'
    user.write("pyproject.toml", head + tail)
    user("add", "c")
    edited = head.replace('"a"', '"a",').replace('"b"\n', '"b"\n  "c",\n')
    assert user.read("pyproject.toml") == edited + tail
    user("add", "b", "speed", "--group", "dev")
    assert set(user.pins()) == {"a", "b", "c", "speed"}
    user.write(
        "pyproject.toml", f'[tool.rocmlock]\n{TARGET}requirements = [\n  "a", "b",  # two\n]\n'
    )
    user("add", "c")
    assert user.read("pyproject.toml").endswith('"b",  # two\n  "c",\n]\n')


@pytest.mark.slow
def test_folders_and_addresses_go_to_the_settings_without_logins(user, new_user, upstream):
    user.write_all(project("app", ["a"])).write_all(project("tool"), "libs/one")
    user.settings(["."], index="none")
    repository = projects.commit(new_user(), project("other-name"))
    url = projects.serve_file(upstream, "d-1-py3-none-any.whl", wheel("d", "1").data)
    with_login = url.replace("//", "//me:SECRET@")
    arguments = ["add", "-e", "one", repository, f"d @ {with_login}"]
    done = user.sh("sh", "-c", 'cd libs && exec "$@"', "-", user.program, *arguments)
    assert "put it in ~/.netrc" in done.stderr and "SECRET" not in done.stderr
    assert settings(user)["requirements"] == [".", repository, "-e ./libs/one"]
    assert tomllib.loads(user.read("pyproject.toml"))["project"]["dependencies"] == [
        "a",
        f"d @ {url}",
    ]
    assert "leave out --group" in user.fails("add", "./libs/one", "--group", "dev", status=2)
    user("remove", "tool", "other_name", "d")
    assert settings(user)["requirements"] == ["."] and set(user.packages()) == {"a"}


@pytest.mark.slow
def test_someone_elses_lines_and_dependencies_need_exclude(user):
    user.write_all(project("app", ["b", "my-lib[fast]"], dynamic=True))
    user.settings(["-r requirements.txt"], index="none")("add", "a")
    before = files(user)
    assert "requirements.txt, line 1 asks for b" in (
        error := user.fails("remove", "a", "b", status=2)
    )
    assert 'add exclude = ["b"]' in error
    assert "my-lib requires it" in user.fails("remove", "speed", status=2)
    assert "did you mean `my-lib`?" in user.fails("remove", "mylib", status=2)
    assert files(user) == before
    assert set(
        user.settings(["-r requirements.txt"], index="none", exclude=["b", "speed"]).lock()
    ) == {"my-lib"}

    user.settings(["."], index="none")("add", "b")
    assert settings(user)["requirements"] == [".", "b"]
    assert "warning: b stays in the lock" in user("remove", "b").stderr


@pytest.mark.slow
def test_a_failure_changes_no_file(user):
    user.write("pyproject.toml", PYPROJECT + 'exclude = ["c"]\n')
    user("lock")
    before = files(user)
    assert "the edit was undone" in user.fails("add", "a", "absent", "--group", "new")
    assert "c is excluded" in user.fails("add", "c", status=2)
    for text in ("a b", "", "--pre"):
        assert "is not a requirement" in user.fails("add", "--", text, status=2)
    # The table cannot be printed, which is after the lock has been written.
    user.sh("sh", "-c", '"$0" add a > /dev/full', user.program, status=1)
    assert files(user) == before


@pytest.mark.parametrize("is_edited", [False, True])
def test_an_interruption_undoes_the_edit_but_not_the_users_own(user, upstream, is_edited):
    user.settings(["a"], index="none")("lock")
    before, asked, released = files(user), threading.Event(), threading.Event()
    upstream.hook = lambda request: (asked.set(), released.wait(60))
    with user.start("add", "b", "--group", "dev") as adding:
        assert asked.wait(60) and "dev" in user.read("rocmlock.toml")
        if is_edited:
            path = user.write("rocmlock.toml", "# mine\n" + user.read("rocmlock.toml"))
            before[path] = path.read_bytes()
        adding.send_signal(signal.SIGINT)
        released.set()
        assert finish(adding) == 130
    assert files(user) == before


def test_a_hint_to_move_torch_is_for_add_itself(user, nightly, upstream):
    upstream.pypi.add(wheel("picky", "1", ["torch>=2.6.0.dev20241120"]))
    user.settings(["torch"])("lock", "--night", "20241113")
    assert "`rocmlock add … --upgrade-package torch`" in user.fails("add", "picky")
    user("add", "picky", "--upgrade-package", "torch")
    assert "20241122" in user.pins()["torch"]
