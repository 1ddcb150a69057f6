"""Projects that are written for uv: `init`, sources, constraints, uv.lock and workspaces."""

import tomllib

import pytest

from tests.support.projects import TARGET_FLAGS, commit, project, publish
from tests.support.wheels import wheel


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
        resolution = "lowest"
        cache-dir = "cache"
        [tool.uv.sources]
        einops = {{git = "{owner.root.as_uri()}", tag = "patched"}}
    """
    user.write_all(project("app", ["einops", "numpy", "strict"], more=uv))
    stderr = user.settings(["."])("lock").stderr
    assert user.pins() == {"einops": "0.7", "numpy": "1.26", "six": "1.17", "strict": "1"}
    assert user.python("import einops; print(einops.MARK)") == "fork"
    assert "tool.uv.resolution is not honoured" in stderr and "cache-dir" not in stderr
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


def test_limited_sources_of_dynamic_dependencies(user, upstream):
    publish(upstream, "einops 0.8")
    uv = '[tool.uv.sources]\neinops = {path = "fork", extra = "fast"}\n'
    uv += 'tools = {path = "tools", package = false}\n'
    user.write_all(project("app", ['einops; extra == "fast"'], dynamic=True, more=uv))
    user.write_all(project("einops", version="0.7"), "fork").write_all(project("tools"), "tools")
    stderr = user.settings(["-e .[fast]"])("lock").stderr
    assert "tools has `package = false`" in stderr
    assert user.packages()["einops"]["directory"]["path"].endswith("fork")
    assert "same wheels, other folders" in user.settings(["-e ."])("lock").stdout
