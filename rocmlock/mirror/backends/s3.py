"""Storage in a bucket of S3, or of a store that is compatible with it."""

import base64
import hashlib
import mimetypes
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import boto3
from boto3.s3.transfer import TransferConfig, create_transfer_manager
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from botocore.exceptions import ClientError
from s3transfer.subscribers import BaseSubscriber

from rocmlock import urls
from rocmlock.errors import Error
from rocmlock.limits import MIB
from rocmlock.mirror.backends.base import Backend, Entry, Missing, ReadOnly, Write
from rocmlock.net.routes import ca_files
from rocmlock.progress import Advance

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

Reply = TypeVar("Reply")

_TRIES = 5
_CONFLICT_PAUSE_SECONDS = 0.2
_DIRECTORY_BUCKET_SUFFIX = "--x-s3"
_NO_CREDENTIALS = "no AWS credentials were found"
_TRANSFER = TransferConfig(
    multipart_threshold=32 * MIB,
    multipart_chunksize=32 * MIB,
    max_concurrency=6,
    preferred_transfer_client="classic",
)
_SET_CREDENTIALS = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"

_EXPIRED = (
    "the credentials have expired or are not valid",
    "renew them, as with `aws sso login`, or replace AWS_SESSION_TOKEN and its keys",
)
_BUSY = (
    "the store is overloaded or is limiting requests",
    "run this again later, or raise AWS_MAX_ATTEMPTS to wait longer",
)
_FULL = ("the store is full or over its quota", "free some space there and run this again")
_DAMAGED = ("the upload was damaged on its way", "run this again")

#: The cause and the hint for each error code. A reply with no body has its status as its code.
_BY_CODE = {
    "RequestTimeTooSkewed": (
        "this machine's clock is too far from the store's",
        "set the clock, as with `timedatectl set-ntp true`",
    ),
    "InvalidObjectState": (
        "the object is archived",
        "restore it with `aws s3api restore-object`, and keep archiving rules off the mirror",
    ),
    "ExpiredToken": _EXPIRED,
    "InvalidToken": _EXPIRED,
    "InvalidTokenId": _EXPIRED,
    "TokenRefreshRequired": _EXPIRED,
    "SlowDown": _BUSY,
    "SlowDownRead": _BUSY,
    "SlowDownWrite": _BUSY,
    "ConditionalRequestConflict": ("others keep writing to the same key", "run this again"),
    "QuotaExceeded": _FULL,
    "XMinioAdminBucketQuotaExceeded": _FULL,
    "BadDigest": _DAMAGED,
    "XAmzContentSHA256Mismatch": _DAMAGED,
}
_BY_STATUS = {429: _BUSY, 503: _BUSY, 507: _FULL}


class _Progress(BaseSubscriber):
    def __init__(self, advance: Advance) -> None:
        self._advance = advance

    def on_progress(self, future: Any, bytes_transferred: int, **_: Any) -> None:
        self._advance(bytes_transferred)


