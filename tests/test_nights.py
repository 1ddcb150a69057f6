"""Listing nights, moving a lock between them, and rescuing one that is no longer listed."""

import difflib
import shutil

import pytest

from tests.support.builds import days, fat, torch
from tests.support.user import TARGET, TRIO
from tests.support.wheels import wheel


@pytest.mark.slow
def test_the_nights_table(user, upstream, snapshot):
    index = fat(upstream, days("2024-11-11", 7), lag=1, padding=100_000)
    index.delete("torchvision.*1114")
    for night in ("20241111", "20241113", "20241115"):
        user.settings(TRIO)("lock", "--night", night)
    index.delete("2024111[12]")
    upstream.log.clear()
    snapshot("nights", user("nights").stdout)
    upstream.ranges = False
    shutil.rmtree(user.home / ".cache")
    assert [n["complete"] for n in user.json("nights")["nights"]] == [
        False,
        True,
        True,
        False,
        True,
        True,
    ]
    assert upstream.downloaded() == []
    assert [n["night"] for n in user.json("nights", "--offline")["nights"]] == [
        "2024-11-15",
        "2024-11-13",
        "2024-11-11",
    ]


def test_night_takes_the_newest_complete_one_and_says_why(user, nightly):
    nightly.delete("torchvision.*1115|20241118")
    assert (
        "held back from 2024-11-15 to 2024-11-14 by torchvision"
        in user.settings()("lock", "--night", "2024-11-15").stderr
    )
    assert (
        "neither index nor mirror has 2024-11-18; took 2024-11-17"
        in user("lock", "--night", "20241118").stderr
    )
    assert "no torch on or before 2024-01-01" in user.settings(["torch"]).fails(
        "lock", "--night", "20240101"
    )
    assert "like 2024-11-13" in user.fails("lock", "--night", "11/12/2024", status=2)
    user.settings(["torchvision", "torch==2.6.0.dev20241113"])
    assert "rocmlock.toml, line 1 pins torch==2.6.0.dev20241113" in user.fails(
        "lock", "--night", "latest", status=2
    )


def test_a_bump_changes_only_the_rocm_lines(user, upstream, snapshot):
    fat(upstream, ["20241113"])
    user.settings()("lock")
    user.commit()
    before = user.lock_bytes()
    upstream.pypi.add(wheel("numpy", "2.2.0"))
    assert "unchanged" in user("lock", "--night", "latest").stdout
    assert user.lock_bytes() == before

    fat(upstream, ["20241114"], padding=5000)
    printed = user("lock", "--night", "latest").stdout
    for name, data in user.lock_bytes().items():
        for line in difflib.ndiff(before[name].decode().splitlines(), data.decode().splitlines()):
            assert line[0] in " ?" or any(
                word in line for word in ("2024", "sha256", "size", "# lock:")
            ), line
    assert [change["name"] for change in user.json("diff")["targets"][0]["changes"]] == [
        "torch",
        "torchvision",
    ]
    assert user("diff").stdout == printed
    snapshot("diff", printed + user("diff", "--markdown").stdout)


def test_going_back_to_a_night_takes_the_bytes_that_were_locked(user, nightly):
    user.settings(["torch"])("lock", "--night", "20241111")
    before = user.lock_bytes()
    user("lock", "--night", "latest")
    nightly.add(torch("2.6.0.dev20241111+rocm6.2", mark="again"))
    user("lock", "--night", "20241111")
    assert user.lock_bytes() == before


def test_a_new_python_that_cannot_have_the_locked_night_says_so(user, nightly, upstream):
    user.settings(["torch"])("lock")
    fat(upstream, ["20241123"], pythons=["3.12"])
    stderr = user.settings(["torch"], python=["3.11", "3.12"])("lock").stderr
    assert "2.6.0.dev20241122+rocm6.2 cannot be had for this target" in stderr


def test_an_ordinary_package_moves_when_it_must(user, nightly, upstream):
    user.settings(["torch"])("lock")
    nightly.add(torch("2.6.0.dev20241123+rocm6.2", ["filelock>=4"]))
    upstream.pypi.add(wheel("filelock", "4.0"))
    assert user.lock("--night", "latest") == {
        "torch": "2.6.0.dev20241123+rocm6.2",
        "filelock": "4.0",
    }


def test_diff_pairs_a_renamed_target(user, nightly, upstream, snapshot):
    user.settings()("lock")
    user.commit("v1")
    fat(upstream, ["20250301"], "6.2.4")
    user.settings(rocm="6.2.4")("lock")
    snapshot("diff-renamed", user("diff", "v1").stdout)
    assert [target["renamed_from"] for target in user.json("diff", "v1")["targets"]] == [TARGET]
    assert "`v9`" in user.fails("diff", "v9")


@pytest.mark.parametrize("how", ["pin", "night"])
def test_an_unlisted_night_is_rescued(user, nightly, how):
    old = "3.0.0+git21eae954"
    nightly.add(torch("2.6.0.dev20241113+rocm6.2", [f"pytorch-triton-rocm=={old}"]))
    nightly.add(wheel("pytorch-triton-rocm", old, tag="cp311-cp311-linux_x86_64"))
    nightly.unlist("2024111[1-8]|3.0.0")
    if how == "pin":
        done = user.settings(["torch==2.6.0.dev20241113", "torchvision"])("lock")
    else:
        done = user.settings()("lock", "--night", "20241113")
    assert done.stderr.count("its hash was first seen now") == 3
    assert user.pins()["torchvision"] == "0.20.0.dev20241113+rocm6.2"
    assert user.mirrored("torch-*").read_bytes() == nightly.file("^torch-.*1113").data
