"""Writes tests/fixtures/format-N for a new format: `python -m tests.make_fixtures N`.

The fixtures of a released format are never written again.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.builds import slim
from tests.support.upstream import Upstream
from tests.support.user import User
from tests.support.wheels import wheel

if __name__ == "__main__":
    folder = Path(__file__).resolve().with_name("fixtures") / f"format-{sys.argv[1]}"
    folder.mkdir()
    upstream = Upstream()
    slim(upstream, ["20260901"])
    with tempfile.TemporaryDirectory() as home:
        user = User(Path(home), upstream).settings(rocm="7.14", project="fixture")
        user("lock")
        user("mirror", "pin", "--note", "a fixture")
        user("bundle", "create", folder / "bundle.tar")
        for source, name in ((user.root, "project"), (user.mirror, "mirror")):
            ignore = shutil.ignore_patterns(".rocmlock", "incoming", "leases")
            shutil.copytree(source, folder / name, ignore=ignore)
        user.commit()
        upstream.pypi.add(wheel("six", "1.17"))
        user.settings(["torch", "torchvision", "six"], rocm="7.14", project="fixture")("lock")
        user("bundle", "create", folder / "small-bundle.tar", "--since", "HEAD")
