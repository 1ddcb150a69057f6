"""S3-compatible stores that differ from MinIO, and what is said when a store refuses."""

import os
import shutil
from contextlib import closing

import pytest

from rocmlock.errors import Error
from rocmlock.mirror.backends.base import Missing, read
from rocmlock.mirror.backends.s3 import S3Backend
from tests.support.builds import fat
from tests.support.user import flip_byte

ONE_TRY = {"AWS_MAX_ATTEMPTS": "1"}
TORCH = "torch-2.6.0.dev20241113+rocm6.2-cp311-cp311-manylinux_2_28_x86_64.whl"
STORES = ["backblaze", "google", "ceph"]
# s3transfer leaves the file of a failed upload to the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture
def index(upstream):
    return fat(upstream, ["20241113"], padding=100_000)


@pytest.fixture
def writer(user, index, front):
    user.env |= front.env | ONE_TRY
    return user.settings(["torch"])


@pytest.fixture
def backend(front, monkeypatch):
    for name, value in (front.env | ONE_TRY).items():
        monkeypatch.setenv(name, value)
    with closing(S3Backend.connect(front.location, os.environ)) as store:
        yield store


def forget_cache(user):
    shutil.rmtree(user.home / ".cache/rocmlock")


def fetched(user):
    return {path.name for path in (user.root / user("fetch").stdout.strip()).iterdir()}


@pytest.mark.parametrize("store", STORES)
def test_the_first_lock_and_a_fetch_work(writer, front, upstream, store):
    getattr(front, f"as_{store}")()
    writer("lock")
    forget_cache(writer)
    upstream.log.clear()
    assert TORCH in fetched(writer) and upstream.log == []
    assert front.stored("leases/") == []


@pytest.mark.parametrize("store", STORES)
def test_the_backend_keeps_its_contract(backend, front, store):
    getattr(front, f"as_{store}")()
    assert backend.write("a/key.longer", b"", replace=False)
    assert backend.stat("a/key") is None
    with pytest.raises(Missing) as missing:
        read(backend, "a/key")
    assert not missing.value.denied
    assert backend.write("a/key", b"first", replace=False)
    assert not backend.write("a/key", b"second", replace=False)
    assert read(backend, "a/key") == b"first"
    backend.delete("a/key"), backend.delete("a/key")
    assert front.stored() == ["a/key.longer"]


def test_a_key_that_appears_after_a_403_is_read(backend, front):
    def write_meanwhile(request, status):
        if status == 404:
            front.minio.s3.put_object(Bucket=front.bucket, Key="rocm/key", Body=b"new")
            return 403, "AccessDenied"
        return None

    front.behave(after=write_meanwhile)
    assert read(backend, "key") == b"new"


def test_a_conflicting_write_is_tried_again_but_not_for_ever(backend, front):
    conflicts = [(409, "ConditionalRequestConflict")]
    front.behave(lambda r: conflicts.pop() if r.method == "PUT" and conflicts else None)
    assert backend.write("key", b"", replace=False) and not conflicts
    front.refuse(["PUT"], "", 409, "ConditionalRequestConflict")
    with pytest.raises(Error, match="others keep writing"):
        backend.write("other", b"", replace=False)


@pytest.mark.parametrize("size", [1000, 33 * 2**20], ids=["whole", "in parts"])
def test_a_store_without_crc32_refuses_a_damaged_upload(backend, front, tmp_path, size):
    front.as_google()
    google = front.before
    (tmp_path / "file").write_bytes(bytes(size))
    backend.upload("sound", tmp_path / "file", lambda count: None)

    def damage(request):
        if request.method == "PUT":
            request.body = b"\1" + request.body[1:]
        return google(request)

    front.behave(damage)
    with pytest.raises(Error, match="damaged on its way"):
        backend.upload("file", tmp_path / "file", lambda count: None)
    with pytest.raises(Error, match="damaged on its way"):
        backend.write("document", b"{}")
    assert front.stored() == ["sound"] and backend.stat("sound").size == size


def test_a_public_bucket_needs_no_credentials(user, index, minio, upstream):
    bucket = minio.bucket()
    user.env |= minio.env | {"ROCMLOCK_MIRROR": f"s3://{bucket}/rocm"}
    user.settings(["torch"])("lock")
    forget_cache(user)
    del user.env["AWS_ACCESS_KEY_ID"], user.env["AWS_SECRET_ACCESS_KEY"]
    assert "AWS_PROFILE" in user.fails("fetch")
    minio.make_public(bucket)
    upstream.log.clear()
    assert TORCH in fetched(user) and upstream.log == []
    error = user.fails("mirror", "pin")
    assert "no AWS credentials were found" in error and "AWS_PROFILE" in error


