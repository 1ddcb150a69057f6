"""What the emitted lines leave behind for the rest of a Dockerfile."""

import shutil

import pip

from tests.support import builds
from tests.support.wheels import core_metadata

FIRST_RELEASE_ENV = "    PIP_BUILD_CONSTRAINT=/opt/rocmlock/constraints.txt \\\n    UV_BUILD"


def test_a_current_pip_builds_without_isolation(user, nightly, upstream, buildah):
    upstream.pypi.add(builds.backend())
    user.settings(["torch", "backend"])("lock")
    shutil.copytree(pip.__path__[0], user.root / "current/pip")
    user.write("kernels/pyproject.toml", builds.PYPROJECT)
    user.write(
        "kernels/recipe.py",
        "import torch\nSTEM = 'kernels-1'\nFILES = {'kernels.py': f'print({torch.__version__!r})'}\n"
        f"METADATA = {core_metadata('kernels', '1', ['torch'])!r}",
    )
    log = user.build(
        after="COPY current /current\nCOPY kernels /src\n"
        "RUN PYTHONPATH=/current python3 -m pip install --no-index --no-build-isolation /src\n"
        "RUN echo built against $(python3 -m kernels)"
    )
    assert "built against 2.6.0.dev20241122+rocm6.2" in log


def test_check_accepts_the_first_releases_block_and_points_to_update(user):
    user.write(".dockerignore", ".rocmlock\n")
    lines = user.settings()("dockerfile").stdout
    assert "PIP_BUILD_CONSTRAINT" not in lines and "UV_BUILD_CONSTRAINT" in lines
    old = "FROM x\n" + lines.replace("    UV_BUILD", FIRST_RELEASE_ENV)
    user.write("Dockerfile", old)
    check = "dockerfile", "--update", "Dockerfile", "--check"
    assert "warning: Dockerfile has the lines of an earlier release" in user(*check).stderr
    assert user.read("Dockerfile") == old
    assert "is out of date" in user.fails(*check, "--installer", "uv")

    user("dockerfile", "--update", "Dockerfile")
    assert user.read("Dockerfile") == "FROM x\n" + lines
    assert "warning" not in user(*check).stderr
