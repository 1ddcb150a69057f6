"""Locks real projects' lists with both twins: `make real-twins LISTS=FOLDER [ARGS='NAME…']`.

The twins take the real torch from the general index, and their pins are compared with uv's for that
platform. The CUDA twin gets a dry run, which spares its gigabytes. The macOS twin is locked, and
given to pip and uv in hash mode. If only a twin cannot be locked, the error's table is pasted.
"""

import json
import os
import re
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.utils import canonicalize_name

from rocmlock.project.platform import Platform
from tests.support import macos
from tests.support.real_lists import STAND_INS, RealList
from tests.support.upstream import Upstream

MAC = "aarch64-apple-darwin"
_MOST_TRIES = 6


def lock_twin(user, settings, arch, *flags):
    """Lock, and follow each hint to do without a package. Return the result and those packages."""
    excluded = []
    for _ in range(_MOST_TRIES):
        table = f'[[target]]\narch = "{arch}"\nexclude = {excluded}\n'
        user.write("rocmlock.toml", f'cuda-index = "pypi"\ncpu-index = "pypi"\n{settings}{table}')
        done = user("lock", "--json", *flags, status=None)
        print(done.stderr, file=sys.stderr)
        shown = re.findall(r"^ +(exclude = .*)", done.stderr, re.M)
        if not (done.returncode and shown):
            break
        excluded = tomllib.loads(shown[-1])["exclude"]
    assert done.returncode == 0, done.stderr
    for names in re.findall(r"leaves out what is only for [\w ]+: (.*)", done.stderr):
        excluded += names.split(", ")
    return done, excluded


def floor_of(user, target):
    """The version of glibc or macOS that a lock has risen to."""
    lock = tomllib.loads((user.lock_folder(target) / "pylock.toml").read_text())
    return Platform.named(lock["tool"]["rocmlock"]["platform"]).version


def pins_of_uv(user, listed, arch, excluded, stack, preferred):
    """uv's pins, with torch and its companions held, and these versions as its old output."""

    def pins(versions):
        return "".join(f"{name}=={version}\n" for name, version in versions.items())

    lines = user.read("list.txt").replace("-e git+", "git+")
    user.write("uv.in", re.sub(r"^(torch\w*|triton)==\S+\+[\w.]+", r"\1", lines, flags=re.M))
    user.write_all({"held.txt": pins(stack), "out.txt": pins(preferred)})
    user.write("excluded.txt", "\n".join(excluded))
    files = "uv.in", "-c", "held.txt", "--excludes", "excluded.txt", "-o", "out.txt"
    platform = MAC if arch == "macos" else f"x86_64-manylinux_2_{floor_of(user, '-gfx')}"
    target = "--python", listed.interpreter, "--python-platform", platform
    out = user.sh("uv", "pip", "compile", *files, *target).stdout
    found = dict.fromkeys(re.findall(r"^(\S+) @ ", out, re.M), "1.0")
    found |= dict(re.findall(r"^(\S+)==(\S+)", out, re.M))
    return {canonicalize_name(name): version for name, version in found.items()}


def compare(user, listed, arch, ours, excluded, sibling):
    """Print each difference from uv. Return whether following the sibling explains them all."""
    stack = {name: ours[name] for name in ours.keys() & STAND_INS - {"triton"}}
    alone = pins_of_uv(user, listed, arch, excluded, stack, {})
    shared = {name: sibling[name] for name in sibling.keys() - STAND_INS}
    following = alone if alone == ours else pins_of_uv(user, listed, arch, excluded, stack, shared)
    print(f"  {arch}: {len(ours)} packages, torch {ours.get('torch')}, without {excluded}")
    for name in sorted(ours.keys() | alone.keys() | following.keys()):
        if not ours.get(name) == alone.get(name) == following.get(name):
            print(
                f"    {name}: {ours.get(name)} here, {alone.get(name)} from uv, "
                f"and {following.get(name)} from uv with the sibling's pins"
            )
    return ours == following


def install_for_a_mac(user, listed):
    wheels = user("fetch", "macos").stdout.strip()
    options = "install", "--dry-run", "--require-hashes", "--no-index", "--find-links", wheels
    options += "--target", "into", "-r", user.lock_folder("-macos") / "requirements.txt"
    target = "--python", listed.interpreter, "--python-platform", MAC
    user.sh("uv", "pip", *options, *target)
    # pip takes its markers from the Python that runs it, whatever its flags say.
    user.sh("uv", "venv", "--seed", "--python", listed.interpreter, "with-pip")
    user.sh("with-pip/bin/python", macos.__file__, "pip", *options)


def try_list(path, home, mirror):
    upstream = Upstream()
    try:
        listed = RealList(path, home, upstream)
        user = listed.user(home / "user")
        user.env |= {"ROCMLOCK_MIRROR": str(mirror)}
        user.env["UV_CACHE_DIR"] = str(mirror.with_name("uv"))
        settings = user.read("rocmlock.toml")
        sibling, before = user.lock(), user.lock_bytes()
        print(f"{path.stem}: {len(sibling)} packages for ROCm")

        _, excluded = lock_twin(user, settings, "macos")
        assert user.lock_bytes().items() > before.items()
        version = floor_of(user, "-macos")
        user.env |= {"MACOSX_DEPLOYMENT_TARGET": f"{version}.0", "TEST_MACOS": str(version)}
        agreed = compare(user, listed, "macos", user.pins("-macos"), excluded, sibling)
        install_for_a_mac(user, listed)
        print(f"    pip and uv take it in hash mode, for macOS {version}")

        user.sh("rm", "-r", user.lock_folder("-macos"))
        done, excluded = lock_twin(user, settings, "cuda13.0", "--dry-run")
        [ours] = filter(None, map(new_pins, json.loads(done.stdout)["targets"]))
        return compare(user, listed, "cuda13.0", ours, excluded, sibling) and agreed
    finally:
        upstream.stop()


def new_pins(target):
    return {change["name"]: change["new"]["version"] for change in target["changes"]}


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    folder, *chosen = sys.argv[1:]
    lists = [p for p in sorted(Path(folder).glob("*.txt")) if p.stem in chosen or not chosen]
    if not lists:
        sys.exit(f"{folder} has no such list")
    with tempfile.TemporaryDirectory() as shared:
        agreed = []
        for path in lists:
            with tempfile.TemporaryDirectory() as home:
                agreed.append(try_list(path, Path(home), Path(shared, "mirror")))
    sys.exit(not all(agreed))
