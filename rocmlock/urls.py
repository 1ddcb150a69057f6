"""Taking URLs apart, and making them safe to show and store."""

import hashlib
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit, urlunsplit

from rocmlock.logins import SECRET_PARAMETER, without_logins

VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
#: The parameter that stands for a query in a bundle's settings. Its value is the query's digest.
QUERY_DIGEST = "rocmlock-query"


def public(url: str) -> str:
    """Return the address without what can hold a credential: user, password and query."""
    url = without_logins(url)
    try:
        parts = urlsplit(url)
    except ValueError:
        return url.partition("?")[0]
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


def query_digest(query: str) -> str:
    """Return a short hash of the parameters that may choose a file, or "" if there are none.

    Any variables in them follow it as they are written.
    """
    if query.startswith(f"{QUERY_DIGEST}="):
        return query.partition("=")[2]
    pairs = filter(None, query.split("&"))
    chosen = [pair for pair in pairs if not SECRET_PARAMETER.fullmatch(pair.partition("=")[0])]
    text = "&".join(sorted(chosen))
    return text and short_digest(text) + "".join(found[0] for found in VARIABLE.finditer(text))


def short_digest(text: str) -> str:
    """Return what a lock holds in place of text that it must notice a change in, and not show."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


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
