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
        def read(self, size, decode_content):
            if speed := next(speeds, None):
                now[0] += size / speed
                return bytes(size)
            return b""

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    sizes = [len(chunk) for chunk in bodies.chunks_of(Link(), decode=False)]
    assert (sizes[0], sizes[7], sizes[-1]) == (16 * 1024, 512 * 1024, 1024)
