"""The uploader's checksum, which is all that upstream says about a hashless nightly's bytes."""

import pytest

from tests.support.builds import torch

VERSION = "2.6.0.dev20241113+rocm6.2"


@pytest.fixture(params=[0, 3_000_000], ids=["small", "large"])
def padding(request):
    """A small wheel is read whole for its metadata, and a large one is downloaded afterwards."""
    return request.param


def upload(upstream, file):
    """List a wheel with its checksum, and return what the server keeps of it."""
    index = upstream.pytorch("6.2", checksums=True)
    index.add(file)
    return upstream.blobs[index.files[file.filename][1]]


def locked_hash(user):
    return user.packages()["torch"]["wheels"][0]["hashes"]["sha256"]


def downloads(upstream, file):
    return upstream.served()[file.filename] // len(file.data)


def test_matching_bytes_are_downloaded_once(user, upstream, padding):
    file = torch(VERSION, padding=padding)
    upload(upstream, file)
    assert "warning" not in user.settings(["torch"])("lock").stderr
    assert downloads(upstream, file) == 1


def test_other_bytes_are_downloaded_afresh(user, upstream, padding):
    sound, other = (torch(VERSION, padding=padding, mark=mark) for mark in "ab")
    blob = upload(upstream, sound)
    blob.data = other.data

    def heal_after_one_download(request):
        if upstream.served().get(sound.filename, 0) >= len(other.data):
            blob.data = sound.data

    upstream.hook = heal_after_one_download
    assert "warning" not in user.settings(["torch"])("lock").stderr
    assert locked_hash(user) == sound.sha256


def test_a_second_mismatch_is_a_warning_with_both_hashes(user, upstream, padding):
    file = torch(VERSION, padding=padding)
    upload(upstream, file).checksum = "a" * 64
    stderr = user.settings(["torch"])("lock").stderr
    [warning] = [line for line in stderr.splitlines() if line.startswith("warning: ")]
    assert "a" * 64 in warning and file.sha256 in warning
    assert locked_hash(user) == file.sha256 and downloads(upstream, file) == 2
