"""A fresh sync, switching between locks, and the disk space of two projects, beside uv."""

import os
import shutil
import sys

from tests.benchmarks.rig import MB, median, report, timed, torch_body, torch_on_disk
from tests.support import tools
from tests.support.user import User

CUPY, VERSIONS = "cupy-rocm-7-0", ("14.1.1", "14.2.0")


def environments(folder, upstream):
    switching(folder, upstream)
    sharing(folder, upstream)


def fresh_sync(user, python, rounds):
    """Return the seconds that bare uv and `sync` take to install the user's lock, with no cache."""
    wheels = user.root / user("fetch").stdout.strip()
    shutil.copytree(wheels, user.root / "bare", copy_function=os.link)
    bare = "uv pip install --cache-dir cache --python env --no-index --no-deps bare/*.whl"

    def from_scratch(script, venv):
        """Both start alike: a run that comes right after another is up to half again as slow."""
        user.sh("sh", "-c", "rm -rf .rocmlock env cache ~/.cache/rocmlock/unpacked")
        user.sh("uv", "venv", "--no-cache", "--python", python, "env")
        os.sync()
        run = timed(user, script)
        installed = user.root.glob(f"{venv}/lib/*/site-packages/*.dist-info")
        assert len(list(installed)) == len(list(user.root.glob("bare/*.whl")))
        return run

    sides = (bare, "env"), ("rocmlock sync", ".rocmlock/*/venv")
    pairs = [[from_scratch(*side) for side in sides] for _ in range(rounds)]
    return [median(runs).seconds for runs in zip(*pairs, strict=True)]


def switching(folder, upstream):
    """Real CuPy wheels, from the general index that pip is configured with."""
    user, locks = User(folder / "switching", upstream), []
    del user.env["PYTHONPATH"]
    for version in VERSIONS:
        user.settings([f"{CUPY}=={version}"], index="none", rocm="7.0")
        user("lock", env=tools.real_index())
        locks.append(user.lock_bytes() | {"rocmlock.toml": user.read("rocmlock.toml")})
        for path in (user.root / user("fetch").stdout.strip()).glob("*.whl"):
            user.write(f"wheels/{path.name}", path.read_bytes())
    user.sh("uv", "venv", "--python", sys.executable, "env")
    peer = "uv pip sync --python env --no-index --find-links wheels locks/*/requirements.txt"
    scripts, rounds = (peer, "rocmlock sync", "rocmlock sync"), []
    for files in locks * 9:
        user.write_all(files)
        rounds.append([timed(user, script) for script in scripts])
    theirs, ours, idle = (median(runs).seconds for runs in zip(*rounds[2:], strict=True))
    report("uv pip sync back to another CuPy, with a warm cache", f"{theirs:.2f} s")
    report("rocmlock sync of that lock, with nothing to do", f"{idle:.2f} s")
    allowed = 1.5 * (theirs + idle)
    value = f"{ours:.2f} s, of {allowed:.2f} s allowed"
    report("rocmlock sync back to another CuPy", value, ours <= allowed)


def sharing(folder, upstream):
    """Count what two projects add to the disk. The mirror's copy of the wheel is left out."""
    torch = torch_on_disk(torch_body(folder / "body", 555 * MB), "2.6.0.dev20241113+rocm6.2")
    upstream.pytorch("6.2").add(torch)
    one, two = (User(folder / name, upstream).settings(["torch"]) for name in ("one", "two"))
    two.env = one.env
    for user in (one, two):
        user("lock"), user("sync")
        user.sh("uv", "venv", "--python", sys.executable, user.home / "peer")
        install = "uv", "pip", "install", "--cache-dir", folder / "peer-cache", torch.data
        user.sh(*install, "--python", user.home / "peer")
    copy = used(one.home / "peer")
    theirs = used(one.home / "peer", two.home / "peer", folder / "peer-cache")
    ours = used(one.root, two.root, one.home / ".cache", one.mirror) - used(one.mirror)
    report("uv, two environments with one 555 MB torch", f"{theirs / MB:.0f} MB")
    value = f"{ours / MB:.0f} MB, {ours / copy:.2f} unpacked copies"
    report("rocmlock, two projects with that torch, beside the mirror", value, ours < 1.05 * copy)


def used(*folders):
    """The bytes on disk, with each hard-linked file counted once."""
    found = (path.lstat() for folder in folders for path in folder.rglob("*"))
    return 512 * sum({file.st_ino: file.st_blocks for file in found}.values())
