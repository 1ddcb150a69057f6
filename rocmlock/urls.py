"""Taking URLs apart, and making them safe to show and store."""

from pathlib import Path
from urllib.parse import unquote, urlsplit, urlunsplit

from rocmlock.logins import without_logins


def public(url: str) -> str:
    """Return the address without what can hold a credential: user, password and query."""
    url = without_logins(url)
    try:
        parts = urlsplit(url)
    except ValueError:
        return url.partition("?")[0]
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def is_web(text: str) -> bool:
    """Return whether the text is an http(s) address."""
    return text.lower().startswith(("http://", "https://"))


def local_path(url: str) -> Path | None:
    """Return the path of a `file:` address, or None for any other."""
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def last_part(url: str) -> str:
    """Return the last segment of the address's path, unquoted."""
    return unquote(urlsplit(url).path.rpartition("/")[2])


def public_repository(address: str) -> str:
    """Return a git address without its login, and a local one without its absolute path."""
    if address.startswith(("/", "file:")):
        return f"local:{last_part(address.rstrip('/'))}"
    return public(address) if is_web(address) else without_logins(address)
