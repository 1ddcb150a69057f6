"""Storage in an S3 bucket."""

import mimetypes
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3
from boto3.s3.transfer import TransferConfig, create_transfer_manager
from botocore import exceptions
from botocore.config import Config
from s3transfer.subscribers import BaseSubscriber

from rocmlock import urls
from rocmlock.errors import Error
from rocmlock.limits import MIB
from rocmlock.mirror.backends.base import Entry, Missing, ReadOnly, Write
from rocmlock.net.routes import ca_files
from rocmlock.progress import Advance

_TRIES = 5
_CREDENTIALS = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_TRANSFER = TransferConfig(
    multipart_threshold=32 * MIB,
    multipart_chunksize=32 * MIB,
    max_concurrency=6,
    preferred_transfer_client="classic",
)


class _Progress(BaseSubscriber):
    def __init__(self, advance: Advance) -> None:
        self._advance = advance

    def on_progress(self, future: Any, bytes_transferred: int, **_: Any) -> None:
        self._advance(bytes_transferred)


class S3Backend:
    """A Backend whose keys are objects under `s3://bucket/prefix`."""

    folder: Path | None = None

    def __init__(self, url: str, environ: Mapping[str, str]) -> None:
        self._bucket, _, prefix = url[len("s3://") :].partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self.location = f"s3://{self._bucket}/{self._prefix}".rstrip("/")
        config = Config(retries={"mode": "standard"}, max_pool_connections=24, connect_timeout=15)
        # botocore reads AWS_CA_BUNDLE itself, but not the variables that other tools share.
        verify = None if environ.get("AWS_CA_BUNDLE") else next(iter(ca_files(environ)), None)
        with self._translate_errors():
            self._s3 = boto3.Session().client("s3", config=config, verify=verify)
        self._transfers = create_transfer_manager(self._s3, _TRANSFER)
        self._uploads: set[Any] = set()

    def stat(self, key: str) -> Entry | None:
        try:
            with self._translate_errors():
                head = self._s3.head_object(Bucket=self._bucket, Key=self._prefix + key)
        except Missing:
            return None
        return Entry(key, head["ContentLength"], head["LastModified"].timestamp())

    def stream(self, key: str, write: Write, start: int = 0, end: int | None = None) -> None:
        with self._translate_errors():
            for tries_left in reversed(range(_TRIES)):
                span = f"bytes={start}-{'' if end is None else end - 1}"
                ranged: dict[str, Any] = {"Range": span} if start or end else {}
                reply = self._s3.get_object(Bucket=self._bucket, Key=self._prefix + key, **ranged)
                try:
                    for chunk in reply["Body"].iter_chunks(MIB):
                        write(chunk)
                        start += len(chunk)
                    return
                except exceptions.FlexibleChecksumError:
                    return  # the caller's own hash check reports the damage, and names the file
                except (exceptions.HTTPClientError, exceptions.IncompleteReadError):
                    if not tries_left:
                        raise
                finally:
                    reply["Body"].close()

    def list(self, prefix: str) -> list[Entry]:
        pages = self._s3.get_paginator("list_objects_v2")
        try:
            with self._translate_errors():
                return [
                    Entry(o["Key"][len(self._prefix) :], o["Size"], o["LastModified"].timestamp())
                    for page in pages.paginate(Bucket=self._bucket, Prefix=self._prefix + prefix)
                    for o in page.get("Contents", [])
                ]
        except Missing:
            cause = f"these credentials may not list {self.location}"
            raise Error(cause, hint="grant them s3:ListBucket") from None

    def write(self, key: str, data: bytes, *, replace: bool = True) -> bool:
        condition: dict[str, Any] = {} if replace else {"IfNoneMatch": "*"}
        with self._translate_errors(writing=True):
            try:
                self._s3.put_object(
                    Bucket=self._bucket,
                    Key=self._prefix + key,
                    Body=data,
                    # pip skips a page of links that is not served as text/html.
                    ContentType=mimetypes.guess_type(key)[0] or "text/plain",
                    **condition,
                )
            except exceptions.ClientError as failure:
                if _status(failure) not in (409, 412):
                    raise
                if _status(failure) == 412:  # the key exists
                    return False
                # 409 means that another write to the key is under way. It may fail, so try again.
                return self.write(key, data, replace=replace)
        return True

    def upload(self, key: str, path: Path, advance: Advance) -> None:
        with self._translate_errors(writing=True):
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
        with self._translate_errors(writing=True):
            self._s3.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def close(self) -> None:
        for upload in list(self._uploads):
            upload.cancel()
        self._transfers.shutdown()  # waits for the multipart uploads to be aborted
        self._s3.close()

    @contextmanager
    def _translate_errors(self, *, writing: bool = False) -> Iterator[None]:
        """Turn botocore's exceptions into Missing, ReadOnly, or an Error with a hint."""
        try:
            yield
        except exceptions.ClientError as failure:
            code = failure.response.get("Error", {}).get("Code", "")
            if code in ("AccessDenied", "403") and writing:
                raise ReadOnly(self.location, "these credentials may not write to it") from None
            if code in ("NoSuchKey", "404", "AccessDenied", "403"):
                raise Missing(denied=_status(failure) == 403) from None
            hint = "check the bucket's name, AWS_ENDPOINT_URL and the region"
            raise self._error(failure, _CREDENTIALS if _status(failure) == 403 else hint) from None
        except exceptions.SSLError as failure:
            hint = "if a private CA signed its TLS certificate, point AWS_CA_BUNDLE at that CA"
            raise self._error(failure, hint) from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as failure:
            hint = "check the network and AWS_ENDPOINT_URL, or name another mirror with --mirror"
            raise self._error(failure, hint) from None
        except exceptions.ParamValidationError as failure:
            raise self._error(failure, "write the mirror as s3://bucket/prefix") from None
        except exceptions.BotoCoreError as failure:
            raise self._error(failure, _CREDENTIALS) from None

    def _error(self, failure: Exception, hint: str) -> Error:
        text = re.sub(r'https?://[^\s"]+', lambda url: urls.public(url[0]), str(failure))
        return Error(f"cannot use the mirror {self.location}", *text.splitlines(), hint=hint)


def _status(failure: exceptions.ClientError) -> int:
    return failure.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
