"""Image builders with no network and no registry: buildah, and Docker's own engine."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import time
from contextlib import contextmanager

import psutil
import pytest

from tests.support.processes import ProcessTree
from tests.support.tools import BUILDAH, TOOLS, need

BASE, BASE_ARCHIVE = "localhost/base", TOOLS / "base.tar"
DOCKER_TREE = TOOLS / "docker"
BOTH = pytest.param("buildah", marks=pytest.mark.long), "docker"
_PATH = "/usr/local/bin:/usr/sbin:/usr/bin"
# Runs in new namespaces, with the tree of a Debian that has Docker as its root.
_START_DAEMON = """
tree=$1 tmp=$2 data=$3
mount --bind "$tree" "$tree" && cd "$tree"
mkdir -p ".$tmp" && mount --bind "$tmp" ".$tmp"
mount -t proc proc proc && mount -t tmpfs tmpfs run
mount --rbind /sys sys
pivot_root . mnt && hash -r && umount --lazy /mnt
ip link set lo up
exec dockerd --data-root "$data" --config-file "$data.json" --cgroup-parent /rocmlock-tests \\
    --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false
"""


class Buildah:
    """buildah, with the shared image store or with a new one in `store`."""

    #: The prefix for a server that builds with a network must reach.
    beside = ()

    def __init__(self, store=None):
        need(shutil.which("buildah") and BASE_ARCHIVE.exists(), "buildah")
        self.command = BUILDAH
        if store:
            self.command = ["buildah", "--root", store / "images", "--runroot", store / "run"]
            base_from = f"overlay.imagestore={TOOLS / 'images'}"
            self.command += ["--storage-driver", "overlay", "--storage-opt", base_from]

    def build(self, user, options, network=False):
        """Build the user's Dockerfile afresh, and return the exit status and the log."""
        done = self._bud(user, options, network)
        if not done.returncode:
            user.sh(*self.command, "rmi", done.stdout.split()[-1], status=None)
        lines = (done.stdout + done.stderr).splitlines()
        return done.returncode, "\n".join(line for line in lines if not line.startswith("STEP"))

    def layers(self, user, options, network=False):
        """Build with the cache, and return the size of each layer above the base, by digest."""
        done = self._bud(user, ["--layers", *options], network)
        assert done.returncode == 0, done.stdout + done.stderr
        found = user.sh(*self.command, "inspect", "--type", "image", done.stdout.split()[-1])
        manifest = json.loads(json.loads(found.stdout)["Manifest"])
        return {layer["digest"]: layer["size"] for layer in manifest["layers"][1:]}

    def reproducible_digests(self, user, options):
        """Build with the flags that docs/docker.md names."""
        return list(self.layers(user, ["--timestamp", "0", *options]))

    def _bud(self, user, options, network):
        command = [*self.command, "bud", "--pull=never", "--isolation", "chroot", *options, "."]
        return user.sh(*([] if network else ["unshare", "--net"]), *command, status=None)


