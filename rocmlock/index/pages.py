"""Links on simple-index pages and flat listings."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from mousebender import simple

from rocmlock import urls
from rocmlock.errors import Error
from rocmlock.index.candidate import Candidate

ACCEPT_HTML = "application/vnd.pypi.simple.v1+html; q=0.1, text/html; q=0.01"
ACCEPT = f"{simple.ACCEPT_JSON_V1}, {ACCEPT_HTML}"

_BASE = re.compile(r"""<base\s[^>]*href=["']([^"']+)""", re.I)
# mousebender raises on a fragment that is not a hash, such as `#top`.
_PLAIN_FRAGMENT = re.compile(r"""(href=["'][^"'#]*)#[^"'=]*(?=["'])""", re.I)

#: Resolves a link against the address of its page, as `urljoin` does.
Join = Callable[[str, str], str]


def parse_links(
    body: bytes, content_type: str, url: str, source: str, join: Join
) -> list[Candidate]:
    """Parse an HTML or JSON index page into its wheels and sdists.

    `url` is the page's address after redirects. Files with an unsafe name are left out.
    """
    text = body.decode("utf-8-sig", "replace")
    try:
        if "json" in content_type:
            entries = json.loads(text)["files"]
        else:
            if base := _BASE.search(text):
                url = join(url, base[1])
            html = _PLAIN_FRAGMENT.sub(r"\1", text)
            entries = simple.from_project_details_html(html, "")["files"]
        return list(_links(entries, url, source, join))
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        simple.UnsupportedAPIVersion,
    ) as why:
        raise Error(
            f"{urls.public(url)} is not a readable index page: {why}",
            hint="check the address, and that no proxy answers in its place",
        ) from None


def _links(entries: list[Any], page: str, source: str, join: Join) -> Iterator[Candidate]:
    for entry in entries:
        if not (candidate := Candidate.parse(entry["filename"], source)):
            continue
        url = join(page, entry["url"]).partition("#")[0]
        if urls.is_web(page) and not urls.is_web(url):
            continue  # a remote page may not point into this machine
        sidecar = entry.get("core-metadata") or entry.get("dist-info-metadata")
        size, python = entry.get("size"), entry.get("requires-python")
        yield replace(
            candidate,
            url=url,
            sha256=_sha256(entry.get("hashes")),
            size=size if isinstance(size, int) else None,
            requires_python=python if isinstance(python, str) else None,
            yanked=bool(entry.get("yanked")),
            has_sidecar=bool(sidecar),
            sidecar_sha256=_sha256(sidecar),
        )


def _sha256(hashes: object) -> str | None:
    digest = str(hashes.get("sha256")).lower() if isinstance(hashes, dict) else ""
    return digest if re.fullmatch(r"[0-9a-f]{64}", digest) else None


def parse_names(body: bytes) -> list[str]:
    """Parse an index's root page into the names that it lists."""
    page = simple.from_project_index_html(body.decode("utf-8", "replace"))
    return [project["name"].strip().rstrip("/") for project in page["projects"]]
