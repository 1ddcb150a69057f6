"""A loopback server in front of MinIO, which answers some requests as other S3 stores would."""

import http.client
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import boto3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest

from tests.support.tools import KEYS

_SIGNATURE_HEADERS = ("authorization", "x-amz-date", "x-amz-content-sha256", "host", "expect")
_CREDENTIALS = boto3.Session(*KEYS.values()).get_credentials()


@dataclass
class Request:
    method: str
    #: The key within the mirror. It is empty for a listing.
    key: str
    headers: Message
    body: bytes


class S3Front(ThreadingHTTPServer):
    """Passes requests on to a new bucket, signed afresh so that a rule may change them.

    `before(request)` and `after(request, status)` may return a (status, error code) to answer with.
    """

    request_queue_size = 256

    def __init__(self, minio):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.minio, self.bucket = minio, minio.bucket()
        self.location = f"s3://{self.bucket}/rocm"
        self.env = minio.env | {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_address[1]}",
            "ROCMLOCK_MIRROR": self.location,
        }
        self.behave()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def behave(self, before=lambda request: None, after=lambda request, status: None):
        self.before, self.after = before, after

    def refuse(self, methods, text, status, code):
        """Answer with an error to these methods, for each key that holds `text`."""
        self.behave(lambda r: (status, code) if r.method in methods and text in r.key else None)

    def stored(self, text=""):
        listed = self.minio.s3.list_objects_v2(Bucket=self.bucket).get("Contents", [])
        return [o["Key"].removeprefix("rocm/") for o in listed if text in o["Key"]]

    def as_backblaze(self):
        def before(request):
            if request.method == "PUT" and "If-None-Match" in request.headers:
                return 501, "NotImplemented"
            return None

        self.behave(before)

    def as_google(self):
        def before(request):
            names = [name.lower() for name in request.headers]
            if any("checksum" in name or name == "x-amz-trailer" for name in names):
                return 403, "SignatureDoesNotMatch"
            if request.method == "PUT":
                del request.headers["If-None-Match"]
            if request.method == "DELETE" and request.key not in self.stored():
                return 404, "NoSuchKey"
            return None

        self.behave(before)

    def as_ceph(self):
        """For credentials whose ListBucket is limited to the mirror's prefix."""
        self.behave(after=lambda request, status: (403, "AccessDenied") if status == 404 else None)

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Stay quiet when a command that has failed hangs up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        front = self.server
        key = unquote(urlsplit(self.path).path).partition("/rocm/")[2]
        length = int(self.headers.get("Content-Length", 0))
        request = Request(self.command, key, self.headers, self.rfile.read(length))
        if error := front.before(request):
            return self._send_error(*error)
        status, headers, body = self._forward(request)
        if error := front.after(request, status):
            return self._send_error(*error)
        self._send(status, headers, body)
        return None

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def _forward(self, request):
        url = self.server.minio.url
        headers = {k: v for k, v in request.headers.items() if k.lower() not in _SIGNATURE_HEADERS}
        signed = AWSRequest(request.method, url + self.path, headers, request.body)
        S3SigV4Auth(_CREDENTIALS, "s3", "us-east-1").add_auth(signed)
        connection = http.client.HTTPConnection(urlsplit(url).netloc)
        try:
            connection.request(request.method, self.path, request.body, dict(signed.headers))
            reply = connection.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()
        finally:
            connection.close()

    def _send_error(self, status, code):
        body = f"<Error><Code>{code}</Code><Message>Refused</Message></Error>".encode()
        self._send(status, {}, body)

    def _send(self, status, headers, body):
        self.send_response_only(status)
        headers.pop("Transfer-Encoding", None)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