@pytest.mark.slow
def test_a_file_that_is_there_and_cannot_be_read_is_named(writer, front, index):
    writer("lock")
    forget_cache(writer)
    index.delete("torch-")
    before = front.stored()
    [key] = [key for key in front.stored("files/") if key.endswith(TORCH)]
    for code, cause, hint in [
        ("AccessDenied", "access is denied", "kms:Decrypt"),
        ("InvalidObjectState", "is archived", "restore-object"),
    ]:
        front.refuse(["GET"], key, 403, code)
        for command in (["fetch"], ["mirror", "verify"]):
            error = writer.fails(*command)
            assert f"{key} in the mirror {front.location}" in error
            assert cause in error and hint in error
    assert set(before) <= set(front.stored()) and front.stored("damaged/") == []
    front.behave()
    assert TORCH in fetched(writer)


def test_a_listed_key_that_is_denied_is_not_taken_for_missing(backend, front):
    backend.write("key", b"")
    front.refuse(["GET", "HEAD"], "key", 403, "AccessDenied")
    for use in (backend.stat, lambda key: read(backend, key)):
        with pytest.raises(Error, match="access is denied to key in the mirror"):
            use("key")


@pytest.mark.parametrize(
    ("status", "code", "cause", "hint"),
    [
        (403, "RequestTimeTooSkewed", "clock is too far", "set the clock"),
        (400, "ExpiredToken", "credentials have expired", "renew them"),
        (503, "SlowDown", "limiting requests", "AWS_MAX_ATTEMPTS"),
        (507, "XMinioStorageFull", "store is full", "free some space"),
    ],
)
def test_every_request_names_the_cause(backend, front, tmp_path, status, code, cause, hint):
    """The reply to HEAD has only a status, and its 403 must not pass for a missing key."""
    (tmp_path / "file").touch()
    front.behave(lambda request: (status, code))
    for request in (
        lambda: backend.stat("key"),
        lambda: read(backend, "key"),
        lambda: backend.list("files/"),
        lambda: backend.write("key", b""),
        lambda: backend.upload("key", tmp_path / "file", lambda count: None),
        lambda: backend.delete("key"),
    ):
        with pytest.raises(Error) as error:
            request()
        assert cause in error.value.cause and front.location in error.value.cause
        assert hint in error.value.hint


def test_faults_in_the_aws_settings_are_named(writer):
    error = writer.fails("lock", env={"AWS_CREDENTIAL_EXPIRATION": "2020-01-01T00:00:00Z"})
    assert "credentials have expired" in error
    assert "check AWS_ENDPOINT_URL" in writer.fails("lock", env={"AWS_ENDPOINT_URL": "127.0.0.1"})


def test_more_attempts_outlast_a_slow_down(writer, front):
    writer("lock")
    refusals = [(503, "SlowDown")] * 2
    front.behave(lambda request: refusals.pop() if refusals else None)
    assert "raise AWS_MAX_ATTEMPTS" in writer.fails("mirror", "list")
    writer("mirror", "list", env={"AWS_MAX_ATTEMPTS": "2"})
    assert not refusals


@pytest.mark.parametrize("meanwhile", ["nothing", "replaced upstream", "damaged here"])
def test_a_failed_upload_keeps_the_download(writer, front, index, upstream, meanwhile):
    front.refuse(["PUT"], TORCH, 400, "ExpiredToken")
    error = writer.fails("lock")
    assert f"{TORCH} in the mirror {front.location}: the credentials have expired" in error
    incoming = next(writer.home.glob(".cache/rocmlock/*incoming"))
    if meanwhile == "replaced upstream":
        fat(upstream, ["20241113"], padding=100_001)
    if meanwhile == "damaged here":
        data = index.files[TORCH][0].data
        flip_byte(next(path for path in incoming.iterdir() if path.read_bytes() == data))
    front.behave()
    upstream.log.clear()
    writer("lock")
    assert (TORCH in upstream.downloaded()) == (meanwhile != "nothing")
    [locked] = writer.packages()["torch"]["wheels"]
    assert locked["hashes"]["sha256"] == index.files[TORCH][0].sha256
    assert f"files/{locked['hashes']['sha256']}/{TORCH}" in front.stored()


def test_a_kept_download_outlives_upstream(writer, front, index):
    writer("lock", "--mirror", "elsewhere")
    front.refuse(["PUT"], TORCH, 503, "SlowDown")
    assert "limiting requests" in writer.fails("lock")
    index.delete("torch-")
    front.behave()
    assert TORCH in fetched(writer)
    assert any(key.endswith(TORCH) for key in front.stored("files/"))
