"""rocmlock beside its peers: `make benchmark`, or `make benchmark ARGS='cold idle'` for parts."""

import itertools
import os
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.benchmarks.environments import fresh_sync
from tests.benchmarks.image import cuda_image, huge_image, image
from tests.benchmarks.patch import patch
from tests.benchmarks.real import real
from tests.benchmarks.reuse import reuse
from tests.benchmarks.rig import (
    LINK,
    MB,
    START_UP,
    median,
    report,
    throttle,
    timed,
    torch_body,
    torch_on_disk,
)
from tests.support import builds, tools
from tests.support.builds import TRITON, days, tag
from tests.support.upstream import Upstream
from tests.support.user import TRIO, User
from tests.support.wheels import wheel

LINKS = {"12.5 MB/s a connection": LINK / 8, "whole link a connection": LINK}
_numbers = itertools.count()


def fresh(folder, upstream, requirements, **keys):
    """A machine with nothing cached, whose general index is set in pip.conf."""
    for old in folder.glob("home*"):
        shutil.rmtree(old)
    os.sync()
    user = User(folder / f"home{next(_numbers)}", upstream).settings(requirements, **keys)
    user.env["PIP_CONFIG_FILE"] = str(
        user.write("pip.conf", f"[global]\nindex-url = {upstream.pypi.url}")
    )
    del user.env["PIP_INDEX_URL"], user.env["PYTHONPATH"]
    user.write("in.txt", "\n".join(requirements))
    return user


def winners(user):
    return sum(path.stat().st_size for path in user.mirror.glob("files/*/*"))


def cold(folder, upstream):
    index, body = upstream.pytorch("6.2", sidecars=True), torch_body(folder / "body", 160 * MB)
    builds.ordinary(upstream.pypi)
    builds.ordinary(index)  # uv stops at a 403, except from PyTorch's own host
    index.add(builds.triton(padding=12 * MB))
    for number, night in enumerate(days("2024-11-01", 20)):
        local, pin = f"dev{night}+rocm6.2", [f"torch==2.6.0.dev{night}"]
        index.add(
            torch_on_disk(body, f"2.6.0.{local}", ["filelock", f"pytorch-triton-rocm=={TRITON}"])
        )
        index.add(
            wheel("torchvision", f"0.20.0.{local}", [*pin, "numpy"], tag=tag(), padding=6 * MB)
        )
        if number < 15:
            index.add(wheel("torchaudio", f"2.5.0.{local}", pin, tag=tag(), padding=2 * MB))
    uv = f"uv pip compile in.txt -o out.txt --index {index.url} --prerelease allow"
    download = f"pip download --no-deps -r out.txt -d wheels --extra-index-url {index.url}"
    peers = {
        "uv pip compile, pip download, pip hash": f"{uv}; {download}; pip hash wheels/*",
        "pip-compile --generate-hashes, pip download": f"pip-compile in.txt -o out.txt --pre --generate-hashes --extra-index-url {index.url}; {download}",
        "uv pip compile --generate-hashes, pip download": f"{uv} --generate-hashes; {download}",
    }
    for (name, rate), goal in zip(LINKS.items(), (4, 1.3), strict=True):
        throttle(upstream, rate)
        ours = median(
            timed(user := fresh(folder, upstream, TRIO), "rocmlock lock") for _ in range(3)
        )
        size = winners(user)
        print(f"Cold lock, {name}; the link's limit is {size / LINK:.1f} s")
        report(
            "  rocmlock lock",
            f"{ours.seconds:.2f} s, {ours.megabytes:.0f} MB of memory",
            ours.megabytes < 250,
        )
        report(
            "  bytes, over the winners' size", f"{ours.sent / size:.3f}", ours.sent <= 1.05 * size
        )
        best = float("inf")
        for peer, script in peers.items():
            theirs = timed(fresh(folder, upstream, TRIO), script)
            best = min(best, theirs.seconds)
            report(f"  {peer}", f"{theirs.seconds:.2f} s, {theirs.sent / size:.1f} times the bytes")
        report(
            "  the best peer, over rocmlock",
            f"{best / ours.seconds:.2f}",
            best / ours.seconds >= goal,
        )


def large(folder, upstream):
    upstream.pytorch("6.2").add(
        torch_on_disk(torch_body(folder / "body", 1600 * MB), "2.6.0.dev20241113+rocm6.2")
    )
    for name, rate in LINKS.items():
        throttle(upstream, rate)
        ours = timed(user := fresh(folder, upstream, ["torch"]), "rocmlock lock")
        ratio = ours.seconds / (winners(user) / LINK)
        value = f"{ours.seconds:.1f} s, {ratio:.2f} times the limit, {ours.megabytes:.0f} MB"
        report(
            f"Cold lock of a 1.6 GB torch, {name}", value, ratio <= 1.25 and ours.megabytes < 250
        )


