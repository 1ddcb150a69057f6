"""Proxies, certificates and pip.conf. Real pip goes first, in the same environment."""

import socketserver
import ssl
from urllib.parse import urlsplit

import pytest

from rocmlock.net.settings import NetworkSettings
from rocmlock.net.transport import proxy_for
from tests.support.networks import Authority, Proxy, configure_pip, pip_finds
from tests.support.upstream import Upstream
from tests.support.wheels import wheel


@pytest.fixture
def user(user, upstream):
    upstream.pypi.add(wheel("a", "1"))
    return user.settings(["a"], index="none")


@pytest.fixture
def proxy():
    with Proxy() as server:
        yield server


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def secure(user, authority):
    """The user's general index, behind a certificate from a private CA."""
    server = Upstream(authority.tls)
    server.pypi.add(wheel("a", "2"))
    user.env["PIP_INDEX_URL"] = server.pypi.url
    yield server
    server.stop()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "is_used"),
    [
        ({"HTTP_PROXY": "http://{}", "NO_PROXY": "[::1], fd00::/8,10.0.0.0/8"}, True),
        ({"HTTP_PROXY": "http://{}", "NO_PROXY": "[::1],127.0.0.0/8"}, False),
        ({"ALL_PROXY": "socks5://{}"}, True),
        ({"ALL_PROXY": "socks://127.0.0.1:9", "http_proxy": "{}"}, True),
        ({"ALL_PROXY": "socks://{}", "no_proxy": "127.0.0.1"}, False),
        ({"PIP_PROXY": "http://{}", "NO_PROXY": "*"}, True),
    ],
)
def test_proxy_variables(user, proxy, variables, is_used):
    user.env |= {name: value.format(proxy.address) for name, value in variables.items()}
    assert (pip_finds(user, "a"), bool(proxy.ports)) == ("a-1", is_used)
    proxy.ports.clear()
    assert (user.lock(), bool(proxy.ports)) == ({"a": "1"}, is_used)


@pytest.mark.parametrize("index", ["http", "https"])
@pytest.mark.parametrize("scheme", ["http", "https", "socks5h"])
def test_a_proxy_gets_its_login(user, upstream, secure, authority, scheme, index):
    server, version = (secure, "2") if index == "https" else (upstream, "1")
    with Proxy(authority.tls if scheme == "https" else None) as proxy:
        user.env |= {
            "ALL_PROXY": f"{scheme}://me:a%2Fb%40c@{proxy.address}",
            "PIP_INDEX_URL": server.pypi.url,
            "PIP_CERT": str(authority.file),
        }
        assert user.lock() == {"a": version}
    assert (proxy.logins, set(proxy.ports)) == ({"me:a/b@c"}, {server.server_address[1]})


def test_a_server_that_is_no_socks_proxy_is_named_as_such(user):
    class Refusal(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(100)
            self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with Proxy() as proxy:
        proxy.RequestHandlerClass = Refusal
        error = user.fails("lock", env={"ALL_PROXY": f"socks5://{proxy.address}"})
    assert "the proxy does not answer in SOCKS5" in error


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["is silent", "hangs up"])
def test_a_socks_handshake_that_fails_is_tried_again(user, proxy, fault):
    class FaultyOnce(proxy.RequestHandlerClass):
        def handle(self):
            if faults:
                faults.clear()
                self.request.recv(100)
                if fault == "is silent":
                    self.request.recv(1)  # until the client gives up
            else:
                super().handle()

    faults, proxy.RequestHandlerClass = [fault], FaultyOnce
    env = {"ALL_PROXY": f"socks5://{proxy.address}", "PIP_TIMEOUT": "1"}
    assert user.lock(env=env) == {"a": "1"} and not faults


