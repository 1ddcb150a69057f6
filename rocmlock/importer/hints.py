"""What a file says about its target.

An image's name, a variable, a command or a pin may each imply a setting. `choose_index` then
picks the one ROCm index among the addresses that the file names.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from packaging.version import Version

from rocmlock import urls
from rocmlock.accelerators import gpus, packages, presets
from rocmlock.accelerators.stamps import stamp_of
from rocmlock.errors import UsageError
from rocmlock.importer.result import Confidence, Fact, ImportResult, Install
from rocmlock.index.candidate import Candidate
from rocmlock.project.base_image import BASE_IMAGE
from rocmlock.project.image_reference import Reference
from rocmlock.project.lines import Line
from rocmlock.project.options import Option
from rocmlock.wheel.metadata import exact_pin

_ROCM = r"(\d+(?:\.\d+){1,2})"
_PYTHON = r"(3\.(?:[89]|[1-9]\d))(?!\d)"
#: AMD's images whose torch is a release that repo.radeon.com has, with its companions.
_MADE_OF_RADEONS_WHEELS = re.compile(r"\brocm/pytorch:rocm(6\.4|7\.[0-2])[._].*_release_")
#: Commands that choose the Python which pip installs into. Merely installing one does not.
_CHOOSES_PYTHON = re.compile(
    rf"\S*(?:conda|mamba) .*python=+{_PYTHON}"
    rf"|\S*(?:uv (?:venv|pip install)|virtualenv) .*(?:--python|-p)[ =]\D*{_PYTHON}"
    rf"|\S*(?:uv python pin|pyenv (?:global|local)) {_PYTHON}"
    rf"|\S*(?:python|pip){_PYTHON} (?:-m (?:venv|virtualenv|pip|ensurepip)|install|\S*get-pip)"
    rf"|\S*alternatives --(?:install \S+|set) python3? \S*python{_PYTHON}"
    rf"|ln -\w+ \S*python{_PYTHON} \S*/python3?$"
)

#: The GPUs of a family that a `-dgpu` index leaves out, because they are part of a processor.
_INTEGRATED = ("gfx1033", "gfx1035", "gfx1036", "gfx1103")

_WELL_KNOWN_HOST = re.compile(
    r"https?://([\w.-]+\.)?((pypi|python|pytorch)\.org|(amd|radeon|nvidia)\.com)(/|$)", re.I
)


def read_image(result: ImportResult, image: str, place: str) -> None:
    """Record the ROCm version, Python and packages that a base image's name implies."""
    with suppress(UsageError):
        if image != "scratch" and Reference.parse(image, place):
            result.add_fact(BASE_IMAGE, image, place)
    if rocm := re.search(rf"rocm[-_]?{_ROCM}|^(?:.*/)?rocm/dev[^:]*:{_ROCM}", image, re.I):
        result.add_fact("rocm", rocm[1] or rocm[2], place, Confidence.HINTED)
    if python := re.search(rf"(?:python:|py(?:thon)?_?){_PYTHON}", image):
        result.add_fact("python", python[1], place, Confidence.LIKELY)
    if re.search("pytorch|vllm", image) and not re.search("cuda|nvidia|nvcr", image):
        version = re.search(r"torch[-_]?(?:release[-_])?(\d+\.\d+\.\d+)(?=[-_@]|$)", image)
        result.add_fact("provided", f"torch=={version[1]}" if version else "torch", place)
        result.add_fact("provided", "torchvision", place)
    if _MADE_OF_RADEONS_WHEELS.search(image):
        result.index_of_image = Fact("radeon", place)


