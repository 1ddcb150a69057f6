"""Running and building with a locked Python: conda-forge's, in python-build-standalone's layout."""

import re
import shutil
import signal
import stat
from pathlib import Path

import pytest

from tests.support import projects, pythons, tools
from tests.support.builds import days, fat, slim, tag
from tests.support.bundles import members
from tests.support.user import finish, wait_for
from tests.support.wheels import wheel

PREFIX = "import os, sys; print(os.path.realpath(sys.base_prefix))"
#: Fails in any Python that was not unpacked from a lock.
IS_LOCKED = (
    "import os, sys; assert os.path.exists(sys.base_prefix + '/rocmlock-sha256'), sys.base_prefix"
)
NO_PYTHON = "RUN rm -rf /opt/venv /usr/bin/python3* /usr/bin/pip* /usr/lib/python3*"
SHOW = """RUN python -c "import ssl, sys, six; print('got', sys.version.split()[0], sys.prefix)" && pip check"""


@pytest.fixture
def settings(user, upstream, real_python):
    """Returns a function that writes settings with the real Python, and one wheel by default."""
    upstream.pypi.add(wheel("six", "1.17"))
    pythons.serve(user, real_python)
    defaults = {"index": "none", "python": "3.12", "interpreter": real_python.url}
    return lambda requirements=("six",), **keys: user.settings(requirements, **defaults | keys)


def test_an_environment_runs_it_and_never_loses_it(user, settings, real_python):
    user.env["PATH"] = f"{Path(tools.python('3.12')).parent}:{user.env['PATH']}"
    settings(interpreter="system")("lock")
    own = user.python(PREFIX)
    settings()("lock")
    assert f"does not have the locked Python {real_python.version}" in user.fails("sync", "--check")
    assert "Python is not the locked" in user("doctor", status=1).stdout
    assert pythons.unpacked(user) == []

    code = f"import sys; print('started', file=sys.stderr, flush=True); input(); import ssl, six; {PREFIX}"
    job = user.start("run", "--", "python", "-c", code)
    wait_for(job, "started")
    [first] = pythons.unpacked(user)
    paths = [first, *(path for path in first.rglob("*") if not path.is_symlink())]
    assert not any(path.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP) for path in paths)
    assert list(first.glob("lib/python3.12/asyncio/__pycache__/*.pyc"))

    rebuilt = pythons.rebuilt(real_python, "20260202")
    pythons.serve(settings(interpreter=rebuilt.url), rebuilt)("lock")
    assert "a command is still running" in user.fails("sync")
    second = user.python(PREFIX, "--venv", "second", "--installer", "pip")
    assert {first, Path(second)} == set(pythons.unpacked(user))
    user.commit()
    user("mirror", "gc", "--keep-days", "0", "--delete")
    shutil.rmtree(user.home / ".cache", ignore_errors=True)
    assert job.communicate("\n")[0].strip() == str(first)

    # Another environment needs neither the archive nor a second copy, and an idle one no mirror.
    user.mirrored(rebuilt.filename).unlink()
    assert "unpacking" not in user("sync", "--offline").stderr and user.python(PREFIX) == second
    assert user.python(PREFIX, "--mirror", "s3://never-opened") == second

    user.sh(tools.python("3.12"), "-m", "venv", "--without-pip", "mine")
    assert "has another Python than the locked" in user.fails("sync", "--venv", "mine")
    settings(interpreter="system")("lock")
    assert user.python(PREFIX) == own


def test_two_commands_unpack_it_once_and_mend_what_a_killed_one_left(user, settings, real_python):
    settings()("lock")
    left = user.home / ".local/share/rocmlock/pythons" / real_python.sha256[:32] / "cpython-3.12.0"
    left.mkdir(parents=True)
    left.chmod(0o555)
    shutil.copytree(user.root, user.home / "other")
    jobs = [user.start("sync")]
    user.root = user.home / "other"
    jobs.append(user.start("sync"))
    said = [job.communicate()[1] for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0], said
    assert "".join(said).count("unpacking Python") == 1 and not left.exists()


def test_it_must_not_need_a_newer_glibc_than_the_target(user, settings):
    error = settings(platform="manylinux1_x86_64").fails_cleanly("lock")
    [platform] = re.findall(r'hint: set platform = "(\w+)"', error)
    settings(platform=platform)("lock")
    assert pythons.locked(user)["facts"] == {"platform": platform}


