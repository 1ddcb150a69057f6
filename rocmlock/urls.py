"""Addresses as they may be shown and stored."""

from pathlib import Path
from urllib.parse import unquote, urlsplit, urlunsplit


def public(url: str) -> str:
    """The address without the parts that can hold a credential: user, password and query."""
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def is_web(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def local_path(url: str) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def last_part(url: str) -> str:
    return unquote(urlsplit(url).path.rpartition("/")[2])