def read_variable(result: ImportResult, name: str, value: str, place: str, is_used: bool) -> None:
    """Record what a variable implies. One that no tool reads by itself counts only if `is_used`."""
    name = name.upper()
    if re.search("ARCH|TARGET|GFX", name) and "gfx" in value.lower():
        with suppress(gpus.UnknownGpu):
            confidence = Confidence.CERTAIN if name == "PYTORCH_ROCM_ARCH" else Confidence.LIKELY
            result.add_fact("arch", "+".join(gpus.parse_archs(value)), place, confidence)
    elif name in ("PYENV_VERSION", "UV_PYTHON") and (python := re.match(_PYTHON, value)):
        result.add_fact("python", python[1], place, Confidence.LIKELY)
    elif is_used and re.fullmatch(r"ROCM(_VER(SION)?)?", name) and re.fullmatch(_ROCM, value):
        result.add_fact("rocm", value, place, Confidence.HINTED)
    elif name == "CMAKE_ARGS":
        result.notes.append(
            f"CMAKE_ARGS is set at {place}; a package that needs it needs a [[build]] entry too"
        )


def read_command(result: ImportResult, command: str, place: str) -> None:
    """Record the Python that a command chooses, or the ROCm release that it downloads."""
    if python := _CHOOSES_PYTHON.match(command.removeprefix("sudo ")):
        result.add_fact("python", next(filter(None, python.groups())), place)
    if rocm := re.search(rf"/(?:rocm/apt|amdgpu-install)/{_ROCM}\b", command):
        result.add_fact("rocm", rocm[1], place, Confidence.HINTED)


def read_requirement(result: ImportResult, line: Line) -> None:
    """Record the Python, ROCm version and archs that a requirement implies."""
    root, place = line.root, line.root.place
    if (wheel := _wheel_of(line)) and not root.requirement.marker:
        for tag in wheel.tags:
            if python := re.fullmatch(r"cp3(\d+)", tag.abi):
                result.add_fact("python", f"3.{python[1]}", place)
    if (version := version_of(line)) and packages.is_rocm_only(root.name):
        stamp = stamp_of(root.name, version)
        if stamp.rocm:
            rocm = stamp.rocm[:2] if stamp.night and stamp.build else stamp.rocm
            result.add_fact("rocm", ".".join(map(str, rocm)), place, Confidence.LIKELY)
    if archs := re.findall(f"device-({gpus.ARCH})", " ".join(sorted(root.requirement.extras))):
        result.add_fact("arch", "+".join(archs), place)


def version_of(line: Line) -> Version | None:
    """Return the one version that a requirement allows, be it by a pin or a wheel's name."""
    wheel = _wheel_of(line)
    return wheel.version if wheel else exact_pin(line.root.requirement)


def is_rocm_build(line: Line) -> bool:
    """Return whether a requirement pins a version that only a ROCm index can have."""
    name, version = line.root.name, version_of(line)
    return bool(version and packages.is_rocm_only(name) and stamp_of(name, version).rocm)


def _wheel_of(line: Line) -> Candidate | None:
    if not line.located or line.located.layout != "file":
        return None
    return Candidate.parse(urls.last_part(line.located.where), "")


@dataclass(frozen=True)
class Pin:
    """The version of a package that only a ROCm index has."""

    name: str
    version: Version
    place: str


@dataclass(frozen=True, kw_only=True)
class IndexChoice:
    """The ROCm index's address, if one could be chosen."""

    url: str | None = None
    #: The file means some index, so the default would be a guess.
    is_in_doubt: bool = False
    #: What the file may mean in that case, as values for --index.
    candidates: tuple[str, ...] = ()
    #: The install that asks for torch names a ROCm index, so the base image's torch is not meant.
    is_for_torch: bool = False


def address_of(option: Option) -> str:
    """Return an option's address in the form that is compared and stored."""
    return presets.whole_index(urls.public(option.value)).rstrip("/")


def is_rocm_index(option: Option) -> bool:
    """Return whether an address looks as if it serves ROCm builds."""
    return urls.is_web(option.value) and bool(re.search("rocm|gfx", address_of(option), re.I))


