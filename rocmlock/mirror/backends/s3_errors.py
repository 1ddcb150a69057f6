"""Explaining botocore's failures: what went wrong, at which key, and what to do about it."""

import re

from botocore import exceptions

from rocmlock import urls
from rocmlock.errors import Error

SET_CREDENTIALS = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"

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


def status_of(failure: exceptions.ClientError) -> int:
    """Return the HTTP status of the store's reply."""
    return failure.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def code_of(failure: exceptions.ClientError) -> str:
    """Return the store's error code, or the status as text if the reply had no body."""
    return failure.response.get("Error", {}).get("Code", "")


def is_denied(failure: exceptions.ClientError) -> bool:
    """Whether a permission is lacking. A wrong clock or key is also a 403, with another code."""
    return code_of(failure) in ("AccessDenied", "403")


def is_absent(failure: exceptions.ClientError) -> bool:
    """Whether the store said that the key does not exist."""
    return code_of(failure) in ("NoSuchKey", "404")


def has_expired(failure: Exception) -> bool:
    """Whether botocore itself found the credentials expired, before it sent anything."""
    if isinstance(failure, RuntimeError):  # botocore has no class for this one
        return "credentials are still expired" in str(failure)
    return isinstance(failure, exceptions.SSOError | exceptions.TokenRetrievalError)


def details(failure: Exception) -> list[str]:
    """Return botocore's own words, line by line, with no login in any address."""
    return re.sub(r'https?://[^\s"]+', lambda url: urls.public(url[0]), str(failure)).splitlines()


def explain(failure: Exception, place: str) -> Error:
    """Return the error to show. `place` is the mirror, or one key in it, in words."""
    if known := _known_cause(failure):
        cause, hint = known
        return Error(f"cannot use {place}: {cause}", *details(failure), hint=hint)
    return Error(f"cannot use {place}", *details(failure), hint=_hint(failure))


def _known_cause(failure: Exception) -> tuple[str, str] | None:
    if isinstance(failure, exceptions.ClientError):
        return _BY_CODE.get(code_of(failure)) or _BY_STATUS.get(status_of(failure))
    return _EXPIRED if has_expired(failure) else None


def _hint(failure: Exception) -> str:
    if isinstance(failure, exceptions.ClientError):
        if status_of(failure) in (401, 403):
            return SET_CREDENTIALS
        if status_of(failure) in (500, 502, 504):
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
    return SET_CREDENTIALS
