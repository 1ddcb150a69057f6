"""Removing logins and other secrets from any text, before it is shown or stored.

No address is parsed, because the ones that end up in errors are often malformed: a password may
hold `#`, `[`, `/`, `@` or a space.
"""

import re
from urllib.parse import quote, unquote

HINT = "put the login in ~/.netrc, or percent-encode it: %23 for #, %2F for /, %5B for ["

_HOST = r"(?:[\w.{}$-]+|\[[0-9a-f:.]+\])(?::\d+)?"
_END_OF_HOST = r"""(?:/|[`'"),;:.\]>]*(?:\s|$))"""
# Part of one address: it never runs into the next.
_WORD = r"(?:(?!://)\S)"
_LINE = r"(?:(?!://).)"

# Each pattern matches a login with its `@`, and its first group is what stands before it.
_LOGINS = (
    # A bucket has no port, and a secret key often holds a slash.
    rf"(s3:/+)(?:[\w%${{}}-]+:{_WORD}*|[^\s/@]+)@",
    # An `@` after `host/` belongs to the path, as in `repository@revision`. The user of
    # `ssh://git@host` is no secret, and the address does not work without it.
    rf"(://|\bhttps?:/(?!/))(?!/|{_HOST}{_END_OF_HOST})(?!(?<=ssh://)[\w.-]+@[^@/\s]*(?:/|\s|$))"
    rf"(?:{_WORD}*?@(?={_HOST}{_END_OF_HOST})|{_WORD}*@|[^\s/:]+:{_LINE}*?@(?=\w))",
    # Without a scheme, only a dotted host with a port or path tells it from `image:tag@digest`.
    r"""(^|[\s`'"=])[\w.%-]+:(?!/)\S+@(?=[\w-]+(?:\.[\w-]+)+(?::\d|/))""",
)

#: The names of the query parameters that carry a token, or that make up a signed address.
SECRET_PARAMETER = re.compile(
    r".*(token|passw|secret|signature|credential|auth|api.?key|accesskey|accessid).*"
    r"|x-(amz|goog)-.*|expires|policy|key-pair-id|sig|s[vetpr]|spr",
    re.IGNORECASE,
)

#: For each value that a variable has put into an address, the `${NAME}` that stood there.
_hidden: dict[str, str] = {}


def hide(value: str, written: str) -> None:
    """Have `without_secrets` show a variable's value as it was written, however it is quoted."""
    spellings = (value, unquote(value), quote(value, safe=""), value.replace("+", "%2B"))
    _hidden.update(dict.fromkeys(spellings, written))


def without_secrets(text: str) -> str:
    """Return text to show, with no login, token or variable's value in any of its addresses.

    A value is replaced in every address that happens to hold it, so the result is not for storing.
    """

    def parameter(found: re.Match[str]) -> str:
        is_secret = SECRET_PARAMETER.fullmatch(found[1]) and not found[2].startswith("${")
        return f"{found[1]}=…" if is_secret else found[0]

    def address(found: re.Match[str]) -> str:
        shown = found[0]
        if values := sorted(_hidden, key=len, reverse=True):
            pattern = "|".join(map(re.escape, values))
            shown = re.sub(pattern, lambda value: _hidden[value[0]], shown)
        return re.sub(r"""(?<=[?&])([\w.-]+)=([^&#`'"]+)""", parameter, shown)

    return re.sub(r"(?<!\S)\S*://\S*", address, without_logins(text))


def without_logins(text: str) -> str:
    """Return the text with the `user:password@` or `token@` of each address taken out."""
    if "@" in text:
        for pattern in _LOGINS:
            text = re.sub(pattern, r"\1", text, flags=re.IGNORECASE)
    return text


def has_unescaped_login(address: str) -> bool:
    """Whether a login has a character that would make a URL parser take it for something else."""
    removed = len(address) - len(without_logins(address))
    return bool(re.search(r"[/?#\[\]\s]", address.partition("://")[2][:removed]))
