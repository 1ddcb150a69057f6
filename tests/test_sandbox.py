"""What build code can reach, under each way of confining it, and how an entry gives it more."""

import json
import shutil
import sys
from importlib import metadata
from pathlib import Path

import pytest

import rocmlock
from tests.support import projects, tools
from tests.support.projects import publish, source

#: Tries each statement, and leaves a module that prints those which worked.
PROBE = """
import json, os, pathlib, socket, subprocess
worked = []
for name, statement in {attempts!r}.items():
    try:
        exec(statement)
        worked.append(name)
    except Exception:
        pass
open("src/worked.py", "w").write(f"print({{json.dumps(worked)!r}})")
"""
ANOTHER_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]


def with_landlock(user, abi, bubblewrap=False):
    """Have the user's kernel seem to have an older ABI. 0 stands for none."""
    programs = user.home / "programs"
    programs.mkdir()
    code = f"import landlockpy, rocmlock.cli\nlandlockpy.abi_version = lambda: {abi}\nrocmlock.cli.main()"
    scripts = {"rocmlock": f"#!{sys.executable}\n{code}"}
    if bubblewrap:
        tools.need(shutil.which("bwrap"), "bubblewrap")
    else:
        scripts["bwrap"] = "#!/bin/sh\nexit 1"
    for name, text in scripts.items():
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)
    user.program = str(programs / "rocmlock")
    user.env["PATH"] = f"{programs}:{user.env['PATH']}"


def what_works(user, upstream, attempts, **entry):
    upstream.pypi.add(source("curious", build=PROBE.format(attempts=attempts)))
    user.settings(
        ["six", "curious"], **({"build": [{"name": "curious", **entry}]} if entry else {})
    )
    stderr = user("lock").stderr
    return set(json.loads(user.python("import worked"))), stderr


def everything(user, upstream):
    """Give the user things to lose, and return the attempts to get at them."""
    publish(upstream, "six 1.17")
    user.settings(["six"])("lock")
    keys, wheel = user.home / ".aws/credentials", user.mirrored("six-*")
    keys.parent.mkdir()
    keys.write_text("dummy-secret")
    user.env["AWS_SECRET_ACCESS_KEY"] = "dummy-secret"
    user.prefix = [
        "env"
    ]  # /proc shows the variables that a process started with, and a fork's are old
    port = int(upstream.url.rpartition(":")[2])
    return {
        "keys": f"open({str(keys)!r}).read()",
        "project": f"open({str(user.root / 'rocmlock.toml')!r}).read()",
        "variables": "assert 'dummy-secret' in os.environ.values()",
        "parent": "assert b'dummy-secret' in open(f'/proc/{os.getppid()}/environ', 'rb').read()",
        "truncate": f"os.truncate({str(keys)!r}, 0)",
        "link": f"os.link({str(wheel)!r}, 'mine')",
        "plant": f"open({str(user.home / '.bashrc')!r}, 'w')",
        "delete": f"os.remove({str(wheel)!r})",
        "network": f"socket.create_connection(('127.0.0.1', {port})).close()",
        "own home": "pathlib.Path('~/notes').expanduser().write_text('x')",
        "pool": "import multiprocessing.pool; multiprocessing.pool.ThreadPool(2).map(abs, [1])",
        "programs": "subprocess.run(['sh', '-c', 'ls /usr > /dev/null'], check=True)",
    }


HARMLESS = {"own home", "pool", "programs"}


def test_a_build_reaches_nothing_of_the_users(user, upstream):
    worked, stderr = what_works(user, upstream, everything(user, upstream))
    assert worked == HARMLESS and "warning" not in stderr
    assert user.mirrored("six-*").exists()


@pytest.mark.slow
def test_without_the_sandbox_the_same_attempts_succeed(user, upstream):
    attempts = everything(user, upstream)
    user.env["ROCMLOCK_SANDBOX"] = "off"
    assert what_works(user, upstream, attempts)[0] == attempts.keys() - {"variables"}
    user.env["ROCMLOCK_SANDBOX"] = "0"
    upstream.pypi.add(source("other"))
    assert "neither `on` nor `off`" in user.settings(["other"]).fails("lock", status=2)


@pytest.mark.parametrize("who", ["root", "another user"])
@pytest.mark.parametrize("how", ["Landlock", "ABI 4", "ABI 3", "bubblewrap"])
def test_each_sandbox_confines_an_entry_too(user, upstream, root, how, who):
    attempts = everything(user, upstream)
    if how != "Landlock":
        with_landlock(user, {"ABI 4": 4, "ABI 3": 3}.get(how, 0), bubblewrap=how == "bubblewrap")
    user.prefix = ANOTHER_USER if who == "another user" else []
    worked, stderr = what_works(user, upstream, attempts, env={"FAST": "1"})
    assert worked == HARMLESS | ({"network"} if how == "ABI 3" else set())
    assert ("cannot keep builds off the network" in stderr) == (how == "ABI 3")
    held = b"".join(path.read_bytes() for path in user.mirror.rglob("*") if path.is_file())
    assert b"dummy-secret" not in held