def matrix(folder, upstream):
    for rocm in ("6.2", "6.3"):
        builds.fat(
            upstream,
            days("2024-11-01", 20),
            rocm,
            lag=5,
            pythons=("3.11", "3.12"),
            padding=MB,
            sidecars=True,
        )
    throttle(upstream, LINK / 8)
    keys = {
        "rocm": ["6.2", "6.3"],
        "arch": ["gfx90a", "gfx942", "gfx950"],
        "python": ["3.11", "3.12"],
    }
    ours = timed(fresh(folder, upstream, TRIO, **keys), "rocmlock lock")
    [(_, most)] = Counter(
        (r.method, r.path, r.headers.get("Range")) for r in upstream.log
    ).most_common(1)
    report("12 targets", f"{ours.seconds:.2f} s, most fetches of one thing: {most}", most == 1)


def resolving(folder, upstream):
    seconds = []
    for count, rocm in ((60, "6.2"), (600, "6.3")):
        builds.fat(upstream, days("2023-01-01", count), rocm, lag=20, padding=100_000)
        throttle(upstream, LINK / 8)
        seconds.append(
            median(
                timed(fresh(folder, upstream, TRIO, rocm=rocm), "rocmlock lock") for _ in range(3)
            ).seconds
        )
        value = f"{seconds[-1]:.2f} s, {len(upstream.log)} requests"
        report(
            f"Lock of {count} nights, no sidecars, a lag of 20",
            value,
            seconds[0] < 3 and seconds[-1] <= 10 * seconds[0],
        )


def nights(folder, upstream):
    users = []
    for count, rocm in ((6, "6.1"), (60, "6.2"), (600, "6.3")):
        builds.fat(upstream, days("2023-01-01", count), rocm, lag=count // 6, sidecars=True)
        users.append(fresh(folder / rocm, upstream, TRIO, rocm=rocm))
    # The three take turns, so that a busy spell of the machine falls on all. Round one fills caches.
    rounds = [[timed(user, "rocmlock nights") for user in users] for _ in range(8)]
    seconds = [median(runs).cpu for runs in zip(*rounds[1:], strict=True)]
    # The six nights stand for start-up, which would hide the growth.
    growth = (seconds[2] - seconds[0]) / (seconds[1] - seconds[0])
    value = f"{seconds[1]:.2f} s and {seconds[2]:.2f} s of CPU, {growth:.1f} times net of start-up"
    report("nights, 60 and 600 of them", value, growth <= 1.25 * 594 / 54)


def idle(folder, upstream):
    names = [f"package{number}" for number in range(199)]
    files = {f"module{number}.py": "x = 1\n" * 500 for number in range(30)}
    upstream.pypi.add(
        *(wheel(n, "1.0", files={f"{n}/{k}": v for k, v in files.items()}) for n in names)
    )
    upstream.pytorch("6.2").add(
        torch_on_disk(torch_body(folder / "body", 160 * MB), "2.6.0.dev20241113+rocm6.2")
    )
    user = fresh(folder, upstream, ["torch", *names])
    user("lock"), user("sync")
    scripts = [START_UP, "rocmlock lock --check", "rocmlock fetch", "rocmlock sync"]
    scripts.append("rocmlock run -- true")
    rounds = [[timed(user, script) for script in scripts] for _ in range(15)]
    base, *ours = (median(runs).seconds for runs in zip(*rounds, strict=True))
    report(START_UP, f"{base:.3f} s")
    for script, seconds in zip(scripts[1:], ours, strict=True):
        value = f"{seconds:.3f} s, {seconds / base:.2f} times that"
        report(
            f"{script}, 200 packages, nothing to do",
            value,
            seconds <= 3 * base and not upstream.log,
        )

    theirs, ours = fresh_sync(user, sys.executable, rounds=15)
    report("uv pip install of the same files, with an empty cache", f"{theirs:.2f} s")
    report("rocmlock sync of a fresh environment", f"{ours:.2f} s, {ours / theirs:.2f} times that")


def huge(folder, upstream):
    file = torch_on_disk(torch_body(folder / "body", 5500 * MB), "2.6.0.dev20241113+rocm6.2")
    upstream.pytorch("6.2").add(file)
    with tools.running_minio(folder) as minio:
        user = fresh(folder, upstream, ["torch"])
        user.env |= minio.env | {"ROCMLOCK_MIRROR": f"s3://{minio.bucket()}"}
        for step, script in (
            ("index to MinIO", "rocmlock lock"),
            ("MinIO to wheel folder", "rocmlock fetch --offline"),
        ):
            shutil.rmtree(user.home / ".cache", ignore_errors=True)
            ours = timed(user, script)
            what = f"A ZIP64 wheel of {file.data.stat().st_size / 1e9:.1f} GB, {step}"
            report(
                what,
                f"{ours.seconds:.0f} s, {ours.megabytes:.0f} MB of memory",
                ours.megabytes < 250,
            )
        user.sh("cmp", file.data, *user.root.glob(".rocmlock/*/wheels/*.whl"))


PARTS = {
    part.__name__: part
    for part in (
        real,
        cold,
        large,
        matrix,
        resolving,
        nights,
        idle,
        huge,
        reuse,
        patch,
        image,
        cuda_image,
        huge_image,
    )
}

if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    for name in sys.argv[1:] or PARTS:
        upstream = Upstream()
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder), upstream)
        upstream.stop()
