"""`status`: how a lock stands with the settings, the mirror and the index."""

import re
import shlex
from datetime import UTC, datetime

import pytest

from tests.support.builds import fat, split
from tests.support.wheels import wheel


def on(day):
    return {"TEST_NOW": str(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp())}


def test_status(user, nightly, upstream, snapshot):
    user.settings(arch=["gfx942", "gfx950"])("lock", "--night", "20241113")
    nightly.unlist("2024111[1-8]")
    [first, _] = user.json("status", "--check", env=on("2024-11-23"))["targets"]
    assert (first["age_days"], first["unlisted"], first["frozen"]) == (
        10,
        ["torch", "torchvision"],
        False,
    )

    upstream.pytorch("6.1"), upstream.pytorch("6.2.4")
    user.mirrored("numpy*").unlink()
    user.settings(arch=["gfx942", "gfx90a"])
    snapshot("status", user("status", "--check", env=on("2025-01-15"), status=1).stdout)
    upstream.log.clear()
    assert user.json("status", "--offline")["targets"][0]["listed"] is None and upstream.log == []


def test_successors_come_in_version_order(user, upstream):
    fat(upstream, ["20260810"], "7.2")
    for rocm in ("10.1", "7.1", "10.0", "7.14"):
        upstream.pytorch(rocm)
    user.settings(rocm="7.2")("lock")
    assert user.json("status", env=on("2026-10-20"))["targets"][0]["successors"] == [
        "rocm7.14",
        "rocm10.0",
        "rocm10.1",
    ]


def test_a_rocm_version_that_stopped_on_a_shared_index(user, upstream):
    split(upstream, ["10.1.0a20260901", "10.2.0a20261019"], lines=[13])
    user.settings(["torch"], rocm="10.1", index="amd-nightly")("lock")
    assert user.json("status", env=on("2026-10-20"))["targets"][0]["successors"] == ["rocm10.2"]


def test_a_failed_check_gives_each_cause_and_a_hint_that_mends_it(user, nightly, upstream):
    def check(day):
        return user.fails("status", "--check", env=on(day))

    user.settings()
    assert check("2024-11-23").endswith("py3.11: has no lock\nhint: run `rocmlock lock`\n")
    user("lock", "--night", "20241113")
    user.mirrored("torchvision*").unlink()
    nightly.delete("20241113")
    assert "no longer lists torchvision" in (error := check("2024-11-23"))
    assert "`rocmlock lock --upgrade`" in error
    user("lock", "--upgrade")
    user.mirrored("numpy*").unlink()
    fat(upstream, ["20250114"], "6.2.4")
    error = check("2025-01-15")
    assert "the mirror lacks 1 package" in error and "no builds since 2024-11-22" in error
    assert 'set rocm = "6.2.4" and run `rocmlock lock`, or, to stay, check with --offline' in error
    user("lock")
    user("status", "--check", "--offline", env=on("2025-01-15"))
    user.settings(rocm="6.2.4")("lock")
    user("status", "--check", env=on("2025-01-15"))


@pytest.mark.parametrize(
    ("attribute", "reason"), [('data-yanked="wrong sums"', "wrong sums"), ("data-yanked", None)]
)
def test_a_yanked_file_is_named_with_its_reason(user, nightly, upstream, attribute, reason):
    numpy = wheel("numpy", "2.2.0")
    upstream.pypi.add(numpy)
    user.env |= on("2024-11-23")
    user.settings()("lock")
    upstream.pypi.add(numpy, attributes=f" {attribute}")
    told = f"{numpy.filename} is yanked ({reason or 'no reason is given'})"
    table = user("status").stdout
    assert table.splitlines()[1].endswith("yanked") and told in " ".join(table.split())
    [yank] = user.json("status")["targets"][0]["yanked"]
    assert (yank["filename"], yank["reason"]) == (numpy.filename, reason)

    error = user.fails("status", "--check")
    assert told in error
    if reason:
        user(*shlex.split(re.search(r"`rocmlock (.*?)`", error)[1]))
        assert user.pins()["numpy"] == "2.1.3"
        assert "yanked" not in user("status", "--check").stdout
    else:
        user.settings(constraints=[re.search(r"add (\S+) to `constraints`", error)[1]])("lock")
        assert told in " ".join(user("status", "--check").stdout.split())
