"""The settings `venv` and `env`, whose texts have names in braces that are filled in later."""

import re
from collections.abc import Mapping
from pathlib import Path

from rocmlock import urls
from rocmlock.errors import suggest
from rocmlock.project.document import Table
from rocmlock.project.values import expand, invalid, unset_variable

DEFAULT_VENV = ".rocmlock/{target}/venv"
_PLACEHOLDER = re.compile(r"(?<!\$)\{([\w-]*)\}")
_SHORT_ID = 8
#: These would turn Python, pip or uv away from an environment, so it does not inherit them.
AIM_ELSEWHERE = {
    "PYTHONHOME",
    "PIP_PREFIX",
    "PIP_PYTHON",
    "PIP_ROOT",
    "PIP_TARGET",
    "PIP_USER",
    "UV_PYTHON",
    "UV_SYSTEM_PYTHON",
    "UV_TORCH_BACKEND",
}
_OWN_VARIABLES = ("VIRTUAL_ENV", "PIP_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT")


def read_venv(table: Table) -> str:
    text, place = table.one("venv") or (DEFAULT_VENV, "")
    for name in _PLACEHOLDER.findall(text):
        if name not in ("target", "lock"):
            hint = suggest(name, ("target", "lock"))
            raise invalid(place, f"`venv` has nothing to put in for {{{name}}}", hint)
    if not text.strip() or re.search(r"\$(?!\{\w+\})", text):
        hint = 'write it like ".venv" or "${SCRATCH}/envs/{lock}"'
        raise invalid(place, f"`{text}` is no path for `venv`", hint)
    return text.strip()


def venv_path(text: str, target: str, lock_id: str, environ: Mapping[str, str]) -> Path:
    """Return the path that `venv` gives. A relative one starts at the project's folder."""
    text = expand(fill(text, {"target": target, "lock": lock_id[:_SHORT_ID]}), environ)
    if unset := urls.VARIABLE.search(text):
        raise unset_variable(unset[1], "`venv`")
    return Path(text).expanduser()


def read_env(table: Table) -> dict[str, str]:
    variables = table.pairs("env")
    for name, value in variables.items():
        place = table.place(name)
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.A):
            raise invalid(place, f"`{name}` is no name for a variable", "use letters, digits and _")
        if name in _OWN_VARIABLES:
            raise invalid(place, f"rocmlock sets {name} itself", "leave it out of `env`")
        if re.search(r"[\0-\x1f\x7f\x85\u2028\u2029]", value):
            raise invalid(place, f"{name} has a control character", "write it on one line")
        if re.search(rf"\$\{{?{name}\b", value):
            hint = "give the whole value; only {venv} and {site-packages} are filled in"
            raise invalid(place, f"`env` is plain text, so {name} cannot build on ${name}", hint)
        if "{site_packages}" in value:
            raise invalid(place, "{site_packages} is not filled in", "write {site-packages}")
    return variables


def env_values(variables: Mapping[str, str], venv: object, site_packages: object) -> dict[str, str]:
    """Return the `env` setting for an environment with these two paths."""
    places = {"venv": str(venv), "site-packages": str(site_packages)}
    return {name: fill(text, places) for name, text in variables.items()}


def fill(text: str, values: Mapping[str, str]) -> str:
    """Fill in the placeholders that have a value. Other braces are text."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)
