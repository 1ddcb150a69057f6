"""What is kept between runs to save time, and that it never gives a stale answer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.utils import parse_wheel_filename

from rocmlock.wheel.artifact import parse_filename
from tests.support.builds import tag
from tests.support.user import flip_byte
from tests.support.wheels import wheel


def test_an_unchanged_page_is_not_sent_again(user, nightly, upstream):
    def pages_sent():
        upstream.log.clear()
        user("lock", "--upgrade")
        paths = (request.path for request in upstream.log if request.sent)
        return {path.split("/")[-2] for path in paths if path.endswith("/")} - {"rocm6.2"}

    user.settings()("lock")
    assert pages_sent() == set()
    upstream.pypi.add(wheel("numpy", "2.2.0"))
    assert pages_sent() == {"numpy"} and user.pins()["numpy"] == "2.2.0"
    for kept in user.home.glob(".cache/rocmlock/pages/*"):
        flip_byte(kept)
    assert {"numpy", "torch"} <= pages_sent()


def test_pips_settings_are_read_again_when_any_of_its_files_changes(user, upstream):
    other = upstream.index("/other.test/simple/", "bare", hashes=True)
    upstream.pypi.add(wheel("numpy", "1"))
    other.add(wheel("numpy", "2"))
    del user.env["PIP_CONFIG_FILE"], user.env["PIP_INDEX_URL"]
    user.env["XDG_CONFIG_DIRS"] = str(user.home / "site")

    def configure(folder, url):
        user.write(f"../{folder}/pip/pip.conf", f"[global]\nindex-url = {url}\nextra-index-url =\n")
        return user.lock("--upgrade")["numpy"]

    user.settings(["numpy"], index="none")
    assert configure("site", upstream.pypi.url) == "1"
    [kept] = user.home.glob(".cache/rocmlock/pip/*")
    written = kept.stat().st_mtime_ns
    assert configure("site", upstream.pypi.url) == "1" and kept.stat().st_mtime_ns == written
    assert configure(".config", other.url.replace("//", "//me:hunter2@")) == "2"
    assert "hunter2" not in kept.read_text()


def test_an_error_still_knows_the_wheels_that_were_never_parsed(user, upstream):
    upstream.pypi.add(*(wheel("old", "1", tag=tag(python)) for python in ("3.8", "3.9", "3.10")))
    assert "it has cp310, cp38, cp39" in user.settings(["old"], index="none").fails("lock")


PARTS = st.sampled_from(
    ["a", "A_b", "a__b", "1", "1.0+x", "2b", "py3", "py2.py3", "none", "any", ""]
)


@given(st.lists(PARTS, min_size=3, max_size=7))
def test_a_wheels_name_is_read_as_packaging_reads_it(parts):
    for filename in ("-".join(parts) + ".whl", "-".join(parts[:3]) + "-py3-none-any.whl"):
        try:
            expected = parse_wheel_filename(filename)
        except ValueError:
            expected = None
        assert parse_filename(filename) == (expected if parts[0] else None)


@pytest.mark.parametrize("server", ["plain", "no ranges", "wrong size", "file gone"])
def test_a_page_that_gives_size_and_hash_spares_the_head_requests(user, upstream, server):
    files = [wheel("small", "1"), wheel("large", "1", ["small"], padding=5_000_000)]
    upstream.pypi.add(*files)
    upstream.pypi.times = {files[0].filename: "2025-01-01T00:00:00Z"}
    upstream.ranges = server != "no ranges"
    if server == "wrong size":
        page = upstream.json_page
        upstream.json_page = lambda path: (page(path) or "").replace('"size": ', '"size": 1')
    user.settings(["large"], index="none")
    if server == "file gone":
        del upstream.blobs[upstream.pypi.files[files[0].filename][1]]
        assert "small-1-py3-none-any.whl cannot be downloaded" in user.fails("lock")
        return
    assert user.lock() == {"large": "1", "small": "1"}
    assert user.mirrored("large-*").read_bytes() == files[1].data
    assert server == "wrong size" or "HEAD" not in {request.method for request in upstream.log}
