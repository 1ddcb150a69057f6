"""Parts of the SDK that an index lacks, or that the base image has of another SDK."""

import re

import pytest

from tests.support import builds
from tests.support.upstream import AMD_NIGHTLY
from tests.support.wheels import wheel

SDK = "10.1.0a20261001"


@pytest.mark.parametrize("links_to_amd", [True, False])
def test_the_hint_for_rocm_sdk_devel_names_amds_index(user, upstream, links_to_amd):
    index = builds.slim(upstream, ["20261001"], "10.1")
    amd = upstream.index(f"/{AMD_NIGHTLY}/rocm/whl-next/", "bare")
    amd.add(core := index.file("rocm_sdk_core"), wheel("rocm-sdk-devel", SDK))
    index.add(
        wheel(
            "rocm",
            SDK,
            [f"rocm-sdk-core=={SDK}", f'rocm-sdk-devel=={SDK}; extra == "devel"'],
            extras=["devel"],
        )
    )
    index.delete(r"rocm-.*tar")
    if links_to_amd:
        href = f"https://{AMD_NIGHTLY}/rocm/whl-next/rocm-sdk-core/{core.filename}"
        index.links["rocm-sdk-core"][core.filename] = f'<a href="{href}">{core.filename}</a>'
    error = user.settings(["rocm[devel]"], rocm="10.1").fails_cleanly("lock")
    [line] = re.findall(r"sources\..*", error)
    assert line == f'sources.rocm-sdk-devel = "https://{AMD_NIGHTLY}/rocm/whl-next/"'
    user.write("rocmlock.toml", user.read("rocmlock.toml") + line)
    assert user.lock()["rocm-sdk-devel"] == SDK


@pytest.mark.parametrize("channel", ["nightly", "stable"])
@pytest.mark.parametrize("has_root_page", [True, False])
def test_a_patch_version_without_an_index_names_those_that_have_one(
    user, upstream, channel, has_root_page
):
    index = upstream.pytorch("7.2", "nightly/" * (channel == "nightly"))
    index.add(builds.torch("2.12.0+rocm7.2"))
    if not has_root_page:
        root = index.path.removesuffix("rocm7.2/")
        upstream.hook = lambda request: request.path == root and setattr(request, "status", 403)
    keys = {"index": f"pytorch-{channel}"}
    error = user.settings(["torch"], rocm="7.2.4", **keys).fails_cleanly("lock")
    assert "set `rocm` to a version that has an index: 7.2\n" in error
    assert user.settings(["torch"], rocm="7.2", **keys).lock() == {"torch": "2.12.0+rocm7.2"}


def test_the_rest_of_the_images_sdk_is_removed(user, upstream, buildah):
    builds.slim(upstream, ["20261001"], "10.1")
    old = ["rocm-sdk-devel", "rocm-sdk-device-gfx942", "rocm-sdk-device-gfx950", "rocm-profiler"]
    for file in (wheel(name, "7.14.0") for name in old):
        user.write(f"old/{file.filename}", file.data)
    user.settings(["torch"], rocm="10.1", provided=["rocm-profiler"])("lock")
    tree = "/opt/venv/lib/python3.11/site-packages/_rocm_sdk_devel"
    log = user.build(
        f"COPY old /old\nRUN pip install -q --no-deps /old/* && mkdir {tree} && touch {tree}/.lock",
        f"RUN test ! -e {tree} && pip list --format=freeze | sed 's/^/has /'",
    )
    found = {n.replace("_", "-"): v for n, v in re.findall(r"has (rocm\S+)==(\S+)", log)}
    parts = ("core", "libraries", "device-gfx942")
    assert found == {"rocm-profiler": "7.14.0"} | {f"rocm-sdk-{part}": SDK for part in parts}