class Docker:
    """The same for Docker: a daemon of ours in the namespaces of `pid`, or else the machine's."""

    def __init__(self, pid=None):
        self._pid = pid
        self.beside = ["nsenter", f"--target={pid}", "--net"] if pid else ()

    def command(self, folder="/"):
        """The `docker` command, as run in a folder."""
        if self._pid:
            return [*self.beside, "--mount", "--pid", f"--wdns={folder}", "docker"]
        own = (
            f"{name}={os.environ[name]}" for name in os.environ if re.match("HOME|DOCKER_", name)
        )
        return ["env", *own, "docker"]

    @contextmanager
    def network(self):
        """Put the servers and commands that start meanwhile on the daemon's own loopback."""
        enter = ctypes.CDLL(None, use_errno=True).setns
        with open("/proc/thread-self/ns/net") as ours, open(f"/proc/{self._pid}/ns/net") as theirs:
            assert enter(theirs.fileno(), 0) == 0
            try:
                yield
            finally:
                assert enter(ours.fileno(), 0) == 0

    def run(self, user, *arguments, **options):
        return user.sh(*self.command(user.root), *arguments, **options)

    def build(self, user, options, network=False):
        done = self._build(user, ["--no-cache", "--output", "type=cacheonly", *options], network)
        printed = "".join(re.findall(r"^#\d+ \d+\.\d+ (.*\n)", done.stderr, re.M))
        return done.returncode, done.stderr if done.returncode else printed

    def layers(self, user, options, network=False):
        tag = f"rocmlock-test-{os.getpid()}"
        done = self._build(user, ["--tag", tag, *options], network)
        assert done.returncode == 0, done.stderr
        [image] = json.loads(self.run(user, "image", "inspect", tag).stdout)
        columns = "--human=false", "--format", "{{.Size}} {{.CreatedBy}}"
        history = self.run(user, "history", *columns, tag).stdout
        sizes = map(int, reversed(re.findall(r"^(\d+) (?:COPY|RUN) ", history, re.M)))
        return dict(zip(image["RootFS"]["Layers"][1:], sizes, strict=True))

    def reproducible_digests(self, user, options):
        path = user.home / "image.tar"
        output = f"type=docker,dest={path},rewrite-timestamp=true"
        flags = "--build-arg", "SOURCE_DATE_EPOCH=0", "--output", output
        done = self._build(user, [*flags, *options], network=False)
        assert done.returncode == 0, done.stderr
        with tarfile.open(path) as tar:
            [manifest] = json.load(tar.extractfile("manifest.json"))
        path.unlink()
        return manifest["Layers"][1:]

    def _build(self, user, options, network):
        flags = "--progress", "plain", "--network", "host" if network else "none"
        return self.run(user, "build", *flags, *options, ".", status=None)


def bytes_sent(log, context):
    """How much of a named context a build sent to Docker, from its plain log."""
    units = {"B": 1, "kB": 1e3, "MB": 1e6}
    sent = re.findall(rf"transferring {context}: ([\d.]+)(\w+) .*done$", log, re.M)
    return sum(float(number) * units[unit] for number, unit in sent)


@contextmanager
def any_docker(folder):
    """The machine's own Docker if it has the base image, or else a private one."""
    if shutil.which("docker") and _succeeds([*Docker().command(), "image", "inspect", BASE]):
        yield Docker()
    else:
        with private_docker(folder) as docker:
            yield docker


@contextmanager
def private_docker(folder, containerd_store=False):
    """Start a daemon that has its store in `folder`, and no network but a loopback of its own."""
    need((DOCKER_TREE / "installed").exists() and os.geteuid() == 0, "Docker")
    data, log = folder / "docker", folder / "dockerd.log"
    features = {"containerd-snapshotter": containerd_store}
    data.with_suffix(".json").write_text(json.dumps({"features": features}))
    command = ["unshare", "--mount", "--net", "--pid", "--ipc", "--fork", "--kill-child"]
    command += ["bash", "-ec", _START_DAEMON, "-", DOCKER_TREE, tempfile.gettempdir(), data]
    variables = {
        "PATH": _PATH,
        "SSL_CERT_DIR": str(folder / "registry/certs"),
    }  # of `real_registry`
    with (
        log.open("w") as output,
        ProcessTree(command, stdout=output, stderr=output, env=variables) as daemon,
    ):
        try:
            while not (docker := _once_ready(daemon)):
                assert daemon.poll() is None, log.read_text()
                time.sleep(0.1)
            with BASE_ARCHIVE.open("rb") as base:
                assert _succeeds([*docker.command(), "load"], stdin=base)
            yield docker
        finally:
            daemon.kill_all()
    shutil.rmtree(data, ignore_errors=True)


def _once_ready(daemon):
    for child in psutil.Process(daemon.pid).children():
        if child.name() == "dockerd" and _succeeds([*Docker(child.pid).command(), "version"]):
            return Docker(child.pid)
    return None


def _succeeds(command, **options):
    return not subprocess.run(
        command, capture_output=True, env={"PATH": _PATH}, **options
    ).returncode
