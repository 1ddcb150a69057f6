"""OpenSSH signatures of a bundle's manifest, made and checked by `ssh-keygen -Y`."""

import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rocmlock import disk
from rocmlock.errors import Error

#: What a signature is for. One that the same key made for git or for a file does not count here.
NAMESPACE = "rocmlock-bundle"
_SAYS_NOTHING = ("Could not verify signature.", "No principal matched.")
_PRINCIPALS = re.compile(r'^[ \t]*(?:"([^"]+)"|([^\s#]+))', re.M)


@dataclass(frozen=True)
class SigningKey:
    """A private key's file, or the public one of a key that `ssh-agent` holds."""

    path: Path
    environ: Mapping[str, str]

    def sign(self, manifest: bytes) -> bytes:
        """Return the signature. ssh-keygen may ask for a passphrase, so it keeps our stdin."""
        with disk.scratch_folder() as folder:
            (message := folder / "manifest").write_bytes(manifest)
            options = "-q", "-f", self.path, "-n", NAMESPACE, message
            done = _ssh_keygen(self.environ, "sign", *options)
            if done.returncode:
                raise Error(
                    f"cannot sign with {self.path}",
                    *_lines(done.stderr),
                    hint="name a private key that only you can read, or the public one of a key\n"
                    "in ssh-agent; `ssh-keygen -t ed25519 -f KEY` makes a pair",
                )
            return message.with_suffix(".sig").read_bytes()


@dataclass(frozen=True)
class AllowedSigners:
    """The importing side's list of keys, in the format that ssh-keygen(1) describes."""

    path: Path
    environ: Mapping[str, str]

    def signer_of(self, manifest: bytes, signature: bytes | None) -> str:
        """Return who signed a manifest, or raise Error unless the list allows that key today.

        The bundle's own time has no say: whoever holds an expired key could choose it.
        """
        listed = disk.read_text(self.path)
        if signature is None:
            raise Error(
                f"the bundle is not signed, and {self.path} asks for a signature",
                hint="have it created again with `rocmlock bundle create --sign KEY`",
            )
        with disk.scratch_folder() as folder:
            (signers := folder / "signers").write_text(listed, "utf-8")
            (signed := folder / "signature").write_bytes(signature)
            key = self._key_of(signed, manifest)
            found = _ssh_keygen(self.environ, "find-principals", "-f", signers, "-s", signed)
            reasons = _lines(found.stderr)
            # That stops at the key's first line, which may be for another namespace.
            every = (name for pair in _PRINCIPALS.findall(listed) for name in _split(pair))
            for principal in dict.fromkeys([*_lines(found.stdout), *every]):
                options = "-f", signers, "-I", principal, "-n", NAMESPACE, "-s", signed
                done = _ssh_keygen(self.environ, "verify", *options, message=manifest)
                if not done.returncode:
                    return f"{principal} ({key})"
                reasons += _lines(done.stderr)
        raise Error(
            f"the bundle is signed with a key that {self.path} does not allow",
            key,
            *dict.fromkeys(reason.replace(str(signers), self.path.name) for reason in reasons),
            hint="have it signed with a key that is allowed today or, if you trust this one,\n"
            f"ask its owner for KEY.pub and add the line `NAME CONTENTS` to {self.path.name}",
        )

    def _key_of(self, signature: Path, manifest: bytes) -> str:
        """Return the key's type and fingerprint, if the signature is of these bytes and for us."""
        options = "-n", NAMESPACE, "-s", signature
        done = _ssh_keygen(self.environ, "check-novalidate", *options, message=manifest)
        if done.returncode:
            raise Error(
                "the bundle's signature is not valid for it",
                *_lines(done.stderr),
                hint="it was altered or damaged after it was signed; get it again from its maker",
            )
        return " ".join(_lines(done.stdout)).rpartition(" with ")[2]


def _split(quoted_or_bare: tuple[str, str]) -> list[str]:
    return [name for name in "".join(quoted_or_bare).split(",") if name]


def _lines(output: bytes) -> list[str]:
    lines = map(str.strip, output.decode(errors="replace").splitlines())
    return [line for line in lines if line and line not in _SAYS_NOTHING]


def _ssh_keygen(
    environ: Mapping[str, str], verb: str, *options: str | Path, message: bytes | None = None
) -> subprocess.CompletedProcess[bytes]:
    hint = "install OpenSSH 8.2 or later, which is `openssh-client` in Debian and Ubuntu"
    if message is None and verb != "sign":
        message = b""  # our own stdin may be the bundle
    try:
        done = subprocess.run(
            ["ssh-keygen", "-Y", verb, *options], input=message, env=environ, capture_output=True
        )
    except FileNotFoundError:
        raise Error("signatures need ssh-keygen, which is not on PATH", hint=hint) from None
    if re.search(rb"^usage: ssh-keygen|^Unsupported operation", done.stderr, re.M):
        raise Error(f"this ssh-keygen does not know `-Y {verb}`", hint=hint)
    return done
