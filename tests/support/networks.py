"""What stands between a user and an index: proxies, private CAs and pip's configuration."""

import base64
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import trustme


class Proxy(socketserver.ThreadingTCPServer):
    """An HTTP and SOCKS5 proxy that connects only to loopback, and records ports and logins."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.tls, self.logins = tls, set()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url, self.ports = f"{'https' if tls else 'http'}://{self.address}", []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *failure):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        pass  # clients hang up


class _Relay(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        is_socks = not self.server.tls and self.request.recv(1, socket.MSG_PEEK) == b"\x05"
        port, greeting, forwarded = self._socks() if is_socks else self._http()
        self.server.ports.append(port)
        with socket.create_connection(("127.0.0.1", port)) as server:
            self.wfile.write(greeting)
            server.sendall(forwarded)
            peers = {server: self.request, self.request: server}
            while data := (ready := select.select(peers, [], [])[0][0]).recv(65536):
                peers[ready].sendall(data)

    def _http(self):
        line = self.rfile.readline()
        method, target, _ = line.decode().split()
        while (header := self.rfile.readline()).strip():
            line += header
            if header.lower().startswith(b"proxy-authorization"):
                self.server.logins.add(base64.b64decode(header.split()[-1]).decode())
        if method != "CONNECT":
            return urlsplit(target).port, b"", line + header
        return int(target.rpartition(":")[2]), b"HTTP/1.1 200 OK\r\n\r\n", b""

    def _socks(self):
        read = self.rfile.read
        if 2 in read(read(2)[1]):
            self.wfile.write(b"\x05\x02")
            self.server.logins.add(f"{read(read(2)[1]).decode()}:{read(read(1)[0]).decode()}")
            self.wfile.write(b"\x01\x00")
        else:
            self.wfile.write(b"\x05\x00")
        read({1: 4, 4: 16}.get(read(4)[3]) or read(1)[0])
        return int.from_bytes(read(2)), b"\x05\x00\x00\x01" + bytes(6), b""


class Authority:
    """A private CA: as a PEM `file`, as a hashed `folder`, and as a server's `tls` context."""

    def __init__(self, home):
        self.folder, self.client_cert = home / "certs", home / "client.pem"
        self.file = self.folder / "ca.pem"
        self.folder.mkdir()
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.file)
        subprocess.run(["openssl", "rehash", self.folder], check=True)
        authority.issue_cert("me").private_key_and_cert_chain_pem.write_to_path(self.client_cert)
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(self.tls)
        authority.configure_trust(self.tls)


def configure_pip(user, section="global", **options):
    """Give a user a pip.conf. pip reads the machine's first, so its index options are blanked."""
    options = {key.replace("_", "-"): value for key, value in options.items()}
    sections = {
        "global": dict.fromkeys(("cert", "constraint", "extra-index-url", "find-links"), "")
    }
    sections.setdefault(section, {}).update(options)
    path = user.home / "pip.conf"
    with path.open("w") as file:
        for name, values in sections.items():
            print(f"[{name}]", *(f"{k} = {v}" for k, v in values.items()), sep="\n", file=file)
    user.env["PIP_CONFIG_FILE"] = str(path)
    if "index-url" in options:
        user.env.pop("PIP_INDEX_URL", None)


def pip_finds(user, name):
    """The `name-version` that real pip would install for this user, or None if it fails."""
    options = ["--dry-run", "--ignore-installed", "--no-cache-dir", "--no-input", "--retries=0"]
    done = user.sh(sys.executable, "-m", "pip", "install", *options, name, status=None)
    return None if done.returncode else done.stdout.split()[-1]
