"""Real projects' requirement lists, set up for rocmlock and for uv.

A list is a requirements file whose second line reads `# rocm=… arch=… python=… torch=…`. The torch
family comes from a stand-in, each git address becomes a small local repository, and all else comes
from the general index.
"""

import re
import tomllib

from packaging.version import Version

from tests.support import builds, tools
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
        folder = owner.root.rename(owner.home / line[1])  # a lock knows it by this name
        return f"git+{folder.as_uri()}@v1#egg={line[1]}"

    return GIT_LINE.sub(repository, text)


class RealList:
    """One list, with its stand-ins on `upstream` and its repositories in `folder`."""

    def __init__(self, path, folder, upstream):
        text = path.read_text()
        self.name, self.upstream = path.stem, upstream
        self._target = target = dict(re.findall(r"(\w+)=(\S+)", text.splitlines()[1]))
        self.python, self.interpreter = target["python"], tools.python(target["python"])
        self._index = serve_torch_family(
            upstream, text, target["rocm"], self.python, target["torch"]
        )
        self._text = with_local_repositories(text, folder, upstream)

    def user(self, home):
        """Someone who has the list and settings for it, and nothing cached."""
        user = User(home, self.upstream)
        user.env |= tools.real_index()
        user.write("list.txt", self._text)
        keys = {key: self._target[key] for key in ("rocm", "arch", "python")}
        return user.settings(["-r list.txt"], index="pytorch-stable", **keys)

    def uv_compile(self, user):
        """The uv command for the same job as the user's lock.

        It gets the stand-ins as files, and a `triton` like the one that rocmlock generates.
        """
        files = [file for file, _ in self._index.files.values()]
        if "alias-of" in user.facts("triton"):
            files.append(wheel("triton", user.pins()["triton"]))
        paths = {f.project: user.write(f"stand-ins/{f.filename}", f.data) for f in files}
        user.write("overrides.txt", "\n".join(f"{n} @ {p.as_uri()}" for n, p in paths.items()))
        user.write("uv.in", self._text.replace("-e git+", "git+"))
        lock = tomllib.loads((user.lock_folder() / "pylock.toml").read_text())
        glibc = lock["tool"]["rocmlock"]["platform"].removesuffix("_x86_64")
        target = "--python", self.interpreter, "--python-platform", f"x86_64-{glibc}"
        return ["uv", "pip", "compile", "uv.in", "--override", "overrides.txt", *target]
