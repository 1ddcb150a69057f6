"""Taking a wheel's identical members from a related wheel, and fetching only the rest."""

import json
import random
import shutil
import signal
import threading
import zlib
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

import pytest

from rocmlock.mirror.donors import closest
from rocmlock.store.files import FileStore
from rocmlock.threads import gather
from rocmlock.wheel.artifact import Artifact, parse_filename
from tests.support.builds import torch
from tests.support.user import finish
from tests.support.wheels import same_crc

MB = 2**20


@cache
def noise(seed, size):
    return random.Random(seed).randbytes(size)


def night(day, *, python="3.11", bundled=None, own=None):
    """A torch of 20 MB, four fifths of which lie in members that every night has."""
    own = own or f"{day} {python}"
    members = {
        "torch/lib/librocblas.so.bin": bundled or noise("rocblas", 10 * MB),
        "torch/lib/python.bin": noise(f"python {own}", MB),
        **{f"torch/include/{n}.h": noise(n, MB // 50) for n in range(300)},
        "torch/lib/cpu.bin": noise(f"cpu {own}", 3 * MB),
    }
    return torch(f"2.6.0.dev202411{day}+rocm6.2", python=python, more=members)


def is_download(request):
    return request.method == "GET" and request.path.endswith(".whl")


def first_byte(request):
    return int(request.headers.get("Range", "bytes=0-")[6:].partition("-")[0])


def share_sent(upstream, file):
    return upstream.served()[file.filename] / len(file.data)


def upgrade(user, index, file):
    """Lock a new night, check its bytes, and return the share of them that was sent."""
    index.add(file)
    user.upstream.log.clear()
    user("lock", "--upgrade")
    assert user.mirrored(file.filename).read_bytes() == file.data
    assert user.packages()["torch"]["wheels"][0]["hashes"]["sha256"] == file.sha256
    return share_sent(user.upstream, file)


@pytest.fixture
def index(upstream):
    return upstream.pytorch("6.2", sidecars=True, checksums=True)


@pytest.fixture
def owner(user, index):
    """Someone who has locked the night of the 11th."""
    index.add(night(11))
    user.settings(["torch"])("lock")
    return user


@pytest.mark.slow
def test_only_what_changed_is_downloaded_if_a_hash_is_known(owner, index, upstream):
    assert upgrade(owner, index, night(12)) < 0.21
    assert len(upstream.log) < 15

    index.checksums, index.hashes = False, True
    assert upgrade(owner, index, night(13)) < 0.21

    index.hashes = False
    assert upgrade(owner, index, night(14)) == 1


@pytest.mark.slow
def test_an_unrelated_or_broken_donor_costs_next_to_nothing(owner, index, upstream):
    other = torch("2.6.0.dev20241112+rocm6.2", padding=20 * MB)
    assert upgrade(owner, index, other) < 1.001
    assert sum(map(is_download, upstream.log)) <= 12

    for path in owner.mirror.glob("files/*/*"):
        path.chmod(0o644)
        path.write_bytes(path.read_bytes()[:-100])
    assert upgrade(owner, index, night(13)) < 1.001


def test_one_lock_for_two_pythons_downloads_what_they_share_once(user, index, upstream):
    files = night(11), night(11, python="3.12")
    index.add(*files)
    done = user.settings(["torch"], python=["3.11", "3.12"])("lock")
    assert sum(share_sent(upstream, file) for file in files) < 1.21
    assert "reused 16.8 MB of a related wheel for torch-" in done.stderr
    assert all(user.mirrored(file.filename).read_bytes() == file.data for file in files)


def test_large_wheels_of_one_package_take_turns(tmp_path):
    """The first of each pair waits inside the mirror, for as long as the second may enter."""

    def overlaps(names, size, patience):
        both = threading.Barrier(2)

        class Mirror:
            def local_copy(self, file):
                with suppress(threading.BrokenBarrierError):
                    both.wait(patience)
                return tmp_path

        store = FileStore(SimpleNamespace(mirror=Mirror()), None, None)
        facts = {"version": "1", "sha256": "0" * 64, "size": size, "source": "pypi"}
        gather(store.local_copy, [Artifact(name=n, filename=f"{n}.whl", **facts) for n in names])
        return not both.broken

    assert not overlaps(["torch", "torch"], 20 * MB, 0.2)
    assert overlaps(["torch", "triton"], 20 * MB, 60)
    assert overlaps(["numpy", "numpy"], MB, 60)


def test_a_donor_with_equal_crcs_and_other_bytes_is_found_out(owner, index):
    ours = noise("rocblas", 10 * MB)
    theirs = same_crc(ours)
    assert theirs != ours and zlib.crc32(theirs) == zlib.crc32(ours)
    index.checksums, index.hashes = False, True
    assert 1.1 < upgrade(owner, index, night(12, bundled=theirs)) < 1.21


@pytest.mark.slow
def test_a_file_replaced_midway_is_never_spliced(owner, new_user, index, upstream):
    old, new = night(12), night(12, own="again")

    def replace_after_the_directory(by):
        once = threading.Lock()

        def hook(request):
            if is_download(request) and first_byte(request) < 19 * MB and once.acquire(False):
                index.add(by)

        upstream.hook = hook

    index.add(old)
    replace_after_the_directory(new)
    owner("lock", "--upgrade")
    assert owner.mirrored(new.filename).read_bytes() == new.data
    assert share_sent(upstream, new) < 0.6

    # With the hash in a lock, the replacement is refused.
    other = new_user().checks_out(owner)
    wheels = other.root / ".rocmlock" / other.lock_folder().name / "wheels"
    wheels.mkdir(parents=True)
    shutil.copy(owner.mirrored("*20241111*"), wheels)
    replace_after_the_directory(old)
    assert "does not have the expected bytes upstream" in other.fails("fetch")
    assert not list(other.mirror.glob("files/*/*")) and not (wheels / new.filename).exists()


def test_a_server_without_ranges_costs_only_the_plain_download(owner, index, upstream):
    upstream.ranges = False
    assert upgrade(owner, index, night(12)) == 1
    assert sum(map(is_download, upstream.log)) == 1

    upstream.ranges = True
    upstream.hook = lambda request: "Range" in request.headers and setattr(request, "status", 403)
    assert upgrade(owner, index, night(13)) == 1


def interrupt(user, upstream):
    """Stop an upgrade once all but the wheel's last library is on the disk."""
    release = threading.Event()

    def stall(request):
        if is_download(request) and 16 * MB < first_byte(request) < 19.5 * MB:
            release.wait()
            request.cut_at = 0

    def done():
        return [json.loads(path.read_text())[2] for path in user.mirror.glob("incoming/*.json")]

    upstream.hook = stall
    with user.start("lock", "--upgrade") as process:
        while max(done(), default=0) < 16 * MB:
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert finish(process) == 130
    release.set()
    upstream.hook, upstream.log = lambda request: None, []


@pytest.mark.slow
def test_an_interrupted_download_resumes(owner, index, upstream):
    index.add(file := night(12))
    interrupt(owner, upstream)
    owner("lock", "--upgrade")
    assert owner.mirrored(file.filename).read_bytes() == file.data
    assert share_sent(upstream, file) < 0.16


@pytest.mark.slow
@pytest.mark.parametrize("hash_stays", [True, False])
def test_wrong_bytes_from_an_interrupted_run_are_never_locked(owner, index, upstream, hash_stays):
    index.checksums, index.hashes = not hash_stays, hash_stays
    index.add(file := night(12, bundled=same_crc(noise("rocblas", 10 * MB))))
    interrupt(owner, upstream)
    shutil.rmtree(owner.mirrored("*20241111*").parent)
    if not hash_stays:
        upstream.blobs[index.files[file.filename][1]].checksum = None
    assert "warning" not in owner("lock", "--upgrade").stderr
    assert owner.mirrored(file.filename).read_bytes() == file.data


@pytest.mark.slow
def test_from_s3_with_the_donor_in_the_cache(user, new_user, index, front):
    reader = new_user()
    for person in (user, reader):
        person.env |= front.env
    index.add(night(11))
    user.settings(["torch"])("lock")
    reader.checks_out(user)("fetch", "--offline")
    shutil.rmtree(reader.root / ".rocmlock")

    def fetch(file):
        """Return the share of a new night that the writer and then the reader fetched."""
        index.add(file)
        user("lock", "--upgrade")
        sizes = []

        def note(request):
            if request.method == "GET" and request.key.endswith(".whl"):
                span = request.headers.get("Range", f"bytes=0-{len(file.data) - 1}")
                first, last = map(int, span[6:].split("-"))
                sizes.append(last + 1 - first)

        front.behave(note)
        reader.checks_out(user)("fetch", "--offline")
        assert reader.fetched("torch*") == file.data
        return share_sent(user.upstream, file), sum(sizes) / len(file.data)

    assert max(fetch(night(12))) < 0.21
    assert min(fetch(night(13, bundled=same_crc(noise("rocblas", 10 * MB))))) > 1.1


@pytest.mark.slow
def test_from_a_web_mirror_with_the_donor_in_the_wheel_folder(owner, new_user, index, upstream):
    reader = new_user()
    reader.env["ROCMLOCK_MIRROR"] = f"{upstream.url}/mirror.test/"

    def fetch(file):
        for path in owner.mirror.rglob("*.*"):
            upstream.put(f"/mirror.test/{path.relative_to(owner.mirror)}", path)
        shutil.rmtree(reader.home / ".cache", ignore_errors=True)
        upstream.log.clear()
        reader.checks_out(owner)("fetch", "--offline")
        assert reader.fetched("torch*") == file.data
        return share_sent(upstream, file)

    assert fetch(night(11)) == 1
    upgrade(owner, index, file := night(12))
    assert fetch(file) < 0.21

    upgrade(owner, index, file := night(13))
    upstream.hook = lambda request: "Range" in request.headers and setattr(request, "status", 400)
    assert fetch(file) == 1

    upstream.hook = lambda request: None
    upgrade(owner, index, file := night(14))
    upstream.ranges = False
    fetch(file)
    assert sum(map(is_download, upstream.log)) == 2


def test_donors_are_of_the_same_package_and_the_closest_come_first(tmp_path):
    sizes = {
        "torch-2.6-cp311-cp311-linux_x86_64.whl": 50,
        "Torch-2.5-cp312-cp312-linux_x86_64.whl": 101,
        "torch-2.4-cp312-cp312-linux_x86_64.whl": 90,
        "torch-2.3-cp312-cp312-linux_x86_64.whl": 200,
        "torchvision-2.6-cp312-cp312-linux_x86_64.whl": 100,
        "torch-2.6.tar.gz": 100,
    }
    for name, size in sizes.items():
        (tmp_path / name).write_bytes(bytes(size))
    gone = tmp_path / "torch-2.6-cp313-cp313-linux_x86_64.whl"
    wanted = parse_filename("torch-2.6-cp312-cp312-linux_x86_64.whl")
    found = closest(wanted, 100, [gone, *tmp_path.iterdir()])
    assert [path.name for path in found] == list(sizes)[:3]
