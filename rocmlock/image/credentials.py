"""The login for a registry, from where `docker login` and `podman login` put it."""

import base64
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from rocmlock import disk
from rocmlock.errors import Error, UsageError

#: Docker keeps the Hub's login under this name.
_HUB_KEY = "https://index.docker.io/v1/"
_HUB_HOSTS = ("docker.io", "index.docker.io", "registry-1.docker.io")
#: The user name with which a helper says that the secret is an identity token.
_TOKEN_USER = "<token>"


@dataclass(frozen=True)
class Credential:
    user: str
    secret: str = field(repr=False)
    #: The file or helper that gave it.
    origin: str

    @property
    def is_identity_token(self) -> bool:
        """Whether the secret is an OAuth refresh token, and no password."""
        return self.user == _TOKEN_USER

    @property
    def basic(self) -> str:
        """The value of an Authorization header."""
        return "Basic " + base64.b64encode(f"{self.user}:{self.secret}".encode()).decode()


class _Entry(msgspec.Struct):
    auth: bytes = b""
    username: str = ""
    password: str = ""
    identitytoken: str = ""


class _Config(msgspec.Struct, rename="camel"):
    auths: dict[str, _Entry] | None = None
    creds_store: str | None = None
    cred_helpers: dict[str, str] | None = None


class _HelperAnswer(msgspec.Struct, rename="pascal"):
    username: str = ""
    secret: str = ""


class Credentials:
    """Looks a login up afresh each time, because a helper's may expire."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ

    def find(self, host: str) -> Credential | None:
        """Return the login for a host, with its port if it has one."""
        for path in self._files():
            if path.is_file() and (found := self._find_in(path, _canonical(host))):
                return found
        return None

    def _files(self) -> Iterator[Path]:
        variable = self._environ.get
        if named := variable("REGISTRY_AUTH_FILE"):
            yield Path(named)
        home = Path(variable("HOME") or Path.home())
        yield Path(variable("DOCKER_CONFIG") or home / ".docker") / "config.json"
        if runtime := variable("XDG_RUNTIME_DIR"):
            yield Path(runtime) / "containers/auth.json"

    def _find_in(self, path: Path, key: str) -> Credential | None:
        try:
            config = msgspec.json.decode(disk.read_text(path).strip() or "{}", type=_Config)
        except msgspec.DecodeError:
            cause = f"{path} is not a valid Docker configuration"
            raise UsageError(cause, hint="remove it, and run `docker login` again") from None
        helpers = {_canonical(name): h for name, h in (config.cred_helpers or {}).items()}
        if helper := helpers.get(key, config.creds_store):
            if found := self._ask(f"docker-credential-{helper}", key, path):
                return found
        entries = config.auths or {}
        for name in sorted(entries, key=lambda name: name != key):
            if _canonical(name) == key and (found := _credential_in(entries[name], path)):
                return found
        return None

    def _ask(self, helper: str, key: str, config: Path) -> Credential | None:
        """Run a credential helper. Its output is never shown, since it may hold the secret."""
        if not (program := shutil.which(helper, path=self._environ.get("PATH"))):
            cause = f"{config} names {helper}, which is not on PATH"
            raise Error(cause, hint="install it, or take it out of that file")
        done = subprocess.run(
            [program, "get"], input=key.encode(), env=self._environ, capture_output=True
        )
        if done.returncode and b"credentials not found" in done.stdout + done.stderr:
            return None
        try:
            answer = msgspec.json.decode(
                b"" if done.returncode else done.stdout, type=_HelperAnswer
            )
        except (msgspec.DecodeError, UnicodeDecodeError):
            hint = f"`echo {key} | {helper} get` shows why"
            raise Error(f"{helper} gave no login for {key}", hint=hint) from None
        return Credential(answer.username, answer.secret, helper) if answer.secret else None


def _canonical(name: str) -> str:
    """Return the key for a registry, which a file may also write as an address."""
    host = name.partition("://")[2].partition("/")[0] if "://" in name else name
    return _HUB_KEY if host in _HUB_HOSTS else host


def _credential_in(entry: _Entry, path: Path) -> Credential | None:
    if entry.identitytoken:
        return Credential(_TOKEN_USER, entry.identitytoken, str(path))
    user, _, password = entry.auth.decode(errors="replace").partition(":")
    user, password = user or entry.username, password or entry.password
    return Credential(user, password, str(path)) if password else None
