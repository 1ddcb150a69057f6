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


def test_a_second_mismatch_is_an_error_with_both_hashes(user, upstream, padding):
    file = torch(VERSION, padding=padding)
    upload(upstream, file).checksum = "a" * 64
    upload(upstream, torch(VERSION.replace("1113", "1112")))
    error = user.settings(["torch"]).fails("lock")
    assert "a" * 64 in error and file.sha256 in error and "`constraints`" in error
    assert not user.lock_bytes() and downloads(upstream, file) == 2
    assert not list(user.mirror.glob("files/*/*1113*")) + list(user.mirror.glob("incoming/*.part"))
    user.settings(["torch"], constraints=[f"torch!={VERSION}"])
    assert "1112" in user.lock()["torch"]
