"""What a command in an environment gets: its variables, a pip, constraints, scripts that work."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path

from rocmlock import disk
from rocmlock.environment import pip_conf
from rocmlock.lockfile import formats
from rocmlock.lockfile.lock import Lock
from rocmlock.logins import without_logins
from rocmlock.project.templates import AIM_ELSEWHERE

#: The folder in an environment that holds the constraints and the link to pip.
SUPPORT = "rocmlock-run"
# PIP_BUILD_CONSTRAINT is absent because pip then refuses `--no-build-isolation`.
_CONSTRAINTS = {
    "PIP_CONSTRAINT": "constraints.txt",
    "UV_CONSTRAINT": "constraints.txt",
    "UV_BUILD_CONSTRAINT": "build-constraints.txt",
}
_FOR_PIP_CONF = "pip-constraints.txt"
_PIP_PTH = "rocmlock-pip.pth"
_PIP_SCRIPT = b"""import runpy
runpy.run_module("pip", run_name="__main__", alter_sys=True)
"""
#: Starts a script with the Python beside it. sh runs the second line; to Python it is a string.
_RELOCATABLE_HEADER = b"""#!/bin/sh
'''exec' "$(dirname -- "$(realpath -- "$0")")/python" "$0" "$@"
' '''
"""
# Installers use the second form for a path that is long or has spaces.
_ABSOLUTE_HEADER = re.compile(
    rb"#!(/.*)/bin/python[\d.t]*\n"
    rb"|#!/bin/sh\n'''exec' [\"']?(/.*)/bin/python[\d.t]*[\"']? \"\$0\" \"\$@\"\n' '''\n"
)


def variables(venv: Path, environ: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Return variables as `activate` leaves them, with `env`, and pip and uv held to the lock."""
    result = {name: value for name, value in environ.items() if name not in AIM_ELSEWHERE}
    result |= env
    result["VIRTUAL_ENV"] = str(venv)
    result["PATH"] = os.pathsep.join([str(venv / "bin"), result.get("PATH", os.defpath)])
    for variable, name in _CONSTRAINTS.items():
        file = venv.absolute() / SUPPORT / name
        # The constraints of an enclosing `run` are those of another environment.
        given = result.pop(variable, "").split()
        values = [value for value in given if not value.endswith(f"/{SUPPORT}/{name}")]
        if file.exists():
            if variable == "PIP_CONSTRAINT" and not values:  # it hides those of every pip.conf
                ours = file.with_name(_FOR_PIP_CONF)
                values = pip_conf.users_constraints(venv / "pip.conf", ours, environ)
            values.append(file.as_uri())  # both tools split at spaces, and an address has none
        if values:
            result[variable] = " ".join(values)
    return result


def write_constraints(venv: Path, lock: Lock) -> None:
    """Write constraints against every change that the next sync would undo."""
    pins = dict.fromkeys((*lock.barred, *lock.remove), "0+barred")
    pins |= lock.inputs.provided_pins | {wheel.name: wheel.version for wheel in lock.wheels}
    for folder in lock.folders:
        pins.pop(folder.name, None)
    lines = "".join(f"{name}=={pins[name]}\n" for name in sorted(pins))
    # A build may need another setuptools or numpy than the locked one, but not another torch.
    for_builds = formats.constraints(lock)
    (venv / SUPPORT).mkdir(exist_ok=True)
    for name, text in ("constraints.txt", lines), ("build-constraints.txt", for_builds):
        if "==" in text:
            _write(venv / SUPPORT / name, text.encode())
        else:  # uv warns of a file without a requirement
            (venv / SUPPORT / name).unlink(missing_ok=True)


def configure_pip(venv: Path, lock: Lock, environ: Mapping[str, str]) -> None:
    """Have the environment's pip.conf name the lock's constraints, and those that it would hide."""
    settings, file = venv / "pip.conf", venv.absolute() / SUPPORT / _FOR_PIP_CONF
    if settings.is_symlink():
        return  # the file is another's too
    pins = formats.constraints(lock)
    hidden = pip_conf.hidden_constraints(settings, file, environ)
    _write(file, "".join([pins, *map(_constraint_line, hidden)]).encode())
    old = settings.read_text("utf-8", "surrogateescape") if settings.exists() else ""
    if (new := pip_conf.with_constraint(old, file, is_wanted="==" in pins)) != old:
        disk.write_atomically(settings, new.encode("utf-8", "surrogateescape"), durable=False)


def _constraint_line(place: str) -> str:
    """Return the line that names a constraints file, unless its address may hold a secret."""
    if (public := without_logins(place).partition("?")[0]) != place:
        return f"# {public} counts only under `rocmlock run`, since its address is not stored\n"
    return f"-c {shlex.quote(place)}\n"


def offer_pip(venv: Path, site: Path) -> None:
    """Make `pip` and `python -m pip` work in an environment that has no pip.

    It is rocmlock's own, at the end of `sys.path`. No RECORD names it, so no installer changes
    it, and a pip that is installed later takes its place.
    """
    own = find_spec("pip")
    if (site / "pip").exists() or not own or not own.origin:
        return
    link, package = venv / SUPPORT / "pip", Path(own.origin).parent
    if not link.exists():  # one that works stays, since a running job may be using it
        link.unlink(missing_ok=True)
        link.symlink_to(package)
    _write(site / _PIP_PTH, f"../../../{SUPPORT}\n".encode())
    for name in ("pip", "pip3", _versioned_pip(site)):
        script = venv / "bin" / name
        if not script.exists():
            with disk.draft_of(script) as draft:
                draft.write_bytes(_RELOCATABLE_HEADER + _PIP_SCRIPT)
                draft.chmod(0o755)
                draft.replace(script)


def withdraw_pip(venv: Path, site: Path) -> None:
    """Undo `offer_pip` for a site-packages that is no longer in use."""
    (site / _PIP_PTH).unlink(missing_ok=True)
    script = venv / "bin" / _versioned_pip(site)
    if script.is_file() and script.read_bytes() == _RELOCATABLE_HEADER + _PIP_SCRIPT:
        script.unlink()


def _versioned_pip(site: Path) -> str:
    return site.parent.name.replace("python", "pip").removesuffix("t")


def _write(path: Path, data: bytes) -> None:
    if not path.exists() or path.read_bytes() != data:
        disk.write_atomically(path, data, durable=False)


def relocate_scripts(venv: Path, needs_mending: Callable[[Path, Path], bool]) -> list[str]:
    """Mend the scripts that name the Python of a place that `venv` was moved or copied from.

    `needs_mending` is given each script that names an environment, and that environment. Returns
    the names of those that were mended.
    """
    mended = []
    for script in (venv / "bin").iterdir():
        if script.is_symlink() or not script.is_file() or not os.access(script, os.R_OK):
            continue
        with script.open("rb") as file:
            header = _ABSOLUTE_HEADER.match(file.read(4096))
        if header and needs_mending(script, Path(os.fsdecode(header[1] or header[2]))):
            body = script.read_bytes()[header.end() :]
            disk.write_atomically(script, _RELOCATABLE_HEADER + body, durable=False)
            mended.append(script.name)
    return mended
