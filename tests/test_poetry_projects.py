"""Projects that are written for Poetry."""

import tomllib

import pytest

from tests.support.projects import TARGET_FLAGS, commit, project, publish
from tests.support.wheels import wheel

APPLICATION = """
[tool.poetry]
package-mode = false

[tool.poetry.dependencies]
python = "^3.10"
numpy = "^1.26"
six = [{version = "<1.17", python = "<3.12"}, {version = "*", python = ">=3.12"}]
rich = {version = "*", allow-prereleases = true}
fast = {version = "*", optional = true}
winonly = {version = "*", platform = "win32"}

[tool.poetry.extras]
speed = ["fast"]

[tool.poetry.group.test.dependencies]
runner = "~1.0"

[tool.poetry.group.dev]
include-groups = ["test"]

[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
"""
RELEASES = "numpy 1.26", "numpy 2.1", "six 1.16", "six 1.17", "rich 1", "rich 2b1", "fast 1"


@pytest.mark.slow
def test_an_application_is_read_without_a_backend(user, upstream):
    publish(upstream, *RELEASES, "runner 1.0.5", "runner 1.1")
    user.write("pyproject.toml", APPLICATION)
    user("init", *TARGET_FLAGS)
    written = tomllib.loads(user.read("pyproject.toml"))["tool"]["rocmlock"]
    assert (written["requirements"], written["groups"]) == (["."], ["dev", "test"])
    assert user.lock() == {"numpy": "1.26", "six": "1.16", "rich": "2b1", "runner": "1.0.5"}
    assert "runner" in user.installed("--group", "dev") - user.installed("--no-groups")

    user.write("pyproject.toml", user.read("pyproject.toml").replace('["."]', '[".[speed]"]'))
    assert "fast" in user.lock()
    user.write("pyproject.toml", user.read("pyproject.toml").replace("^1.26", "^2"))
    assert "requirements" in user.fails("lock", "--check")


def test_a_range_that_pep_440_cannot_say_is_refused(user, upstream):
    publish(upstream, *RELEASES)
    user.write("pyproject.toml", APPLICATION.replace("^1.26", "^1.26 || ^3"))
    error = user.settings(["."]).fails_cleanly("lock", status=2)
    assert "[tool.poetry]" in error and "`^1.26 || ^3` for numpy" in error and "`!=`" in error
    user.write("pyproject.toml", APPLICATION.replace("^1.26", ">=1.26,<4,!=2.*"))
    assert user.lock()["numpy"] == "1.26"


@pytest.mark.slow
def test_the_first_lock_prefers_the_pins_of_poetry_lock(user, new_user, upstream):
    publish(upstream, "numpy 2.0", "numpy 2.1")
    owner = new_user()
    url = commit(owner, project("fork", version="1")).removeprefix("git+")
    first = owner.sh("git", "rev-parse", "HEAD").stdout.strip()
    commit(owner, project("fork", version="2"))
    user.write_all(
        {
            "pyproject.toml": f"""
                [tool.poetry.dependencies]
                numpy = "*"
                fork = {{git = "{url}", branch = "main"}}
            """,
            "poetry.lock": f"""
                [[package]]
                name = "numpy"
                version = "2.0"
                [[package]]
                name = "fork"
                version = "1"
                [package.source]
                type = "git"
                url = "{url}"
                reference = "main"
                resolved_reference = "{first}"
            """,
        }
    )
    assert user.settings(["."]).lock() == {"numpy": "2.0", "fork": "1"}
    assert user.lock("--upgrade") == {"numpy": "2.1", "fork": "2"}


def explicit_source(upstream):
    publish(upstream, "corp 9", "six 1.16", "six 1.17")
    private = upstream.index("/company.test/simple/", "bare")
    private.add(wheel("corp", "1"), wheel("six", "2"))
    return f'[[tool.poetry.source]]\nname = "a"\nurl = "{private.url}"\npriority = "explicit"\n'


def test_its_table_adds_sources_and_bounds_to_those_of_project(user, upstream):
    more = '[tool.poetry.dependencies]\ncorp = {source = "a"}\nsix = "<1.17"\n'
    more += 'lib = {path = "lib", develop = true}\n'
    user.write_all(project("lib"), "lib")
    user.write_all(project("app", ["corp", "six", "lib"], more=more + explicit_source(upstream)))
    assert user.settings(["."]).lock() == {"corp": "1", "six": "1.16"}
    assert user.packages()["lib"]["directory"]["editable"]


def test_a_source_holds_for_what_a_backend_reports(user, upstream):
    more = '[tool.poetry.dependencies]\ncorp = {version = "*", source = "a"}\n'
    user.write_all(project("app", ["corp", "six"], dynamic=True, more=more))
    assert "there is no source `a`" in user.settings(["-e ."]).fails_cleanly("lock", status=2)
    user.write("pyproject.toml", user.read("pyproject.toml") + explicit_source(upstream))
    assert user.lock() == {"corp": "1", "six": "1.17"}
