"""What a wheel's METADATA says about its licence, as CycloneDX states it."""

import inspect
from email.parser import HeaderParser
from typing import Any

#: A `License` field longer than this is the licence's text rather than its name.
_LONGEST_NAME = 120
_SAYS_NOTHING = ("", "UNKNOWN", "OSI Approved")


def licences_in(headers: str) -> list[dict[str, Any]]:
    """Return the `License-Expression`, or else the `License` field and the classifiers.

    Free text never becomes an SPDX id: "BSD" could be any of several, and the list of ids
    differs between machines.
    """
    fields = HeaderParser().parsestr(headers)
    if expression := " ".join(fields.get("License-Expression", "").split()):
        return [{"expression": expression, "acknowledgement": "declared"}]
    text = inspect.cleandoc(fields.get("License", "")).strip()
    is_name = "\n" not in text and len(text) <= _LONGEST_NAME
    names = [text] if is_name else []
    for classifier in fields.get_all("Classifier", []):
        if classifier.startswith("License ::"):
            names.append(classifier.rpartition("::")[2].strip())
    licences: list[dict[str, Any]] = [
        {"name": name} for name in dict.fromkeys(names) if name not in _SAYS_NOTHING
    ]
    if not is_name:
        licences.append({"name": "License field of METADATA", "text": {"content": text}})
    return [{"license": {**licence, "acknowledgement": "declared"}} for licence in licences]
