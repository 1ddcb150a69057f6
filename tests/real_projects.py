"""Locks real projects' requirement lists: `make real-projects LISTS=FOLDER [ARGS='NAME…']`.

A list is a requirements file whose second line reads `# rocm=… arch=… python=… torch=…`. The torch
family comes from a stand-in, each git address becomes a small local repository, and all else comes
from the general index. Each lock is installed by pip in hash mode, and its pins are compared with
uv's. The general index moves, so this is not part of the tests.
"""

import os
import re
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.support import builds, tools
from tests.support.upstream import Upstream
from tests.support.user import User
from tests.support.wheels import wheel

TORCH_NEEDS = [
    "filelock",
    "typing-extensions>=4.10.0",
    "sympy>=1.13.3",
    "networkx",
    "jinja2",
    "fsspec",
]
STAND_INS = {"torch", "torchvision", "torchaudio", "triton", "triton-rocm", "torchao", "xformers"}
GIT_LINE = re.compile(r"git\+https://\S+#egg=([\w.-]+)")


def serve_torch_family(upstream, text, rocm, python, torch):
    """Where the list pins one of them, the stand-in has that version."""
    public, local = torch.split("+")
    versions = {
        "torchvision": f"0.{Version(public).minor + 15}.0",
        "torchaudio": "2.11.0",
        "torchao": "0.17.0",
        "xformers": "0.0.35",
    }
    pinned = dict(re.findall(r"^([\w-]+) *== *([\w.+]+)", text, re.M))
    triton = ("triton", pinned["triton"]) if "triton" in pinned else ("triton-rocm", "3.7.0")
    index = upstream.pytorch(rocm, "", hashes=True)
    index.add(builds.torch(torch, [*TORCH_NEEDS, "==".join(triton)], python=python))
    index.add(builds.triton(*triton, python))
    for name, version in versions.items():
        version = f"{Version(pinned.get(name, version)).public}+{local}"
        needs = [f"torch=={public}", "numpy", "pillow"] if name == "torchvision" else ["torch"]
        index.add(wheel(name, version, needs, tag=builds.tag(python)))
    return index


def with_local_repositories(text, home, upstream):
    def repository(line):
        owner = User(home / f"repository-{line[1]}", upstream)
        owner.write("pyproject.toml", f'[project]\nname = "{line[1]}"\nversion = "1.0"\n')
        owner.write(f"{line[1].replace('-', '_')}.py", "")
        owner.commit("v1")
        return f"git+{owner.root.as_uri()}@v1#egg={line[1]}"

    return GIT_LINE.sub(repository, text)


def pins_of_uv(user, index, python, platform):
    """uv gets the stand-ins as files, and a `triton` like the one that rocmlock generates."""
    files = [file for file, _ in index.files.values()]
    if "alias-of" in user.facts("triton"):
        files.append(wheel("triton", user.pins()["triton"]))
    paths = [
        f"{f.project} @ {user.write(f'stand-ins/{f.filename}', f.data).as_uri()}" for f in files
    ]
    user.write("overrides.txt", "\n".join(paths))
    user.write("uv.in", user.read("list.txt").replace("-e git+", "git+"))
    glibc = platform.removesuffix("_x86_64")
    target = "--python", tools.python(python), "--python-platform", f"x86_64-{glibc}"
    compiled = user.sh("uv", "pip", "compile", "uv.in", "--override", "overrides.txt", *target)
    pins = dict.fromkeys(re.findall(r"^(\S+) @ ", compiled.stdout, re.M))
    return pins | dict(re.findall(r"^(\S+)==(\S+)", compiled.stdout, re.M))


def install_with_pip(user, python):
    wheels, listing = user("fetch").stdout.strip(), user.lock_folder() / "requirements.txt"
    user.sh("uv", "venv", "--python", tools.python(python), "env")
    options = "--require-hashes", "--no-index", "--no-compile", "--find-links", wheels
    user.sh("pip", "--python", "env", "install", *options, "-r", listing)


def try_list(path, home):
    text = path.read_text()
    target = dict(re.findall(r"(\w+)=(\S+)", text.splitlines()[1]))
    rocm, python = target["rocm"], target["python"]
    upstream = Upstream()
    try:
        index = serve_torch_family(upstream, text, rocm, python, target["torch"])
        user = User(home / "user", upstream)
        user.env |= tools.real_index()
        user.write("list.txt", with_local_repositories(text, home, upstream))
        keys = {"rocm": rocm, "arch": target["arch"], "python": python, "index": "pytorch-stable"}
        started = time.monotonic()
        print(user.settings(["-r list.txt"], **keys)("lock").stderr, file=sys.stderr)
        seconds, ours = time.monotonic() - started, user.pins()
        lock = tomllib.loads((user.lock_folder() / "pylock.toml").read_text())
        theirs = pins_of_uv(user, index, python, lock["tool"]["rocmlock"]["platform"])
        install_with_pip(user, python)
    finally:
        upstream.stop()
    theirs = {canonicalize_name(name): pin or ours.get(name) for name, pin in theirs.items()}
    names = sorted((ours.keys() | theirs.keys()) - STAND_INS)
    differing = [n for n in names if ours.get(n) != theirs.get(n)]
    print(f"{path.stem}: {len(ours)} packages locked in {seconds:.0f} s, and installed by pip")
    for name in differing:
        print(f"  {name}: {ours.get(name, 'none')} here, {theirs.get(name, 'none')} from uv")
    return not differing


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    folder, *chosen = sys.argv[1:]
    lists = [p for p in sorted(Path(folder).glob("*.txt")) if p.stem in chosen or not chosen]
    if not lists:
        sys.exit(f"{folder} has no such list")
    agreed = []
    for path in lists:
        with tempfile.TemporaryDirectory() as home:
            agreed.append(try_list(path, Path(home)))
    sys.exit(not all(agreed))
