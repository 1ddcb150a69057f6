"""What makes the wheels' layers an environment: the last layer, and the image's configuration."""

import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from rocmlock.image.layer_stream import Entry
from rocmlock.image.manifest import Image, decode
from rocmlock.image.places import (
    BUILD_TOOLS,
    CONSTRAINTS,
    LOCK,
    VENV,
    VENV_PYTHON,
    minor_of,
    site_packages,
)
from rocmlock.lockfile import folder, formats
from rocmlock.lockfile.lock import Lock
from rocmlock.project.templates import AIM_ELSEWHERE, env_values

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PIP_SCRIPT = f"""#!{VENV_PYTHON}
import runpy
runpy.run_module("pip", run_name="__main__", alter_sys=True)
""".encode()
#: In the venv, the folder with a link to the Python's own pip.
_BORROWED = "rocmlock-run"
#: What starts the history entry of each of our layers.
MAKER = "rocmlock: "


class VenvPython(msgspec.Struct, frozen=True):
    """The Python in the image that the venv is made from."""

    program: str
    #: Its own pip, as a package's folder or as a wheel.
    pip: str | None

    @classmethod
    def among(cls, paths: Collection[str], program: str, python: str) -> "VenvPython":
        """Describe the program of a Python like 3.13t, given the paths of the files around it."""
        prefix = program.rpartition("/bin/")[0]
        library = rf"{re.escape(prefix)}/lib(64)?/python({re.escape(minor_of(python))}|3)"
        patterns = (
            rf"(?P<pip>{library}/(site|dist)-packages/pip)/__main__\.py",
            rf"(?P<pip>({library}/ensurepip/_bundled|/usr/share/python[\d.]*-wheels)/pip-.*\.whl)",
        )
        matches = (re.fullmatch(pattern, path) for pattern in patterns for path in paths)
        return cls(program, next((match["pip"] for match in matches if match), None))


def last_layer(lock: Lock, python: VenvPython, *, has_pip: bool) -> Iterator[Entry]:
    """Yield the lock's folder, and the venv's own files. `has_pip` says that a wheel brings pip."""
    for name, text in sorted(folder.contents(lock).items()):
        yield Entry.of(f"{LOCK}/{name}", text.encode())
    version = minor_of(lock.inputs.python).removesuffix("t")
    home = posixpath.dirname(python.program)
    settings = f"home = {home}\ninclude-system-site-packages = false\nversion = {version}\n"
    yield Entry.of(f"{VENV}/pyvenv.cfg", settings.encode())
    yield Entry(VENV_PYTHON, link=python.program)
    for name in ("python3", f"python{version}"):
        yield Entry(f"{VENV}/bin/{name}", link="python")
    yield Entry(f"{VENV}/lib64", link="lib")
    if python.pip and not has_pip:
        # It comes last on `sys.path`, so a pip that is installed later takes its place.
        is_wheel = python.pip.endswith(".whl")
        if not is_wheel:
            yield Entry(f"{VENV}/{_BORROWED}/pip", link=python.pip)
        line = f"{python.pip if is_wheel else f'{VENV}/{_BORROWED}'}\n".encode()
        yield Entry.of(f"{site_packages(lock.inputs.python)}/rocmlock-pip.pth", line)
        for name in ("pip", "pip3", f"pip{version}"):
            yield Entry.of(f"{VENV}/bin/{name}", _PIP_SCRIPT, is_executable=True)


def variables(base: Image, lock: Lock, env: Mapping[str, str]) -> dict[str, str]:
    """Return the image's variables: the base's, the `env` setting, and those of the venv."""
    found = {name: value for name, value in base.environ.items() if name not in AIM_ELSEWHERE}
    if lock.folders:
        for name, separator in (("PIP_FIND_LINKS", " "), ("UV_FIND_LINKS", ",")):
            found[name] = separator.join(filter(None, (BUILD_TOOLS, found.get(name))))
    found |= env_values(env, VENV, site_packages(lock.inputs.python))
    search_path = f"{VENV}/bin:{found.get('PATH', DEFAULT_PATH)}"
    return found | {"PATH": search_path, "VIRTUAL_ENV": VENV, **CONSTRAINTS}


def configuration(
    base: Image, lock: Lock, environ: Mapping[str, str], layers: Sequence[tuple[str, str]]
) -> bytes:
    """Return the base's configuration with further layers, each given by its label and diff_id.

    It holds no time but the lock's night, so that the same lock gives the same image.
    """
    config = decode(base.config, dict[str, Any], "the base image")
    created = f"{lock.night}T00:00:00Z" if lock.night else base.created or "1980-01-02T00:00:00Z"
    labels = {
        "org.opencontainers.image.base.digest": base.digest,
        "rocmlock.target": lock.target,
        "rocmlock.lock": formats.id_of(lock),
        **({"rocmlock.night": str(lock.night)} if lock.night else {}),
    }
    run = config["config"] = config.get("config") or {}
    run["Env"] = [f"{name}={value}" for name, value in environ.items()]
    run["Labels"] = (run.get("Labels") or {}) | labels
    history = config.get("history") or [{"created": created} for _ in base.layers]
    added = [{"created": created, "created_by": MAKER + label} for label, _ in layers]
    config |= {"created": created, "history": [*history, *added]}
    config["rootfs"]["diff_ids"] = [*base.diff_ids, *(diff_id for _, diff_id in layers)]
    return msgspec.json.encode(config)