class S3Backend(Backend):
    """A Backend whose keys are objects under `s3://bucket/prefix`."""

    def __init__(self, bucket: str, prefix: str, s3: "S3Client", *, is_anonymous: bool) -> None:
        self.location = _location(bucket, prefix)
        self._bucket, self._prefix = bucket, prefix
        self._s3, self._is_anonymous = s3, is_anonymous
        self._has_conditional_writes = True
        self._transfers = create_transfer_manager(s3, _TRANSFER)
        self._uploads: set[Any] = set()

    @classmethod
    def connect(cls, url: str, environ: Mapping[str, str]) -> "S3Backend":
        """Open a bucket. With no credentials it signs nothing, as a public bucket allows."""
        bucket, _, prefix = url[len("s3://") :].partition("/")
        prefix = f"{prefix.strip('/')}/".lstrip("/")
        try:
            session = boto3.Session()
            is_anonymous = session.get_credentials() is None
            s3 = _new_client(session, bucket, environ, is_anonymous=is_anonymous)
        except (ClientError, exceptions.BotoCoreError, ValueError) as failure:
            raise _explain(failure, f"the mirror {_location(bucket, prefix)}") from None
        return cls(bucket, prefix, s3, is_anonymous=is_anonymous)

    def stat(self, key: str) -> Entry | None:
        try:
            with self._translate_errors(key):
                head = self._read(key, self._head, self._is_listed)
        except Missing:
            return None
        return Entry(key, head["ContentLength"], head["LastModified"].timestamp())

    def stream(self, key: str, write: Write, start: int = 0, end: int | None = None) -> None:
        with self._translate_errors(key):
            for tries_left in reversed(range(_TRIES)):
                reply = self._read(key, partial(self._get, start=start, end=end), self._exists)
                try:
                    for chunk in reply["Body"].iter_chunks(MIB):
                        write(chunk)
                        start += len(chunk)
                    return
                except (exceptions.HTTPClientError, exceptions.IncompleteReadError):
                    if not tries_left:
                        raise
                finally:
                    reply["Body"].close()

    def stream_range(self, key: str, write: Write, start: int, end: int) -> None:
        self.stream(key, write, start, end)

    def list(self, prefix: str) -> list[Entry]:
        pages = self._s3.get_paginator("list_objects_v2")
        with self._listing():
            return [
                Entry(o["Key"][len(self._prefix) :], o["Size"], o["LastModified"].timestamp())
                for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix)
                for o in page.get("Contents", [])
            ]

    def folders(self, prefix: str) -> set[str]:
        pages, start = self._s3.get_paginator("list_objects_v2"), self._prefix + prefix
        with self._listing():
            return {
                common["Prefix"][len(start) : -1]
                for page in pages.paginate(Bucket=self._bucket, Prefix=start, Delimiter="/")
                for common in page.get("CommonPrefixes", [])
            }

    @contextmanager
    def _listing(self) -> Iterator[None]:
        """Explain the failure of a listing, which needs a permission of its own."""
        with self._translate_errors():
            try:
                yield
                return
            except ClientError as failure:
                if not _is_denied(failure):
                    raise
        if self._is_anonymous:
            raise Error(f"cannot list {self.location}", _NO_CREDENTIALS, hint=_SET_CREDENTIALS)
        cause = f"these credentials may not list {self.location}"
        raise Error(cause, hint="grant them s3:ListBucket")

    def write(self, key: str, data: bytes, *, replace: bool = True) -> bool:
        # Some stores accept If-None-Match and ignore it, so the header alone is not enough.
        if not replace and self.stat(key):
            return False
        with self._translate_errors(key, writing=True):
            if not replace and self._has_conditional_writes:
                try:
                    return self._put_if_absent(key, data)
                except ClientError as failure:
                    if not _refuses_a_header(failure):
                        raise
                    self._has_conditional_writes = False
            self._put(key, data)
        return True

    def upload(self, key: str, path: Path, advance: Advance) -> None:
        with self._translate_errors(key, writing=True):
            upload = self._transfers.upload(
                str(path), self._bucket, self._prefix + key, subscribers=[_Progress(advance)]
            )
            self._uploads.add(upload)
            try:
                upload.result()
            finally:
                if upload.done():
                    self._uploads.discard(upload)

    def delete(self, key: str) -> None:
        with self._translate_errors(key, writing=True):
            try:
                self._s3.delete_object(Bucket=self._bucket, Key=self._prefix + key)
            except ClientError as failure:
                if not _is_absent(failure):  # S3 answers 204 for a missing key, and others 404
                    raise

    def close(self) -> None:
        for upload in list(self._uploads):
            upload.cancel()
        self._transfers.shutdown()  # waits for the multipart uploads to be aborted
        self._s3.close()

    def _read(
        self, key: str, request: Callable[[str], Reply], exists: Callable[[str], bool]
    ) -> Reply:
        """Make a GET or HEAD request, and raise Missing if the key is not there.

        A 403 may mean that the key is missing or that it is forbidden, so `exists` decides.
        """
        try:
            return request(key)
        except ClientError as failure:
            if _is_absent(failure):
                raise Missing from None
            if not _is_denied(failure):
                raise
        if not exists(key):
            raise Missing
        try:
            return request(key)  # the key may have been written since the first request
        except ClientError as failure:
            if _is_absent(failure):
                raise Missing from None
            raise

    def _get(self, key: str, start: int, end: int | None) -> Any:
        span = f"bytes={start}-{'' if end is None else end - 1}"
        ranged: dict[str, Any] = {"Range": span} if start or end else {}
        return self._s3.get_object(Bucket=self._bucket, Key=self._prefix + key, **ranged)

    def _head(self, key: str) -> Any:
        try:
            return self._s3.head_object(Bucket=self._bucket, Key=self._prefix + key)
        except ClientError as failure:
            if _status_of(failure) == 400:
                # A reply to HEAD has no body. The same fault in a GET comes with its code.
                self._get(key, 0, 1)["Body"].close()
            raise

    def _exists(self, key: str) -> bool:
        """Whether HEAD, or else a listing, shows a key. Raises Missing if both are denied."""
        try:
            self._head(key)
        except ClientError as failure:
            if _is_absent(failure):
                return False
            if _is_denied(failure):
                return self._is_listed(key)
            raise
        return True

    def _is_listed(self, key: str) -> bool:
        """Whether a listing shows a key. Raises Missing if listing is denied."""
        name = self._prefix + key
        try:
            page = self._s3.list_objects_v2(Bucket=self._bucket, Prefix=name, MaxKeys=1)
        except ClientError as failure:
            if not _is_denied(failure):
                raise
            raise Missing(denied=True, hint=self._anonymous_hint()) from None
        return any(listed["Key"] == name for listed in page.get("Contents", []))

    def _put(self, key: str, data: bytes, **condition: Any) -> None:
        self._s3.put_object(
            Bucket=self._bucket,
            Key=self._prefix + key,
            Body=data,
            # pip skips a page of links that is not served as text/html.
            ContentType=mimetypes.guess_type(key)[0] or "text/plain",
            **condition,
        )

    def _put_if_absent(self, key: str, data: bytes, tries: int = _TRIES) -> bool:
        """Write a key with If-None-Match. Return False if it exists."""
        try:
            self._put(key, data, IfNoneMatch="*")
        except ClientError as failure:
            if _status_of(failure) == 412:
                return False
            if _status_of(failure) != 409 or tries == 1:
                raise
            # 409 means that another write to the key is under way. It may fail, so try again.
            time.sleep(_CONFLICT_PAUSE_SECONDS)
            return self._put_if_absent(key, data, tries - 1)
        return True

    @contextmanager
    def _translate_errors(self, key: str = "", *, writing: bool = False) -> Iterator[None]:
        """Turn botocore's exceptions into ReadOnly, or an Error that names the key."""
        try:
            yield
        except ClientError as failure:
            if not _is_denied(failure):
                raise _explain(failure, self._place(key)) from None
            raise self._denied(failure, key, writing) from None
        except exceptions.BotoCoreError as failure:
            raise _explain(failure, self._place(key)) from None
        except RuntimeError as failure:
            if not _has_expired(failure):
                raise
            raise _explain(failure, self._place("")) from None

    def _denied(self, failure: ClientError, key: str, writing: bool) -> Error:
        facts = _details(failure)
        if writing:
            why = f"these credentials may not write {key}"
            why = _NO_CREDENTIALS if self._is_anonymous else why
            return ReadOnly(self.location, why, *facts, hint=self._anonymous_hint())
        hint = "allow s3:GetObject on it, and kms:Decrypt if a KMS key encrypts the bucket"
        cause = f"access is denied to {self._place(key)}"
        return Error(cause, *facts, hint=self._anonymous_hint() or hint)

    def _anonymous_hint(self) -> str | None:
        return _SET_CREDENTIALS if self._is_anonymous else None

    def _place(self, key: str) -> str:
        return f"{key} in the mirror {self.location}" if key else f"the mirror {self.location}"


