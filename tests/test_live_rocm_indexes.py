"""What the stand-in assumes, asked of the real indexes: `make test ARGS='-m live'`.

These read pages and a few ranges, and download no wheel.
"""

import os
from contextlib import closing

import pytest

from rocmlock.index.index import Index
from rocmlock.net.client import Client
from rocmlock.project.values import rocm_index
from rocmlock.rocm import presets
from rocmlock.rocm.stamps import age_order, release, stamp_of
from rocmlock.wheel.metadata import describes

pytestmark = pytest.mark.live


@pytest.fixture
def indexes(tmp_path):
    with closing(Client(os.environ)) as client:
        yield Index(client, tmp_path, default_url=None)


def nightly_versions(indexes):
    names = indexes.names_at(
        presets.channel_of(presets.expand(presets.PRESETS[presets.DEFAULT].url, "7.2", ""))
    )
    return sorted(filter(None, (presets.version_in(f"/{name}") for name in names)), key=release)


def test_the_channel_lists_its_rocm_versions(indexes):
    assert "7.2" in nightly_versions(indexes)


@pytest.mark.parametrize(
    "preset",
    [
        "pytorch-nightly",
        "pytorch-stable",
        "amd-nightly",
        "amd-stable",
        "amd-multi-arch",
        "amd-family",
        "radeon",
    ],
)
def test_torch_is_stamped_and_its_metadata_needs_no_download(indexes, tmp_path, preset):
    source = rocm_index(preset, False, "7.2", ("gfx942",), "the test", tmp_path)
    stamped = [
        link for link in indexes.files(source, "torch") if stamp_of(link.name, link.version).rocm
    ]
    newest = max(stamped, key=lambda link: age_order(link.name, link.version))
    remote = indexes.remote(newest.url)
    assert remote.has_ranges and remote.validator
    assert describes(indexes.headers(newest), newest.name, newest.version)
    assert indexes.files(source, "no-such-project") == []
