"""Reuse between zips of every make: the download is byte-identical, whatever the donor holds."""

import hashlib
import io
import itertools
import os
import random
import shutil
import struct
import subprocess
import zipfile
from contextlib import closing
from unittest import mock

import pytest

from rocmlock.limits import MIB
from rocmlock.net.client import Client
from rocmlock.net.download import Remote, download
from rocmlock.net.pieces import cut
from rocmlock.wheel.reuse import find_shared
from tests.support import tools
from tests.support.wheels import same_crc

FEATURES = ("deflate", "descriptors", "zip64", "far offsets", "extra", "comment", "prefix")


class Pipe(io.BytesIO):
    """zipfile writes data descriptors to a file that cannot seek."""

    def seek(self, *arguments):
        raise OSError


def write_zip(members, features, rng):
    buffer = Pipe() if "descriptors" in features else io.BytesIO()
    buffer.write(b"#!/bin/sh\n" * ("prefix" in features))
    # With a low limit, a small zip has the fields of one that passes 2 GB.
    limit = 5000 if "far offsets" in features else zipfile.ZIP64_LIMIT
    with mock.patch("zipfile.ZIP64_LIMIT", limit), zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = b"comment" * ("comment" in features)
        for name, data in members.items():
            info = zipfile.ZipInfo(name, (2026, *(rng.randint(1, 12) for _ in range(5))))
            info.file_size = len(data)
            info.compress_type = zipfile.ZIP_DEFLATED * ("deflate" in features)
            if "extra" in features:
                info.extra = struct.pack("<2HBL", 0x5455, 5, 1, rng.getrandbits(31))
            with archive.open(info, "w", force_zip64="zip64" in features) as member:
                member.write(data)
    return buffer.getvalue()


def related_members(rng):
    """Return two sets of members. The second keeps, renames, changes, drops and reorders."""
    sizes = (0, 5, 300, 2000, 9000)
    old = {f"p/{n}é"[: rng.randint(4, 5)]: rng.randbytes(rng.choice(sizes)) for n in range(10, 30)}
    old["p/kept"] = rng.randbytes(3000)
    new = {"p/kept": old["p/kept"]}
    for name in rng.sample(sorted(old.keys() - new.keys()), 17):
        data = old[name] if rng.random() < 0.8 else rng.randbytes(rng.choice(sizes))
        new[name + rng.choice(("", "", ".renamed"))] = data
    return old, new


def some_features(rng):
    return {feature for feature in FEATURES if rng.random() < 0.4}


@pytest.fixture
def get(upstream, tmp_path):
    """Downloads a file with a donor, checks the result, and returns how many bytes were reused."""
    donor, path = tmp_path / "donor.whl", tmp_path / "file.part"

    def get(wanted, offered):
        upstream.put("/files.test/file.whl", wanted)
        donor.write_bytes(offered)
        sha256 = hashlib.sha256(wanted).hexdigest()
        done = download(
            client,
            Remote.probe(client, f"{upstream.url}/files.test/file.whl"),
            path,
            lambda count: None,
            sha256=sha256,
            find_local=lambda size, read: find_shared([donor], size, read, shortest_run=1),
        )
        assert path.read_bytes() == wanted and done.sha256 == sha256
        return done.reused

    with closing(Client({})) as client:
        yield get


@pytest.mark.slow
def test_zips_of_one_make_share_whole_members(get):
    for seed in range(60):
        rng = random.Random(seed)
        (old, new), features = related_members(rng), some_features(rng)
        wanted = write_zip(new, features, rng)
        shared = [name for name, data in new.items() if data in old.values()]
        with zipfile.ZipFile(io.BytesIO(wanted)) as archive:
            least = sum(archive.getinfo(name).compress_size + 30 + len(name) for name in shared)
        assert get(wanted, write_zip(old, features, rng)) >= least, (seed, features)


@pytest.mark.slow
def test_no_donor_and_no_damage_gives_wrong_bytes(get):
    def damage(data, rng):
        data = bytearray(data)
        for _ in range(rng.choice((0, 0, 1, 5))):
            data[-rng.randint(1, rng.choice((100, 1500, len(data))))] = rng.getrandbits(8)
        return bytes(data[: rng.randrange(1, len(data))] if rng.random() < 0.05 else data)

    outcomes = []
    for seed in range(150):
        rng = random.Random(seed)
        old, new = related_members(rng)
        if rng.random() < 0.2:
            old["p/kept"] = same_crc(old["p/kept"])
        features = some_features(rng)
        wanted = damage(write_zip(new, features, rng), rng)
        offered = damage(write_zip(old, features ^ {rng.choice(FEATURES)}, rng), rng)
        outcomes.append(get(wanted, offered) > 0)
    assert 10 < sum(outcomes) < 140, "both reuse and refusal must occur"


@pytest.mark.parametrize("flags", ["-r", "-rX", "-rX -fd", "-rX -fz"])
def test_info_zip_whose_headers_hold_access_times(get, tmp_path, flags):
    tools.need(shutil.which("zip"), "Info-ZIP")
    rng, zips = random.Random(0), []
    for number, members in enumerate(related_members(rng)):
        folder = tmp_path / str(number)
        (folder / "p").mkdir(parents=True)
        for name, data in members.items():
            (folder / name).write_bytes(data)
            os.utime(folder / name, (rng.randrange(10**9, 2 * 10**9), 10**9 + 60 * number))
        subprocess.run(["zip", "-q", *flags.split(), "out.zip", "p"], cwd=folder, check=True)
        zips.append((folder / "out.zip").read_bytes())
    assert get(zips[1], zips[0]) > len(zips[1]) / 2


def test_scattered_changes_take_few_requests_and_a_long_stretch_takes_several(tmp_path):
    def plan(changed):
        """Return the pieces to fetch of a zip of 300 members."""
        rng = random.Random(0)
        old = {str(n): rng.randbytes(int(rng.paretovariate(1) * 100) + 5) for n in range(300)}
        new = {name: rng.randbytes(len(d)) if changed(int(name)) else d for name, d in old.items()}
        (tmp_path / "donor").write_bytes(write_zip(old, (), rng))
        data = write_zip(new, (), rng)
        shared = find_shared([tmp_path / "donor"], len(data), lambda a, b: data[a:b], 1)
        return [piece for piece in cut(0, len(data), shared, 12) if not piece.is_local]

    assert 24 <= len(plan(lambda number: number % 5 == 0)) < 55

    for size in (100 * MIB, 1600 * MIB, 5000 * MIB):
        local = mock.Mock(spans=[(size // 5, size)], reused=size - size // 5)
        pieces = cut(0, size, local, 12)
        assert 10 <= sum(not piece.is_local for piece in pieces) <= 36
        assert all(one.end == other.start for one, other in itertools.pairwise(pieces))
        assert (pieces[0].start, pieces[-1].end) == (0, size)