def test_builds_tests_and_bisections_use_it(user, upstream, settings):
    fat(upstream, days("2024-11-11", 3), pythons=["3.12"])
    projects.publish(upstream)
    upstream.pypi.add(
        projects.source("pure", build=IS_LOCKED),
        projects.source("native", build=f"{IS_LOCKED}\nTAG = {tag('3.12', 'linux_x86_64')!r}"),
    )
    user.write_all(projects.project("app", dynamic=True, build=IS_LOCKED), "app")
    settings(["torch", "pure", "native", "./app"], index="pytorch-nightly")
    user("lock", "--night", "20241111", "--test", f'python -c "{IS_LOCKED}; import app, pure"')
    check = f"{IS_LOCKED}; import torch; sys.exit('20241113' in torch.__version__)"
    found = user("bisect", "--good", "20241111", "--bad", "latest", "--", "python", "-c", check)
    assert re.search(r"first bad.*2024-11-13", found.stdout)

    user.mirrored("pure-*.whl").unlink()
    assert "building pure" in user("fetch").stderr


def test_it_crosses_an_air_gap_once(user, new_user, upstream, settings, real_python, root):
    slim(upstream, ["20260901", "20260908"], pythons=["3.12"])
    settings(["torch", "six"], index="pytorch-nightly", rocm="7.14")("lock", "--night", "20260901")
    user("bundle", "create", user.home / "1.tar")
    user.commit("sent")
    user("lock", "--night", "latest")
    user("bundle", "create", user.home / "2.tar", "--since", "sent")
    assert not any(name.endswith(real_python.filename) for name in members(user.home / "2.tar"))
    upstream.blobs.clear()

    inside = new_user()
    inside.prefix = ["unshare", "-n"]
    inside.env.pop("PYENV_ROOT", None)
    for week in "12":
        inside("bundle", "import", user.home / f"{week}.tar")
    assert inside.python(f"{IS_LOCKED}; import torch; print(torch.__version__)").count("20260908")


def test_the_dockerfile_lines_use_it_and_no_other(user, settings, real_python, engine):
    old_lines = settings(interpreter="system")("dockerfile").stdout
    settings(env={"SITE": "{site-packages}"})("lock")
    assert "dockerfile --update" in user.build(lines=old_lines, status=1)
    for path in user.lock_folder().glob("layer-*"):  # as git on Windows checks them out
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    log = user.build(after=f"USER 1000\n{SHOW} && ls -d $SITE/six-*")
    assert f"got {real_python.version} /opt/rocmlock/venv" in log

    options, [archive] = (
        user.wheels_context(),
        user.root.glob(".rocmlock/*/wheels/.layers/python/*"),
    )
    archive.write_bytes(pythons.tiny("3.12.1").data)
    assert "did NOT match" in user.build_dockerfile(options, status=1)
    archive.unlink()
    assert f"error: the wheel folder lacks {archive.name}" in user.build_dockerfile(
        options, status=1
    )


def test_the_lines_get_it_from_a_web_mirror_with_apt_or_curl(user, upstream, settings, buildah):
    settings()("lock")
    with user.start("mirror", "serve", "--port", "0") as server:
        lines = user("dockerfile", "--mirror-url", server.stdout.readline().strip()).stdout
        assert "got 3.12" in user.build(NO_PYTHON, SHOW, lines, [], network=True)
        server.send_signal(signal.SIGINT)
        assert finish(server) == 0

    tools.need(curl := shutil.which("curl"), "curl")
    for path in [curl, *re.findall(r"=> (/\S+)", user.sh("ldd", curl).stdout)]:
        if not Path(path).name.startswith("libc.so"):
            user.write(
                f"curl/{'bin' if path == curl else 'lib'}/{Path(path).name}",
                Path(path).read_bytes(),
            ).chmod(0o755)
    for path in filter(Path.is_file, user.mirror.rglob("*")):
        upstream.put(f"/m.test/{path.relative_to(user.mirror)}", path)
    upstream.hook = lambda r: "Authorization" not in r.headers and setattr(r, "status", 401)
    (user.home / "secret").write_text("machine 127.0.0.1 login me password hunter2\n")
    lines = user("dockerfile", "--mirror-url", f"{upstream.url}/m.test", "--netrc").stdout
    before = f"{NO_PYTHON}\nCOPY curl /usr/local\nRUN /sbin/ldconfig"
    options = ["--secret", f"id=netrc,src={user.home}/secret"]
    assert "got 3.12" in user.build(
        before, f"{SHOW} && ! ls /tmp/*.gz", lines, options, network=True
    )
