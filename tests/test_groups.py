"""Dependency groups."""

import tomllib

import pytest
from packaging.pylock import Pylock

from tests.support.projects import project, publish
from tests.support.wheels import wheel

GROUPS = """
[dependency-groups]
test = ["runner"]
Type_Checks = ["checker", "numpy<2"]
dev = [{include-group = "test"}, "linter"]
unlocked = ["missing"]
"""
TEST = {"numpy", "runner", "plugins"}
EVERYTHING = TEST | {"linter", "checker"}


@pytest.fixture
def grouped(user, upstream):
    publish(upstream, "numpy 1.26", "numpy 2.1", "plugins 1", "linter 1", "checker 1")
    upstream.pypi.add(wheel("runner", "1", ["plugins", "numpy"]))
    user.write_all(project("app", ["numpy"], more=GROUPS))
    user.settings(["."], groups=["dev", "test", "type-checks"])("lock")
    return user


def test_groups_share_one_resolution_and_are_written_as_pep_751_has_it(grouped):
    assert grouped.pins()["numpy"] == "1.26"
    lock = Pylock.from_dict(tomllib.loads((grouped.lock_folder() / "pylock.toml").read_text()))
    assert lock.dependency_groups == ["dev", "test", "type-checks"]

    def selected(*groups):
        environment = {"dependency_groups": set(groups)}
        return {
            package.name
            for package in lock.packages
            if not package.marker or package.marker.evaluate(environment, context="lock_file")
        }

    assert selected() == {"numpy"}
    assert selected("test") == TEST
    assert selected("dev") == TEST | {"linter"}
    assert selected("type-checks") == {"numpy", "checker"}
    lines = (grouped.lock_folder() / "requirements.txt").read_text().splitlines()
    assert [line.split()[0] for line in lines if "==" in line] == ["numpy==1.26"]


def test_sync_installs_every_group_unless_told(grouped):
    assert grouped.installed() == EVERYTHING
    assert grouped.installed("--group", "test") == TEST
    assert grouped.installed("--no-groups") == {"numpy"}
    both = "--group", "test", "--group", "Type_Checks"
    assert grouped.python("import runner, checker; print('ok')", *both) == "ok"
    assert "no locked group `unlocked`" in grouped.fails("sync", "--group", "unlocked", status=2)
    assert "--no-groups" in grouped("sync", "--group", "dev", "--no-groups", status=2).stderr


def test_only_the_locked_groups_outdate_a_lock(grouped):
    text = grouped.read("pyproject.toml")
    grouped.write("pyproject.toml", text.replace('"missing"', '"other"'))
    grouped("lock", "--check")
    grouped.write("pyproject.toml", text.replace(', "linter"', ""))
    assert "other settings: groups" in grouped.fails("lock", "--check")
    assert grouped.lock().keys() == EVERYTHING - {"linter"}


def test_an_image_holds_only_the_groups_that_it_asks_for(grouped, engine):
    def in_image(*flags):
        lines = grouped("dockerfile", *flags).stdout
        log = grouped.build(lines=lines, after="RUN pip list --format=freeze | sed 's/^/has /'")
        return {name for name in EVERYTHING if f"has {name}==" in log}

    assert in_image() == {"numpy"}
    assert in_image("--group", "test", "--group", "Type_Checks") == TEST | {"checker"}


def test_a_groups_layer_comes_and_goes_with_the_group(grouped):
    before = grouped.lock_bytes()
    grouped("fetch")
    grouped.settings(["."], groups=["test"])("lock")
    grouped("fetch")
    layers = {name: data for name, data in grouped.lock_bytes().items() if "/layer-" in name}
    assert len(layers) == 4 and layers.items() < before.items()
    assert len(list(grouped.root.glob(".rocmlock/*/wheels/.layers/*"))) == 4
    assert "no locked group `dev`" in grouped.fails("dockerfile", "--group", "dev", status=2)


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('dev = [{include-group = "a"}]\na = [{include-group = "dev"}]', "dev -> a, a -> dev"),
        ('dev = [{include-group = "gone"}]', "gone"),
        ('dev = ["not a requirement"]', "[dependency-groups]"),
        ("dev = [1]", "[dependency-groups]"),
        ('deb = ["numpy"]', "has no dependency group `dev`"),
    ],
    ids=["cycle", "missing include", "bad requirement", "bad type", "missing group"],
)
def test_a_wrong_group_is_one_error(user, upstream, table, said):
    publish(upstream, "numpy 2.1")
    user.settings(["numpy"])("lock")
    user.write_all(project("app", more=f"[dependency-groups]\n{table}"))
    error = user.settings(["numpy"], groups=["dev"]).fails_cleanly("lock", status=2)
    assert said in error and "pyproject.toml" in error
