"""The contract that a mirror's folder, S3 and HTTP backends share."""

import gc
import os
import re
import threading
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import httpx
import pytest

from rocmlock.mirror import layout
from rocmlock.mirror.backends.base import Missing, ReadOnly, read
from rocmlock.mirror.backends.folder import FolderBackend
from rocmlock.mirror.backends.s3 import S3Backend
from rocmlock.mirror.backends.web import WebBackend
from rocmlock.mirror.cache import Cache
from rocmlock.mirror.mirror import Mirror
from rocmlock.mirror.server import MirrorServer
from rocmlock.net.client import Client
from rocmlock.threads import gather

KEY = f"files/{'a' * 64}/torch-2.6.0+rocm6.2-py3-none-any.whl"
OTHER = f"files/{'b' * 64}/a-1-py3-none-any.whl"
QUIET = SimpleNamespace(say=lambda text: None, warn=lambda text: None)


@pytest.fixture
def bucket(minio, monkeypatch):
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    name = minio.bucket()
    with closing(S3Backend.connect(f"s3://{name}/team/rocm/", os.environ)) as store:
        yield name, store


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    return (
        FolderBackend(tmp_path / "store")
        if request.param == "folder"
        else request.getfixturevalue("bucket")[1]
    )


@pytest.fixture(params=["direct", "http"])
def reader(request, store, tmp_path):
    if request.param == "direct":
        yield store
        return
    with served(store, tmp_path) as url, closing(Client(os.environ)) as client:
        yield WebBackend(url, client)


@contextmanager
def served(store, tmp_path):
    store.write(layout.MARKER, b'{"format": 1}')
    with MirrorServer(
        Mirror(store, Cache(tmp_path, limit=0), QUIET).open(), "127.0.0.1", 0, QUIET
    ) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.url
        server.shutdown()


def test_a_project_page_lists_only_the_records_of_that_project(store, tmp_path, monkeypatch):
    def record(source, name, sha256):
        key = f"records/{source}/{name}/{sha256 * 64}/{name}-1-py3-none-any.whl.json"
        store.write(key, b"{}")
        return key

    def counting(prefix):
        entries = list_keys(prefix)
        listed.extend(entry.key for entry in entries)
        return entries

    own = [record("built", "torch", "a"), record("f00d", "torch", "b")]
    for source, name in (("f00d", "torchvision"), ("pypi", "numpy"), ("built", "rocm")):
        record(source, name, "c")
    listed, list_keys = [], store.list
    monkeypatch.setattr(store, "list", counting)
    with served(store, tmp_path) as url, httpx.Client(base_url=url, trust_env=False) as web:
        assert re.findall(r"#sha256=(\w)", web.get("simple/Torch/").text) == ["a", "b"]
        assert web.get("simple/absent/").status_code == 404
    assert sorted(listed) == own


def test_folders(store, reader):
    assert reader.folders("files/") == set()
    store.write(KEY, b""), store.write(OTHER, b"")
    assert reader.folders("files/") == {"a" * 64, "b" * 64}
    assert reader.folders(f"files/{'a' * 64}/") == set()


def test_what_is_absent(reader):
    assert reader.stat(KEY) is None and reader.list("files/") == []
    with pytest.raises(Missing):
        read(reader, KEY)


def test_reading(store, reader):
    data = os.urandom(3 * 2**20)
    store.write(KEY, data), store.write(OTHER, b""), store.write(f"pins/{'c' * 64}.json", b"{}")
    assert (read(reader, KEY), read(reader, OTHER)) == (data, b"")
    assert [(entry.key, entry.size) for entry in reader.list("files/")] == [
        (KEY, len(data)),
        (OTHER, 0),
    ]
    assert abs(reader.stat(KEY).modified - time.time()) < 600
    for start, end in ((0, 1), (5, 2**20 + 7), (len(data) - 3, None)):
        chunks = []
        reader.stream(KEY, chunks.append, start, end)
        assert b"".join(chunks) == data[start:end]


def test_replacing_and_deleting(store):
    store.write(KEY, b"old"), store.write(KEY, b"new")
    assert read(store, KEY) == b"new"
    store.delete(KEY), store.delete(KEY)
    assert store.list("files/") == []


def test_the_first_of_many_writers_wins(store):
    won = gather(lambda n: store.write(KEY, bytes([n]), replace=False), range(8))
    assert won.count(True) == 1 and read(store, KEY) == bytes([won.index(True)])


def test_a_large_upload(store, tmp_path):
    data, counts = os.urandom(2**20) * 40, []
    (tmp_path / "big").write_bytes(data)
    store.upload(KEY, tmp_path / "big", counts.append)
    assert read(store, KEY) == data and sum(counts) == len(data)


def test_http_refuses_writes():
    with closing(Client(os.environ)) as client, pytest.raises(ReadOnly):
        WebBackend("http://127.0.0.1:9/", client).write(KEY, b"")


# s3transfer leaves the file of a failed upload to the garbage collector.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_s3_uploads_in_parts_and_aborts_on_failure(bucket, minio, tmp_path):
    """One PUT is limited to 5 GB on AWS, which MinIO would not enforce."""
    name, store = bucket
    (tmp_path / "big").write_bytes(bytes(70 * 2**20))
    store.upload(KEY, tmp_path / "big", lambda count: None)
    assert minio.s3.head_object(Bucket=name, Key=f"team/rocm/{KEY}")["ETag"].endswith('-3"')
    with pytest.raises(Exception, match="division"):
        store.upload(OTHER, tmp_path / "big", lambda count: 1 / 0)
    store.close()
    gc.collect()
    assert "Uploads" not in minio.s3.list_multipart_uploads(
        Bucket=name, Prefix=f"team/rocm/{OTHER}"
    )
    assert "Contents" not in minio.s3.list_objects_v2(Bucket=name, Prefix=f"team/rocm/{OTHER}")


@pytest.mark.slow
def test_s3_lists_past_one_page(bucket):
    gather(lambda n: bucket[1].write(f"leases/{n}", b""), range(1005))
    assert len(bucket[1].list("leases/")) == 1005
