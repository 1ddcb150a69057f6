"""A loopback stand-in for PyTorch's and AMD's indexes, and for a general one.

As upstream: static HTML in string order, no hashes on nightly links, 403 for whatever is missing,
for a literal `+` and for urllib's User-Agent, ranges that ignore If-Range as S3's do, and an ETag
that is no digest. A path's first part names the host, which is PyTorch's if it is left out.
"""

import hashlib
import html
import io
import itertools
import json
import re
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import MappingProxyType
from urllib.parse import quote, unquote, urlsplit

PYTORCH = "download.pytorch.org"
R2 = "download-r2.pytorch.org"
AMD_NIGHTLY = "nightly.repo.amd.com"
GENERAL = "general.test"
HOSTS = (
    R2,
    AMD_NIGHTLY,
    "stable.repo.amd.com",
    "repo.amd.com",
    "rocm.nightlies.amd.com",
    "repo.radeon.com",
    "wheels.vllm.ai",
)


@dataclass
class Blob:
    data: bytes | Path
    etag: str
    #: What the uploader stored as `x-amz-meta-checksum-sha256`.
    checksum: str | None = None

    @property
    def size(self):
        return self.data.stat().st_size if isinstance(self.data, Path) else len(self.data)

    def open(self):
        return self.data.open("rb") if isinstance(self.data, Path) else io.BytesIO(self.data)


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    client_port: int = 0
    sent: int = 0
    #: Set by a hook to answer with this status, or to hang up after this many bytes.
    status: int | None = None
    cut_at: int | None = None
    #: Set by a hook to send these bytes as the whole reply, and hang up.
    raw: bytes | None = None
    reply_headers: dict = field(default_factory=dict)


@dataclass
class Index:
    upstream: "Upstream"
    path: str
    style: str
    hashes: bool = False
    sidecars: bool = False
    checksums: bool = False
    links: dict = field(default_factory=lambda: defaultdict(dict))
    files: dict = field(default_factory=dict)
    #: Upload times by file name. An index that has any answers in JSON, as PyPI does.
    times: dict = field(default_factory=dict)

    @property
    def url(self):
        return self.upstream.url + self.path.removeprefix(f"/{PYTORCH}")

    def add(self, *files, attributes="", sidecar=None):
        """Also uploads again under a name that exists."""
        for file in files:
            path, href = self._locate(file)
            self.upstream.put(path, file.data, file.sha256 if self.checksums else None)
            href += f"#sha256={file.sha256}" if self.hashes else ""
            extra = attributes
            if self.sidecars and file.metadata:
                self.upstream.put(f"{path}.metadata", sidecar or file.metadata)
                extra += f' data-core-metadata="sha256={hashlib.sha256(file.metadata).hexdigest()}"'
            page = "" if self.style == "flat" else file.project
            self.links[page][file.filename] = (
                f'<a href="{html.escape(href)}"{extra}>{file.filename}</a>'
            )
            self.files[file.filename] = file, path

    def _locate(self, file):
        folder, name = self.path, quote(file.filename)
        if self.style in ("pytorch", "r2"):
            if "triton" in file.project:
                folder = re.sub(r"rocm[\d.]+/$", "", folder)
            inside = folder.removeprefix(f"/{PYTORCH}")
            if self.style == "r2":
                return f"/{R2}{inside}{file.filename}", f"https://{R2}{inside}{name}"
            return folder + file.filename, inside + name
        if self.style == "parent":
            return folder + file.filename, f"../{name}"
        return folder + ("" if self.style == "flat" else f"{file.project}/") + file.filename, name

    def matching(self, pattern):
        return [name for name in self.files if re.search(pattern, name)]

    def unlist(self, pattern):
        for name in self.matching(pattern):
            for page in self.links.values():
                page.pop(name, None)

    def delete(self, pattern):
        self.unlist(pattern)
        for name in self.matching(pattern):
            _, path = self.files.pop(name)
            self.upstream.blobs.pop(path, None)
            self.upstream.blobs.pop(f"{path}.metadata", None)

    def file(self, pattern):
        [name] = self.matching(pattern)
        return self.files[name][0]