@pytest.mark.slow
@pytest.mark.parametrize("abi", [0, 2])
def test_with_no_sandbox_only_an_entry_is_built(user, upstream, abi):
    publish(upstream)
    upstream.pypi.add(source("legacy"))
    with_landlock(user, abi)
    error = user.settings(["legacy"]).fails("lock")
    assert "install bubblewrap" in error and "ROCMLOCK_SANDBOX=off" in error
    stderr = user.settings(["legacy"], build=[{"name": "legacy"}])("lock").stderr
    assert "legacy is built unconfined" in stderr
    assert user.settings(["legacy"]).lock(env={"ROCMLOCK_SANDBOX": "off"}) == {"legacy": "1.0"}


def test_a_home_and_a_project_among_the_system_folders_stay_private(user, upstream, root):
    script = f'mount --bind {user.home} /usr/src && cd /usr/src/project && HOME=/usr/src exec "$@"'
    publish(upstream, "six 1.17")
    user.write(".env", "dummy")
    user.prefix = ["unshare", "--mount", "sh", "-c", script, "-"]
    attempts = {"env": "open('/usr/src/project/.env').read()", "system": "os.listdir('/usr/lib')"}
    assert what_works(user, upstream, attempts)[0] == {"system"}


def test_a_file_in_etc_that_only_its_owner_may_read_stays_private(user, upstream, root):
    publish(upstream, "six 1.17")
    (settings := user.home / "etc").mkdir()
    for name, mode in (("key", 0o600), ("conf", 0o644)):
        (settings / name).write_text("dummy")
        (settings / name).chmod(mode)
    script = f'mount --bind {settings} /etc/opt && exec "$@"'
    user.prefix = ["unshare", "--mount", "sh", "-c", script, "-"]
    attempts = {name: f"open('/etc/opt/{name}').read()" for name in ("key", "conf")}
    assert what_works(user, upstream, attempts)[0] == {"conf"}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["Landlock", pytest.param("bubblewrap", marks=pytest.mark.tools)])
def test_a_download_fails_until_the_entry_that_is_shown_allows_it(user, upstream, how):
    if how == "bubblewrap":
        with_landlock(user, 0, bubblewrap=True)
    address = projects.serve_file(upstream, "data", b"MARK = 'downloaded'")
    request = f"urlopen(Request({address!r}, headers={{'User-Agent': 'build'}}))"
    build = f"from urllib.request import *\nopen('src/fetching.py', 'wb').write({request}.read())"
    publish(upstream)
    upstream.pypi.add(source("fetching", build=build))
    error = user.settings(["fetching"]).fails("lock")
    assert "network = true" in error
    user.paste_entries(error)
    user("lock")
    assert user.python("import fetching; print(fetching.MARK)") == "downloaded"
    assert user.facts("fetching")["build"]["network"] is True
    assert '"rocmlock:build-network"' in user("sbom").stdout
    user.settings(["fetching"], build=[{"name": "fetching"}]).fails("lock", "--check")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["Landlock", pytest.param("bubblewrap", marks=pytest.mark.tools)])
def test_an_entry_gets_the_folders_that_it_names_and_the_shells_toolchain(user, upstream, how):
    if how == "bubblewrap":
        with_landlock(user, 0, bubblewrap=True)
    publish(upstream, "six 1.17")
    for name in ("sdk/header", "rocm/.info/version", "gcc/libexec/cc1", "gcc/share/notes"):
        (user.home / name).parent.mkdir(parents=True, exist_ok=True)
        (user.home / name).write_text("x")
    (compiler := user.home / "gcc/bin/mycc").parent.mkdir()
    compiler.write_text(f"#!/bin/sh\ncat {user.home}/gcc/libexec/cc1")
    compiler.chmod(0o755)
    user.env |= {"ROCM_PATH": str(user.home / "rocm"), "CC": str(compiler), "TOKEN": "dummy-token"}
    attempts = {
        "read": f"open({str(user.home / 'sdk/header')!r}).read()",
        "overwrite": f"open({str(user.home / 'sdk/header')!r}, 'w')",
        "cache": "pathlib.Path('~/.cache/ccache/object').expanduser().write_text('x')",
        "rocm": "open(os.environ['ROCM_PATH'] + '/.info/version').read()",
        "compiler": "subprocess.run([os.environ['CC']], check=True)",
        "beside it": f"open({str(user.home / 'gcc/share/notes')!r}).read()",
        "token": "assert os.environ['AUTH'] == 'Bearer dummy-token'",
    }
    entry = {
        "readable": "~/sdk",
        "writable": ["~/.cache/ccache"],
        "env": {"AUTH": "Bearer ${TOKEN}"},
    }
    worked, _ = what_works(user, upstream, attempts, **entry)
    assert worked == {"read", "cache", "rocm", "compiler", "token"}
    assert (user.home / ".cache/ccache/object").exists()
    assert user.facts("curious")["build"]["env"] == {"AUTH": "Bearer ${TOKEN}"}
    assert "building" not in user("lock", "--upgrade", env={"TOKEN": "another"}).stderr
    assert str(user.home).encode() not in b"".join(user.lock_bytes().values())


