"""Asking the `keyring` command for a login, as pip's `subprocess` provider does."""

import shutil
import subprocess
from collections.abc import Mapping

import msgspec

from rocmlock.net.settings import NetworkSettings
from rocmlock.threads import Once


class KeyringUnusable(Exception):
    """The command cannot answer. The message never holds its output, which may be a secret."""


class _Credential(msgspec.Struct):
    username: str
    password: str


class Keyring:
    """Runs the command once for each question, and keeps the answers in memory only."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._answers: Once[str | None] = Once()

    def login(self, service: str, user: str | None, settings: NetworkSettings) -> str | None:
        """Return `user:password` for an index or host, if pip's settings allow and it is there."""
        provider = settings.keyring_provider
        # A keyring may prompt, so under `no-input` pip uses only one that was asked for by name.
        if provider == "disabled" or (provider == "auto" and settings.no_input):
            return None
        if program := shutil.which("keyring", path=self._environ.get("PATH")):
            return self._answers.get((service, user), lambda: self._ask(program, service, user))
        if provider != "auto":
            raise KeyringUnusable(f"pip has keyring-provider = {provider}, but PATH has no keyring")
        return None

    def _ask(self, program: str, service: str, user: str | None) -> str | None:
        operands = [service, user] if user else [service]
        if any(operand.startswith("-") for operand in operands):
            return None  # a redirect can choose them, and must not pass options
        try:
            done = subprocess.run(
                [program, "--mode=creds", "--output=json", "get", *operands],
                env={**self._environ, "PYTHONIOENCODING": "utf-8"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
            if b"unrecognized arguments" in done.stderr:
                raise KeyringUnusable(f"{program} is too old")
            if done.returncode:
                return None
            found = msgspec.json.decode(done.stdout, type=_Credential)
        except (OSError, ValueError, msgspec.DecodeError):
            raise KeyringUnusable(f"{program} gave no usable answer") from None
        return f"{found.username}:{found.password}"
