"""How the client uses its connections, against a server on loopback."""

import gzip
from contextlib import closing

import pytest

from rocmlock import limits
from rocmlock.errors import Error
from rocmlock.net import transport
from rocmlock.net.client import Absent, Client
from rocmlock.net.failures import Cancelled, Transient
from rocmlock.net.settings import NetworkSettings
from tests.support.networks import Authority
from tests.support.upstream import Upstream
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
    monkeypatch.setattr(transport, "_LIFETIME_SECONDS", 0)
    client.get(page, limits.PAGE)
    client.get(page, limits.PAGE)
    assert len({request.client_port for request in upstream.log}) == 2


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
    assert user.settings(["a"], index="none").lock() == {"a": "1"}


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


def reply_with(body, *headers, status="200 OK"):
    lines = [f"HTTP/1.1 {status}", *headers, f"Content-Length: {len(body)}", "Connection: close"]
    return "\r\n".join([*lines, "", ""]).encode() + body


def fetch_once(client, url, headers=None):
    with client.request(url, headers) as reply:
        return reply.read(limits.PAGE)


@pytest.mark.parametrize("location", ["ftp://127.0.0.1/a", "http://a..test/", "http://xn--a/"])
def test_a_redirect_that_cannot_be_followed_is_named(client, upstream, page, location):
    upstream.redirects[f"{upstream.pypi.path}a/"] = location
    with pytest.raises(Error, match="it is malformed"):
        client.get(page, limits.PAGE)


def test_a_redirect_loop_is_named(client, upstream, page):
    upstream.redirects[f"{upstream.pypi.path}a/"] = page
    with pytest.raises(Error, match="redirects in a loop"):
        client.get(page, limits.PAGE)
    assert len({request.client_port for request in upstream.log}) == 1


def test_a_redirect_is_mapped_and_its_address_stays_as_written(upstream):
    written = "https://Files.test:443/é/a+b%2Bc.whl"
    upstream.put("/files.test/é/a+b+c.whl", b"wheel")
    # Its body never comes, and is not waited for.
    raw = f"HTTP/1.1 302 Found\r\nLocation: {written}\r\nContent-Length: 999999999\r\n\r\n"
    answer_once(upstream, "/old", raw.encode())
    url_map = f"https://Files.test:443={upstream.url}/files.test"
    with closing(Client({"ROCMLOCK_URL_MAP": url_map})) as client:
        reply, body = client.get("https://Files.test:443/old", limits.PAGE)
    assert (reply.url, body, len(upstream.log)) == (written, b"wheel", 2)


def test_a_login_does_not_follow_a_redirect_to_plain_http(upstream, page, tmp_path):
    authority = Authority(tmp_path)
    secure = Upstream(authority.tls)
    secure.redirects |= {"/a.test/1": "/a.test/2", "/a.test/2": page}
    try:
        with closing(Client({}, lambda: NetworkSettings(cert=str(authority.file)))) as client:
            reply, _ = client.get(secure.url.replace("//", "//me:pw@") + "/a.test/1", limits.PAGE)
    finally:
        secure.stop()
    assert reply.url == page
    assert ["Authorization" in r.headers for r in secure.log + upstream.log] == [True, True, False]


def test_only_the_given_environment_counts(client, upstream, page, monkeypatch):
    for name in ("ALL_PROXY", "http_proxy"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", "/no/such/file")
    assert b"a-1" in fetch_once(client, page)


def test_a_body_is_decompressed_only_if_that_was_asked_for(client, upstream, page):
    packed = gzip.compress(b"one ") + gzip.compress(b"two")
    upstream.hook = lambda r: setattr(r, "raw", reply_with(packed, "Content-Encoding: gzip"))
    assert fetch_once(client, page) == packed
    assert client.get(page, limits.PAGE)[1] == b"one two"


@pytest.mark.parametrize(
    "raw",
    [
        reply_with(b"text")[:-1],
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\ntext\r\n",
        b"HTTP/1.0 200 OK\r\n\r\n",
        reply_with(gzip.compress(b"text")[:-4], "Content-Encoding: gzip"),
    ],
    ids=["length", "chunked", "empty", "gzip"],
)
def test_a_body_that_is_cut_short_is_an_error(client, upstream, page, raw):
    answer_once(upstream, "/a/", raw)
    with pytest.raises(Transient, match="closed early"):
        fetch_once(client, page, {"Accept-Encoding": "gzip"})


def test_a_compressed_body_cannot_fill_the_memory(client, upstream, page):
    packed = gzip.compress(bytes(50 * limits.MIB))
    answer_once(upstream, "/a/", reply_with(packed, "Content-Encoding: gzip"))
    with client.request(page, {"Accept-Encoding": "gzip"}) as reply:
        sizes = list(map(len, reply.chunks))
    assert (max(sizes), sum(sizes)) == (limits.MIB, 50 * limits.MIB)


def test_a_reply_that_is_not_http_is_not_quoted(client, upstream, page):
    answer_once(upstream, "/a/", reply_with(b"", "Set Cookie hunter2"))
    with pytest.raises(Transient, match=r"^the reply is not valid HTTP$"):
        fetch_once(client, page)


def test_headers_need_not_be_ascii(client, upstream, page):
    answer_once(upstream, "/a/", reply_with(b"text", 'ETag: "é"', "Set-Cookie: a=é; Path=/"))
    etag = client.get(page, limits.PAGE)[0].validator
    client.get(page, limits.PAGE, etag=etag)
    assert upstream.log[1].headers["If-None-Match"].encode("latin-1") == '"é"'.encode()


def test_closing_cancels_a_request_at_its_next_chunk(client, upstream):
    upstream.put("/a.test/big", bytes(limits.MIB))
    with client.request(f"{upstream.url}/a.test/big") as reply:
        next(reply.chunks)
        client.close()
        with pytest.raises(Cancelled):
            next(reply.chunks)
    with pytest.raises(Cancelled):
        client.head(f"{upstream.url}/a.test/big")


@pytest.mark.slow
def test_commands_without_a_request_do_not_load_httpx(user, upstream, page):
    user.settings(["a"], index="none").env["PYTHONPROFILEIMPORTTIME"] = "1"
    assert "httpx" in user("lock").stderr
    for command in (["lock"], ["lock", "--check"], ["lock", "-U", "--offline"], ["fetch"]):
        assert "httpx" not in user(*command).stderr
