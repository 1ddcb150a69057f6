"""Real projects' lists on the real general index. ROCMLOCK_TESTS_LISTS names their folder."""

import os
import shlex
import shutil
from pathlib import Path

from tests.benchmarks.environments import fresh_sync
from tests.benchmarks.rig import median, report, timed
from tests.support.real_lists import STAND_INS, RealList
from tests.support.upstream import Upstream

ROUNDS = 3


def real(folder, _):
    if not (lists := os.environ.get("ROCMLOCK_TESTS_LISTS")):
        return print("Real projects: left out; give `make benchmark LISTS=FOLDER`")
    for path in sorted(Path(lists).glob("*.txt")):
        upstream = Upstream()
        side_by_side(RealList(path, folder / path.stem, upstream), folder / path.stem / "home")
        upstream.stop()
        shutil.rmtree(folder / path.stem)
    return None


def side_by_side(listed, home):
    user = listed.user(home)
    del user.env["PYTHONPATH"]
    first = timed(user, "rocmlock lock")
    compile_ = shlex.join(listed.uv_compile(user))
    pins = user.pins()
    print(f"{listed.name}, {len(pins)} packages")

    # pip gets neither the stand-ins nor the repositories, which only makes its job smaller.
    lines = f"grep == out.txt | grep -vE '^({'|'.join(STAND_INS)})==' > pins.txt"
    python = shlex.quote(listed.interpreter)
    download = f"pip --python {python} download -q --no-cache-dir --no-deps -r pins.txt -d wheels"
    theirs = timed(user, f"{compile_} -q -o out.txt; {lines}; {download}")
    value = f"{first.seconds:.1f} s against {theirs.seconds:.1f} s"
    ratio = theirs.seconds / first.seconds
    report(
        "  first lock; uv pip compile, pip download",
        f"{value}, {ratio:.1f} times faster",
        ratio >= 2,
    )

    scripts = "rocmlock lock --upgrade", f"{compile_} -q --refresh"
    rounds = [[timed(user, script) for script in scripts] for _ in range(ROUNDS)]
    ours, theirs = map(median, zip(*rounds, strict=True))
    assert user.pins() == pins
    ratio = ours.seconds / theirs.seconds
    value = f"{ours.seconds:.1f} s against {theirs.seconds:.1f} s, {ratio:.1f} times"
    report("  lock --upgrade; uv pip compile --refresh", value, ratio <= 2)
    value = f"{first.megabytes:.0f} MB and {ours.megabytes:.0f} MB"
    report("  memory of those two", value, max(first.megabytes, ours.megabytes) < 300)

    theirs, ours = fresh_sync(user, listed.interpreter, ROUNDS)
    value = f"{ours:.1f} s against {theirs:.1f} s, {ours / theirs:.2f} times"
    report("  fresh sync; uv pip install", value, ours <= 1.5 * theirs)
