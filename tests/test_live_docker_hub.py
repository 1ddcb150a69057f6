"""What the registry client assumes, asked of Docker Hub: `make test ARGS='-m live'`.

These use no login, count as two pulls, and download about 45 MB.
"""

import os
from contextlib import closing

import pytest

from rocmlock.errors import Error
from rocmlock.image.base_reader import BaseReader
from rocmlock.image.credentials import Credentials
from rocmlock.image.manifest import digest_of, find_image
from rocmlock.image.registry import Repository
from rocmlock.image.session import RegistrySession
from rocmlock.net.client import Client
from rocmlock.project.image_reference import Reference
from rocmlock.project.platform import Linux

pytestmark = pytest.mark.live
IMAGE = "python:3.12-slim-bookworm"


@pytest.fixture
def hub(tmp_path):
    nobody = Credentials({"HOME": str(tmp_path)})
    with closing(Client(os.environ)) as client:
        yield lambda name: RegistrySession(client, nobody, Reference.parse(name, "the test"))


def test_a_short_name_gives_an_index_whose_blobs_come_in_ranges_from_elsewhere(hub, tmp_path):
    repository = Repository(session := hub(IMAGE))
    root = repository.root()
    image = find_image(repository, root, "x86_64", IMAGE)
    assert repository.root_digest() == digest_of(root) != image.digest
    url = session.url(f"blobs/{image.layers[0].digest}")
    with session.request(url, {"Range": "bytes=1-2"}) as reply:
        assert reply.status == 206 and reply.url != url
    reader = BaseReader(tmp_path, IMAGE)
    for layer, diff_id in zip(image.layers, image.diff_ids, strict=True):
        repository.download(layer, tmp_path / layer.sha256, lambda count: None)
        reader.add_layer(tmp_path / layer.sha256, diff_id)
    assert reader.contents().platform("x86_64") == Linux(36, "x86_64")
    assert reader.contents().pythons(image.environ["PATH"])[0].version == "3.12"


def test_a_head_request_gives_the_digest_and_costs_no_pull(hub):
    session = hub("ratelimitpreview/test")
    first, second = (session.head(session.url("manifests/latest")).headers for _ in range(2))
    assert first["docker-content-digest"].startswith("sha256:")
    assert first["ratelimit-remaining"] == second["ratelimit-remaining"]


def test_a_missing_tag_differs_from_a_missing_repository(hub):
    with pytest.raises(Error, match="has no tag"):
        Repository(hub("python:no-such-tag")).root()
    with pytest.raises(Error, match=r"may not read .* or it does not exist"):
        Repository(hub("no-such-official-image")).root()
