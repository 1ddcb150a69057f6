"""Takes PyPI's real torch through the whole product, as a stand-in's CUDA twin: `make real-torch`.

After the lock, no index can be reached, and the mirror is MinIO. It downloads 3 GB and needs about
25 GB of disk. The processor time and memory are those of the command, without MinIO's or Docker's.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.benchmarks.rig import timed
from tests.support import builds, engines, tools
from tests.support.real_lists import TORCH_NEEDS
from tests.support.upstream import Upstream
from tests.support.user import User
from tests.support.wheels import wheel

TORCH, TORCHVISION = "2.14.1", "0.29.1"
TWIN = "rocm7.2-cuda13.0-py3.11"
SETTINGS = f"""
requirements = ["torch", "torchvision", "transformers"]
rocm = "7.2"
arch = "gfx942"
python = "3.11"
index = "pytorch-stable"

[[target]]
arch = "cuda13.0"
cuda-index = "pypi"
base-image = "docker-archive:{engines.BASE_ARCHIVE}"
"""
TRAIN = """
import torch, torchvision, transformers
assert torch.version.cuda == "13.0"
torch.manual_seed(0)
config = transformers.GPT2Config(
    vocab_size=32, n_positions=16, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
)
model, text = transformers.GPT2LMHeadModel(config), torch.arange(16).repeat(4, 1)
optimizer, losses = torch.optim.AdamW(model.parameters(), 0.01), []
for _ in range(30):
    optimizer.zero_grad()
    losses.append(model(text, labels=text).loss)
    losses[-1].backward()
    optimizer.step()
assert losses[-1] < losses[0] / 10, losses
boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 2.1]])
assert len(torchvision.ops.nms(boxes, torch.tensor([1.0, 0.5]), 0.5)) == 1
"""


def gigabytes_in(folder):
    listed = subprocess.run(["du", "-sxk", folder], capture_output=True, text=True).stdout
    return int(listed.split()[0]) * 1024 / 1e9


def step(folder, what, user, script):
    before = gigabytes_in(folder)
    run = timed(user, script)
    grown = gigabytes_in(folder) - before
    figures = f"{run.seconds:6.1f} s {run.cpu:6.1f} s {run.megabytes:6.0f} MB {grown:+6.1f} GB"
    print(f"{what:<34}{figures}", flush=True)


def locked_project(folder, upstream, mirror):
    index = upstream.pytorch("7.2", "", hashes=True)
    index.add(builds.torch(f"{TORCH}+rocm7.2", TORCH_NEEDS))
    needs = [f"torch=={TORCH}", "numpy", "pillow"]
    index.add(wheel("torchvision", f"{TORCHVISION}+rocm7.2", needs, tag=builds.tag()))
    user = User(folder / "first", upstream)
    user.env |= tools.real_index() | mirror
    user.write_all({"rocmlock.toml": SETTINGS, "train.py": TRAIN})
    step(folder, "lock, and mirror to MinIO", user, "rocmlock lock 2> lock.log")
    pins, sibling = user.pins(TWIN), user.pins("-gfx942")
    assert (pins["torch"], pins["torchvision"]) == (TORCH, TORCHVISION), pins
    assert all(pins[name] == sibling[name] for name in sibling if "+" not in sibling[name])
    print("".join(re.findall(r"^warning.*\n(?: .*\n)*", user.read("lock.log"), re.M)), end="")
    size = sum(package["wheels"][0]["size"] for package in user.packages(TWIN).values())
    print(f"  {len(pins)} wheels, {size / 1e9:.2f} GB")
    index.delete("")
    return user


def in_images(folder, user):
    lines = user("dockerfile", "cuda").stdout
    user.write("Dockerfile", f"FROM localhost/base\n{lines}\nCOPY train.py /\n")
    user.write(".dockerignore", ".rocmlock\n")
    with engines.private_docker(folder) as docker:
        cli = shlex.join(map(str, docker.command(user.root)))
        wheels = f"--build-context rocmlock-wheels={user('fetch', 'cuda').stdout.splitlines()[0]}"
        step(folder, "docker build", user, f"{cli} build -q --network none {wheels} -t lines .")
        run = f"{cli} run -i --rm --network none"
        step(folder, "  train in it", user, f"{run} lines python3 /train.py")
        user.sh("sh", "-ec", f"{cli} rmi lines; {cli} builder prune -af")

        step(folder, "image", user, "rocmlock image cuda --output ../image.tar")
        loaded = docker.run(user, "load", "-q", "-i", user.home / "image.tar").stdout.split()[-1]
        (user.home / "image.tar").unlink()
        step(folder, "  train in it", user, f"{run} {loaded} python - < train.py")


def main(folder, upstream, minio):
    mirror = minio.env | {"ROCMLOCK_MIRROR": f"s3://{minio.bucket()}"}
    print(f"{'':<34}    wall      CPU    memory      disk")
    first = locked_project(folder, upstream, mirror)
    user = User(folder / "second", upstream).checks_out(first)
    user.env |= mirror
    shutil.rmtree(first.home)
    step(folder, "sync, in a new home", user, "rocmlock sync cuda")
    step(folder, "train on the processor", user, "rocmlock run cuda -- python train.py")
    shutil.rmtree(user.root / ".rocmlock" / TWIN / "venv")
    in_images(folder, user)

    bundle = folder / "bundle.tar"
    step(folder, "bundle create", user, f"rocmlock bundle create {bundle}")
    shutil.rmtree(user.home)
    inside = User(folder / "inside", upstream)
    inside.prefix = ["unshare", "--net"]
    step(folder, "bundle import, with no network", inside, f"rocmlock bundle import {bundle}")
    bundle.unlink()
    inside.write("train.py", TRAIN)
    step(folder, "  sync and train there", inside, "rocmlock run cuda -- python train.py")


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    server = Upstream()
    with tempfile.TemporaryDirectory() as work, tools.running_minio(Path(work, "minio")) as store:
        main(Path(work), server, store)
