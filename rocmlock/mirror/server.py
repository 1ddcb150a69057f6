"""A read-only web server for a mirror: its keys, folder listings and a simple index."""

import mimetypes
import re
import socket
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from packaging.utils import canonicalize_name

from rocmlock.errors import Error
from rocmlock.mirror import layout
from rocmlock.mirror.backends.base import Entry, Missing
from rocmlock.mirror.mirror import Mirror
from rocmlock.progress import Reporter
from rocmlock.threads import gather

_PREFIXES = sorted({prefix for prefix, _ in layout.SECTIONS})


class MirrorServer(ThreadingHTTPServer):
    """Serves a mirror at `url`. It binds the port as soon as it is created."""

    request_queue_size = 128

    def __init__(self, mirror: Mirror, host: str, port: int, reporter: Reporter) -> None:
        self.mirror, self.reporter = mirror, reporter
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as failure:
            cause = f"cannot listen on {host}, port {port}: {failure.strerror}"
            raise Error(cause, hint="choose another with --host or --port") from None
        url_host = f"[{host}]" if ":" in host else host
        self.url = f"http://{url_host}:{self.server_address[1]}/"


def _is_public(key: str) -> bool:
    """Return whether a key may be served. Leases and unfinished writes may not."""
    return key == layout.MARKER or any(pattern.fullmatch(key) for _, pattern in layout.SECTIONS)


class _Handler(BaseHTTPRequestHandler):
    server: MirrorServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *arguments: Any) -> None:
        self.server.reporter.say(format % arguments)

    def do_GET(self) -> None:
        key = unquote(urlsplit(self.path).path).removeprefix("/")
        self._replied = False
        try:
            if _is_public(key) and (entry := self.server.mirror.backend.stat(key)):
                self._send_entry(entry)
            elif page := self._page(key):
                self._reply(200, len(page), {"Content-Type": "text/html"})
                self.wfile.write(page if self.command == "GET" else b"")
            else:
                self._reply(404, 0, {})
        except (Error, Missing) as failure:
            self.server.reporter.warn(f"{key}: {failure}")
            self.close_connection = True
            if not self._replied:
                self._reply(502, 0, {})

    do_HEAD = do_GET

    def _reply(self, status: int, length: int, headers: dict[str, str]) -> None:
        self._replied = True
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(length)}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_entry(self, entry: Entry) -> None:
        """Send a stored file, or the one range of it that the request asks for."""
        is_file = layout.FILE.fullmatch(entry.key)
        guessed = None if is_file else mimetypes.guess_type(entry.key)[0]
        headers = {
            "Content-Type": guessed or "application/octet-stream",
            "Accept-Ranges": "bytes",
            "Last-Modified": self.date_time_string(entry.modified),
        }
        start, end = 0, entry.size
        span = re.fullmatch(r"bytes=(?=-?\d)(\d{0,19})-(\d{0,19})", self.headers.get("Range", ""))
        if span:
            first, last = span.groups()
            if first and last:
                start, end = int(first), min(int(last) + 1, entry.size)
            elif first:
                start = int(first)
            else:  # `bytes=-N` asks for the last N bytes
                start = max(entry.size - int(last), 0)
            if start >= end:
                return self._reply(416, 0, {"Content-Range": f"bytes */{entry.size}"})
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{entry.size}"
        self._reply(206 if span else 200, end - start, headers)
        if self.command == "GET" and end:
            self.server.mirror.backend.stream(entry.key, self.wfile.write, start, end)
        return None

    def _page(self, path: str) -> bytes | None:
        """Return the index page or folder listing at `path`, or None if there is none."""
        if index := re.fullmatch(r"simple/(?:([\w.-]+)/)?", path):
            return self._index_page(index[1])
        if not path:
            children = [layout.MARKER, *_PREFIXES, "simple/"]
        elif path.startswith(tuple(_PREFIXES)) and re.fullmatch(r"([\w-]+/)+", path):
            keys = [e.key for e in self.server.mirror.backend.list(path) if _is_public(e.key)]
            children = sorted({"".join(key[len(path) :].partition("/")[:2]) for key in keys})
        else:
            return None
        return layout.page((quote(child), child) for child in children) if children else None

    def _index_page(self, project: str | None) -> bytes | None:
        """Return a project's simple-index page, or the root page if `project` is None."""
        if project is None:
            names = {match["name"] for match in self._wheel_records("records/")}
            return layout.page((f"{name}/", name) for name in sorted(names))
        sources = self.server.mirror.backend.folders("records/")
        prefixes = [f"records/{source}/{canonicalize_name(project)}/" for source in sources]
        files = {
            layout.file_in(m) for found in gather(self._wheel_records, prefixes) for m in found
        }
        return layout.files_page(sorted(files), "../../") if files else None

    def _wheel_records(self, prefix: str) -> list[re.Match[str]]:
        records = self.server.mirror.entries(prefix, layout.RECORD)
        return [match for match, _ in records if match["filename"].endswith(".whl")]
