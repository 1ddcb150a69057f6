"""Archives in python-build-standalone's layout, and a stand-in for its server and its list."""

import gzip
import hashlib
import io
import json
import re
import shutil
import struct
import subprocess
import tarfile
import tomllib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

from tests.support import tools

HOST = "github.com"
RELEASES = "/astral-sh/python-build-standalone/releases/download"
X86_64, AARCH64 = 62, 183
_NEEDLESS = re.compile(
    r"(conda-meta|share|ssl|compiler_compat|x86_64-conda.*|bin/(?!python3).*|lib/(lib)?(python3[^/]*\.so|t[ck]).*"
    r"|lib/python3[^/]*/(site-packages/.*|idlelib|tkinter|lib2to3|config-.*)|.*/__pycache__|.*\.a)"
)


@dataclass
class Archive:
    version: str
    data: bytes
    built: str = "20260101"

    @property
    def filename(self):
        return f"cpython-{self.version}+{self.built}-x86_64-unknown-linux-gnu-install_only.tar.gz"

    @property
    def path(self):
        return f"{RELEASES}/{self.built}/{self.filename}"

    @property
    def url(self):
        return f"https://{HOST}{quote(self.path)}"

    @property
    def sha256(self):
        return hashlib.sha256(self.data).hexdigest()


def link(target, kind=tarfile.SYMTYPE):
    return kind, target


def tiny(version="3.11.9", machine=X86_64, more=(), built="20260101"):
    """An archive that can be locked, and not run. `more` has bytes, a `link` or None by path."""
    line = "python" + ".".join(version.split(".")[:2]) + "t" * version.endswith("t")
    header = (
        b"\x7fELF\2\1\1" + bytes(9) + struct.pack("<HHIQQQIH10x", 2, machine, 1, 0, 0, 0, 0, 64)
    )
    files = {
        f"python/bin/{line}": header,
        "python/bin/python3": link(line),
        f"python/include/{line}/patchlevel.h": f'#define PY_VERSION "{version.rstrip("t")}"'.encode(),
        f"python/lib/{line}/os.py": f"# {built}".encode(),
    } | dict(more)
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.mode = 0o755
            if isinstance(content, bytes):
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
            elif content:
                member.type, member.linkname = content
                tar.addfile(member)
    return Archive(version, gzip.compress(out.getvalue(), mtime=0), built)


def real_archive(folder):
    """conda-forge's CPython, less what no test needs."""
    prefix = tools.TOOLS / "python-3.12"
    tools.need((prefix / "bin/python3").exists(), "a Python from conda-forge")
    version = subprocess.check_output([prefix / "bin/python3", "-V"], text=True).split()[1]

    def needed(member):
        return None if _NEEDLESS.fullmatch(member.name.removeprefix("python/")) else member

    with tarfile.open(folder / "python.tar.gz", "w:gz", compresslevel=1) as tar:
        tar.add(prefix, "python", filter=needed)
    return Archive(version, (folder / "python.tar.gz").read_bytes())


def rebuilt(archive, built):
    """The same Python in other bytes, as after a new release of python-build-standalone."""
    return Archive(
        archive.version, archive.data + gzip.compress(bytes(512), mtime=int(built)), built
    )


def serve(user, *archives):
    """Put archives where python-build-standalone has them, and lead the user there."""
    for archive in archives:
        user.upstream.put(f"/{HOST}{archive.path}", archive.data)
    user.env["ROCMLOCK_URL_MAP"] += f" https://{HOST}={user.upstream.url}/{HOST}"
    return user


def list_as_standalone(user, *archives):
    """Serve archives, and give the user the real pbs-installer with just these, newest first."""
    package = user.home / "site/pbs_installer"
    if not package.exists():
        shutil.copytree(Path(find_spec("pbs_installer").origin).parent, package)
        user.env["PYTHONPATH"] += f":{package.parent}"

    def entry(archive):
        numbers = dict(
            zip(("major", "minor", "micro"), map(int, archive.version.split(".")), strict=True)
        )
        file = {key: getattr(archive, key) for key in ("filename", "url", "sha256")}
        return {
            "python_version": {"implementation": "cpython", "freethreaded": False, **numbers},
            "files": [{"platform": "linux", "arch": "x86_64", "install_only": True, **file}],
        }

    (package / "versions.json").write_text(json.dumps(list(map(entry, archives))))
    return serve(user, *archives)


def locked(user, target=""):
    """The lock's table of its Python, or None."""
    lock = tomllib.loads((user.lock_folder(target) / "pylock.toml").read_text())
    assets = lock["tool"]["rocmlock"].get("assets", [])
    return next((asset for asset in assets if asset["name"] == "interpreter"), None)


def unpacked(user):
    """The prefix of each Python that is unpacked for the user."""
    return sorted(
        path.resolve() for path in user.home.glob(".local/share/rocmlock/pythons/*/python")
    )
