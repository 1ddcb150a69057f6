"""pip's index and network settings, from its configuration files and variables."""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pip

from rocmlock import disk, logins, urls
from rocmlock.errors import Error, UsageError
from rocmlock.net.settings import NetworkSettings

# Loading pip is slow and reconfigures logging, so it gets a process of its own.
_ASK_PIP = """
import gc, json, os, tempfile
gc.disable()
from piptools.repositories import PyPIRepository
repository = PyPIRepository([], tempfile.gettempdir())
config = repository.command.parser.config
files = [path for _, paths in config.iter_config_files() for path in paths]
print(json.dumps({"options": vars(repository.options), "files": files}, default=lambda _: None))
os._exit(0)
"""
#: Besides its own, the variables that tell pip where its files are.
_PLACES = ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "XDG_DATA_HOME")
_SIMPLE_VARIABLES = {"PIP_CONFIG_FILE", "PIP_INDEX_URL", "PIP_DISABLE_PIP_VERSION_CHECK"}


@dataclass(frozen=True, kw_only=True)
class PipConfig:
    """The options that `pip install` would run with."""

    index_url: str
    extra_index_urls: tuple[str, ...]
    find_links: tuple[str, ...]
    no_index: bool
    network: NetworkSettings


def read_pip_config(environ: Mapping[str, str], cache: Path | None = None) -> PipConfig:
    """Ask pip for its settings, unless its files are turned off and only its index is set.

    Asking takes most of a second. So the answer is kept in the folder `cache`, and stands for as
    long as pip's variables and every file that it looked for stay the same.
    """
    variables = {name for name, value in environ.items() if name.startswith("PIP_") and value}
    is_simple = "PIP_INDEX_URL" in variables and variables <= _SIMPLE_VARIABLES
    if is_simple and environ.get("PIP_CONFIG_FILE") == os.devnull:
        return _config_of({"index_url": environ["PIP_INDEX_URL"]})
    if cache is None:
        return _config_of(_ask_pip(environ)["options"])
    asked = [(name, environ.get(name)) for name in (*sorted(variables), *_PLACES)]
    path = cache / _digest(repr([asked, sys.prefix, pip.__version__]).encode())
    with suppress(OSError, ValueError):
        kept = json.loads(path.read_bytes())
        if kept["digests"] == _digests(kept["files"]):
            return _config_of(kept["options"])
    answer = _ask_pip(environ)
    text = json.dumps({**answer, "digests": _digests(answer["files"])})
    if "@" not in text and "?" not in text:  # an address may hold a login or a token
        with suppress(OSError):
            cache.mkdir(0o700, parents=True, exist_ok=True)  # some tokens are part of a path
            disk.write_atomically(path, text.encode(), durable=False)
    return _config_of(answer["options"])


def _digests(files: list[str]) -> list[str | None]:
    return [_digest(Path(file).read_bytes()) if os.path.isfile(file) else None for file in files]


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _config_of(options: Mapping[str, Any]) -> PipConfig:
    indexes = [options["index_url"], *options.get("extra_index_urls", ())]
    indexes = [_address(url).rstrip("/") + "/" for url in indexes]
    find_links = tuple(map(_address, options.get("find_links", ())))
    return PipConfig(
        index_url=indexes[0],
        extra_index_urls=tuple(indexes[1:]),
        find_links=find_links,
        no_index=bool(options.get("no_index")),
        network=NetworkSettings(
            proxy=options.get("proxy") or None,
            no_proxy_env=bool(options.get("no_proxy_env")),
            cert=options.get("cert"),
            client_cert=options.get("client_cert"),
            trusted_hosts=tuple(options.get("trusted_hosts", ())),
            timeout=options.get("timeout") or NetworkSettings.timeout,
            retries=options.get("retries", NetworkSettings.retries),
            keyring_provider=options.get("keyring_provider", NetworkSettings.keyring_provider),
            no_input=bool(options.get("no_input")),
            index_urls=(*indexes, *find_links),
        ),
    )


def _address(text: str) -> str:
    """Return an index's address, with a path turned into a `file:` address."""
    text = text.strip()
    if logins.has_unescaped_login(text):
        cause = f"pip's configuration has a malformed login for {urls.public(text)}"
        raise UsageError(cause, hint=logins.HINT)
    if "://" in text or text.startswith("file:"):
        return text
    return Path(text).expanduser().absolute().as_uri()


def _ask_pip(environ: Mapping[str, str]) -> dict[str, Any]:
    done = subprocess.run(
        [sys.executable, "-Pu", "-c", _ASK_PIP], env=environ, capture_output=True, text=True
    )
    if done.returncode:
        raise Error(
            "cannot read pip's configuration",
            *(done.stdout + done.stderr).splitlines()[-1:],
            hint=f"correct it, or do without its files: PIP_CONFIG_FILE={os.devnull}",
        )
    answer: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return answer
