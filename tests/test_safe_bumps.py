"""Trying a change before it is kept: --dry-run, --test, `skip-nights` and a named version."""

import datetime
import re

import pytest

from tests.support import builds, projects
from tests.support.user import TARGET
from tests.support.wheels import wheel

SHOW = "import torch; print(torch.__version__)"
FAILS_ON_22 = "python -c \"import torch; print('ran'); exit('1122' in torch.__version__)\""


def every_file(*folders):
    return {p: p.is_file() and p.read_bytes() for folder in folders for p in folder.rglob("*")}


def without_hashes(report):
    changes = (change for target in report["targets"] for change in target["changes"])
    return [(c["name"], c["kind"], c["new"] and c["new"]["version"]) for c in changes]


@pytest.mark.slow
def test_a_dry_run_shows_the_change_and_writes_and_downloads_nothing(user, upstream):
    builds.fat(upstream, ["20241113", "20241122"], padding=2_000_000)
    projects.publish(upstream, "six 1")
    upstream.pypi.add(projects.source("legacy", requires=["six"], dynamic=True))
    user.settings()
    assert "+ torch 2.6.0.dev20241122+rocm6.2  " in user("lock", "--dry-run").stdout
    assert not user.mirror.exists() and [p.name for p in user.root.iterdir()] == ["rocmlock.toml"]

    user("lock", "--night", "20241113")
    assert user.json("lock", "--dry-run", "--night", "20241113")["targets"][0]["changes"] == []
    user.settings(["torch", "legacy"])
    before = every_file(user.root, user.mirror)
    upstream.log.clear()
    foreseen = user.json("lock", "--dry-run", "--night", "latest")
    assert every_file(user.root, user.mirror) == before
    assert not any("torch" in name for name in upstream.downloaded())
    real = user.json("lock", "--night", "latest")
    assert without_hashes(foreseen) == without_hashes(real) and len(without_hashes(real)) == 5
    [torch], [real_torch] = (
        [c["new"] for c in report["targets"][0]["changes"] if c["name"] == "torch"]
        for report in (foreseen, real)
    )
    assert torch == real_torch | {"sha256": None}


def test_a_night_is_kept_only_if_its_test_passes(user, nightly):
    user.settings()("lock", "--night", "20241113")
    user("sync")
    before = user.lock_bytes()
    done = user("lock", "--night", "latest", "--test", FAILS_ON_22, status=1)
    assert "ran" in done.stderr and "the test exited with 1" in done.stderr and not done.stdout
    assert 'add "2024-11-22" to `skip-nights`' in done.stderr
    assert user.lock_bytes() == before and user("sync").stderr == ""
    assert len(user.json("history")["locks"]) == 1 and not list(user.root.glob(".rocmlock/*/trial"))

    user.settings(skip_nights=["2024-11-22"])("lock", "--check")
    done = user("lock", "--night", "latest", "--test", FAILS_ON_22)
    assert "passed over 2024-11-22" in done.stderr
    assert user.python(SHOW) == "2.6.0.dev20241121+rocm6.2"
    assert "the test was not run" in user("lock", "--night", "latest", "--test", "false").stderr


@pytest.mark.slow
def test_all_targets_wait_for_the_test_of_this_machines(user, upstream, nightly):
    builds.cpu(upstream, builds.days("2024-11-11", 12))
    user.settings(arch=["gfx942", "gfx950", "cpu"])("lock", "--night", "20241113")
    before, env = user.lock_bytes(), {"ROCMLOCK_TARGET": "cpu"}
    error = user.fails("lock", "--night", "latest", "--test", FAILS_ON_22, env=env)
    assert "with torch 2.6.0.dev20241122+cpu" in error and user.lock_bytes() == before


@pytest.fixture
def lagging_twin(user, upstream, nightly):
    """A project on the 13th, on a machine that tests the CPU twin, whose builds end on the 20th."""
    builds.cpu(upstream, builds.days("2024-11-11", 10))
    user.settings(arch=["gfx942", "cpu"])("lock", "--night", "20241113")
    user.env["ROCMLOCK_TARGET"] = "cpu"
    return user


def nights_of(user, *targets):
    return [user.pins(target)["torch"][15:17] for target in targets or ("-gfx942", "-cpu")]


def suggested(error):
    return re.search(r"try again with `(.*?)`", error)[1].split()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--night", "latest"], ["--upgrade"]], ids=["night", "upgrade"])
def test_the_newest_night_that_can_be_tested_is_taken(lagging_twin, flags):
    user = lagging_twin
    done = user("lock", *flags, "--test", f"python -c '{SHOW}'")
    assert "2.6.0.dev20241120+cpu\n" in done.stderr and nights_of(user) == ["20", "20"]
    assert not list(user.mirror.glob("files/*/*20241122*"))
    said = user("lock", *flags, "--test", "false").stderr
    assert "the test was not run" in said and "rocm6.2-cpu-py3.11 lacks 2024-11-22" in said
    assert nights_of(user) == ["20", "20"]


@pytest.mark.slow
def test_a_night_that_the_test_cannot_see_is_refused(lagging_twin):
    user, before = lagging_twin, lagging_twin.lock_bytes()
    error = user.fails("lock", "--night", "20241122", "--test", "true")
    assert "moves to 2024-11-22, and the test has 2024-11-20" in error
    assert user.lock_bytes() == before
    user("lock", *suggested(error), "--test", "true")
    assert nights_of(user) == ["20", "20"]

    user("lock", "--night", "20241121")
    assert "would not cover" in user.fails("lock", "--night", "latest", "--test", "true")
    assert nights_of(user) == ["21", "20"]


