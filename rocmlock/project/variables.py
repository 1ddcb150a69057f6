"""`${NAME}` in addresses and requirement lines.

A variable's value is used for requests alone. Whatever is stored or shown has the text as written.
"""

import re
from collections.abc import Mapping

from rocmlock import logins, urls


def expand(text: str, environ: Mapping[str, str]) -> str:
    """Fill in `${NAME}`. As with pip, an unset one stays: the address may not be needed."""

    def fill(variable: re.Match[str]) -> str:
        if not (value := environ.get(variable[1])):
            return variable[0]
        if "://" in text or "://" in value:
            logins.hide(value, variable[0])
        return value

    return urls.VARIABLE.sub(fill, text)


def as_written(address: str, line: str, environ: Mapping[str, str]) -> str:
    """Return the text in a line that expands to an address, or the word that holds more than it."""
    if not (address and urls.VARIABLE.search(line)):
        return address
    words = (re.sub(r"^(--[a-z-]+=|-[a-z](?=.))", "", word).strip("\"';") for word in line.split())
    holders = [word for word in words if address in expand(word, environ)]
    if not holders:  # a value holds a space
        return line
    word = holders[0]
    # The word may go on before or after the address, as in `name@ADDRESS[extra]`.
    before, _, after = expand(word, environ).partition(address)
    return word.removeprefix(before).removesuffix(after)
