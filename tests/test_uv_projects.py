"""Projects that are written for uv: `init`, sources, constraints, uv.lock and workspaces."""

import re
import tomllib

import pytest

from tests.support.projects import TARGET_FLAGS, commit, project, publish, source
from tests.support.wheels import wheel


@pytest.mark.slow
def test_sources_constraints_and_overrides_are_honoured(user, new_user, upstream):
    publish(upstream, "einops 0.8", "numpy 1.26", "numpy 2.1", "six 1.16", "six 1.17")
    upstream.pypi.add(wheel("strict", "1", ["six==1.16", "einops"]))
    owner = new_user()
    commit(owner, project("einops", version="0.7", mark="fork"), tag="patched")
    commit(owner, project("einops", version="0.7", mark="later"))
    uv = f"""
        [tool.uv]
        constraint-dependencies = ["numpy<2"]
        override-dependencies = ["six>=1.17"]
        cache-dir = "cache"
        [tool.uv.sources]
        einops = {{git = "{owner.root.as_uri()}", tag = "patched"}}
    """
    user.write_all(project("app", ["einops", "numpy", "strict"], more=uv))
    stderr = user.settings(["."])("lock").stderr
    assert user.pins() == {"einops": "0.7", "numpy": "1.26", "six": "1.17", "strict": "1"}
    assert user.python("import einops; print(einops.MARK)") == "fork"
    assert "cache-dir" not in stderr
    user.write("pyproject.toml", user.read("pyproject.toml").replace("numpy<2", "numpy<3"))
    assert "constraints" in user.fails("lock", "--check")


def test_sources_with_an_index_or_a_marker(user, upstream):
    publish(upstream, "internal 9.0", "portable 1.0")
    index = upstream.index("/company.test/simple/", "bare")
    index.add(wheel("internal", "1.0"), wheel("portable", "2.0"))
    uv = f"""
        [[tool.uv.index]]
        name = "company"
        url = "{index.url}"
        explicit = true
        [tool.uv.sources]
        internal = {{index = "company"}}
        portable = [{{index = "company", marker = "sys_platform == 'darwin'"}}]
    """
    user.write_all(project("app", ["internal", "portable"], more=uv))
    assert user.settings(["."]).lock() == {"internal": "1.0", "portable": "1.0"}


@pytest.mark.slow
def test_init_takes_the_project_its_groups_and_the_pins_of_uv_lock(user, upstream):
    publish(upstream, "numpy 2.0", "runner 1.0")
    groups = '[dependency-groups]\ndev = ["runner"]\ndocs = []\n'
    user.write_all(project("app", ["numpy"], mark="mine", more=groups, requires_python=">=3.11"))
    user.sh("uv", "lock")
    publish(upstream, "numpy 2.1", "runner 2.0")
    user("init", *TARGET_FLAGS)
    written = tomllib.loads(user.read("pyproject.toml"))["tool"]["rocmlock"]
    assert (written["requirements"], written["groups"]) == (["-e ."], ["dev", "docs"])
    assert user.lock() == {"numpy": "2.0", "runner": "1.0"}
    assert user.python("import app, runner; print(app.MARK)") == "mine"
    assert user.lock("--upgrade") == {"numpy": "2.1", "runner": "2.0"}


def test_the_torch_of_uv_lock_is_not_a_preference(user, upstream, nightly):
    publish(upstream, "torch 2.5.1")
    user.write_all(project("app", ["torch"], requires_python=">=3.11")).sh("uv", "lock")
    user("init", *TARGET_FLAGS)
    assert user.lock()["torch"] == "2.6.0.dev20241122+rocm6.2"


def test_init_does_not_install_an_application(user, upstream):
    publish(upstream, "numpy 2.1")
    user.write("pyproject.toml", '[project]\nname = "a"\nversion = "1"\ndependencies = ["numpy"]\n')
    user.write("main.py", "")
    user("init", *TARGET_FLAGS)
    user("lock")
    assert user.installed() == {"numpy"}


