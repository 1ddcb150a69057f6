"""One environment under many commands: holds, read-only places, queued jobs, and a cluster."""

import re
import shutil

import pytest

from tests.support import projects
from tests.support.manual import follow, stop_the_clocks
from tests.support.tools import blocks
from tests.support.user import TARGET, finish, wait_for
from tests.support.wheels import wheel

VENV = f".rocmlock/{TARGET}/venv"
OLD, NEW = "2.6.0.dev20241113+rocm6.2", "2.6.0.dev20241122+rocm6.2"
VERSION = "import torch; print(torch.__version__)"
#: Waits for a line, and only then imports torch.
JOB = f"import sys; print('started', file=sys.stderr, flush=True); input(); {VERSION}"


def start_job(user, *flags):
    job = user.start("run", *flags, "--", "python", "-c", JOB)
    wait_for(job, "started")
    return job


def result_of(job):
    return job.communicate("\n")[0].strip()


def read_only(user, *paths):
    mounts = "".join(f"mount --bind -o ro {path} {path} && " for path in paths)
    user.prefix = ["unshare", "--mount", "sh", "-c", f'{mounts}cd "$PWD" && exec "$@"', "-"]


@pytest.mark.slow
def test_a_job_keeps_its_torch_while_packages_are_added(user, upstream, nightly):
    projects.publish(upstream, "six 1.17")
    user.write_all(projects.project("app"), "app")
    user.settings(["torch", "./app"])("lock", "--night", "20241113")
    job = start_job(user)

    user.write("app/src/app.py", "MARK = 'edited'")
    user.settings(["torch", "./app", "six"])("lock")
    assert user.python("import six, app; print(app.MARK)") == "edited"

    user("lock", "--night", "latest")
    for command in (["run", "--", "true"], ["sync"]):
        error = user.fails(*command)
        assert "a command is still running" in error and "would lose its torch" in error
    [setting] = re.findall(r"^ *(venv = .*)", error, re.M)
    user.write("rocmlock.toml", f"{setting}\n{user.read('rocmlock.toml')}")
    assert user.python(VERSION) == NEW
    assert result_of(job) == OLD
    assert user.python(VERSION, "--venv", VENV) == NEW


@pytest.mark.slow
def test_only_the_one_command_that_holds_an_environment_may_change_it(user, nightly):
    user.settings(["torch"])("lock", "--night", "20241113")
    job = start_job(user)
    # Python's subprocess closes the descriptors, as a notebook's `!` does.
    bump = "import os, subprocess\nfor step in 'lock --night latest', 'sync':\n"
    bump += f"    subprocess.run(['rocmlock', *step.split()], check=True)\n{VERSION}"
    assert (
        "still running" in user.sh("rocmlock", "run", "--", "python", "-c", bump, status=1).stderr
    )
    assert result_of(job) == OLD
    assert user("run", "--no-sync", "--", "python", "-c", bump).stdout.endswith(f"{NEW}\n")


def test_an_addition_that_would_overwrite_a_jobs_file_is_refused(user, upstream):
    upstream.pypi.add(*(wheel(name, "1", files={"cv2.py": f"# {name}"}) for name in ("a", "b")))
    user.settings(["b"], index="none")("lock")
    job = start_job(user)
    user.settings(["a", "b"], index="none")("lock")
    assert "would lose its b" in user.fails("sync")
    result_of(job)
    assert user.installed() == {"a", "b"}


@pytest.mark.slow
def test_a_run_that_finds_a_change_under_way_waits_for_it(user, nightly):
    user.settings(["torch"])("lock", "--night", "20241113")
    user("sync")
    user("lock", "--night", "latest")
    sync = user.start("sync", env={"TEST_HOLD_AT": "rocmlock-installed.json"})
    wait_for(sync, "held")
    jobs = [user.start("run", "--", "python", "-c", VERSION) for _ in range(2)]
    for job in jobs:
        wait_for(job, "waiting for another rocmlock")
    assert finish(sync) == 0
    assert list(map(result_of, jobs)) == [NEW, NEW]