def _location(bucket: str, prefix: str) -> str:
    return f"s3://{bucket}/{prefix}".rstrip("/")


def _new_client(
    session: boto3.Session, bucket: str, environ: Mapping[str, str], *, is_anonymous: bool
) -> "S3Client":
    # Many stores refuse botocore's CRC32 headers, so uploads carry Content-MD5 instead.
    # Only the directory buckets of AWS want it the other way round.
    uses_md5 = not bucket.endswith(_DIRECTORY_BUCKET_SUFFIX)
    config = Config(
        retries={"mode": "standard"},
        max_pool_connections=24,
        connect_timeout=15,
        request_checksum_calculation="when_required" if uses_md5 else "when_supported",
        response_checksum_validation="when_required",
    )
    if is_anonymous:
        config = config.merge(Config(signature_version=UNSIGNED))
    # botocore reads AWS_CA_BUNDLE itself, but not the variables that other tools share.
    verify = None if environ.get("AWS_CA_BUNDLE") else next(iter(ca_files(environ)), None)
    s3 = session.client("s3", config=config, verify=verify)
    if uses_md5:
        for operation in ("PutObject", "UploadPart"):
            s3.meta.events.register(f"before-call.s3.{operation}", _add_content_md5)
    return s3


def _refuses_a_header(failure: ClientError) -> bool:
    """Whether the store does not implement something that the request asked for."""
    codes = ("NotImplemented", "InvalidArgument", "InvalidRequest")
    return _status_of(failure) == 501 or _code_of(failure) in codes


