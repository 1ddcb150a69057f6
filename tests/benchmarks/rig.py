"""A simulated link, wheels of a real shape, and a stopwatch."""

import random
import shutil
import statistics
import sys
import threading
import time
import zipfile
from dataclasses import dataclass

from tests.support.builds import tag
from tests.support.wheels import ARCHS, File, bundle, core_metadata, elf_ends

MB = 10**6
LINK = 100 * MB
LATENCY = 0.030
START_UP = 'python -c "import click, tomllib, packaging.pylock"'

# A parent's memory counts towards its child's peak, so a small process does the starting.
_LAUNCHER = """
import os, resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, used.ru_maxrss, used.ru_utime + used.ru_stime)
sys.exit(status)
"""


def throttle(upstream, per_connection):
    """Each request waits LATENCY. All connections share LINK, and each has its own cap."""
    lock, link_free = threading.Lock(), [0.0]

    def pace(connection, size):
        now = time.perf_counter()
        # A few milliseconds of credit stand in for buffers, and make up for oversleeping.
        with lock:
            link_free[0] = shared = max(link_free[0], now - 0.01) + size / LINK
        connection.free = max(getattr(connection, "free", 0), now - 0.01) + size / per_connection
        time.sleep(max(shared - now, connection.free - now, 0))

    upstream.hook, upstream.pace = lambda request: time.sleep(LATENCY), pace


def torch_body(path, size):
    """Like a fat torch: a tenth is the deflated libtorch_hip.so, and it has a file per 120 kB."""
    rng = random.Random(0)
    noise = rng.randbytes(MB)
    code = bytes(rng.choices(range(8), k=MB))  # deflates to about 45 %
    blocks, fatbin = int(size / 10 / 0.45 / MB), bundle(ARCHS)
    head, tail = elf_ends({".text": blocks * MB, ".hip_fatbin": len(fatbin)})
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("torch/lib/libtorch_hip.so", "w", force_zip64=True) as member:
            for chunk in (head, *[code] * blocks, fatbin, tail):
                member.write(chunk)
        archive.writestr("torch/__init__.py", "")
        for number in range(size // 120_000):
            archive.writestr(f"torch/include/ATen/ops/op_{number}.h", code[:4000])
        with archive.open(
            zipfile.ZipInfo("torch/lib/bundled.bin"), "w", force_zip64=True
        ) as member:
            for _ in range((size - archive.fp.tell()) // MB):
                member.write(noise)
    return path


def torch_on_disk(body, version, requires=()):
    path = body.with_name(f"torch-{version}-{tag()}.whl")
    shutil.copyfile(body, path)
    info, metadata = f"torch-{version}.dist-info", core_metadata("torch", version, requires)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(f"{info}/METADATA", metadata)
        archive.writestr(
            f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag()}\n"
        )
        archive.writestr(
            f"{info}/RECORD", "".join(f"{n},,\n" for n in [*archive.namelist(), f"{info}/RECORD"])
        )
    return File("torch", path.name, path, metadata)


@dataclass
class Run:
    seconds: float
    megabytes: float
    sent: int
    cpu: float = 0


def timed(user, script):
    user.upstream.log.clear()
    seconds, kilobytes, cpu = user.sh(
        sys.executable, "-S", "-c", _LAUNCHER, "sh", "-ec", script
    ).stdout.split()
    sent = sum(user.upstream.served().values())
    return Run(float(seconds), int(kilobytes) * 1024 / MB, sent, float(cpu))


def median(runs):
    runs = list(runs)
    return Run(
        statistics.median(r.seconds for r in runs),
        max(r.megabytes for r in runs),
        max(r.sent for r in runs),
        statistics.median(r.cpu for r in runs),
    )


def report(what, value, goal=None):
    print(
        f"{what:<66} {value}" + ("" if goal is None else "  ok" if goal else "  MISSED"), flush=True
    )
