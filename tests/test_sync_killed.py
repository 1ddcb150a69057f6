"""Whenever `sync` is killed, the next one leaves what an undisturbed one would.

The sweeps share the kill points out among installers, kinds of environment and following locks.
With ROCMLOCK_TESTS_WHOLE_SWEEP set, they try every combination.
"""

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
WHOLE = bool(os.environ.get("ROCMLOCK_TESTS_WHOLE_SWEEP"))
#: The first point and the stride. uv gets each point once; pip is slow, and shares most steps.
SHARES = {
    ("uv", "rocmlock"): (0, 2),
    ("uv", "user"): (1, 2),
    ("pip", "rocmlock"): (2, 12),
    ("pip", "user"): (8, 12),
}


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
        elif path.name == "rocmlock-files.json":
            content = {name: sorted(files) for name, files in json.loads(path.read_bytes()).items()}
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
        self.folders = self.venv, user.root / ".rocmlock"
        self.following = itertools.cycle(["new", "old"])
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
                self.save(self.saved)

    def sync(self, lock):
        self.user.write_all(self.locks[lock])(*self.command)
        return tree(self.venv)

    def save(self, saved):
        """Copy the environment and the wheel folder."""
        shutil.rmtree(saved, ignore_errors=True)
        for folder in filter(os.path.exists, self.folders):
            shutil.copytree(folder, saved / folder.name, symlinks=True)

    def restore(self, saved):
        for folder in self.folders:
            shutil.rmtree(folder, ignore_errors=True)
            if (saved / folder.name).exists():
                shutil.copytree(saved / folder.name, folder, symlinks=True)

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

    def assert_mended(self, locks=None):
        broken = self.user.home / "broken"
        self.save(broken)
        locks = locks or (["new", "old"] if WHOLE else [next(self.following)])
        for lock in locks:
            self.restore(broken)
            assert self.sync(lock) == self.clean[lock], lock


def share(points, installer, owner):
    first, stride = (0, 1) if WHOLE else SHARES[installer, owner]
    return itertools.islice(points, first, None, stride)


@pytest.mark.tools
def test_killed_while_removing_and_while_installing(user):
    upgrade = Upgrade(user, "uv", "user")
    assert upgrade.kill_at_write(28)
    assert tree(upgrade.venv).keys() < upgrade.clean["old"].keys() | {"rocmlock-journal.json"}
    assert upgrade.clean["old"].keys() - tree(upgrade.venv).keys()
    upgrade.assert_mended(["old"])
    assert upgrade.kill_at_path("bin/script2")
    upgrade.assert_mended(["new", "old"])


@pytest.mark.exhaustive
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("owner", ["rocmlock", "user"])
@pytest.mark.parametrize("installer", ["uv", "pip"])
class TestSweep:
    def test_killed_at_each_write_and_at_each_file_of_the_installer(self, user, installer, owner):
        upgrade = Upgrade(user, installer, owner)
        states = []
        for step in share(itertools.count(1), installer, owner):
            if not upgrade.kill_at_write(step):
                break
            upgrade.assert_mended()
            if (state := tree(user.home / "broken/env")) not in states:
                states.append(state)
        assert len(states) > (15 if WHOLE else 15 // SHARES[installer, owner][1])

        new = upgrade.clean["new"]
        paths = sorted(new.keys() - upgrade.clean["old"].keys())
        paths = [path for path in paths if new[path] and "/added-1.dist-info/" not in path]
        kills = 0
        for path in share(paths, installer, owner):
            if upgrade.kill_at_path(path):
                kills += 1
                upgrade.assert_mended()
        assert kills >= (9 if WHOLE else max(1, 9 // SHARES[installer, owner][1]))


@pytest.mark.exhaustive
@pytest.mark.timeout(1200)
def test_killed_while_the_environment_is_made_anew(user):
    upgrade = Upgrade(user, "uv", "rocmlock")
    (upgrade.saved / "env/bin/python").unlink()
    for path in (
        "bin/python",
        "bin/activate",
        "pyvenv.cfg",
        "lib64",
        "bin/script2",
    ):
        assert upgrade.kill_at_path(path, "--reinstall")
        upgrade.assert_mended()
    # Most of these steps delete one more file of the old environment.
    for step in itertools.count(1, 1 if WHOLE else 9):
        if not upgrade.kill_at_write(step, "--reinstall"):
            break
        upgrade.assert_mended()
    assert step > 40
    shutil.rmtree(upgrade.saved / "env")
    for step in itertools.count(1, 1 if WHOLE else 9):
        if not upgrade.kill_at_write(step):
            break
        upgrade.assert_mended()
    assert step > 20


@pytest.mark.slow
def test_the_next_sync_waits_for_an_installer_that_outlived_rocmlock(user, upstream):
    projects.publish(upstream, "a 1", "app 1")
    user.settings(["a"], index="none")("lock")
    venv = user.root / user("sync").stdout.strip()
    user.settings(["a", "app"], index="none")("lock")
    # The installer starts the environment's Python, which this line holds at the gate.
    gate = user.home / "gate"
    hold = f"import os; os.path.exists({str(gate)!r}) and open({str(gate)!r}).read()\n"
    (venv / "lib/python3.11/site-packages/gate.pth").write_text(hold)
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
