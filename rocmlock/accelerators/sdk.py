"""AMD's SDK: the `rocm` package whose extras select its wheels for a GPU, and its indexes."""

import re
from collections.abc import Callable, Collection, Sequence
from urllib.parse import urljoin, urlsplit

from packaging.utils import canonicalize_name

from rocmlock.accelerators.presets import PRESETS
from rocmlock.accelerators.stamps import age_order, stamp_of
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import Source

_CORE = "rocm-sdk-core"
FAMILY_VARIABLE = "ROCM_SDK_TARGET_FAMILY"
_EXTRA = re.compile(r"""^Requires-Dist: *([\w.-]+).*extra *== *["']([\w-]+)["'].*\n""", re.M)


def family(index: Source | None, archs: Sequence[str]) -> str:
    """Return the value of FAMILY_VARIABLE. Without it, the build probes this machine's GPUs."""
    return (index and index.family) or archs[0]


def narrow(metadata: str, archs: Collection[str]) -> str:
    """Edit METADATA so that `device-all` means these archs. With none, leave it whole.

    Only leaving the other device wheels out of the lock would install, but the next
    `pip install` of anything that needs torch would then go looking for them.
    """
    extras = {f"device-{arch}" for arch in archs}
    kept = {name for name, extra in _EXTRA.findall(metadata) if extra in extras}

    def edit(line: re.Match[str]) -> str:
        return "" if archs and line[2] == "device-all" and line[1] not in kept else line[0]

    return _EXTRA.sub(edit, metadata)


def predict(pkg_info: str, family: str, archs: Collection[str]) -> str:
    """Return the METADATA that a build should have, so that resolving need not run one."""

    def edit(line: re.Match[str]) -> str:
        if line[2] not in ("device", "libraries"):
            return line[0]
        return re.sub(r"(?<=-)gfx[\w-]+", family, line[0], count=1)

    return narrow(_EXTRA.sub(edit, pkg_info), archs)


def sdk_index(usable: Callable[[str], Sequence[Candidate]]) -> str | None:
    """Return the address of AMD's index for an SDK, or None if the target's is AMD's already.

    PyTorch's pages link to AMD's hosts for what torch needs, and leave out `rocm-sdk-devel`.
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
