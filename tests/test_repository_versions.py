"""The version of the simple API that a page declares (PEP 629)."""

import json

import pytest

from tests.support import builds


def declare_in_html(upstream, version, is_chosen):
    tag = f'<meta name="pypi:repository-version" content="{version}">'

    def page(path):
        links = type(upstream).page(upstream, path)
        return tag + links if links and is_chosen(path) else links

    upstream.page = page


def on_project_pages(upstream, version):
    declare_in_html(upstream, version, lambda path: path not in upstream.indexes)


def on_root_pages(upstream, version):
    declare_in_html(upstream, version, lambda path: path.endswith("/nightly/"))


def in_json(upstream, version):
    def page(path):
        text = type(upstream).json_page(upstream, path)
        return text and json.dumps(json.loads(text) | {"meta": {"api-version": version}})

    upstream.pypi.times["any"] = "2024-01-01T00:00:00Z"
    upstream.json_page = page


@pytest.mark.parametrize("declare", [on_project_pages, on_root_pages, in_json])
def test_a_later_minor_version_is_read_in_silence_and_a_major_one_refused(user, upstream, declare):
    builds.fat(upstream, ["20241111"])  # it has stopped, so `status` asks for its successors
    user.settings()("lock")
    command = ["status"] if declare is on_root_pages else ["lock", "--upgrade"]
    declare(upstream, "2.0")
    assert "has repository version 2.0, and rocmlock reads only 1.x" in user.fails(*command)
    declare(upstream, "1.4")
    assert "warning" not in user(*command).stderr.lower()
