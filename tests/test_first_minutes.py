"""What a new user meets first: wrong guesses, `init`'s offers, `list`, and how messages look."""

import random
import re
import shlex

import pytest

from rocmlock.accelerators.gpus import for_computing
from rocmlock.cli.terminal import fitted
from tests.support import builds, projects
from tests.support.tools import ROOT, blocks
from tests.support.user import TARGET, days_ago
from tests.support.wheels import wheel


def test_the_readme_gives_the_oldest_python_that_installs_it():
    [floor] = re.findall(r'requires-python = ">=(.*)"', (ROOT / "pyproject.toml").read_text())
    assert f"Python {floor} or later" in (ROOT / "README.md").read_text()


def test_another_tools_word_leads_to_the_command_that_does_the_job(user, nightly):
    user.settings()("lock")
    for word, command in (("install", "sync"), ("update", "lock --upgrade"), ("tree", "list")):
        error = user.fails(word, status=2)
        assert re.search(r"`rocmlock (.*?)`", error)[1] == command and "remove" not in error
        user(*command.split())
    assert user.fails("zzz", status=2) == "error: no command `zzz`\nhint: see `rocmlock --help`\n"


def test_another_makers_gpu_leads_to_its_twin(user):
    flags = "init", "--rocm", "6.2", "--arch", "gfx942", "--arch"
    for gpu, twin in (("H100", "cuda13.0"), ("RTX 4090", "cuda13.0"), ("M3", "macos")):
        assert f"add `{twin}`" in user.fails(*flags, gpu, status=2)
    user(*flags, "cuda13.0", "--arch", "macos")


def test_a_rollback_to_a_skipped_night_says_so(user, nightly):
    user.settings()("lock", "--night", "2024-11-13")
    user("lock", "--night", "latest")
    assert "`lock --night`" in user.fails("rollback", "--to", "2024-11-13", status=2)
    assert "in `skip-nights`" in user.settings(skip_nights=["2024-11-13"])("rollback").stderr


def test_init_lists_the_rocm_versions_that_still_get_nightlies(user, upstream):
    for rocm, night in (("6.4", "20260101"), ("7.14", "20261220"), ("10.0", "20261222")):
        upstream.pytorch(rocm).add(builds.torch(f"2.16.0.dev{night}+rocm{rocm}"))
    upstream.pytorch("10.1")
    done = user("init", "--arch", "gfx942", status=2)
    assert "nightlies for ROCm 7.14, 10.0\n" in done.stderr and "add --rocm 10.0," in done.stderr
    upstream.hook = lambda request: setattr(request, "status", 404)
    assert user("init", "--arch", "gfx942", status=2).stderr.startswith("error: cannot tell")


def test_init_offers_the_discrete_gpu():
    assert for_computing(["gfx1036", "gfx1100"]) == ["gfx1100"]
    assert for_computing(["gfx1151"]) == ["gfx1151"]


def test_the_documented_command_for_comfyui_works_before_and_after_a_plugin(user, upstream):
    [command] = (text for text in blocks("projects.md", "sh") if "custom_nodes" in text)
    projects.publish(upstream, "six 1.17", "extra 1")
    user.write_all({"requirements.txt": "six\n", "custom_nodes/example.py": ""})
    user(*shlex.split(command.replace("\\\n", ""))[1:])
    assert user.lock() == {"six": "1.17"}
    user.write("custom_nodes/plugin/requirements.txt", "extra\n")
    user.fails("lock", "--check")
    assert user.lock().keys() == {"six", "extra"}
    assert "no file matches" in user.settings(["six", "-r nodes/*/requirements.txt"]).fails(
        "lock", status=2
    )


def test_status_without_a_network_shows_what_it_can_and_then_fails(user, upstream, nightly):
    user.settings()("lock")
    upstream.hook = lambda request: setattr(request, "status", 401)
    done = user("status", status=1)
    assert re.search(rf"{TARGET} +2024-11-22 +\d+d +current +yes +-", done.stdout)
    assert done.stderr.startswith("error: ") and "--offline" in done.stderr
    assert user("status", "--offline").stdout == done.stdout


