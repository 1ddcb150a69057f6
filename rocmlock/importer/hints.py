"""What an image's name, a variable, a command or a pin says about the target."""

import re
from contextlib import suppress

from packaging.version import Version

from rocmlock import urls
from rocmlock.accelerators import gpus, packages
from rocmlock.accelerators.stamps import stamp_of
from rocmlock.importer.result import Confidence, Fact, ImportResult
from rocmlock.index.candidate import Candidate
from rocmlock.project.lines import Line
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


def read_image(result: ImportResult, image: str, place: str) -> None:
    """Record the ROCm version, Python and packages that a base image's name implies."""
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