@pytest.mark.slow
def test_a_cookie_goes_back_to_the_server_that_set_it(user, upstream):
    def require_cookie(request):
        request.reply_headers["Set-Cookie"] = "node=7; Path=/"
        if request.path.endswith(".whl") and request.headers.get("Cookie") != "node=7":
            request.status = 403

    upstream.hook = require_cookie
    assert pip_finds(user, "a") == "a-1"
    assert user.lock() == {"a": "1"}


def test_a_socks_proxy_of_no_version_is_refused_and_the_hint_works(user, proxy):
    user.env["ALL_PROXY"] = f"socks://me:hunter2@{proxy.address}"
    assert pip_finds(user, "a") is None
    error = user.fails("lock", status=2)
    assert f"proxy socks://{proxy.address}\n" in error and "socks5://HOST:PORT" in error
    assert user.lock(env={"ALL_PROXY": f"socks5://{proxy.address}"}) == {"a": "1"}


@pytest.mark.parametrize(
    ("host", "no_proxy", "is_exempt"),
    [
        ("[::1]:8080", "[::1]", True),
        ("[fd00::7]", "fd00::/8", True),
        ("[fe00::7]", "fd00::/8", False),
        ("a.corp.test", ".corp.test", True),
        ("acorp.test", "corp.test", False),
        ("corp.test:81", "corp.test:81", True),
        ("corp.test:82", "corp.test:81", False),
    ],
)
def test_no_proxy_for_hosts_that_are_not_loopback(host, no_proxy, is_exempt):
    environ = {"HTTPS_PROXY": "http://proxy.test", "NO_PROXY": no_proxy}
    chosen = proxy_for(urlsplit(f"https://{host}/"), environ, NetworkSettings())
    assert chosen == (None if is_exempt else "http://proxy.test")


@pytest.mark.slow
@pytest.mark.parametrize(
    "variables",
    [
        {"SSL_CERT_DIR": "{.folder}"},
        {"SSL_CERT_DIR": "{.folder}", "SSL_CERT_FILE": "/no/such/file"},
        {"REQUESTS_CA_BUNDLE": "{.folder}"},
    ],
)
def test_a_ca_in_the_system_store_or_a_folder(user, secure, authority, variables):
    user.env |= {name: value.format(authority) for name, value in variables.items()}
    assert pip_finds(user, "a") == "a-2"
    assert user.lock() == {"a": "2"}


@pytest.mark.slow
def test_trusted_host_is_for_that_host_and_port_only(user, secure):
    configure_pip(user, trusted_host="localhost 127.0.0.1:9")
    assert pip_finds(user, "a") is None
    assert "TLS failed" in user.fails("lock")
    configure_pip(user, "install", trusted_host="localhost 127.0.0.1")
    assert pip_finds(user, "a") == "a-2"
    assert user.lock() == {"a": "2"}


@pytest.mark.slow
def test_the_index_certificates_and_proxy_of_pip_conf(user, secure, authority, proxy):
    authority.tls.verify_mode = ssl.CERT_REQUIRED
    certificates = {"cert": authority.file, "client_cert": authority.client_cert}
    configure_pip(user, index_url=secure.pypi.url, proxy=proxy.url, **certificates)
    assert pip_finds(user, "a") == "a-2"
    proxy.ports.clear()
    assert user.lock() == {"a": "2"}
    assert set(proxy.ports) == {secure.server_address[1]}


@pytest.mark.slow
def test_no_index_takes_find_links(user, upstream):
    file = wheel("a", "0.5")
    configure_pip(user, no_index="true", find_links=user.write(file.filename, file.data).parent)
    assert pip_finds(user, "a") == "a-0.5"
    assert user.lock() == {"a": "0.5"}
    assert upstream.log == []


def test_pip_is_asked_only_when_the_network_is_needed(user):
    user("lock")
    user.env["PIP_CONFIG_FILE"] = str(user.write("pip.conf", "not a configuration"))
    for command in (["lock", "--check"], ["lock"], ["fetch"], ["lock", "-U", "--offline"]):
        user(*command)
    assert "cannot read pip's configuration" in user.fails("lock", "-U")
