"""Editable and plain folders, the project itself among them."""

import shutil

import pytest

from tests.support import projects, releases
from tests.support.projects import project, publish

MARKS = "import app, lib; print(app.MARK, lib.MARK)"


@pytest.fixture
def developer(user, upstream):
    """Has locked an editable project, and a plain folder whose backend asks for one more tool."""
    publish(upstream, "numpy 2.1", "six 1.17", "helper 1.0")
    asks = '[tool.tiny]\nasks-for = ["helper"]'
    user.write_all(project("app", ["numpy"], mark="one"))
    user.write_all(project("lib", ["six"], mark="one", build="import helper", more=asks), "libs/a")
    user.settings(["-e .", "./libs/a"])("lock")
    return user


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_folders_install_from_a_bundle_with_no_index(developer, new_user, upstream, installer):
    assert developer.packages()["app"]["directory"] == {"path": "../../.", "editable": True}
    assert developer.packages()["lib"]["directory"] == {"path": "../../libs/a", "editable": False}
    developer("bundle", "create", developer.home / "b.tar")
    inside = new_user().checks_out(developer)
    shutil.rmtree(inside.root / "locks")
    upstream.log.clear()
    inside("bundle", "import", developer.home / "b.tar")
    flags = "--offline", "--installer", installer
    assert inside.installed(*flags) == {"app", "lib", "numpy", "six"}
    inside.write("src/app.py", "MARK = 'edited'")
    assert inside.python(MARKS, *flags) == "edited one"
    assert upstream.log == []


@pytest.mark.slow
def test_a_folder_is_installed_again_only_when_that_is_needed(developer):
    user = developer
    assert "installed 4 packages" in user("sync", "--offline").stderr
    user.write("src/app.py", "MARK = 'second'")
    assert user("sync").stderr == ""
    user.write("libs/a/src/lib.py", "MARK = 'second'")
    assert "installed 1 package\n" in user("sync").stderr
    assert user.python(MARKS) == "second second"
    user.write_all(project("app", ["numpy"], version="2.0"))
    assert user.python("import importlib.metadata as m; print(m.version('app'))") == "2.0"
    user.settings(["-e ."])("lock")
    assert user.installed() == {"app", "numpy"}


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_pip_knows_the_folder_that_a_package_came_from(user, upstream, installer):
    publish(upstream)
    user.write_all(project("app", [])).settings(["-e ."], index="none")("lock")
    listed = user("run", "--installer", installer, "--", "pip", "list", "--editable").stdout
    assert listed.split()[-3:] == ["app", "1.0", str(user.root)]


@pytest.mark.slow
def test_a_folder_that_fails_to_install_is_tried_again(developer):
    developer("sync")
    developer.write("libs/a/build.py", "raise SystemExit('no luck')")
    assert "no luck" in developer.fails("sync")
    assert "no luck" in developer.fails("sync")
    developer.write("libs/a/build.py", "")
    assert "installed 1 package\n" in developer("sync").stderr


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_a_lock_follows_the_dependencies_and_not_the_code(user, upstream, dynamic):
    publish(upstream, "numpy 2.1", "six 1.17")
    user.write_all(project("app", ["numpy"], dynamic=dynamic)).settings(["-e ."])("lock")
    user.write_all(project("app", ["numpy"], dynamic=dynamic, mark="edited", version="2.0"))
    user("lock", "--check")
    user.write_all(project("app", ["numpy", "six"], dynamic=dynamic))
    assert "out of date" in user.fails("lock", "--check")
    assert "run `rocmlock lock`" in user.fails("sync")
    assert user.lock() == {"numpy": "2.1", "six": "1.17"}
    user.write_all(project("app", ["numpy", "six"], dynamic=dynamic, tools=["six"]))
    assert "out of date" in user.fails("lock", "--check")


def test_a_dot_means_only_the_dependencies(user, upstream):
    publish(upstream, "numpy 2.1")
    user.write_all(project("app", ["numpy"], dynamic=True)).settings(["."])("lock")
    assert user.installed() == {"numpy"}


@pytest.mark.slow
def test_setuptools_projects_stay_current_after_an_install(user, upstream):
    """setuptools leaves build/ and an .egg-info folder in the tree."""
    publish(upstream, "numpy 2.1")
    upstream.pypi.add(projects.setuptools())
    setup_py = "import setuptools\nsetuptools.setup(name='lib', py_modules=['lib'], install_requires=['numpy'])"
    user.write_all({"setup.py": setup_py, "lib.py": ""}, "vendor").settings(["./vendor"])("lock")
    assert user.installed("--offline") == {"lib", "numpy"}
    assert user("sync").stderr == ""


def test_the_marker_on_an_extra_of_the_project_itself_is_honoured(user, upstream):
    publish(upstream, "pywin 1", "uvloop 1")
    extras = {
        "all": ["me[windows]; sys_platform == 'win32'", "me[linux]; sys_platform == 'linux'"],
        "windows": ["pywin"],
        "linux": ["uvloop"],
    }
    user.write_all(project("me", optional_dependencies=extras))
    for requirement in (".[all]", "-e .[all]"):
        assert user.settings([requirement]).lock() == {"uvloop": "1"}


@pytest.mark.slow
def test_the_image_leaves_folders_out_and_says_how_to_add_them(developer):
    requirements = (developer.lock_folder() / "requirements.txt").read_text()
    assert [line.split("==")[0] for line in requirements.splitlines() if "==" in line] == [
        "numpy",
        "six",
    ]
    comments = [line for line in developer("dockerfile").stdout.splitlines() if line[:1] == "#"]
    assert any("pip install --no-deps -e . ./libs/a" in line for line in comments), comments


@pytest.mark.slow
def test_under_no_build_a_folder_needs_an_entry(user, upstream):
    publish(upstream, "numpy 2.1")
    user.write_all(project("app", ["numpy"])).settings(["-e ."], no_build=True)
    user.paste_entries(user.fails_cleanly("lock"))
    user("lock")
    user("lock", "--check")
    assert user.installed() == {"app", "numpy"}


def test_a_wrong_folder_is_one_error(user, upstream):
    publish(upstream)
    user.write("empty/README", "")
    assert "there is no folder gone" in user.settings(["-e ./gone"]).fails("lock", status=2)
    assert "`empty` has no pyproject.toml" in user.settings(["./empty"]).fails("lock", status=2)
    user.write_all(project("my app"))
    assert "`my app` is not a package name" in user.settings(["-e ."]).fails("lock", status=2)
    user.write_all(project("app", dynamic=True, build="raise SystemExit('no luck')"))
    assert "no luck" in user.settings(["-e ."]).fails_cleanly("lock")


@pytest.mark.slow
def test_a_first_release_lock_of_an_editable_project_stays_valid(user, upstream):
    publish(upstream, "numpy 2.1", "six 1.17")
    before = releases.inherit(user, releases.FIRST, "editable").lock_bytes()
    publish(upstream, "numpy 2.2")
    user("lock", "--check")
    assert "too old to install app itself" in user("sync").stderr
    assert user.installed() == {"numpy", "six"} and user.lock_bytes() == before
    assert user.lock() == {"numpy": "2.1", "six": "1.17"}
    assert user.installed() == {"app", "numpy", "six"}
