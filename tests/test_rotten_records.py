"""Documents in a mirror that rot into other valid JSON, with a checksum or from before there was one."""

import json

import pytest

from rocmlock.mirror import records
from rocmlock.mirror.records import Claim
from tests.support import projects
from tests.support.builds import torch
from tests.support.storage import Bucket, Folder, rot, without_checksums
from tests.support.wheels import wheel

BOTH = pytest.mark.parametrize("has_checksum", [True, False], ids=["checksum", "no checksum"])
PADDING = 1_000_000


@pytest.fixture
def locked(user, upstream):
    """Locks a torch that needs jinja2, into a given storage or a folder, and returns that."""
    upstream.pytorch("6.2").add(torch("2.6.0.dev20241113+rocm6.2", ["jinja2"], padding=PADDING))
    upstream.pypi.add(wheel("jinja2", "3"), wheel("einops", "1"))

    def lock(has_checksum, storage=None):
        storage = storage or Folder(user.mirror)
        user.env |= storage.env | {"ROCMLOCK_MIRROR": storage.location}
        user.settings(["torch"])("lock")
        if not has_checksum:
            without_checksums(storage)
        upstream.log.clear()
        return storage

    return lock


def lose_jinja2(storage):
    [key] = rot(storage, "records/", b"Requires-Dist")
    return key


def test_no_flipped_bit_changes_what_a_document_says():
    claim = Claim(project="p", target="t", mirrored=1_800_000_000, retired=True)
    data = records.encode(claim)
    assert records.decode(data, Claim) == claim
    for position in range(len(data)):
        for bit in range(8):
            rotten = bytearray(data)
            rotten[position] ^= 1 << bit
            assert records.decode(bytes(rotten), Claim) in (None, claim)


@BOTH
@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_add_makes_a_rotten_record_again(user, upstream, locked, request, kind, has_checksum):
    bucket = Bucket(request.getfixturevalue("minio")) if kind == "s3" else None
    storage = locked(has_checksum, bucket)
    key = lose_jinja2(storage)
    assert "the record of torch-" in user("add", "einops").stderr
    assert set(user.pins()) == {"torch", "jinja2", "einops"}
    assert b"Requires-Dist: jinja2" in storage.objects()[key]
    assert not any(name.startswith("torch") for name in upstream.served())
    assert user.json("mirror", "verify")["faults"] == []


@BOTH
def test_rotten_gpu_evidence_reaches_no_lock(user, locked, has_checksum):
    storage = locked(has_checksum)
    before = user.packages()["torch"]
    rot(storage, "records/", b"gfx942")
    user("add", "einops")
    assert user.packages()["torch"] == before


@BOTH
@pytest.mark.parametrize("text", [b"Requires-Dist", b"gfx942"])
def test_verify_finds_a_rotten_record_and_gives_each_a_checksum(user, locked, has_checksum, text):
    sound = locked(True).objects()
    storage = Folder(user.mirror)
    if not has_checksum:
        without_checksums(storage)
    [key] = rot(storage, "records/", text)
    faults = user.json("mirror", "verify", "--offline")["faults"]
    assert faults == [{"key": key, "problem": "damaged", "repaired": True}]
    now = storage.objects()
    assert all(now[key] == sound[key] for key in sound if key.startswith("records/"))


@BOTH
def test_readers_of_a_read_only_mirror_go_by_the_wheel(
    user, new_user, upstream, locked, has_checksum
):
    storage = locked(has_checksum)
    sbom = user("sbom").stdout
    key = lose_jinja2(storage)
    for name, data in storage.objects().items():
        upstream.put(f"/m.test/{name}", data)
    reader = new_user().checks_out(user)
    reader.env["ROCMLOCK_MIRROR"] = f"{upstream.url}/m.test"
    done = reader("why", "jinja2")
    assert "requires jinja2" in done.stdout and "by name only" not in done.stderr
    assert sum(upstream.served().values()) < PADDING / 2
    assert reader("sbom").stdout == sbom
    reader("lock", "--upgrade-package", "jinja2")
    assert reader.lock_bytes() == user.lock_bytes()

    reader("bundle", "create", "all.tar")
    reader("bundle", "import", "all.tar", "--mirror", "inside")
    assert b"Requires-Dist: jinja2" in (reader.root / "inside" / key).read_bytes()


def test_records_without_checksums_cost_a_team_one_reading_of_each_wheel(
    user, new_user, locked, minio
):
    locked(False, Bucket(minio))

    def fetches(*command):
        """Whether a command fetches whole files on a machine that has none."""
        other = new_user().checks_out(user)
        other.env |= minio.env | {"ROCMLOCK_MIRROR": user.env["ROCMLOCK_MIRROR"]}
        stderr = other(*command).stderr
        assert "warning" not in stderr
        return "fetched" in stderr

    for command in (["lock"], ["why", "jinja2"], ["sbom"], ["lock", "--upgrade", "--dry-run"]):
        assert not fetches(*command)
    assert fetches("add", "einops")
    assert not fetches("add", "einops")


@pytest.mark.parametrize("by", ["bundle", "copy"])
def test_a_record_without_a_checksum_gains_no_trust_by_travelling(user, locked, by):
    rot(locked(False), "records/", b"gfx942")
    before, inside = user.packages()["torch"], user.home / "inside"
    if by == "bundle":
        user("bundle", "create", "all.tar"), user("bundle", "import", "all.tar", "--mirror", inside)
    else:
        user("mirror", "copy", user.mirror, inside)
    user("add", "einops", "--mirror", inside)
    assert user.packages()["torch"] == before


def test_copy_names_a_rotten_record_and_the_destination_can_make_it(user, locked):
    key = lose_jinja2(locked(True))
    error = user.fails("mirror", "copy", user.mirror, "copy")
    assert key in error and "destination" in error
    user("mirror", "verify", "--offline", "--mirror", "copy")
    user("mirror", "copy", user.mirror, "copy")
    assert b"Requires-Dist: jinja2" in (user.root / "copy" / key).read_bytes()


@pytest.mark.slow
def test_a_rotten_build_entry_reaches_no_lock(user, new_user, upstream):
    projects.publish(upstream)
    upstream.pypi.add(projects.source("a"))
    user.settings(["a"], index="none")("lock")
    [key] = rot(Folder(user.mirror), "builds/", b'"name":"tiny","version":"1.0')
    json.loads((user.mirror / key).read_text())
    other = new_user().settings(["a"], index="none")
    other.env["ROCMLOCK_MIRROR"] = str(user.mirror)
    assert "`rocmlock mirror verify`" in other.fails("lock")
    other("mirror", "verify"), other("lock")
    assert other.lock_bytes() == user.lock_bytes()