def _add_content_md5(params: dict[str, Any], **_: Any) -> None:
    """Give an upload request the digest of its body, so that the store refuses a damaged one."""
    body, digest = params["body"], hashlib.md5(usedforsecurity=False)
    if isinstance(body, bytes):
        digest.update(body)
    else:
        position = body.tell()
        while chunk := body.read(MIB):
            digest.update(chunk)
        body.seek(position)
    params["headers"]["Content-MD5"] = base64.b64encode(digest.digest()).decode()


def _status_of(failure: ClientError) -> int:
    """Return the HTTP status of the store's reply."""
    return failure.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def _code_of(failure: ClientError) -> str:
    """Return the store's error code, or the status as text if the reply had no body."""
    return failure.response.get("Error", {}).get("Code", "")


def _is_denied(failure: ClientError) -> bool:
    """Whether a permission is lacking. A wrong clock or key is also a 403, with another code."""
    return _code_of(failure) in ("AccessDenied", "403")


def _is_absent(failure: ClientError) -> bool:
    """Whether the store said that the key does not exist."""
    return _code_of(failure) in ("NoSuchKey", "404")


def _has_expired(failure: Exception) -> bool:
    """Whether botocore itself found the credentials expired, before it sent anything."""
    if isinstance(failure, RuntimeError):  # botocore has no class for this one
        return "credentials are still expired" in str(failure)
    return isinstance(failure, exceptions.SSOError | exceptions.TokenRetrievalError)


def _details(failure: Exception) -> list[str]:
    """Return botocore's own words, line by line, with no login in any address."""
    return re.sub(r'https?://[^\s"]+', lambda url: urls.public(url[0]), str(failure)).splitlines()


def _explain(failure: Exception, place: str) -> Error:
    """Return the error to show. `place` is the mirror, or one key in it, in words."""
    if known := _known_cause(failure):
        cause, hint = known
        return Error(f"cannot use {place}: {cause}", *_details(failure), hint=hint)
    return Error(f"cannot use {place}", *_details(failure), hint=_hint(failure))


def _known_cause(failure: Exception) -> tuple[str, str] | None:
    if isinstance(failure, ClientError):
        return _BY_CODE.get(_code_of(failure)) or _BY_STATUS.get(_status_of(failure))
    return _EXPIRED if _has_expired(failure) else None


def _hint(failure: Exception) -> str:
    if isinstance(failure, ClientError):
        if _status_of(failure) in (401, 403):
            return _SET_CREDENTIALS
        if _status_of(failure) in (500, 502, 504):
            return "the fault is at the store; run this again later"
        return "check the bucket's name, AWS_ENDPOINT_URL and the region"
    if isinstance(failure, exceptions.SSLError):
        return "if a private CA signed its TLS certificate, point AWS_CA_BUNDLE at that CA"
    if isinstance(
        failure,
        exceptions.ConnectionError | exceptions.HTTPClientError | exceptions.IncompleteReadError,
    ):
        return "check the network and AWS_ENDPOINT_URL, or name another mirror with --mirror"
    if isinstance(failure, exceptions.ParamValidationError):
        return "write the mirror as s3://bucket/prefix"
    if isinstance(failure, ValueError):
        return "check AWS_ENDPOINT_URL and the region"
    return _SET_CREDENTIALS
