"""Which ROCm versions PyTorch has nightlies for, so that `init` can offer them."""

import re
import threading
from contextlib import suppress
from datetime import date

from rocmlock.accelerators import packages, presets
from rocmlock.accelerators.stamps import release, stamp_of
from rocmlock.errors import Error
from rocmlock.index.index import Index
from rocmlock.index.source import Source
from rocmlock.operations.status import FROZEN_AFTER
from rocmlock.threads import gather

#: Nobody should wait longer for a hint.
_PATIENCE_SECONDS = 5
#: The channel also lists every version that it has ever had.
_MOST_ASKED = 5


def versions_with_nightlies(index: Index) -> list[str]:
    """Return those that still get builds, oldest first, or none if there is no network."""
    found: list[str] = []

    def ask() -> None:
        with suppress(Error):
            found.extend(_current_versions(index))

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_PATIENCE_SECONDS)
    return list(found)


def _current_versions(index: Index) -> list[str]:
    template = presets.PRESETS[presets.DEFAULT].url
    names = index.names_at(template.partition("rocm{rocm}")[0])
    listed = (presets.version_in(f"/{name}") for name in names if re.match("rocm", name))
    versions = sorted(set(filter(None, listed)), key=release)[-_MOST_ASKED:]

    def last_night(version: str) -> date | None:
        url = presets.expand(template, version, "")
        files = index.files(Source(label=url, url=url), packages.TORCH)
        return max(filter(None, (stamp_of(f.name, f.version).night for f in files)), default=None)

    nights = {
        v: night for v, night in zip(versions, gather(last_night, versions), strict=True) if night
    }
    return [v for v, night in nights.items() if max(nights.values()) - night <= FROZEN_AFTER]
