"""The ROCm indexes that have a name."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    """An index's address, in which `{rocm}` and `{family}` stand for the target's."""

    url: str
    flat: bool = False
    #: The preset that gets the builds, now that this one has stopped.
    successor: str | None = None


DEFAULT = "pytorch-nightly"
NONE = "none"

PRESETS = {
    "pytorch-nightly": Preset("https://download.pytorch.org/whl/nightly/rocm{rocm}/"),
    "pytorch-test": Preset("https://download.pytorch.org/whl/test/rocm{rocm}/"),
    "pytorch-stable": Preset("https://download.pytorch.org/whl/rocm{rocm}/"),
    "amd-nightly": Preset("https://nightly.repo.amd.com/rocm/whl-next/"),
    "amd-stable": Preset("https://stable.repo.amd.com/rocm/whl-next/"),
    "amd-multi-arch": Preset("https://repo.amd.com/rocm/whl-multi-arch/"),
    "amd-family": Preset("https://rocm.nightlies.amd.com/v2/{family}/", successor="amd-nightly"),
    "amd-family-stable": Preset("https://repo.amd.com/rocm/whl/{family}/"),
    "amd-multi-arch-nightly": Preset(
        "https://rocm.nightlies.amd.com/whl-multi-arch/", successor="amd-nightly"
    ),
    "vllm": Preset("https://wheels.vllm.ai/rocm/"),
    "radeon": Preset("https://repo.radeon.com/rocm/manylinux/rocm-rel-{rocm}/", flat=True),
}

_VERSIONED_FOLDER = re.compile(r"/rocm(?:-rel-)?(\d+(?:\.\d+){1,2})(?=/|$)")


def expand(template: str, rocm: str, family: str) -> str:
    """Fill in an address for a target."""
    # Folders are called 7.2 and 6.2.4, never 7.2.0.
    folder = re.sub(r"^(\d+\.\d+)\.0$", r"\1", rocm)
    return template.replace("{rocm}", folder).replace("{family}", family)


def version_in(url: str) -> str | None:
    """Return the ROCm version that an address names, as in `…/rocm6.2/` or `…/rocm-rel-7.2/`."""
    match = _VERSIONED_FOLDER.search(url)
    return match[1] if match else None


def channel_of(url: str) -> str | None:
    """Return the page that lists a versioned index beside its siblings."""
    match = _VERSIONED_FOLDER.search(url)
    return url[: match.start() + 1] if match else None


def preset_of(url: str) -> str | None:
    """Return the name of the preset that has this address, for some target."""
    for name, preset in PRESETS.items():
        pattern = re.sub(r"\\\{\w+\\\}", "[^/]+", re.escape(preset.url))
        if re.fullmatch(pattern, url.rstrip("/") + "/"):
            return name
    return None