@pytest.mark.slow
def test_workspace_members_come_from_their_folders(user, upstream):
    publish(upstream, "numpy 2.1", "core 9.0", "util 9.0")
    uv = """
        [tool.uv.workspace]
        members = ["packages/*"]
        [tool.uv.sources]
        core = {workspace = true}
        util = {workspace = true}
    """
    user.write_all(project("app", ["core"], more=uv))
    user.write_all(project("core", ["util>=1"]), "packages/one")
    user.write_all(project("util", ["numpy"]), "packages/two")
    user.write_all(project("unused", ["missing"]), "packages/three")
    user("init", *TARGET_FLAGS)
    assert user.lock() == {"numpy": "2.1"}
    assert user.installed() == {"app", "core", "util", "numpy"}
    user.write("packages/two/src/util.py", "MARK = 'edited'")
    assert user.python("import util; print(util.MARK)") == "edited"


@pytest.mark.slow
def test_sources_apply_to_dynamic_dependencies(user, new_user, upstream):
    publish(upstream, "einops 0.8")
    url = commit(new_user(), project("einops", version="0.7")).removeprefix("git+")
    uv = f'[tool.uv.sources]\neinops = {{git = "{url}"}}\n'
    uv += f'unused = {{git = "{url}-gone"}}\nlib = {{path = "lib"}}\n'
    user.write_all(project("app", ["lib"], dynamic=True, more=uv))
    user.write_all(project("lib", ["einops"]), "lib")
    assert user.settings(["-e ."]).lock() == {"einops": "0.7"}
    assert user.installed() == {"app", "lib", "einops"}
    user.write("pyproject.toml", user.read("pyproject.toml").replace("einops =", "other ="))
    assert "sources" in user.fails("lock", "--check")
    assert user.lock() == {"einops": "0.8"}


@pytest.mark.slow
def test_limited_sources_of_dynamic_dependencies(user, upstream):
    publish(upstream, "einops 0.8")
    uv = '[tool.uv.sources]\neinops = {path = "fork", extra = "fast"}\n'
    uv += 'tools = {path = "tools", package = false}\n'
    user.write_all(project("app", ['einops; extra == "fast"'], dynamic=True, more=uv))
    user.write_all(project("einops", version="0.7"), "fork").write_all(project("tools"), "tools")
    user.settings(["-e .[fast]"])("lock")
    assert user.packages()["einops"]["directory"]["path"].endswith("fork")
    assert "same wheels, other folders" in user.settings(["-e ."])("lock").stdout


@pytest.mark.slow
def test_the_first_lock_takes_the_commit_of_uv_lock(user, new_user, upstream):
    publish(upstream)
    owner = new_user()
    url = commit(owner, project("fork", version="1")).removeprefix("git+")
    uv = f'[tool.uv.sources]\nfork = {{git = "{url}", branch = "main"}}\n'
    user.write_all(project("app", ["fork"], more=uv, requires_python=">=3.11")).sh("uv", "lock")
    commit(owner, project("fork", version="2"), tag="v2")
    assert user.settings(["."]).lock() == {"fork": "1"}
    assert user.lock("--upgrade-package", "fork") == {"fork": "2"}

    other = new_user().write_all({"uv.lock": user.read("uv.lock")}).settings(["."])
    other.write_all(project("app", ["fork"], more=uv.replace('branch = "main"', 'tag = "v2"')))
    assert other.lock() == {"fork": "2"}