def test_gc_finds_no_leftover_in_a_healthy_mirror(user, nightly):
    user.settings()("lock")
    user.commit()
    assert days_ago(user, -100)("mirror", "gc", "--keep-days", "1").stdout.endswith(
        "nothing to delete\n"
    )


def test_a_bump_says_what_it_downloads_and_links_the_commits(user, upstream):
    index = builds.fat(upstream, builds.days("2024-11-11", 2), padding=1_500_000)
    user.settings(["torch"])("lock", "--night", "2024-11-11")
    user.commit()
    for flags in (["--dry-run"], []):
        table = user("lock", "--night", "latest", *flags).stdout
        assert "1 change, 1.5 MB to download" in table and re.search(r"\+ torch \S+ +1.5 MB", table)
    first, last = (builds.commit_of(f"2.6.0.dev202411{day}+rocm6.2") for day in (11, 12))
    index.delete("")
    assert f"/pytorch/compare/{first}...{last})" in user("diff", "--markdown").stdout
    assert "commits" not in user("diff", "--markdown", "--mirror", "elsewhere").stdout


def test_list(user, upstream, nightly):
    projects.publish(upstream)
    address = projects.serve_file(upstream, "own-1-py3-none-any.whl", wheel("own", "1").data)
    user.write_all(projects.project("app", ["torch"])).settings(["-e .", f"own @ {address}"])(
        "lock"
    )
    rows = {line.split()[0]: line.split()[1:] for line in user("list").stdout.splitlines()}
    assert (
        rows["torch"][:2] == ["2.6.0.dev20241122+rocm6.2", "index"]
        and rows["torch"][-1] == "verified"
    )
    assert (rows["filelock"][1], rows["own"][1], rows["app"][1]) == ("pypi", "[1]", "folder")
    assert rows["[1]:"] == [address]
    listed = {package["name"]: package for package in user.json("list")["packages"]}
    assert {name: package["version"] for name, package in listed.items()} == user.pins()
    assert listed["torch"]["verdicts"] == {"gfx942": "verified"}
    assert listed["torch"]["size"] == user.mirrored("torch-*").stat().st_size


@pytest.mark.slow
def test_quiet_and_verbose(user, upstream, nightly):
    projects.publish(upstream)
    upstream.pypi.add(projects.source("loud", build="print('compiling away')"))
    user.settings(["torch", "loud"]).write("locks/stray/notes.txt", "")
    loud = user("lock", "-v").stderr
    assert re.search(r"^GET http\S+/torch/ 200$", loud, re.M) and "compiling away\n" in loud
    assert "downloading filelock-" in loud
    quiet = user("-q", "lock", "--night", "20241113")
    assert "+ torch" in quiet.stdout and re.fullmatch("warning: locks/stray .*\n", quiet.stderr)
    assert (
        user("run", "-q", "--", "echo", "-v").stdout == "-v\n"
        and user("mirror", "list", "-q").stdout
    )
    assert user("sync", "--reinstall", "--quiet").stderr == ""


def test_a_message_fits_80_columns_and_keeps_what_may_be_pasted():
    rng = random.Random(0)
    for _ in range(300):
        words = [
            rng.choice(["w" * rng.randrange(1, 30), "`a command --with flags`"]) for _ in range(20)
        ]
        text = rng.choice(["error: ", "warning: ", "hint: ", "  ", "      ", ""]) + " ".join(words)
        lines = fitted(text).splitlines()
        assert all(len(line) <= 80 and line.count("`") % 2 == 0 for line in lines)
        assert " ".join(lines).split() == text.split()
    setting = f"  env = {{ A = {'a b ' * 30!r} }}"
    assert fitted(setting) == setting


@pytest.mark.slow
def test_a_long_error_fits_and_the_next_step_comes_last(user, nightly):
    user.settings()("lock", "--night", "20241112")
    user.merge(
        lambda: user("lock", "--night", "20241113"), lambda: user("lock", "--night", "20241114")
    )
    lines = user("sync", status=1).wrapped.splitlines()
    assert len(lines) > 2 and max(map(len, lines)) <= 80
    assert user.sh("sh", "-c", "rocmlock lock 2>&1").stdout.endswith("\nnext: git add locks\n")
