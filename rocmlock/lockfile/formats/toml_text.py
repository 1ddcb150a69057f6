"""Laying out TOML. Frozen: every lock's id is the hash of text that this module wrote.

A TOML library would do, but an upgrade of it could change the layout, and so every id.
"""

import json
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

_LONGEST_INLINE_LIST = 72
_scalar = json.JSONEncoder(ensure_ascii=False).encode


def table(header: str, values: Mapping[str, Any]) -> str:
    """Return a header line, then one line for each key."""
    lines = [header]
    for key, value in values.items():
        text = _value(value)
        if isinstance(value, list | tuple) and len(text) > _LONGEST_INLINE_LIST:
            text = "[\n" + "".join(f"    {_value(item)},\n" for item in value) + "]"
        lines.append(f"{_key(key)} = {text}")
    return "\n".join(lines) + "\n"


def non_empty(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys whose value is not None, false or empty."""
    return {key: value for key, value in values.items() if value}


@cache
def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {_value(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    return _scalar(value).replace("\x7f", r"\u007f")
