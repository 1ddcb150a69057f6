"""Locks real projects' requirement lists: `make real-projects LISTS=FOLDER [ARGS='NAME…']`.

`tests/support/real_lists.py` describes the lists. Each lock is installed by pip in hash mode, and its
pins are compared with uv's. The general index moves, so this is not part of the tests.
"""

import os
import re
import sys
import tempfile
import time
from pathlib import Path

from packaging.utils import canonicalize_name

from tests.support import tools
from tests.support.real_lists import STAND_INS, RealList
from tests.support.upstream import Upstream


def pins_of_uv(user, listed):
    compiled = user.sh(*listed.uv_compile(user))
    pins = dict.fromkeys(re.findall(r"^(\S+) @ ", compiled.stdout, re.M))
    return pins | dict(re.findall(r"^(\S+)==(\S+)", compiled.stdout, re.M))


def install_with_pip(user, python):
    wheels, listing = user("fetch").stdout.strip(), user.lock_folder() / "requirements.txt"
    user.sh("uv", "venv", "--python", tools.python(python), "env")
    options = "--require-hashes", "--no-index", "--no-compile", "--find-links", wheels
    user.sh("pip", "--python", "env", "install", *options, "-r", listing)


def try_list(path, home):
    upstream = Upstream()
    try:
        listed = RealList(path, home, upstream)
        user, started = listed.user(home / "user"), time.monotonic()
        print(user("lock").stderr, file=sys.stderr)
        seconds, ours = time.monotonic() - started, user.pins()
        theirs = pins_of_uv(user, listed)
        install_with_pip(user, listed.python)
    finally:
        upstream.stop()
    theirs = {canonicalize_name(name): pin or ours.get(name) for name, pin in theirs.items()}
    names = sorted((ours.keys() | theirs.keys()) - STAND_INS)
    differing = [n for n in names if ours.get(n) != theirs.get(n)]
    print(f"{path.stem}: {len(ours)} packages locked in {seconds:.0f} s, and installed by pip")
    for name in differing:
        print(f"  {name}: {ours.get(name, 'none')} here, {theirs.get(name, 'none')} from uv")
    return not differing


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    folder, *chosen = sys.argv[1:]
    lists = [p for p in sorted(Path(folder).glob("*.txt")) if p.stem in chosen or not chosen]
    if not lists:
        sys.exit(f"{folder} has no such list")
    agreed = []
    for path in lists:
        with tempfile.TemporaryDirectory() as home:
            agreed.append(try_list(path, Path(home)))
    sys.exit(not all(agreed))
