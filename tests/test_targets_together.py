"""The targets of one project share a night and ordinary versions, or say where they differ."""

from tests.support.builds import days, fat, tag
from tests.support.projects import backend, source
from tests.support.wheels import wheel

PYTHONS = ["3.11", "3.12"]
OLDER, NEWER = (f"rocm6.2-gfx942-py{python}" for python in PYTHONS)


def pinned(user, name, targets=(OLDER, NEWER)):
    return [user.pins(target)[name] for target in targets]


def publish(upstream, name, versions):
    """Give each Python wheels of its own list of versions."""
    for python, own in zip(PYTHONS, versions, strict=True):
        upstream.pypi.add(*(wheel(name, version, tag=tag(python)) for version in own))


def test_they_take_the_newest_night_that_all_have(user, upstream):
    index = fat(upstream, days("2024-11-11", 4), pythons=PYTHONS)
    index.delete("torchvision.*20241114.*cp312|torch-.*20241113.*cp311")
    stderr = user.settings(python=PYTHONS)("lock").stderr
    assert pinned(user, "torch") == ["2.6.0.dev20241112+rocm6.2"] * 2
    assert stderr.count("took 2024-11-12, not 2024-11-14, so that the targets agree") == 1
    assert "differ" not in stderr and user.json("status")["differences"] == []
    assert ["20241112" in path.name for path in user.mirror.glob("files/*/torch-*")] == [True] * 2


def test_an_index_that_has_stopped_holds_no_other_back(user, upstream):
    fat(upstream, ["20241101"], "6.1")
    fat(upstream, ["20241101", "20241120"], "6.2")
    stderr = user.settings(["torch"], rocm=["6.1", "6.2"])("lock").stderr
    stopped = "rocm6.1-gfx942-py3.11"
    assert f"differ in the night: 2024-11-01 for {stopped}; 2024-11-20 for {OLDER}" in stderr
    assert stderr.count("differ in") == 1


def test_they_take_the_newest_ordinary_version_that_all_have(user, upstream):
    publish(upstream, "lagging", (["1", "2"], ["1", "2", "3"]))
    publish(upstream, "gapped", (["1.1", "1.2", "1.3"], ["1.1", "1.2", "1.4"]))
    stderr = user.settings(["lagging", "gapped"], python=PYTHONS)("lock").stderr
    assert user.pins(OLDER) == user.pins(NEWER) == {"lagging": "2", "gapped": "1.2"}
    assert "took lagging 2, not 3, as the other targets do" in stderr


def test_sharing_costs_no_wheel_no_major_version_and_no_useless_step_back(user, upstream):
    publish(upstream, "compiled", (["1.1"], ["1.2"]))
    upstream.pypi.add(backend(), source("compiled", "1.1"))
    publish(upstream, "ancient", (["0.1", "5.0"], ["0.1", "6.0"]))
    publish(upstream, "bounded", (["1.1", "1.2"], ["1.1", "1.3"]))
    requirements = ["compiled", "ancient", "bounded", "bounded>=1.3; python_version == '3.12'"]
    user.settings(requirements, python=PYTHONS)("lock")
    assert user.pins(OLDER) == {"compiled": "1.1", "ancient": "5.0", "bounded": "1.2"}
    assert user.pins(NEWER) == {"compiled": "1.2", "ancient": "6.0", "bounded": "1.3"}


def test_lock_and_status_say_what_cannot_be_shared(user, upstream):
    publish(upstream, "lib", (["1"], ["2", "3"]))
    line = f"the targets differ in lib: 1 for {OLDER}; 3 for {NEWER}"
    assert line in user.settings(["lib"], python=PYTHONS)("lock").stderr
    assert line in " ".join(user("status").stdout.split())
    differences = user.json("status")["differences"]
    assert differences == [{"name": "lib", "targets": {"1": [OLDER], "3": [NEWER]}}]


def test_one_target_moves_alone_only_on_request(user, upstream):
    fat(upstream, days("2024-11-11", 3), pythons=PYTHONS)
    user.settings(["torch"], python=PYTHONS)("lock", "--night", "20241111")
    stderr = user("lock", NEWER, "--upgrade").stderr
    assert f"differ in the night: 2024-11-11 for {OLDER}; 2024-11-13 for {NEWER}" in stderr
    assert "differ" not in user("lock", "--upgrade").stderr
    assert pinned(user, "torch") == ["2.6.0.dev20241113+rocm6.2"] * 2


def test_a_new_target_joins_the_night_and_versions_of_the_others(user, upstream):
    fat(upstream, days("2024-11-11", 3), pythons=PYTHONS)
    before = user.settings().lock("--night", "20241111")
    upstream.pypi.add(wheel("numpy", "2.2.0"))
    user.settings(python=PYTHONS)("lock")
    assert user.pins(OLDER) == user.pins(NEWER) == before