def test_run_waits_for_no_turn_and_needs_no_file_locks(user, upstream):
    upstream.pypi.add(wheel("a", "1"), wheel("b", "1"))
    user.settings(["a"], index="none")("lock")
    user("sync")
    assert user("run", "--", "true", env={"TEST_NO_FLOCK": "1"}).stderr == ""
    (user.root / f".rocmlock/{TARGET}/wheels.json").unlink()
    sync = user.start("sync", env={"TEST_HOLD_AT": "wheels.json"})
    wait_for(sync, "held")
    assert user("run", "--", "true").stderr == ""
    assert finish(sync) == 0


def test_fifty_jobs_on_a_read_only_environment_write_and_wait_for_nothing(user, nightly, root):
    user.settings(["torch"])("lock")
    user("sync")
    owner = user.start("run", "--", "flock", f"{VENV}/rocmlock-turn", "python", "-c", JOB)
    wait_for(owner, "started")
    read_only(user, user.home)
    script = "for n in $(seq 50); do rocmlock run -- echo ran & done; wait"
    done = user.sh("sh", "-c", script, env={"TMPDIR": str(user.home), "UV_COMPILE_BYTECODE": "1"})
    assert (done.stdout, done.stderr) == ("ran\n" * 50, "")

    job = start_job(user)
    assert "is read-only" in user.fails("sync", "--reinstall")
    user.prefix = []
    finish(owner)
    assert "still running" in user.fails("sync", "--reinstall")
    assert result_of(job) == NEW


@pytest.mark.parametrize("is_fetched", [False, True])
def test_a_read_only_checkout_syncs_an_environment_elsewhere(user, upstream, root, is_fetched):
    upstream.pypi.add(projects.setuptools(), wheel("six", "1.17"))
    for name in ("app", "lib"):
        setup = f"import setuptools; setuptools.setup(name='{name}', py_modules=['{name}'])"
        user.write_all({"setup.py": setup, f"{name}.py": ""}, name)
    user.settings(["six", "-e ./app", "./lib"], index="none")("lock")
    if is_fetched:
        user("fetch")
        shutil.rmtree(user.mirror)
        upstream.pypi.delete("")
    read_only(user, user.root)
    venv = user.home / "writable"
    user("sync", "--venv", venv)
    assert user.python("import six, app, lib; print('ok')", "--venv", venv) == "ok"
    assert not list(venv.rglob("*.whl"))


@pytest.mark.slow
def test_a_queued_job_runs_whatever_became_of_the_settings(user, upstream, nightly):
    keys = {"venv": "envs/{lock}", "env": {"MARK": "set"}}
    user.settings(["torch"], **keys)("lock")
    show = f"{VERSION}; import os, sys; print(os.environ['MARK'], sys.prefix)"
    expected = user.python(show)
    assert re.fullmatch(rf"{re.escape(NEW)}\nset {user.root}/envs/[0-9a-f]{{8}}", expected)

    assert "other settings" in user.settings(["torch", "numpy"], **keys).fails("run", "--", "true")
    assert user.python(show, "--frozen") == expected
    assert user.settings(["torch"], rocm="6.3", **keys).python(show, "--frozen") == expected
    assert user.settings(["-r gone.txt"], **keys).python(show, "--no-sync") == expected
    shutil.rmtree(user.root / "envs")
    shutil.rmtree(user.root / ".rocmlock")
    assert "there is no environment" in user.fails("run", "--no-sync", "--", "true")
    assert "gone.txt" in user("fetch", "--frozen").stderr and user.fetched("torch-*")
    assert "torch" in user.installed("--frozen")


