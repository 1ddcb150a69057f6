"""Whenever `sync` is killed, the next one leaves what an undisturbed one would."""

import itertools
import json
import os
import shutil
import sys

import pytest

from tests.support import projects, tools
from tests.support.user import finish, wait_for
from tests.support.wheels import wheel

CREATING_CALLS = "link,linkat,rename,renameat,renameat2,mkdir,mkdirat,openat,symlink,symlinkat"


def release(version):
    """A wheel with each kind of file, under names that no other version has."""
    data = f"kit-{version}.data"
    files = {
        "kit/__init__.py": f"def main(): print({version})\n",
        f"kit/v{version}/deep/module.py": "",
        f"kit_{version}.py": "",
        f"{data}/scripts/script{version}": "#!python\n",
        f"{data}/data/share/kit/{version}.txt": "",
        f"{data}/headers/kit{version}.h": "",
        f"kit-{version}.dist-info/entry_points.txt": f"[console_scripts]\nkit{version} = kit:main\n",
    }
    return wheel("kit", version, files=files)


def tree(folder):
    """Every entry of an environment, without the bytes that hold the time of the install."""
    found = {}
    for path in folder.rglob("*"):
        if path.is_symlink():
            content = path.readlink()
        elif path.is_dir() or path.suffix == ".pyc" or path.name == "uv_cache.json":
            content = None
        elif path.name == "rocmlock-installed.json":
            content = {name: r["source"] for name, r in json.loads(path.read_bytes()).items()}
        elif path.name == "RECORD":
            content = sorted(line.partition(",")[0] for line in path.read_text().splitlines())
        else:
            content = path.read_bytes(), os.access(path, os.X_OK)
        found[str(path.relative_to(folder))] = content
    return found


class Upgrade:
    """An environment of an old lock, and a new lock that replaces, removes and adds a package."""

    def __init__(self, user, installer, owner):
        self.user, self.venv = user, user.root / "env"
        self.command = "sync", "--venv", "env", "--installer", installer, "--prune"
        self.saved, self.locks, self.clean = user.home / "saved", {}, {}
        # The new `added` writes over a file of `steady`.
        added = wheel("added", "1", files={"added/a.py": "", "steady/__init__.py": "other"})
        user.upstream.pypi.add(release("1"), release("2"), wheel("gone", "1"), wheel("steady", "1"))
        user.upstream.pypi.add(added)
        if owner == "user":
            user.sh("uv", "venv", "--python", sys.executable, "env")
        for name, wanted in ("old", ["kit==1", "gone"]), ("new", ["kit==2", "added"]):
            user.settings([*wanted, "steady"], index="none")("lock")
            self.locks[name] = {**user.lock_bytes(), "rocmlock.toml": user.read("rocmlock.toml")}
            self.clean[name] = self.sync(name)
            if name == "old":
                shutil.copytree(self.venv, self.saved, symlinks=True)

    def sync(self, lock):
        self.user.write_all(self.locks[lock])(*self.command)
        return tree(self.venv)

    def restore(self, saved):
        shutil.rmtree(self.venv)
        shutil.copytree(saved, self.venv, symlinks=True)

    def kill_at_write(self, step, *flags):
        """Return whether the sync got as far as rocmlock's own write of that number."""
        self.restore(self.saved)
        self.user.write_all(self.locks["new"])
        env = {"TEST_KILL_AT_WRITE": str(step)}
        status = self.user(*self.command, *flags, env=env, status=None).returncode
        assert status in (0, -9)
        return status == -9

    def kill_at_path(self, path, *flags):
        """Kill whichever process first comes to create a path, and return whether one did."""
        tools.need(shutil.which("strace"), "strace")
        self.restore(self.saved)
        self.user.write_all(self.locks["new"])
        kill = f"--trace={CREATING_CALLS}", f"--inject={CREATING_CALLS}:signal=KILL"
        command = "strace", "-f", *kill, "-P", self.venv / path, self.user.program, *self.command
        return "killed by SIGKILL" in self.user.sh(*command, *flags, status=None).stderr

    def assert_mended(self, locks=("new", "old")):
        broken = self.user.home / "broken"
        shutil.rmtree(broken, ignore_errors=True)
        shutil.copytree(self.venv, broken, symlinks=True)
        for lock in locks:
            self.restore(broken)
            assert comparable(self.sync(lock)) == comparable(self.clean[lock]), lock


def comparable(entries):
    """Without the file that two locked packages share, for which either's bytes are right."""
    if any(name.endswith("/added") for name in entries):
        return {k: v for k, v in entries.items() if not k.endswith("steady/__init__.py")}
    return entries


def test_killed_while_removing_and_while_installing(user):
    upgrade = Upgrade(user, "uv", "user")
    assert upgrade.kill_at_write(9)
    assert tree(upgrade.venv).keys() < upgrade.clean["old"].keys() | {"rocmlock-journal.json"}
    assert upgrade.clean["old"].keys() - tree(upgrade.venv).keys()
    upgrade.assert_mended(["old"])
    assert upgrade.kill_at_path("bin/script2")
    upgrade.assert_mended()


@pytest.mark.exhaustive
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("owner", ["rocmlock", "user"])
@pytest.mark.parametrize("installer", ["uv", "pip"])
class TestSweep:
    def test_killed_at_each_write(self, user, installer, owner):
        upgrade = Upgrade(user, installer, owner)
        states = []
        for step in itertools.count(1):
            if not upgrade.kill_at_write(step):
                break
            if tree(upgrade.venv) not in states:
                states.append(tree(upgrade.venv))
                upgrade.assert_mended()
        assert len(states) > 15

    def test_the_installer_is_killed_at_each_file(self, user, installer, owner):
        upgrade, kills = Upgrade(user, installer, owner), 0
        new = upgrade.clean["new"]
        for path in sorted(new.keys() - upgrade.clean["old"].keys()):
            if new[path] and "/added-1.dist-info/" not in path and upgrade.kill_at_path(path):
                kills += 1
                upgrade.assert_mended()
        assert kills > 8


@pytest.mark.exhaustive
def test_killed_while_the_environment_is_made_anew(user):
    upgrade = Upgrade(user, "uv", "rocmlock")
    for path in (
        "bin/python",
        "bin/activate",
        "pyvenv.cfg",
        "lib/python3.11/site-packages",
        "lib64",
    ):
        assert upgrade.kill_at_path(path, "--reinstall")
        upgrade.assert_mended(["new"])
    for step in itertools.count(1, 3):
        if not upgrade.kill_at_write(step, "--reinstall"):
            break
        upgrade.assert_mended(["old"])
    assert step > 40


def test_the_next_sync_waits_for_an_installer_that_outlived_rocmlock(user, upstream):
    projects.publish(upstream)
    gate = user.home / "gate"
    build = f"import os\nif os.path.exists({str(gate)!r}): open({str(gate)!r}).read()"
    user.write_all(projects.project("app", build=build))
    user.settings(["-e ."], index="none")("lock")
    os.mkfifo(gate)
    with user.start("sync") as first:
        with gate.open("w"):
            gate.unlink()
            first.kill()
            first.wait()
            second = user.start("sync")
            wait_for(second, "waiting for another rocmlock")
        assert finish(second) == 0
    assert user.python("import app; print(repr(app.MARK))") == "''"
