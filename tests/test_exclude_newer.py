"""`exclude-newer`."""

import datetime
import re
import time

import pytest

from rocmlock.errors import UsageError
from rocmlock.project.values import Cutoff
from tests.support import projects, tools
from tests.support.wheels import wheel


@pytest.fixture
def dated(upstream, nightly):
    """A general index with upload times: numpy 2.1.3 in January, and a release each month after."""

    def add(file, time):
        upstream.pypi.add(file)
        upstream.pypi.times[file.filename] = time

    upstream.pypi.times |= dict.fromkeys(upstream.pypi.files, "2025-01-10T08:00:00Z")
    add(wheel("numpy", "2.2.0"), "2025-02-10T23:59:59.500000Z")
    add(wheel("numpy", "2.3.0"), "2025-03-10T08:00:00Z")
    return add


@pytest.mark.slow
def test_a_fixed_time_holds_for_new_pins_and_old_ones(user, dated):
    newest = user.settings().lock()
    user.settings(exclude_newer=datetime.date(2025, 2, 10))
    assert "other settings: exclude-newer" in user.fails("lock", "--check")
    assert user.lock() == user.lock("--upgrade") == newest | {"numpy": "2.2.0"}
    assert user.settings(exclude_newer="2025-02-11T00:30:00+01:00").lock()["numpy"] == "2.1.3"
    assert user.settings(exclude_newer="2025-04-01").lock()["numpy"] == "2.1.3"

    error = user.settings(["numpy>=2.3"], exclude_newer="2025-03-01").fails_cleanly("lock")
    assert "numpy 2.3.0 was uploaded after `exclude-newer`" in error and "move it later" in error
    assert user.settings(["numpy>=2.3"], exclude_newer="2025-03-10").lock() == {"numpy": "2.3.0"}


def test_a_rollback_brings_back_no_upload_that_came_too_late(user, dated, upstream):
    assert user.settings().lock()["numpy"] == "2.3.0"
    assert user.settings(exclude_newer="2025-03-01").lock()["numpy"] == "2.2.0"
    assert "could not restore numpy 2.3.0" in user.fails_cleanly("rollback")
    assert user.pins()["numpy"] == "2.2.0"

    before = user.lock_bytes()
    user("lock", "--night", "20241113")
    upstream.log.clear()
    user("rollback")
    assert user.lock_bytes() == before and upstream.log == []


def test_a_merge_brings_in_no_upload_that_came_too_late(user, dated):
    user.settings()("lock", "--night", "20241113")
    user("lock", "-P", "numpy==2.1.3")
    user.merge(
        lambda: user.settings(exclude_newer="2025-03-01")("lock", "--night", "20241118"),
        lambda: user("lock", "-P", "numpy", "--night", "20241115"),
    )
    assert user.lock()["numpy"] == "2.2.0"


def test_an_age_applies_when_a_pin_is_chosen_and_outdates_nothing(user, dated):
    def on(day):
        user.env["TEST_NOW"] = str(datetime.datetime.fromisoformat(f"{day}T00:00Z").timestamp())
        return user

    assert on("2025-03-12").settings().lock()["numpy"] == "2.3.0"
    user.settings(exclude_newer="7 days")("lock", "--check")
    assert user.settings(["torchvision"], exclude_newer="7 days").lock()["numpy"] == "2.3.0"
    assert user.lock("-P", "numpy")["numpy"] == "2.2.0"
    on("2025-03-18")("lock", "--check")
    assert "does not know when" in user.fails("lock", "--upgrade", "--offline")
    assert user.lock("--upgrade")["numpy"] == "2.3.0"


def test_build_tools_and_late_wheels_of_old_versions_wait_too(user, dated):
    dated(projects.backend("1.0"), "2025-01-01T00:00:00Z")
    dated(projects.backend("2.0"), "2025-06-01T00:00:00Z")
    dated(projects.source("legacy"), "2025-01-01T00:00:00Z")
    dated(wheel("legacy", "1.0"), "2025-06-01T00:00:00Z")
    user.settings(["legacy"], exclude_newer="2025-02-01")("lock")
    assert [tool["version"] for tool in user.facts("legacy")["build"]["tools"]] == ["1.0"]


def test_an_index_without_upload_times_is_named(user, nightly, upstream):
    error = user.settings(exclude_newer="7 days").fails_cleanly("lock")
    assert "gives no upload times" in error and upstream.pypi.url in error


@pytest.mark.parametrize(
    ("text", "hours"), [("7 days", 168), ("1 Week", 168), ("36h", 36), ("P2D", 48), ("PT5H", 5)]
)
def test_ages_as_people_write_them(text, hours, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1e9)
    assert Cutoff.parse(text, "here").moment.timestamp() == 1e9 - hours * 3600


@pytest.mark.parametrize("text", ["7", "2025-02-10T12:00", "last week", "1 month", "10/02/2025"])
def test_an_ambiguous_time_is_refused(text):
    with pytest.raises(UsageError, match="a time with its zone"):
        Cutoff.parse(text, "here")


@pytest.mark.pypi
def test_the_pins_are_uvs_on_the_real_index(user):
    user.env |= tools.real_index()
    requirements, cutoff = ["flask", "httpx", "rich"], "2024-03-01T00:00:00Z"
    ours = user.settings(requirements, index="none", exclude_newer=cutoff).lock()
    target = "--python-version", "3.11", "--exclude-newer", cutoff
    compiled = user.sh("uv", "pip", "compile", "-", *target, input="\n".join(requirements)).stdout
    assert ours == dict(re.findall(r"^(\S+)==(\S+)", compiled, re.M)) and ours["flask"] == "3.0.2"