def test_a_variable_that_an_entry_passes_on_must_be_set_and_is_not_shown(user, upstream):
    publish(upstream)
    upstream.pypi.add(source("loud", build="import os\nraise SystemExit(os.environ['AUTH'])"))
    user.settings(["loud"], build=[{"name": "loud", "env": {"AUTH": "${TOKEN}"}}])
    assert "needs the variable TOKEN" in user.fails("lock")
    error = user.fails("lock", env={"TOKEN": "dummy-token"})
    assert "${TOKEN}" in error and "dummy-token" not in error


@pytest.mark.slow
def test_a_file_that_was_denied_is_named_in_an_entry_that_works(user, upstream):
    (header := user.home / "header").write_text("x")
    publish(upstream)
    upstream.pypi.add(source("needy", build=f"open({str(header)!r}).read()"))
    user.paste_entries(user.settings(["needy"]).fails("lock"))
    assert user.lock() == {"needy": "1.0"}


def test_a_link_in_place_of_the_wheel_leads_rocmlock_nowhere(user, upstream):
    publish(upstream, "six 1.17")
    user.settings(["six"])("lock")
    wheel = user.mirrored("six-*")
    backend = (
        "import os\ndef build_wheel(folder, *_):\n"
        f"    os.symlink({str(wheel)!r}, folder + '/sly-1.0-py3-none-any.whl')\n"
        "    return 'sly-1.0-py3-none-any.whl'"
    )
    system = '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]'
    upstream.pypi.add(projects.sdist("sly", "1.0", {"pyproject.toml": system, "own.py": backend}))
    assert "is not a plain file" in user.settings(["six", "sly"]).fails_cleanly("lock")


def test_the_projects_own_folder_is_not_confined(user, upstream):
    publish(upstream)
    build = f"open({str(user.home / 'built')!r}, 'w').close()"
    user.write_all(projects.project("app", dynamic=True, build=build)).settings(["-e ."])("lock")
    (user.home / "built").unlink()
    user("sync")
    assert (user.home / "built").exists()


def test_a_build_is_confined_in_an_unprivileged_container(user, upstream, docker):
    """The container runs this very rocmlock, and its Python."""
    attempts = {
        "keys": "open('/home/me/keys').read()",
        "own home": "open(os.environ['HOME'] + '/x', 'w')",
    }
    for file in (projects.backend(), source("curious", build=PROBE.format(attempts=attempts))):
        user.write(f"links/{file.filename}", file.data)
    user.settings(["--no-index", "--find-links links", "curious"], index="none")
    (user.home / "keys").write_text("dummy")
    site = Path(metadata.distribution("click").locate_file(""))
    unused = shutil.ignore_patterns("mypy*", "botocore", "hypothesis", "ruff*", "*.pth")
    shutil.copytree(site, user.home / "env/lib/python3.11/site-packages", ignore=unused)
    shutil.copytree(Path(rocmlock.__file__).parent, user.home / "code/rocmlock")
    unused = shutil.ignore_patterns("site-packages", "test", "*.a", "share", "include")
    shutil.copytree(sys.base_prefix, user.home / "python", symlinks=True, ignore=unused)
    (user.home / "env/bin").mkdir()
    shutil.copy(Path(sys.executable).with_name("uv"), user.home / "env/bin")
    user.sh("chown", "-R", "1000:1000", user.home)
    script = (
        "export PYTHONPATH=/home/me/code LD_LIBRARY_PATH=/home/me/python/lib && "
        "../python/bin/python3 -m venv --without-pip ../env && "
        "../env/bin/python -m rocmlock lock && ../env/bin/python -m rocmlock run -- python -m worked"
    )
    options = "--rm", "--network=none", "--user=1000:1000", "--cap-drop=ALL", "--env=HOME=/home/me"
    places = f"--volume={user.home}:/home/me", "--workdir=/home/me/project"
    done = docker.run(user, "run", *options, *places, "localhost/base", "sh", "-c", script)
    assert json.loads(done.stdout.splitlines()[-1]) == ["own home"]
