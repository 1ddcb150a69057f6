"""Container registries on loopback: the real one, and a stand-in that can be made to fail."""

import base64
import json
import re
import socket
import ssl
import threading
import time
import uuid
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import trustme
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15

from tests.support.images import digest
from tests.support.processes import ProcessTree
from tests.support.tools import TOOLS, need

LOGIN = "robot:s3cret-of-the-registry"
BASIC = base64.b64encode(LOGIN.encode()).decode()
IDENTITY_TOKEN = "an-identity-token"


def docker_login(home, host, auth=BASIC):
    """Do what `docker login` does."""
    (home / ".docker").mkdir(exist_ok=True)
    (home / ".docker/config.json").write_text(json.dumps({"auths": {host: {"auth": auth}}}))


def reader(name):
    """The path of skopeo or apptainer."""
    need((TOOLS / "readers/bin" / name).exists(), name)
    return TOOLS / "readers/bin" / name


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"http{'s' * bool(tls)}://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        pass  # clients hang up


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", headers=None, cut_at=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:cut_at])
        self.close_connection = cut_at is not None


@dataclass
class Call:
    method: str
    path: str
    headers: dict
    #: How many bytes of a blob were sent or received.
    moved: int = 0
    #: Set by a hook to answer with this status, or to hang up after this many bytes of a blob.
    status: int | None = None
    cut_at: int | None = None
    reply_headers: dict = field(default_factory=dict)


class StandIn(_Server):
    """A registry by the distribution specification. `auth` is None, "basic" or "token"."""

    def __init__(self, auth=None):
        self.auth, self.is_public = auth, False
        #: By repository, and then by digest or tag.
        self.blobs, self.manifests = defaultdict(dict), defaultdict(dict)
        self.uploads, self.tokens, self.log = {}, {}, []
        #: Where blobs are redirected to, if anywhere.
        self.storage = None
        self.hook = lambda call: None
        super().__init__(_StandInHandler)
        self.realm = f"{self.url}/token"

    def put(self, name, made):
        """Store an image or index under `repository:tag`, and return its reference."""
        repository, _, tag = name.partition(":")
        self.blobs[repository] |= made.blobs
        self.manifests[repository] |= made.blobs | dict.fromkeys((tag, made.digest), made.manifest)
        return f"{self.host}/{name}"

    def moved(self, method="GET"):
        return sum(call.moved for call in self.log if call.method == method)


class _StandInHandler(_Handler):
    def do_GET(self):
        address = urlsplit(self.path)
        self.call = call = Call(self.command, address.path, dict(self.headers))
        self.server.log.append(call)
        self.server.hook(call)
        body, query = self._body(), parse_qs(address.query)
        if call.status:
            return self._fault(call.status, "as the test\x1b wished", call.reply_headers)
        if address.path == "/token":
            return self._token(query | parse_qs(body.decode()))
        found = re.fullmatch(r"/v2/(.+?)/(manifests|blobs/uploads|blobs)/(.*)", address.path)
        if not found:
            return self.reply(200)
        repository, kind, name = found.groups()
        is_reading = self.command in ("GET", "HEAD") and kind != "blobs/uploads"
        if not self._may(repository, "pull" if is_reading else "push"):
            scope = f"repository:{repository}:{'pull' if is_reading else 'pull,push'}"
            bearer = f'Bearer realm="{self.server.realm}",service="test",scope="{scope}"'
            challenge = bearer if self.server.auth == "token" else 'Basic realm="test"'
            return self._fault(401, "authentication required", {"WWW-Authenticate": challenge})
        if kind == "manifests":
            return self._manifest(self.server.manifests[repository], name, body)
        if kind == "blobs":
            return self._blob(repository, name)
        return self._upload(repository, name, query, body)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = bytearray()
        while size := int(self.rfile.readline().strip() or b"0", 16):
            body += self.rfile.read(size + 2)[:size]
        self.rfile.readline()
        return bytes(body)

    def _fault(self, status, message, headers=None):
        self.reply(status, json.dumps({"errors": [{"message": message}]}).encode(), headers)

    def _may(self, repository, action):
        given = self.headers.get("Authorization", "")
        if self.server.auth == "token":
            return (repository, action) in self.server.tokens.get(given, ())
        return not self.server.auth or given == f"Basic {BASIC}"

    def _token(self, query):
        given = self.headers["Authorization"]
        is_known = given == f"Basic {BASIC}" or query.get("refresh_token") == [IDENTITY_TOKEN]
        if given and not is_known:
            return self._fault(401, "incorrect username or password")
        scopes = [scope.split(":") for value in query["scope"] for scope in value.split()]
        asked = {(name, action) for _, name, actions in scopes for action in actions.split(",")}
        public = {pair for pair in asked if pair[1] == "pull" and self.server.is_public}
        token = uuid.uuid4().hex
        self.server.tokens[f"Bearer {token}"] = asked if is_known else public
        key = "access_token" if self.command == "POST" else "token"
        return self.reply(200, json.dumps({key: token, "expires_in": 300}).encode())

    def _manifest(self, manifests, name, body):
        if self.command == "PUT":
            manifests |= {name: body, digest(body): body}
            return self.reply(201, b"", {"Docker-Content-Digest": digest(body)})
        if name not in manifests:
            return self._fault(404, "manifest unknown")
        return self.reply(200, manifests[name], {"Docker-Content-Digest": digest(manifests[name])})

    def _blob(self, repository, name):
        if (data := self.server.blobs[repository].get(name)) is None:
            return self._fault(404, "blob unknown to registry")
        if self.server.storage:
            return self.reply(307, b"", {"Location": f"{self.server.storage.url}{self.path}?sig=1"})
        status, headers = 200, {}
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            status, headers = 206, {"Content-Range": f"bytes {span[1]}-{span[2]}/{len(data)}"}
            data = data[int(span[1]) : int(span[2]) + 1]
        self.call.moved = len(data[: self.call.cut_at]) if self.command == "GET" else 0
        return self.reply(status, data, headers, self.call.cut_at)

    def _upload(self, repository, name, query, body):
        blobs, uploads = self.server.blobs, self.server.uploads
        if self.command == "POST":
            [wanted], [other] = query.get("mount", [None]), query.get("from", [None])
            if wanted in blobs[other] and self._may(other, "pull"):
                blobs[repository][wanted] = blobs[other][wanted]
                return self.reply(201)
            uploads[name := uuid.uuid4().hex] = b""
        if name not in uploads or (self.command != "POST" and "state" not in query):
            return self._fault(404, "blob upload unknown to registry")
        if self.command == "DELETE":
            del uploads[name]
            return self.reply(204)
        if self.command == "PUT":
            if [digest(data := uploads.pop(name))] != query["digest"]:
                return self._fault(400, "provided digest did not match uploaded content")
            blobs[repository][digest(data)] = data
        if self.command == "PATCH":
            if int(self.headers.get("Content-Range", "0-").split("-")[0]) != len(uploads[name]):
                return self._fault(416, "out of order")
            uploads[name] += body[: self.call.cut_at]
            self.call.moved = len(body[: self.call.cut_at])
        if self.call.cut_at is not None:
            self.close_connection = True
            return None
        headers = {
            "Location": f"/v2/{repository}/blobs/uploads/{name}?state=1",
            "Range": f"0-{max(len(uploads.get(name, '')) - 1, 0)}",
        }
        status = {"GET": 204, "PUT": 201}.get(self.command, 202)
        return self.reply(status, b"", headers | self.call.reply_headers)


