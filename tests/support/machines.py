"""Machines for `doctor`: a mount namespace with its own /sys, /dev and /opt, and a torch to try."""

import itertools
import json
import shlex
import subprocess
import tempfile
from pathlib import Path

from tests.support import builds
from tests.support.wheels import wheel

RENDER = 993
MI300X, RX_7900, RX_6700, IGPU = 90402, 110000, 100301, 100306
_numbers = itertools.count()

#: It computes with numbers alone. TORCH_DOES holds code to run at the step that TORCH_AT names.
TORCH = """
import ctypes, glob, os, signal, sys, time, types
__version__ = {version!r}

def at(step):
    if os.environ.get("TORCH_AT") == step:
        exec(os.environ["TORCH_DOES"], globals())

class Ones:
    def __matmul__(self, other):
        at("kernel")
        return self
    def sum(self):
        return TOTAL

def ones(shape, device):
    global TOTAL
    assert device == ("cuda" if "rocm" in __version__ or "+cu" in __version__ else "cpu")
    TOTAL = shape[0] * shape[1] * shape[0]
    return Ones()

cuda = types.SimpleNamespace(
    init=lambda: at("init"),
    get_device_properties=lambda _: types.SimpleNamespace(gcnArchName="gfx942:sramecc+:xnack-"),
)
at("import")
for module in glob.glob(os.path.dirname(__file__) + "/_C.*.so"):
    ctypes.CDLL(module)
"""


def torch(version="2.9.0+rocm7.0", requires=(), files=None, **options):
    more = {"torch/__init__.py": TORCH.format(version=version), **(files or {})}
    return builds.torch(version, requires, more=more, **options)


def serve(upstream, files=None, **options):
    """A release of torch, with Triton and torchvision."""
    index = upstream.pytorch("7.0", "", hashes=True)
    vision = {"torchvision/__init__.py": "import torch; torch.at('torchvision')"}
    index.add(
        torch(requires=["pytorch-triton-rocm==3.5.0"], files=files, **options),
        builds.triton(version="3.5.0"),
        wheel("torchvision", "0.24.0+rocm7.0", ["torch==2.9.0"], tag=builds.tag(), files=vision),
    )
    return index


def settings(user, requirements=("torch", "torchvision"), **keys):
    return user.settings(requirements, rocm="7.0", index="pytorch-stable", **keys)


