"""Seeing, bumping, rescuing and bisecting nights."""

import difflib
import shutil
import signal
from datetime import UTC, datetime

import pytest

from tests.support.builds import commit_of, days, fat, split, torch
from tests.support.user import TARGET, TRIO, finish, wait_for
from tests.support.wheels import wheel


def on(day):
    return {"TEST_NOW": str(datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp())}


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
            assert line[0] in " ?" or any(word in line for word in ("2024", "sha256", "size")), line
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


def test_two_bumps_that_conflict_in_git(user, nightly):
    user.settings(["torch"])("lock", "--night", "20241111")
    user.commit("base")
    user("lock", "--night", "20241112"), user.commit()
    theirs = user.lock_bytes()
    user.sh("git", "checkout", "-qb", "side", "base")
    user("lock", "--night", "20241113"), user.commit()
    user.sh("git", "merge", "main", status=1)
    [way_out, _] = user.fails("lock").split("`")[1::2]
    user.sh(*way_out.split())
    user("lock")
    assert user.lock_bytes() == theirs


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


def judge(first_bad, extra=""):
    """A command that notes each night it sees, and fails from `first_bad` on."""
    code = (
        "import sys, torch, numpy; night = torch.__version__[9:17]; assert numpy.__version__ == '2.1.3'\n"
        f"print(night, file=open('runs', 'a'), flush=True)\n{extra}\nsys.exit(night >= '{first_bad}')"
    )
    return "--", "python", "-c", code


@pytest.mark.parametrize("half_pruned", [False, True])
def test_bisect_on_sixty_nights(user, upstream, half_pruned):
    nights = days("2024-10-01", 60)
    index = fat(upstream, nights)
    index.delete("20241007|20241112|torchvision.*202410(15|16|31)")
    if half_pruned:
        old = [f"torch==2.6.0.dev{n}" for n in nights[:30] if index.matching(f"torchvision.*{n}")]
        user.settings(
            target=[{"name": pin[-8:], "requirements": [pin, "torchvision"]} for pin in old]
        )("lock")
        shutil.rmtree(user.root / "locks")
        index.delete("202410")
    user.settings()("lock")
    upstream.pypi.add(wheel("numpy", "2.2.0"))
    before = user.lock_bytes()
    done = user("bisect", "--good", "2024-10-01", "--bad", "latest", *judge("20241017"))
    commits = "..".join(commit_of(f"2.6.0.dev202410{day}+rocm6.2") for day in (14, 17))
    assert (
        done.stdout
        == f"PyTorch commits: {commits}\nlast good night: 2024-10-14\nfirst bad night: 2024-10-17\n"
    )
    runs = user.read("runs").split()
    assert (
        "trying latest" in done.stderr
        and runs[:2] == [nights[0], nights[-1]]
        and len(runs) <= 2 + 8
    )
    assert user.lock_bytes() == before


def test_bisect_skips_checks_its_ends_and_resumes(user, nightly):
    user.settings()("lock")
    ends = "bisect", "--good", "20241111", "--bad", "20241122"
    assert "--good 2024-11-11 is bad" in user.fails(*ends, *judge("20240101"))
    assert "--bad 2024-11-22 is good" in user.fails(*ends, *judge("20250101"))
    (user.root / "runs").unlink()

    stall = "if night == '20241114' and not __import__('os').path.exists('go'): print('stalled', file=sys.stderr, flush=True); input()"
    command = judge("20241116", f"{stall}\nif night == '20241115': sys.exit(125)")
    with user.start(*ends, *command) as process:
        wait_for(process, "stalled")
        process.send_signal(signal.SIGINT)
        process.wait()
        assert finish(process) == 130
    user.write("go", "")
    outcome = user("bisect", "--json", *ends[1:], *command).stdout
    assert '"first_bad": "2024-11-16"' in outcome and '"2024-11-15"' in outcome
    runs = user.read("runs").split()
    assert [night for night in set(runs) if runs.count(night) > 1] == ["20241114"]
