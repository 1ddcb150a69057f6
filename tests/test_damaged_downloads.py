"""A bit that flips on the way from an index that gives no hashes."""

import gzip
import io
import struct
import zipfile
from unittest import mock

import pytest

from rocmlock.mirror.examine import examine
from rocmlock.wheel.archive import DamagedArchive, source_facts
from rocmlock.wheel.artifact import Artifact
from rocmlock.wheel.zip_layout import check_headers
from tests.support import projects, releases
from tests.support.builds import torch
from tests.support.wheels import sdist, wheel

VERSION = "2.6.0.dev20241113+rocm6.2"
MEMBER = b"torch/version.py"
PLACES = {
    "a stored member": lambda data: data.index(b"git_version"),
    "the GPU library": lambda data: data.index(b"gfx1100"),
    "a local CRC": lambda data: data.index(MEMBER) - 16,
    "a name in the directory": lambda data: data.rindex(MEMBER),
}


def flipped(data, position, bit=0):
    return data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]


def serve(upstream, file, position, **options):
    """List a file, and return the blob that the server holds of it, with one bit flipped."""
    index = upstream.pytorch("6.2", **options)
    index.add(file)
    blob = upstream.blobs[index.files[file.filename][1]]
    blob.data = flipped(file.data, position)
    return blob


def locked_hash(user, name="torch"):
    return user.packages()[name]["wheels"][0]["hashes"]["sha256"]


class Pipe(io.BytesIO):
    """zipfile writes data descriptors to a file that cannot seek."""

    def seek(self, *arguments):
        raise OSError


def repacked(data, buffer, method=zipfile.ZIP_DEFLATED, extra=b""):
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(buffer, "w") as new:
        for name in old.namelist():
            member = zipfile.ZipInfo(name)
            member.extra = extra
            new.writestr(member, old.read(name), method)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("place", "padding", "checksums"),
    [
        *((place, 0, False) for place in PLACES),
        ("a stored member", 9_000_000, False),  # large enough to be read while it arrives
        ("a stored member", 0, True),
    ],
)
def test_a_damaged_wheel_is_neither_locked_nor_kept(user, upstream, place, padding, checksums):
    file = torch(VERSION, padding=padding)
    blob = serve(upstream, file, PLACES[place](file.data), checksums=checksums)
    error = user.settings(["torch"]).fails_cleanly("lock")
    assert f"{file.filename} is damaged" in error and "run this again" in error
    blob.data = file.data
    user("lock")
    assert locked_hash(user) == file.sha256


@pytest.mark.parametrize("is_resumed", [False, True])
def test_one_bad_transfer_is_followed_by_a_fresh_one(user, upstream, is_resumed):
    file = torch(VERSION, padding=40_000_000 if is_resumed else 100_000)
    blob = serve(upstream, file, PLACES["a stored member"](file.data), sidecars=True)
    user.settings(["torch"])
    if is_resumed:

        def refuse_all_but_the_start(request):
            if request.method == "GET" and request.path.endswith(".whl"):
                if not request.headers.get("Range", "").startswith("bytes=0-"):
                    saved = list(user.mirror.glob("incoming/*.json"))
                    request.status = 404 if saved else 503

        upstream.hook = refuse_all_but_the_start
        user.fails("lock")
        assert list(user.mirror.glob("incoming/*.json"))
        blob.data, upstream.hook = file.data, lambda request: None
    else:
        upstream.hook = lambda request: (
            upstream.served().get(file.filename) and setattr(blob, "data", file.data)
        )
    assert "downloading it again" in user("lock").stderr
    assert locked_hash(user) == file.sha256


@pytest.mark.parametrize("by", ["address", "path"])
@pytest.mark.parametrize("kind", ["wheel", "archive"])
def test_a_damaged_file_that_a_requirement_names(user, upstream, by, kind):
    projects.publish(upstream)
    file = wheel("a", "1") if kind == "wheel" else projects.source("a", mark="MARKED")
    if kind == "archive":  # without compression, the damaged stream unpacks to other code
        file.data = gzip.compress(gzip.decompress(file.data), compresslevel=0)

    def offer(data):
        if by == "address":
            return projects.serve_file(upstream, file.filename, data)
        return user.write(file.filename, data).name

    place = offer(flipped(file.data, file.data.index(b"MARK")))
    assert "is damaged" in user.settings([f"a @ {place}"], index="none").fails_cleanly("lock")
    offer(file.data)
    assert "a" in user.lock()


def test_bytes_after_a_sound_source_archive_are_no_damage(tmp_path):
    file = sdist("a", "1", {})
    (tmp_path / "a").write_bytes(file.data + b"left over")
    assert "Name: a" in source_facts(tmp_path / "a", file.filename)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("buffer", "method"), [(io.BytesIO, zipfile.ZIP_STORED), (Pipe, zipfile.ZIP_DEFLATED)]
)
def test_no_flipped_bit_that_passes_changes_what_is_unpacked(tmp_path, buffer, method):
    file, path = wheel("a", "1"), tmp_path / "a.whl"
    sound = repacked(file.data, buffer(), method)
    artifact = Artifact(
        name="a", version="1", filename=file.filename, sha256=file.sha256, size=0, source="pypi"
    )

    def unpacked(data):
        path.write_bytes(data)
        try:
            check_headers(path, file.filename)
            examine(path, artifact)
        except DamagedArchive:
            return None
        with zipfile.ZipFile(path) as archive:
            return [(m.filename, m.date_time, archive.read(m)) for m in archive.filelist]

    expected = unpacked(sound)
    assert len(expected) == 4
    for position in range(len(sound)):
        for bit in (position % 8, (position + 3) % 8):
            assert unpacked(flipped(sound, position, bit)) in (None, expected), (position, bit)


def test_the_malformed_zip64_that_pip_accepts_is_locked(user, upstream):
    """`wheel tags` copied the directory's ZIP64 offsets into local headers that need none."""
    file = torch(VERSION)
    with mock.patch("zipfile.ZIP64_LIMIT", 512):
        file.data = repacked(file.data, io.BytesIO(), extra=struct.pack("<HHQ", 1, 8, 2**31))
    upstream.pytorch("6.2").add(file)
    user.settings(["torch"])("lock")
    assert locked_hash(user) == file.sha256


def test_a_wheel_that_was_edited_in_place_has_a_gap_and_no_damage(tmp_path):
    path = tmp_path / "a.whl"
    path.write_bytes(wheel("a", "1", padding=100).data)
    with zipfile.ZipFile(path, "a") as archive:
        del archive.filelist[1]
        archive.comment = b"edited"
    check_headers(path, path.name)


@pytest.mark.parametrize("first", [("mirror", "verify"), ("lock",)])
def test_a_wheel_that_an_earlier_release_mirrored_damaged(user, upstream, first):
    file = releases.damageable_torch()
    upstream.pytorch("6.2").add(file)
    releases.inherit(user, releases.FIRST, "damaged")
    assert locked_hash(user) != file.sha256
    upstream.pypi.add(wheel("einops", "1"))
    error = user.settings(["torch", "einops"], project=releases.PROJECT).fails(*first)
    assert "already damaged when it was mirrored" in error and file.filename in error
    assert "`rocmlock lock --upgrade-package torch`" in error
    user("lock", "--upgrade-package", "torch")
    assert locked_hash(user) == file.sha256
    assert "no current lock has it" in user("mirror", "verify").stderr