@pytest.mark.slow
def test_a_release_that_the_twin_lacks_is_refused(user, upstream):
    builds.ordinary(upstream.pypi)
    rocm = upstream.pytorch("6.2", channel="")
    cpu = upstream.index("/download.pytorch.org/whl/cpu/", "pytorch")
    rocm.add(*(builds.torch(f"2.5.{patch}+rocm6.2") for patch in range(3)))
    cpu.add(*(wheel("torch", f"2.5.{patch}+cpu", tag=builds.tag()) for patch in range(2)))
    user.settings(["torch==2.5.0"], index="pytorch-stable", arch=["gfx942", "cpu"])("lock")
    user.settings(["torch"], index="pytorch-stable", arch=["gfx942", "cpu"])("lock")
    user.env["ROCMLOCK_TARGET"] = "cpu"
    error = user.fails("lock", "--upgrade", "--test", "true")
    assert "moves to torch 2.5.2+rocm6.2, and the test has 2.5.1+cpu" in error
    user("lock", "--upgrade", *suggested(error), "--test", "true")
    assert user.pins("-gfx942")["torch"] == "2.5.1+rocm6.2"


@pytest.mark.slow
def test_a_target_on_a_lagging_index_gets_no_untested_night(user, upstream, nightly):
    builds.fat(upstream, ["20241111", "20241112"], "6.1")
    user.settings(rocm=["6.2", "6.1"])("lock", "--night", "20241111")
    user.env["ROCMLOCK_TARGET"] = "rocm6.2"
    user("lock", "rocm6.2", "--night", "20241115")
    error = user.fails("lock", "--night", "latest", "--test", "true")
    assert "moves to 2024-11-12, and the test has 2024-11-22" in error
    assert "--night" not in error and "name only the targets" in error
    user("lock", "rocm6.2", "--night", "latest", "--test", "true")
    assert nights_of(user, "-ocm6.2", "-ocm6.1") == ["22", "11"]


@pytest.mark.slow
def test_a_change_to_another_target_alone_is_not_called_tested(user, upstream, nightly):
    upstream.pypi.add(wheel("einops", "1"))
    other = {"name": "other", "requirements": ["torch", "einops"]}
    user.settings(target=[other])("lock")
    upstream.pypi.add(wheel("einops", "2"))
    flags = "-P", "einops", "--test", "true"
    error = user.fails("lock", *flags, env={"ROCMLOCK_TARGET": TARGET})
    assert f"other changes, and {TARGET} does not" in error
    user("lock", "other", *flags)
    assert user.pins("other")["einops"] == "2"


@pytest.mark.slow
def test_a_command_that_cannot_start_is_not_blamed_on_the_night(user, nightly):
    user.settings()("lock", "--night", "20241113")
    for command in ("no-such-command -x", "./rocmlock.toml"):
        error = user.fails("lock", "--night", "latest", "--test", command)
        assert "could not start" in error and "skip-nights" not in error


@pytest.mark.slow
def test_skipped_nights_are_never_chosen(user, nightly):
    skipped = [datetime.date(2024, 11, 14), "20241115", "2024-11-22"]
    assert "20241121" in user.settings(skip_nights=skipped).lock()["torch"]
    assert "20241113" in user.lock("--night", "20241115")["torch"]
    rows = {row["night"]: row["skipped"] for row in user.json("nights")["nights"]}
    assert [night for night in sorted(rows) if rows[night]] == [
        "2024-11-14",
        "2024-11-15",
        "2024-11-22",
    ]
    judge = "--", "python", "-c", "import torch; exit(torch.__version__ > '2.6.0.dev20241114')"
    log = user("bisect", "--good", "20241113", "--bad", "20241116", *judge)
    assert "first bad night: 2024-11-16" in log.stdout and "trying 2024-11-14" not in log.stderr

    done = user.settings(["torch"], skip_nights="2024-11-13")("lock")
    assert "has 2024-11-13, which is in `skip-nights`" in done.stderr
    assert "20241113" in user.pins()["torch"]
    assert "`soon` is not a date" in user.settings(skip_nights=["soon"]).fails("lock", status=2)


@pytest.mark.slow
def test_a_package_moves_to_a_named_version_and_stays(user, nightly, upstream):
    upstream.pypi.add(wheel("numpy", "1.26.4"), wheel("numpy", "2.0.2"))
    before = user.settings().lock()
    assert user.lock("-P", "NumPy==1.26.4") == before | {"numpy": "1.26.4"}
    user("lock", "--check")
    assert user.lock("-P", "numpy<2.1") == user.lock() == before | {"numpy": "2.0.2"}
    moved = user.lock("-P", "torch==2.6.0.dev20241113")
    assert moved["torchvision"] == "0.20.0.dev20241113+rocm6.2" and moved["numpy"] == "2.0.2"
    assert "--upgrade-package sets numpy==9" in user.fails_cleanly("lock", "-P", "numpy==9")
    assert "is not a package" in user.fails("lock", "-P", "numpy=2", status=2)
