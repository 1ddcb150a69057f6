"""What the stand-in assumes, asked of the real indexes: `make test ARGS='-m live'`.

These read pages and a few ranges. Only the checksum's test downloads a wheel, of a few megabytes.
"""

import hashlib
import os
from contextlib import closing

import pytest
from packaging.utils import canonicalize_name

from rocmlock.accelerators import presets
from rocmlock.accelerators.packages import TRITONS
from rocmlock.accelerators.stamps import age_order, release, stamp_of
from rocmlock.index.cache import DocumentCache
from rocmlock.index.index import Index
from rocmlock.index.pip_config import read_pip_config
from rocmlock.net.client import Client
from rocmlock.project.values import rocm_index
from rocmlock.wheel.metadata import describes, parse_metadata

pytestmark = pytest.mark.live


@pytest.fixture
def indexes(tmp_path):
    with closing(Client(os.environ)) as client:
        yield Index(client, DocumentCache(tmp_path, 1e9), lambda: read_pip_config(os.environ))


def source_of(preset, root):
    return rocm_index(preset, False, "7.2", ("gfx942",), "the test", root)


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
        "amd-multi-arch-nightly",
        "amd-family",
        "amd-family-stable",
        "radeon",
    ],
)
def test_torch_is_stamped_and_its_metadata_needs_no_download(indexes, tmp_path, preset):
    source = source_of(preset, tmp_path)
    stamped = [
        link for link in indexes.files(source, "torch") if stamp_of(link.name, link.version).rocm
    ]
    newest = max(stamped, key=lambda link: age_order(link.name, link.version))
    remote = indexes.remote(newest.url)
    assert remote.has_ranges and remote.validator
    assert describes(indexes.headers(newest), newest.name, newest.version)
    assert indexes.files(source, "no-such-project") == []


@pytest.mark.parametrize(
    "preset", [name for name, preset in presets.PRESETS.items() if not preset.flat]
)
def test_the_root_page_lists_every_project_that_has_files(indexes, tmp_path, preset):
    source = source_of(preset, tmp_path)
    listed = set(map(canonicalize_name, indexes.projects(source)))
    assert "torch" in listed
    unlisted = {"torchvision", "torchaudio", "rocm", *TRITONS} - listed
    assert [name for name in sorted(unlisted) if indexes.files(source, name)] == []


def test_vllm_is_stamped_and_its_index_has_the_torch_that_it_requires(indexes, tmp_path):
    source = source_of("vllm", tmp_path)
    newest = max(indexes.files(source, "vllm"), key=lambda link: link.version)
    assert len(stamp_of(newest.name, newest.version).rocm) == 3
    [needed] = [r for r in parse_metadata(indexes.headers(newest)).requires if r.name == "torch"]
    torches = [link.version for link in indexes.files(source, "torch")]
    assert any(v.local and needed.specifier.contains(v, prereleases=True) for v in torches)


def test_a_nightly_has_the_sha256_of_its_bytes_as_its_uploaders_checksum(indexes, tmp_path):
    source = source_of("pytorch-nightly", tmp_path)
    files = indexes.files(source, "torchaudio")
    newest = max(files, key=lambda link: age_order(link.name, link.version))
    path = tmp_path / newest.filename
    download = indexes.download(newest, newest.url, path, lambda size: None, None)
    assert download.checksum, "the server does not pass x-amz-meta-checksum-sha256 on"
    assert download.checksum == hashlib.sha256(path.read_bytes()).hexdigest()