@pytest.fixture
def with_uv(user, upstream):
    """Returns the user, once their project has these settings for uv."""
    publish(upstream, "a 1", "a 2b1", "b 1", "b 2b1")
    upstream.pypi.add(source("built"), source("a", "1"))

    def write(text, file="pyproject.toml"):
        more = f"[tool.uv]\n{text}" if file == "pyproject.toml" else ""
        files = {file: text} | project("app", ["a", "b", "built"], more=more)
        return user.write_all(files).settings(["."], index="none")

    return write


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "key"),
    [
        ('resolution = "lowest"', "resolution"),
        (
            'override-dependencies = [{package = {name = "a"}, dependencies = ["b==1"]}]',
            "override-dependencies.package",
        ),
        (
            'exclude-dependencies = [{package = {name = "a"}, dependencies = ["b"]}]',
            "exclude-dependencies.package",
        ),
        ('dependency-metadata = [{name = "a", requires-dist = []}]', "dependency-metadata"),
        ('exclude-newer-package = {a = "2020-01-01"}', "exclude-newer-package"),
        ('extra-build-variables = {built = {A = "1"}}', "extra-build-variables"),
        ('build-constraint-dependencies = ["tiny<2"]', "build-constraint-dependencies"),
        ('next-years-setting = "on"', "next-years-setting"),
    ],
)
def test_what_is_not_honoured_is_refused_until_it_is_ignored(with_uv, setting, key):
    pins = with_uv("").lock()
    user = with_uv(setting)
    assert f"does not honour tool.uv.{key}" in user.fails("lock", "--check")
    error = user.fails_cleanly("lock", status=2)
    assert f"cannot honour tool.uv.{key}" in error and "pyproject.toml, [tool.uv]" in error
    user.write("rocmlock.toml", user.read("rocmlock.toml") + re.search("ignore = .*", error)[0])
    assert user.lock() == pins
    user("lock", "--check")


def test_a_setting_that_bears_on_no_locked_package_is_no_obstacle(with_uv):
    user = with_uv(
        """
        no-build-isolation-package = ["flash-attn", "a"]
        override-dependencies = [{package = {name = "absent"}, dependencies = ["b==1"]}]
        index-strategy = "unsafe-best-match"
        extra-index-url = ["https://download.pytorch.org/whl/cu128"]
        conflicts = [[{extra = "cpu"}, {extra = "rocm"}]]
        """
    )
    assert user.lock() == {"a": "1", "b": "1", "built": "1.0"}


@pytest.mark.slow
@pytest.mark.parametrize("file", ["pyproject.toml", "uv.toml"])
def test_settings_for_pre_releases_and_wheels_are_honoured(with_uv, file):
    user = with_uv('prerelease-package = {b = "allow"}\nno-binary-package = ["a"]', file)
    assert user.lock() == {"a": "1", "b": "2b1", "built": "1.0"}
    assert user.facts("a")["source"] == "built"
    assert "ruled out by --only-binary" in with_uv("no-build = true", file).fails("lock")


def test_uvs_exclude_newer_is_honoured(user, upstream):
    publish(upstream, "a 1", "a 2")
    upstream.pypi.times |= {f"a-{n}-py3-none-any.whl": f"202{n}-01-01T00:00:00Z" for n in (1, 2)}
    user.write_all(project("app", ["a"], more='[tool.uv]\nexclude-newer = "2021-06-01"'))
    assert user.settings(["."]).lock() == {"a": "1"}
    assert user.settings(["."], exclude_newer="2023-01-01").lock("--upgrade") == {"a": "2"}


def test_a_member_follows_the_root_of_its_workspace(user, upstream):
    publish(upstream, "a 1", "a 2", "core 9")
    uv = """
        [tool.uv]
        constraint-dependencies = ["a<2"]
        workspace = {members = ["project", "libs/*"], exclude = ["libs/another"]}
        sources = {core = {workspace = true}}
    """
    user.write("../pyproject.toml", uv)
    user.write_all(project("core", ["missing"]), "../libs/another")
    user.write_all(project("core", ["a"]), "../libs/core")
    assert user.write_all(project("app", ["core"])).settings(["."]).lock() == {"a": "1"}


def test_a_group_for_other_pythons_is_empty(user, upstream):
    publish(upstream, "a 1")
    more = '[dependency-groups]\ndocs = ["missing"]\n'
    more += '[tool.uv.dependency-groups]\ndocs = {requires-python = ">=3.12"}'
    user.write_all(project("app", ["a"], more=more))
    assert user.settings(["."], groups=["docs"]).lock() == {"a": "1"}


def test_a_project_for_another_python_is_refused(user, upstream):
    publish(upstream, "a 1")
    user.write_all(project("app", ["a"], requires_python=">=3.12.4"))
    error = user.settings(["."]).fails_cleanly("lock", status=2)
    assert "use a `python` that is >=3.12.4, and not 3.11" in error
    assert user.settings(["."], python="3.12").lock() == {"a": "1"}
