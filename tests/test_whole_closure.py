"""The wheels, the Python and the base image cross an air gap together, and the outside goes away."""

import re
import shutil
import tarfile
from pathlib import Path

import pytest

from tests.support import images, pythons, registries
from tests.support.builds import slim
from tests.support.engines import BASE_ARCHIVE
from tests.support.user import days_ago

SHOW = "import sys, torch; print('got', sys.version.split()[0], torch.__version__)"
DOCKERFILE = f"""ARG ROCMLOCK_BASE
FROM $ROCMLOCK_BASE
RUN ! command -v python3 && cat /built-for
# rocmlock:begin
# rocmlock:end
RUN python3 -c "{SHOW}"
"""


def debian_without_python():
    """The tests' Debian, in a layer that no builder has yet, under one that hides its Python."""
    with tarfile.open(BASE_ARCHIVE) as saved:
        debian = saved.extractfile(max(saved, key=lambda member: member.size)).read() + bytes(1024)
    hidden = "opt/.wh.venv", "usr/bin/.wh.python3", "usr/bin/.wh.python3.11"
    upper = dict.fromkeys(("opt", "usr", "usr/bin")) | dict.fromkeys(hidden, b"")
    return images.image(debian, upper | {"built-for": b"the story\n"}, compression=None)


def build_as_the_lines_say(user, docker):
    """Run the commands in the comment of the Dockerfile lines, and return the build's log."""
    user("dockerfile", "--update", "Dockerfile")
    commands = re.findall(r"^#   (.*)", user.read("Dockerfile"), re.M)
    stand_in = f'docker() {{ {" ".join(docker.command(user.root))} "$@"; }}'
    script = "\n".join([stand_in, *commands]).replace(" build ", " build --progress plain --network none ")  # fmt: skip
    return user.sh("bash", "-ec", script).stderr


@pytest.mark.timeout(600)
def test_a_project_builds_from_signed_bundles_alone(
    user, new_user, upstream, real_python, docker, root, tmp_path
):
    index = slim(upstream, ["20260901"], pythons=["3.12"])
    key, signers = tmp_path / "key", tmp_path / "allowed_signers"
    user.sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    signers.write_text(f"release@example.org {key.with_suffix('.pub').read_text()}")
    first, second = tmp_path / "first.tar", tmp_path / "second.tar"

    pythons.list_as_standalone(user, real_python)
    with registries.real_registry(tmp_path / "registry") as registry:
        source = user.write("../base.tar", debian_without_python().oci_archive())
        fast = "--dest-compress-format", "zstd", "--dest-compress-level", "1"
        base = registry.copy_in(user, f"oci-archive:{source}", "team/base:1", *fast)
        source.unlink()
        user.settings(["torch"], rocm="7.14", python="3.12", interpreter="standalone", base_image=base)  # fmt: skip
        user.env["SSL_CERT_FILE"] = str(registry.ca)
        assert "docker login" in user.fails_cleanly("lock")
        registry.admit(user)
        days_ago(user, 7)("lock")
    user("bundle", "create", first, "--sign", key)
    user.commit("sent")
    shutil.rmtree(registry.folder / "data")
    index.delete(".")
    upstream.blobs.clear()

    inside = new_user()
    inside.prefix = ["unshare", "--net"]
    inside.env |= {"ROCMLOCK_ALLOWED_SIGNERS": str(signers), "PYENV_ROOT": str(tmp_path / "none")}
    assert not shutil.which("python3.12", path=inside.env["PATH"])
    assert "signed by release@example.org" in inside("bundle", "import", first).stderr
    expected = f"got {real_python.version} 2.14.0.dev20260901"
    assert inside.python(SHOW).startswith(expected)
    assert Path(inside.python("import sys; print(sys.base_prefix)")).is_relative_to(inside.home)
    inside.write("Dockerfile", DOCKERFILE)
    log = build_as_the_lines_say(inside, docker)
    assert "the story" in log and expected in log

    # A week later, only the index is back, with a new night.
    slim(upstream, ["20260908"], pythons=["3.12"])
    days_ago(user, 0)("lock", "--night", "latest")
    user("bundle", "create", second, "--sign", key, "--since", "sent")
    with tarfile.open(second) as tar:
        carried = [name for name in tar.getnames() if name.startswith("files/")]
    assert carried and all(name.endswith((".whl", "rocm-7.14.0a20260908.tar.gz")) for name in carried), carried  # fmt: skip
    inside("bundle", "import", second)
    assert inside.python(SHOW).startswith(expected.replace("0901", "0908"))
    assert "wrote" not in inside("fetch").stderr