class _TokenHandler(_Handler):
    """Gives the one known user a signed token for whatever they ask."""

    def do_GET(self):
        if self.headers["Authorization"] != f"Basic {BASIC}":
            return self.reply(401)
        asked = parse_qs(urlsplit(self.path).query).get("scope", [])
        scopes = [scope.split(":") for value in asked for scope in value.split()]
        access = [{"type": t, "name": n, "actions": a.split(",")} for t, n, a in scopes]
        now, signer = int(time.time()), self.server.signer
        claims = dict.fromkeys(("iss", "aud", "sub"), "test") | {"access": access}
        claims |= {"exp": now + 300, "nbf": now - 600, "iat": now, "jti": uuid.uuid4().hex}
        certificate = "".join(signer.cert_pem.bytes().decode().splitlines()[1:-1])
        header = {"typ": "JWT", "alg": "RS256", "x5c": [certificate]}
        signed = b".".join(_base64(json.dumps(part).encode()) for part in (header, claims))
        key = serialization.load_pem_private_key(signer.private_key_pem.bytes(), None)
        token = signed + b"." + _base64(key.sign(signed, PKCS1v15(), hashes.SHA256()))
        return self.reply(200, json.dumps({"token": token.decode()}).encode())

    def do_POST(self):
        self.reply(405, cut_at=0)  # containerd tries OAuth first, and this sends it to GET


def _base64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=")


class RealRegistry:
    def __init__(self, host, folder):
        self.host, self.folder = host, folder
        #: The CA that signed its certificate, alone in its folder as skopeo's `--cert-dir` wants.
        self.ca = folder / "certs/ca.crt"

    def admit(self, user):
        """Give a user the login, and trust in the CA."""
        docker_login(user.home, self.host)
        user.env["SSL_CERT_FILE"] = str(self.ca)

    def copy_in(self, user, source, name, *options):
        """Push an image with skopeo, and return its reference."""
        flags = "--dest-creds", LOGIN, "--dest-cert-dir", self.ca.parent, *options
        skopeo(user, "copy", *flags, source, f"docker://{self.host}/{name}")
        return f"{self.host}/{name}"


def skopeo(user, *arguments):
    return user.sh(reader("skopeo"), "--insecure-policy", *arguments).stdout


@contextmanager
def real_registry(folder):
    """Run Docker's own registry with TLS and token logins. Its data is in `folder`."""
    program = TOOLS / "registry/usr/bin/docker-registry"
    need(program.exists(), "docker-registry")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    registry, pem = RealRegistry(f"127.0.0.1:{port}", folder), folder / "server.pem"
    registry.ca.parent.mkdir(parents=True)
    authority = trustme.CA(key_type=trustme.KeyType.RSA)
    authority.cert_pem.write_to_path(registry.ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pem)
    with _Server(_TokenHandler, tls) as tokens, (folder / "log").open("w") as log:
        tokens.signer = authority
        token = {"realm": f"{tokens.url}/token", "rootcertbundle": str(registry.ca)}
        config = {
            "version": 0.1,
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            "http": {"addr": registry.host, "tls": dict.fromkeys(("certificate", "key"), str(pem))},
            "auth": {"token": token | dict.fromkeys(("service", "issuer"), "test")},
        }
        (folder / "config.yml").write_text(json.dumps(config))
        # It would take any REGISTRY_* variable as a setting.
        command = [program, "serve", folder / "config.yml"]
        with ProcessTree(command, env={}, stdout=log, stderr=log) as server:
            while server.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.02)
            assert server.returncode is None, (folder / "log").read_text()
            yield registry
            server.kill()
