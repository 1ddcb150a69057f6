"""What docs/comparison.md says of uv, tried on the uv that is installed here."""

import sys
import tomllib

from tests.support import builds, projects
from tests.support.builds import tag
from tests.support.wheels import wheel


def uv_project(user, index, *requirements):
    more = f'[tool.uv]\npackage = false\n[[tool.uv.index]]\nurl = "{index.url}"\n'
    user.write_all(projects.project("app", requirements, requires_python="==3.11.*", more=more))
    return lambda *words, **options: user.sh("uv", *words, "--python", sys.executable, **options)


def test_uv_locks_a_nightly_by_its_address_alone(user, upstream):
    index = upstream.pytorch("6.2")
    index.add(builds.torch("2.6.0.dev20241113+rocm6.2"))
    uv = uv_project(user, index, "torch")
    uv("lock")
    _, torch = tomllib.loads(user.read("uv.lock"))["package"]
    assert [set(file) for file in torch["wheels"]] == [{"url"}]
    uv("sync")
    assert "torch" in uv("export", "--format", "cyclonedx1.5").stdout
    index.add(builds.torch("2.6.0.dev20241113+rocm6.2", mark="uploaded again"))
    uv("sync", "--reinstall", "--no-cache")
    assert (
        "uploaded again"
        in user.sh(".venv/bin/python", "-c", "import torch; print(torch.MARK)").stdout
    )
    index.delete("")
    assert "403" in uv("sync", "--reinstall", "--no-cache", status=None).stderr


def test_uv_ranks_rocm_7_14_above_10_0(user, upstream):
    index = upstream.pytorch("7.14")
    index.add(*(wheel("kernels", f"1+rocm{rocm}", tag=tag()) for rocm in ("7.14", "10.0")))
    uv = uv_project(user, index, "kernels")
    uv("lock")
    assert 'version = "1+rocm7.14"' in user.read("uv.lock")