def library(soname=None, needs=(), *, search=None, tag="RUNPATH", defines=None, uses=None):
    """A real shared library that needs others by name.

    `defines` is a symbol version that it has, and `uses` one that it wants of its first need.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        flags = ["-Wl,--no-as-needed", f"-Wl,--{'en' if tag == 'RUNPATH' else 'dis'}able-new-dtags"]
        flags += [f"-Wl,-soname,{soname}"] * bool(soname) + [f"-Wl,-rpath,{search}"] * bool(search)
        for name in needs:
            (folder / name).write_bytes(library(name, defines=uses if name == needs[0] else None))
        source = "int used(void) { return 0; }"
        if uses:
            source = "int used(void); int user(void) { return used(); }"
        if defines:
            (folder / "map").write_text(f"{defines} {{ global: used; }};")
            flags.append("-Wl,--version-script=map")
        (folder / "a.c").write_text(source)
        command = ["cc", "-shared", "-fPIC", "-nostdlib", "-o", "out", "a.c", *flags, *needs]
        subprocess.run(command, cwd=folder, check=True)
        return (folder / "out").read_bytes()


def on_machine(
    user,
    gpus=(MI300X,),
    *,
    files=None,
    devices=None,
    groups=(RENDER,),
    container=False,
    kernel="6.8.0-51-generic",
    cmdline="ro quiet",
    then="",
):
    """Give the user's next commands a sound machine, but for what the arguments say.

    `files` adds to /sys, /etc, /opt and /usr/lib; a Path is a link's target. `devices` replaces
    the sound ones, which are plain files. `then` is a last shell command. The user stays root, in
    order to reach this Python, but has no capability and owns no device.
    """
    top = user.home.parent / f"machine{next(_numbers)}"
    nodes = "sys/class/kfd/kfd/topology/nodes"
    known = {"osrelease": kernel, "cmdline": cmdline}
    known["etc/os-release"] = 'ID=ubuntu\nPRETTY_NAME="Ubuntu 24.04.1 LTS"\n'
    known["etc/group"] = f"root:x:0:\nrender:x:{RENDER}:\n"
    if gpus:
        known["sys/module/amdgpu/version"] = "6.14.14"
        known[f"{nodes}/0/properties"] = "cpu_cores_count 8\ngfx_target_version 0\n"
    for number, version in enumerate(gpus):
        known[f"{nodes}/{number + 1}/properties"] = (
            f"gfx_target_version {version}\ndrm_render_minor {128 + number}\n"
            f"unique_id {0xABCD << 48 | number}\n"
        )
    for folder in ("sys", "opt", "usr/lib"):
        (top / folder).mkdir(parents=True)
    for name, content in (known | (files or {})).items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            (top / name).symlink_to(content)
        else:
            (top / name).write_bytes(content.encode() if isinstance(content, str) else content)
    if devices is None:
        devices = ["kfd"] * bool(gpus) + [f"dri/renderD{128 + n}" for n in range(len(gpus))]
    script = f"""
        here=$PWD; cd {shlex.quote(str(top))}
        mount --bind sys /sys; mount --bind osrelease /proc/sys/kernel/osrelease
        mount --bind cmdline /proc/cmdline
        for folder in etc opt usr/lib; do
            [ -z "$(ls $folder)" ] || mount -t overlay -o lowerdir=$folder:/$folder none /$folder
        done
        for marker in /.dockerenv /run/.containerenv; do
            [ ! -f $marker ] || mount --bind /dev/null $marker
        done
        mkdir -p dev; mount -t tmpfs none dev; mkdir dev/dri dev/shm
        for name in null urandom; do touch dev/$name; mount --bind /dev/$name dev/$name; done
        mount --rbind dev /dev; mount -t tmpfs -o size=1g none /dev/shm
        for name in {" ".join(devices)}; do install -o 1 -g {RENDER} -m 660 /dev/null /dev/$name; done
        cd "$here"; {then or ":"}
        exec "$@"
    """
    membership = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
    user.prefix = ["unshare", "--mount", "sh", "-ec", script, "-"]
    user.prefix += ["setpriv", "--bounding-set=-all", "--inh-caps=-all", membership]
    user.prefix += ["env", "container=docker"] * container
    return user


def pci_gpu(driver=None):
    """The `files` of an AMD GPU on the PCI bus."""
    device = "sys/bus/pci/devices/0000:03:00.0"
    files = {f"{device}/vendor": "0x1002\n", f"{device}/class": "0x120000\n"}
    return files | ({f"{device}/driver": Path(f"../../drivers/{driver}")} if driver else {})


class Report:
    """What `doctor --json` says. The exit status must agree with it."""

    def __init__(self, user, *arguments, env=None):
        self._user, self._arguments, self._env = user, arguments, env
        done = user("doctor", *arguments, "--json", env=env, status=None)
        assert done.stdout, done.stderr
        self.data = json.loads(done.stdout)
        self.troubles = {
            check["check"]: status
            for status in ("warning", "failed")
            for check in self.data["checks"]
            if check["status"] == status
        }
        has_failed = "failed" in self.troubles.values()
        assert (done.returncode, self.data["ok"]) == (int(has_failed), not has_failed)

    def __getitem__(self, name):
        """All that one check says, as text."""
        return "\n".join(
            "\n".join([f"{c['status']}: {c['summary']}", *c["facts"], c["hint"], *c["commands"]])
            for c in self.data["checks"]
            if c["check"] == name
        ).strip()

    def after_commands_of(self, name):
        """Paste a check's commands into the user's shell, and report again from that shell."""
        commands = [
            c for check in self.data["checks"] if check["check"] == name for c in check["commands"]
        ]
        assert commands, self[name]
        script = "\n".join(["{", *commands, "} >&2", "env -0"])
        shown = self._user.sh("bash", "-ec", script, env=self._env).stdout
        before, self._user.env = (
            self._user.env,
            dict(v.split("=", 1) for v in shown.split("\0")[:-1]),
        )
        try:
            return Report(self._user, *self._arguments)
        finally:
            self._user.env = before