class Upstream(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_address[1]}"
        self.blobs, self.indexes, self.redirects, self.log = {}, {}, {}, []
        self.ranges, self.validators = True, True
        self.hook = lambda request: None
        self.pace = lambda connection, size: None
        self._etags = itertools.count()
        self.pypi = self.index(f"/{GENERAL}/simple/", "bare", hashes=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        pass  # clients hang up, and TLS handshakes fail on purpose

    def url_map(self, prefix=""):
        pairs = [f"https://{PYTORCH}={self.url}{prefix}"]
        return " ".join(pairs + [f"https://{host}={self.url}/{host}" for host in HOSTS])

    def index(self, path, style, **options):
        return self.indexes.setdefault(path, Index(self, path, style, **options))

    def pytorch(self, rocm, channel="nightly/", style="pytorch", **options):
        return self.index(f"/{PYTORCH}/whl/{channel}rocm{rocm}/", style, **options)

    def put(self, path, data, checksum=None):
        self.blobs[path] = Blob(data, f'"{next(self._etags):032x}-7"', checksum)

    def page(self, path):
        for index in self.indexes.values():
            if path.startswith(index.path):
                links = index.links.get(path[len(index.path) :].removesuffix("/"))
                if links is not None and path.endswith("/"):
                    return "<br/>\n".join(links[name] for name in sorted(links))
                if path == index.path:
                    return "\n".join(f'<a href="{name}/">{name}</a>' for name in index.links)
        children = [p[len(path) : -1] for p in self.indexes if re.fullmatch(f"{path}[^/]+/", p)]
        return "\n".join(f'<a href="{name}/">{name}</a>' for name in sorted(children)) or None

    def json_page(self, path):
        for index in filter(lambda index: index.times, self.indexes.values()):
            if links := index.links.get(path.removeprefix(index.path).removesuffix("/")):
                files = [
                    {
                        "filename": name,
                        "url": quote(name),
                        "hashes": {"sha256": index.files[name][0].sha256},
                        "size": len(index.files[name][0].data),
                        "upload-time": index.times.get(name),
                    }
                    for name in links
                ]
                return json.dumps({"files": files})
        return None

    def served(self):
        """Bytes sent of each wheel and sdist."""
        totals = defaultdict(int)
        for request in self.log:
            if request.sent and request.path.endswith((".whl", ".tar.gz")):
                totals[request.path.rpartition("/")[2]] += request.sent
        return dict(totals)

    def downloaded(self):
        """The files of which at least the whole was sent."""
        sizes = {path.rpartition("/")[2]: blob.size for path, blob in self.blobs.items()}
        return sorted(name for name, sent in self.served().items() if sent >= sizes[name])


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    reply_headers = MappingProxyType({})

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        upstream, raw = self.server, urlsplit(self.path).path
        path = unquote(raw if re.match(r"/[^/]+\.[^/]+/", raw) else f"/{PYTORCH}{raw}")
        request = Request(self.command, path, dict(self.headers), self.client_address[1])
        self.reply_headers = request.reply_headers
        upstream.log.append(request)
        upstream.hook(request)
        if request.raw:
            self.close_connection = True
            return self.wfile.write(request.raw)
        if request.status:
            challenge = {"WWW-Authenticate": 'Basic realm="test"'} if request.status == 401 else {}
            return self.reply(request.status, 0, {"Retry-After": "0", **challenge})
        if path in upstream.redirects:
            return self.reply(302, 0, {"Location": upstream.redirects[path]})
        if "+" in raw or "urllib" in self.headers.get("User-Agent", ""):
            return self.reply(403, 0, {})
        if blob := upstream.blobs.get(path):
            return self.send_blob(
                request, blob, "text/html" if path.endswith("html") else "binary/octet-stream"
            )
        if page := upstream.json_page(path):
            return self.send_page(request, page, "application/vnd.pypi.simple.v1+json")
        if (page := upstream.page(path)) is None:
            return self.reply(404 if GENERAL in path else 403, 0, {})
        return self.send_page(request, f"<!DOCTYPE html>\n<html><body>\n{page}\n</body></html>")

    def send_page(self, request, text, content_type="text/html"):
        blob = Blob(text.encode(), f'"{hashlib.sha1(text.encode()).hexdigest()}"')
        if self.headers.get("If-None-Match") == blob.etag:
            return self.reply(304, 0, {})
        return self.send_blob(request, blob, content_type)

    do_HEAD = do_GET

    def do_PUT(self):
        self.close_connection = True
        self.reply(403, 0, {})

    def reply(self, status, length, headers):
        self.send_response(status)
        for name, value in {**headers, **self.reply_headers, "Content-Length": length}.items():
            self.send_header(name, value)
        self.end_headers()

    def send_blob(self, request, blob, content_type):
        upstream, start, end = self.server, 0, blob.size
        headers = {"Content-Type": content_type}
        headers |= (
            {"ETag": blob.etag, "Last-Modified": self.date_time_string(0)}
            if upstream.validators
            else {}
        )
        headers |= {"Accept-Ranges": "bytes"} if upstream.ranges else {}
        headers |= {"x-amz-meta-checksum-sha256": blob.checksum} if blob.checksum else {}
        span = upstream.ranges and re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        if span:
            start = int(span[1]) if span[1] else max(end - int(span[2]), 0)
            end = min(int(span[2]) + 1, end) if span[1] and span[2] else end
            if start >= end:
                return self.reply(416, 0, {})
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{blob.size}"
        self.reply(206 if span else 200, end - start, headers)
        if request.cut_at is not None and request.cut_at < end:
            end, self.close_connection = max(request.cut_at, start), True
        with blob.open() as file, suppress(ConnectionError):
            file.seek(start)
            while self.command == "GET" and (chunk := file.read(min(2**18, end - file.tell()))):
                upstream.pace(self, len(chunk))
                request.sent += len(chunk)
                self.wfile.write(chunk)
        return None
