"""The part `reuse`: what a wheel costs when a related one is on the machine."""

import random
import shutil
import sys
import zipfile

from rocmlock import disk
from tests.benchmarks.rig import LINK, MB, report, throttle, timed, torch_on_disk
from tests.support import tools
from tests.support.user import User
from tests.support.wheels import gpu_library

_SIZE = 1600 * MB

#: Gets the files of some versions and Pythons from the general index, one after the other, through
#: the product's own objects. `lock` would refuse a torch for CUDA. Prints the last one's cost.
_ACQUIRE = """
import sys
from contextlib import contextmanager
from dataclasses import replace
from rocmlock.cli.app import App
from rocmlock.cli.terminal import Terminal
from rocmlock.index.source import PYPI, Source

app, requests, received = App(Terminal()), [], []
request = app.endpoints.client.request

def count(chunks):
    for chunk in chunks:
        received.append(len(chunk))
        yield chunk

@contextmanager
def counting(*arguments, **options):
    requests.append(arguments)
    with request(*arguments, **options) as reply:
        yield replace(reply, chunks=count(reply.chunks))

app.endpoints.client.request = counting
files = app.endpoints.index.files(Source(label=PYPI, url=None), sys.argv[1])
for part in sys.argv[2:]:
    [file] = [f for f in files if part in f.filename and "x86_64" in f.filename and "linux" in f.filename]
    requests.clear(), received.clear()
    record = app.store.files.acquire(file)
print(sum(received), len(requests), record.file.size, file.sha256)
app.close()
"""


def show(what, sent, size, requests, more="", goal=None):
    report(what, f"{sent / MB:.1f} MB, {sent / size:.1%}, {requests} requests{more}", goal)


def night(folder, day, changed):
    """A torch of 12,000 headers and 40 libraries. The members that `changed` picks are its own."""
    body = folder / "body"
    with zipfile.ZipFile(body, "w") as archive:

        def add(name, blocks, size, is_own):
            block = random.Random(f"{name} {is_own and day}").randbytes(size)
            with archive.open(zipfile.ZipInfo(name, (2024, 11, day, 0, 0, 0)), "w") as member:
                for _ in range(blocks):
                    member.write(block)

        archive.writestr("torch/lib/libtorch_hip.so", gpu_library())
        for number in range(12_000):
            add(f"torch/include/op_{number}.h", 1, 700, number % 100 == 0)
        for number in range(40):
            add(f"torch/lib/library_{number}.bin", _SIZE // 40 // MB, MB, changed(number))
    return torch_on_disk(body, f"2.6.0.dev202411{day}+rocm6.2")


def simulated(folder, upstream):
    index = upstream.pytorch("6.2", sidecars=True)
    throttle(upstream, LINK / 8)
    user = User(folder / "simulated", upstream).settings(["torch"])
    for day, what, changed, goal in (
        (11, "A 1.6 GB night, with no related wheel", lambda n: False, None),
        (12, "  the next, which shares 80%", lambda n: n % 5 == 0, 0.3),
        (13, "  the next, which shares no library", lambda n: True, 1.01),
    ):
        file = night(folder, day, changed)
        index.add(file)
        upstream.blobs[index.files[file.filename][1]].checksum = disk.sha256_of(file.data)
        run, size = timed(user, "rocmlock lock --upgrade"), file.data.stat().st_size
        requests = len(upstream.log)
        met = goal and run.sent < goal * size and (goal > 1 or requests < 60)
        more = f", {run.seconds:.1f} s, {run.megabytes:.0f} MB of memory"
        show(what, run.sent, size, requests, more, met)
        user.sh("cmp", file.data, user.mirrored(file.filename))
        index.delete(".")
        file.data.unlink()
    shutil.rmtree(user.home)


def real(folder, upstream, what, name, *parts, goal):
    user = User(folder / "real", upstream)
    user.env |= tools.real_index()
    *counts, sha256 = user.sh(sys.executable, "-c", _ACQUIRE, name, *parts).stdout.split()
    sent, requests, size = map(int, counts)
    [path] = user.mirror.glob(f"files/{sha256}/*")
    assert disk.sha256_of(path) == sha256
    show(what, sent, size, requests, goal=goal and sent < goal * size)
    shutil.rmtree(user.home)


def reuse(folder, upstream):
    simulated(folder, upstream)
    for what, *arguments, goal in (
        ("Real torch 2.14.1, cp312 after cp311", "torch", "2.14.1-cp311", "2.14.1-cp312", 0.26),
        (
            "Real cupy-rocm-7-0, 14.1.1 after 14.1.0",
            "cupy-rocm-7-0",
            "14.1.0-cp311",
            "14.1.1-cp311",
            0.02,
        ),
        (
            "Real torch 2.5.1, by Info-ZIP, cp312 after cp311",
            "torch",
            "2.5.1-cp311",
            "2.5.1-cp312",
            None,
        ),
    ):
        real(folder, upstream, what, *arguments, goal=goal)
