"""How the client uses its connections, against a server on loopback."""

import time
from contextlib import closing

import pytest

from rocmlock import limits
from rocmlock.net import bodies, connections
from rocmlock.net.client import Absent, Client
from tests.support.wheels import wheel


@pytest.fixture
def client():
    with closing(Client({})) as client:
        yield client


@pytest.fixture
def page(upstream):
    upstream.pypi.add(wheel("a", "1"))
    return f"{upstream.pypi.url}a/"


def test_a_missing_page_or_an_unchanged_one_costs_no_connection(client, upstream, page):
    reply, _ = client.get(page, limits.PAGE)
    with pytest.raises(Absent):
        client.get(f"{upstream.pypi.url}missing/", limits.PAGE)
    assert client.get(page, limits.PAGE, etag=reply.validator)[0].status == 304
    client.head(page)
    client.get(page, limits.PAGE)
    assert len(upstream.log) == 5
    assert len({request.client_port for request in upstream.log}) == 1


def test_an_old_connection_is_not_used_again(client, upstream, page, monkeypatch):
    client.get(page, limits.PAGE)
    monkeypatch.setattr(connections, "_LIFETIME_SECONDS", 0)
    client.get(page, limits.PAGE)
    assert len({request.client_port for request in upstream.log}) == 2


def test_chunks_grow_on_a_fast_link_and_shrink_when_it_slows_down(monkeypatch):
    now, speeds = [0], iter([10**8] * 8 + [2000] * 8)

    class Link:
        chunked = True

        def read(self, size, decode_content):
            if speed := next(speeds, None):
                now[0] += size / speed
                return bytes(size)
            return b""

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    sizes = [len(chunk) for chunk in bodies.chunks_of(Link(), decode=False)]
    assert (sizes[0], sizes[7], sizes[-1]) == (16 * 1024, 512 * 1024, 1024)


def answer_once(upstream, ending, raw):
    """Give the first request for a path with this ending a reply of these bytes."""
    replies = [raw]

    def hook(request):
        if request.path.endswith(ending) and replies:
            request.raw = replies.pop()

    upstream.hook = hook


def test_a_reply_that_ends_within_its_headers_is_asked_for_again(user, upstream, page):
    answer_once(upstream, "/a/", b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n")
    user.settings(["a"], index="none")("lock")
    assert user.pins() == {"a": "1"}


def test_a_body_may_end_with_its_connection(client, upstream, page):
    answer_once(upstream, "/a/", b"HTTP/1.0 200 OK\r\n\r\ntext")
    assert client.get(page, limits.PAGE)[1] == b"text"


def test_an_interim_status_is_not_taken_for_an_empty_page(user, upstream, page):
    answer_once(upstream, "/a/", b"HTTP/1.1 103 Early Hints\r\n\r\n")
    assert "answered 103 Early Hints" in user.settings(["a"], index="none").fails("lock")


@pytest.mark.parametrize("address", ["http://[::1/s", "https://127.0.0.1:abc/s"])
@pytest.mark.parametrize("place", ["redirect", "PIP_INDEX_URL", "ROCMLOCK_URL_MAP"])
def test_a_malformed_host_or_port_is_named(user, upstream, address, place):
    if place == "redirect":
        answer_once(upstream, "/a/", f"HTTP/1.1 302 Found\r\nLocation: {address}\r\n\r\n".encode())
    elif place == "PIP_INDEX_URL":
        user.env[place] = address
    else:
        user.env[place] += f" {upstream.pypi.url}={address}"
    assert "it is malformed" in user.settings(["a"], index="none").fails("lock")