def is_custom_index(option: Option) -> bool:
    """Return whether an address is neither PyPI's nor a GPU vendor's, so that it may be private."""
    return not _WELL_KNOWN_HOST.match(address_of(option))


def is_general_index(option: Option) -> bool:
    """Return whether an address looks like PyPI or a copy of it."""
    return not is_rocm_index(option) and bool(re.search("pypi|mirror", address_of(option), re.I))


def choose_index(result: ImportResult, rocm: str | None) -> IndexChoice:
    """Record the ROCm index with what it implies, and report each other address.

    The pins decide, then the install that brought torch, then the ROCm version that was given.
    """
    pins = list(_pins(result))
    options = [option for install in result.installs for option in install.index_options]
    named = [option for option in options if is_rocm_index(option)]
    named = named or [*_wheel_folders(result)] or _indexes_of_rocm_builds(result)
    torch_install = _torch_install(result)
    candidates = [o for o in named if all(_may_serve(address_of(o), p) for p in pins)] or named
    if torch_install:
        candidates = [o for o in candidates if o in torch_install.index_options] or candidates
    if rocm:
        candidates = [o for o in candidates if presets.version_in(o.value) == rocm] or candidates
    addresses = set(map(address_of, candidates))
    url = addresses.pop() if len(addresses) == 1 else None
    for option in options:
        _report(result, option, url, is_rocm=option in named)
    if url:
        _record(result, candidates[-1], pins)
    if named:
        is_for_torch = torch_install is not None and any(
            option in torch_install.index_options for option in named
        )
        return IndexChoice(
            url=url, is_in_doubt=not url, candidates=_offers(candidates), is_for_torch=is_for_torch
        )
    if _record_index_of_pins(result, pins):
        return IndexChoice()
    is_elsewhere = torch_install is not None and (
        torch_install.may_have_other_index
        or not all(map(is_general_index, torch_install.index_options))
    )
    # A stamp that is not PyTorch's belongs to one of several AMD indexes.
    is_stamped = any(stamp_of(pin.name, pin.version).rocm for pin in pins)
    others = filter(_may_have_rocm_builds, torch_install.index_options if torch_install else ())
    return IndexChoice(is_in_doubt=is_elsewhere or is_stamped, candidates=_offers(others))


def _offers(options: Iterable[Option]) -> tuple[str, ...]:
    """Return these addresses as --index takes them."""
    addresses = [urls.public(o.value) for o in options if o.option != "--find-links"]
    return tuple(dict.fromkeys(presets.preset_of(url) or url for url in addresses))


def _may_have_rocm_builds(option: Option) -> bool:
    """Return whether an address is on a host that is neither well known nor named for PyPI."""
    host = re.match(r"https?://([^/]+)", address_of(option), re.I)
    return bool(host and is_custom_index(option) and not re.search("pypi|mirror", host[1], re.I))


def _indexes_of_rocm_builds(result: ImportResult) -> list[Option]:
    """Return the addresses, whatever they look like, that a pinned ROCm build is asked of."""
    options = [
        option
        for entry in result.entries
        if not entry.line.located and is_rocm_build(entry.line)
        for option in filter(_may_have_rocm_builds, entry.install.index_options)
    ]
    return [option for option in options if not is_general_index(option)] or options


def _pins(result: ImportResult) -> Iterator[Pin]:
    for line in [*(entry.line for entry in result.entries), *result.declared]:
        if packages.is_rocm_only(line.root.name) and (version := version_of(line)):
            yield Pin(line.root.name, version, line.root.place)


def _wheel_folders(result: ImportResult) -> Iterator[Option]:
    """Yield the known indexes that wheels are taken from by address."""
    for entry in result.entries:
        folder = entry.line.located.where.rpartition("/")[0] if entry.line.located else ""
        for index in filter(presets.preset_of, (folder, folder.rpartition("/")[0])):
            yield Option("--index-url", index, entry.place)


