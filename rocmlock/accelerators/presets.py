"""The ROCm indexes that have a name."""

import re

import msgspec

from rocmlock.accelerators import gpus


class Preset(msgspec.Struct, frozen=True):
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

_RELEASES = "https://download.pytorch.org/whl/"
#: AMD's index redirects each project to a part such as `core` or `pytorch`. None is whole alone.
_PART_OF_AMDS = re.compile(r"(?<=\.repo\.amd\.com/rocm/)\w+/(?=whl-next/?$)")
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


def family_in(url: str) -> str | None:
    """Return the GPU family that an address names, as in `…/v2/gfx110X-all/`."""
    match = re.search(r"/(gfx[\w-]+)", url)
    return match[1] if match else None


def whole_index(url: str) -> str:
    """Return the index that an address is known to be a part of, or else the address."""
    whole = _PART_OF_AMDS.sub("", url)
    return whole if any(p.url == whole.rstrip("/") + "/" for p in PRESETS.values()) else url


def preset_of(url: str) -> str | None:
    """Return the name of the preset that expands to this address, or holds it as a part.

    No preset leads to a family's former name, such as `gfx110X-dgpu`.
    """
    url, named = whole_index(url), family_in(url) or ""
    family = gpus.family_of(next(iter(gpus.archs_of_family(named)), named.partition("-")[0]))
    for name, preset in PRESETS.items():
        if expand(preset.url, version_in(url) or "{rocm}", family) == url.rstrip("/") + "/":
            return name
    return None


def successor_of(url: str) -> str | None:
    """Return the preset that gets the builds which used to go to this address."""
    for preset in PRESETS.values():
        if preset.successor and url.startswith(preset.url.partition("{")[0]):
            return preset.successor
    return None


def index_beside(index: str, folder: str) -> str | None:
    """Return where the builds like `cpu` or `cu130` are that go with a ROCm preset or address."""
    name = index.lower() if "/" not in index else preset_of(index)
    address = PRESETS[name].url if name in PRESETS else index
    beside, count = re.subn(r"/rocm(\{rocm\}|\d+(\.\d+){1,2})(?=/|$)", f"/{folder}", address)
    if count:
        return beside
    return f"{_RELEASES}{folder}/" if name in PRESETS else None
