"""The Dockerfile lines that install a lock. They name nothing that changes when it is bumped."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from rocmlock.docker.emit import steps
from rocmlock.docker.emit.style import Style

BEGIN = "# rocmlock:begin"
END = "# rocmlock:end"
# PIP_BUILD_CONSTRAINT is left out: while it is set, pip refuses `--no-build-isolation`.
_CONSTRAINT_VARIABLES = ("PIP_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT")


def layered_lines(target: str, style: Style) -> list[str]:
    """Return the block for a target, markers included."""
    return _block(target, style, steps.in_layers(_folder(target, style), style))


def one_step_lines(target: str, style: Style) -> list[str]:
    """Return the block for a lock without layers. It installs any later lock too."""
    return _block(target, style, steps.in_one_step(_folder(target, style), style))


def first_release_lines(target: str, style: Style) -> list[str]:
    """Return the block as the first release wrote it, which `--check` still accepts."""
    install = steps.in_one_step(_folder(target, style), style, first_release=True)
    variables = "PIP_CONSTRAINT", "UV_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "UV_BUILD_CONSTRAINT"
    return _block(target, replace(style, folders=()), install, variables)


def _folder(target: str, style: Style) -> str:
    return "locks/${ROCMLOCK_TARGET}" if style.matrix else f"locks/{target}"


def _block(
    target: str, style: Style, install: list[str], variables: Sequence[str] = _CONSTRAINT_VARIABLES
) -> list[str]:
    lines = [BEGIN, *_how_to_build(target, style)]
    if style.matrix:
        lines.append(f"ARG ROCMLOCK_TARGET={target}")
    if style.mirror_url:
        lines.append(f"ARG ROCMLOCK_MIRROR_URL={style.mirror_url.rstrip('/')}")
    lines += install
    if style.constraints:
        settings = [f"{name}={steps.LOCK}/constraints.txt" for name in variables]
        lines += ("ENV " + " \\\n    ".join(settings)).splitlines()
    if style.folders:
        uv = 'uv pip install --python "$(command -v python3)"'  # --system would skip a venv
        pip = "python3 -m pip install" if style.installer == "pip" else uv
        lines.append("# These lines install no folder. Further down, COPY the project and add:")
        lines.append(f"#   RUN {pip} --no-deps {shlex.join(style.folders)}")
    return [*lines, END]


def _how_to_build(target: str, style: Style) -> list[str]:
    options = []
    if style.matrix:
        options.append(f"--build-arg ROCMLOCK_TARGET={target}")
    if style.netrc:
        options.append("--secret id=netrc,src=$HOME/.netrc")
    if not style.mirror_url:
        options.append(f"--build-context {steps.CONTEXT}=.rocmlock/{target}/wheels")
    fetch = [] if style.mirror_url else [f"#   rocmlock fetch {target}"]
    build = " ".join(["#   docker build", *options, "."])
    return ["# Written by `rocmlock dockerfile`. Build with:", *fetch, build]