def _torch_install(result: ImportResult) -> Install | None:
    """Return the install whose torch stays or, without torch, that of another ROCm package."""
    entries = [e for e in result.entries if packages.is_rocm_only(e.name) and not e.is_constraint]
    install = None
    for entry in [e for e in entries if e.name == packages.TORCH] or entries:
        replaces = entry.install.upgrades or version_of(entry.line)
        if install is None or (replaces and entry.install.index_options):
            install = entry.install
    return install


def _may_serve(url: str, pin: Pin) -> bool:
    """Return whether an index can have a pinned version, to judge by its address."""
    stamp, rocm = stamp_of(pin.name, pin.version), presets.version_in(url)
    if rocm and not stamp.fits(rocm, exactly=not packages.is_sdk(pin.name)):
        return False
    preset = presets.preset_of(url) or ""
    if not preset or pin.name not in packages.FRAMEWORKS:
        return True
    is_pytorchs = preset.startswith("pytorch")
    if stamp.rocm and stamp.night and is_pytorchs == bool(stamp.build):
        return False
    if stamp.rocm and is_pytorchs == (".git" in str(pin.version)) and not preset.startswith("amd"):
        return False
    return ("nightl" in url) == bool(stamp.night)


def _report(result: ImportResult, option: Option, chosen: str | None, *, is_rocm: bool) -> None:
    url = urls.public(option.value)
    if is_rocm and not chosen:
        why = f"{url} is one of several ROCm indexes, and no pin tells which is meant"
    elif address_of(option) != chosen and is_custom_index(option):
        return  # it stays with the requirements
    elif not is_rocm:
        why = f"{url} is not a ROCm index; see the `pypi` and `sources` keys"
    elif address_of(option) != chosen:
        why = f"{url} is a second ROCm index; see the `sources` key"
    elif url != option.value:
        why = f"the login in {url} was left out; put it in ~/.netrc"
    else:
        return
    result.skip(why, option.place)


def _record(result: ImportResult, option: Option, pins: list[Pin]) -> None:
    """Record an index, and the ROCm version and archs that its address implies."""
    url, place = urls.public(option.value), option.place
    preset = presets.preset_of(url)
    key = "find-links" if option.option == "--find-links" and not preset else "index"
    result.add_fact(key, preset or url, place)
    family = presets.family_in(url)
    if rocm := presets.version_in(url):
        fits = all(stamp_of(pin.name, pin.version).fits(rocm, exactly=False) for pin in pins)
        result.add_fact("rocm", rocm, place, Confidence.CERTAIN if fits else Confidence.HINTED)
    elif family or (preset or "").startswith("amd"):
        # These wheels bring their own ROCm, so the base image's says nothing about them.
        facts = result.facts.get("rocm", [])
        result.facts["rocm"] = [fact for fact in facts if fact.confidence > Confidence.HINTED]
    if family and (archs := _archs_of(family)):
        facts = result.facts.get("arch", [])
        result.facts["arch"] = [fact for fact in facts if {*fact.value.split("+")} <= {*archs}]
        result.add_fact("arch", "+".join(archs), place, Confidence.HINTED)


def _archs_of(family: str) -> list[str]:
    archs = gpus.archs_of_family(family) or re.findall(gpus.ARCH, family)
    return [arch for arch in archs if not (family.endswith("-dgpu") and arch in _INTEGRATED)]


def _record_index_of_pins(result: ImportResult, pins: list[Pin]) -> bool:
    """Record PyTorch's index if a pin has its stamp, and return whether one has."""
    for pin in pins:
        stamp = stamp_of(pin.name, pin.version)
        if re.fullmatch(r"rocm[\d.]+", pin.version.local or "") and stamp.rocm:
            # From ROCm 7 on, a release with three numbers in its stamp may be AMD's.
            if not stamp.build or stamp.rocm[0] < 7:
                preset = presets.DEFAULT if stamp.night else "pytorch-stable"
                result.add_fact("index", preset, pin.place)
                return True
    return False
