"""Finding AMD's index for an SDK that another index lists only a part of.

PyTorch's pages link to AMD's hosts for what torch needs, and leave out `rocm-sdk-devel`.
"""

from collections.abc import Callable, Sequence
from urllib.parse import urljoin, urlsplit

from packaging.utils import canonicalize_name

from rocmlock.accelerators.presets import PRESETS
from rocmlock.accelerators.stamps import age_order, stamp_of
from rocmlock.index.candidate import Candidate

_CORE = "rocm-sdk-core"


def sdk_index(usable: Callable[[str], Sequence[Candidate]]) -> str | None:
    """Return the address of that index, or None if the target's is AMD's already.

    `usable` returns a package's files for the target.
    """
    listed = [file for file in usable(_CORE) if file.origin == "index" and file.url]
    if not listed:
        return None
    core = max(listed, key=lambda file: age_order(_CORE, file.version))
    folder = urljoin(core.url or "", ".")
    if canonicalize_name(folder.split("/")[-2]) == _CORE:
        folder = urljoin(folder, "..")
    if "pytorch.org/" in folder:
        return _by_version(core)
    return None if urlsplit(folder).netloc == urlsplit(core.source).netloc else folder


def _by_version(core: Candidate) -> str:
    """Return where AMD publishes this SDK, for a page that serves its own copies."""
    stamp = stamp_of(_CORE, core.version)
    if stamp.night:
        return PRESETS["amd-nightly" if stamp.rocm >= (10, 1) else "amd-multi-arch-nightly"].url
    return PRESETS["amd-stable" if stamp.rocm >= (10, 0) else "amd-multi-arch"].url
