"""A fresh sync, beside uv."""

import os
import shutil

from tests.benchmarks.rig import median, timed


def fresh_sync(user, python, rounds):
    """Return the seconds that bare uv and `sync` take to install the user's lock, with no cache."""
    wheels = user.root / user("fetch").stdout.strip()
    shutil.copytree(wheels, user.root / "bare", copy_function=os.link)
    bare = "uv pip install --cache-dir cache --python env --no-index --no-deps bare/*.whl"

    def from_scratch(script, venv):
        """Both start alike: a run that comes right after another is up to half again as slow."""
        user.sh("sh", "-c", "rm -rf .rocmlock env cache")
        user.sh("uv", "venv", "--no-cache", "--python", python, "env")
        os.sync()
        run = timed(user, script)
        installed = user.root.glob(f"{venv}/lib/*/site-packages/*.dist-info")
        assert len(list(installed)) == len(list(user.root.glob("bare/*.whl")))
        return run

    sides = (bare, "env"), ("rocmlock sync", ".rocmlock/*/venv")
    pairs = [[from_scratch(*side) for side in sides] for _ in range(rounds)]
    return [median(runs).seconds for runs in zip(*pairs, strict=True)]