def test_a_queued_job_never_loses_the_variables_of_its_table(user, upstream):
    upstream.pypi.add(wheel("a", "1"))
    top = 'requirements = ["a"]\nindex = "none"\npython = "3.11"\n'
    table = '[[target]]\nrocm = "6.2"\narch = "gfx942"\nenv = { MARK = "set" }\n'
    user.write("rocmlock.toml", top + table)
    user("lock")
    user.write("rocmlock.toml", top + table.replace("6.2", "6.3"))
    assert "restore its [[target]] table" in user.fails("run", "--frozen", "--", "true")
    user.write("rocmlock.toml", top + table)
    assert user.python("import os; print(os.environ['MARK'])", "--frozen") == "set"


@pytest.mark.slow
def test_a_queued_job_does_not_install_a_half_edited_project(user, upstream):
    projects.publish(upstream, "a 1")
    user.write_all(projects.project("app", ["a"]))
    user.settings(["-e ."], index="none")("lock")
    user("sync")
    user.write_all(projects.project("app", ["a", "unlocked"]))
    assert "install" not in user("run", "--frozen", "--", "pip", "check").stderr


@pytest.mark.slow
def test_another_checkout_cannot_take_over_the_project_of_a_running_job(user, upstream, nightly):
    projects.publish(upstream)
    user.write_all(projects.project("app", ["torch"]))
    user.settings(["-e ."], venv=str(user.home / "shared"))("lock")
    job = start_job(user)
    user.root = shutil.copytree(user.root, user.home / "second")
    assert re.search(r"\bapp\b", user.fails("run", "--frozen", "--", "true"))
    job.communicate("\n")
    user("run", "--frozen", "--", "true")


def test_no_job_runs_on_half_a_sync_or_moves_the_pip_of_another(user, upstream):
    upstream.pypi.add(wheel("a", "1"))
    user.settings(["a"], index="none")("lock")
    venv = user.root / user("sync").stdout.strip()
    (link := venv / "rocmlock-run/pip").unlink()
    link.symlink_to(user.home)
    user("run", "--", "true")
    assert link.readlink() == user.home
    (venv / "rocmlock-journal.json").write_text('{"names": ["a"], "files": []}')
    assert "has not finished with a" in user.fails("run", "--no-sync", "--", "true")
    user("sync")
    user("run", "--no-sync", "--", "true")


def test_the_venv_setting(user, upstream):
    upstream.pypi.add(wheel("a", "1"))
    user.settings(["a"], index="none", venv="${SCRATCH}/{target}")("lock")
    assert "SCRATCH is not set" in user.fails("sync", status=2)
    assert user("sync", env={"SCRATCH": "~/s"}).stdout == f"{user.home}/s/{TARGET}\n"
    assert "did you mean `lock`?" in user.settings(venv="{locks}").fails("lock", status=2)
    assert "${SCRATCH}" in user.settings(venv="$SCRATCH/x").fails("lock", status=2)


@pytest.mark.slow
def test_the_slurm_how_to(user, nightly):
    """Here `sbatch` starts a job at once, which imports torch only when the bump is over."""
    [settings], [script] = blocks("clusters.md", "toml"), blocks("clusters.md", "sh")
    user.settings(["torch"]).write("rocmlock.toml", settings + user.read("rocmlock.toml"))
    user.write("train.sbatch", script)
    user.write(
        "train.py",
        f"import os; gate = os.open('gate', os.O_RDONLY); open('started', 'w').close(); os.read(gate, 1); {VERSION}",
    )
    programs = {"srun": 'exec "$@"', "sbatch": 'bash "$@" >> log 2>&1 9>&- & read line < started'}
    for name, body in programs.items():
        user.write(f"bin/{name}", f"#!/bin/sh\n{body}\nexit 0\n").chmod(0o755)
    user.env |= {"PATH": f"{user.root}/bin:{user.env['PATH']}", "SCRATCH": str(user.home)}
    stop_the_clocks(user)("lock", "--night", "20241113")
    # The jobs wait for the end of the pipe `gate`, which the shell closes after the last command.
    prelude = "mkfifo started gate log; cat log > seen & exec 9<> gate; trap 'exec 9>&-; wait' EXIT"
    follow(user, "clusters.md", prelude=prelude)
    assert sorted(user.read("seen").split()) == [OLD, NEW]
