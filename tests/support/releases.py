"""What earlier releases stored for their users, and the upstreams that they took it from.

`tests/make_fixtures.py` has each release play some scenes, and keeps what is left of each under
tests/fixtures/COMMIT/SCENE. A test sets the same stage, and carries on with the working tree.
"""

import json
import shutil
import tarfile
from pathlib import Path

from tests.support import builds, hip_extension
from tests.support.user import User
from tests.support.wheels import core_metadata, gpu_library, wheel

FIXTURES = Path(__file__).parents[1] / "fixtures"
#: The releases that introduced formats 1 and 2.
FIRST, SECOND = BOTH = "e5543c7", "774dfd8"
#: When each scene began: 3 September 2026.
WRITTEN_AT = 1788400000
#: The setting `project` in every scene that gives no other.
PROJECT = "fixture"
OLD_NIGHT, NEW_NIGHT = "20260901", "20260902"
IMPORTS = "import torch, torchvision, rocm_sdk, triton, legacy; print('got', torch.__version__)"
#: Where a scene's git repository lies, as seen from the project. A lock records this path.
REPOSITORY = "../repository/project"


def inherit(user, release, scene):
    """Give the user the project and the mirror that a release left at the end of a scene."""
    folder = FIXTURES / release / scene
    shutil.copytree(folder / "project", user.root, dirs_exist_ok=True)
    with tarfile.open(folder / "mirror.tar.gz") as tar:
        tar.extractall(user.mirror, filter="data")
    return user


def noted(release, scene):
    """What the scene noted of the release's own answers."""
    return json.loads((FIXTURES / release / scene / "noted.json").read_text())


def serve_team(upstream):
    """Publish what the scene `team` locks, and the night after."""
    builds.slim(upstream, [OLD_NIGHT, NEW_NIGHT])
    upstream.pypi.add(builds.pure_sdist("legacy", "1.0", ["numpy", "setuptools"]))


def damageable_torch():
    """A wheel that is too large for a look at its metadata to read all of it."""
    return builds.torch("2.6.0.dev20241113+rocm6.2", padding=100_000)


def kernels_entry(user):
    """Create a repository with GPU code that needs no torch, and return its [[build]] entry."""
    user.upstream.pypi.add(builds.backend(), wheel("other", "1"))
    recipe = (
        f"STEM, TAG = 'kernels-1.0', {builds.tag(platform='linux_x86_64')!r}\n"
        f"METADATA = {core_metadata('kernels', '1.0')!r}\n"
        f"FILES = {{'kernels.so': {gpu_library()!r}}}\n"
    )
    files = {"pyproject.toml": builds.PYPROJECT, "recipe.py": recipe}
    _author(user, "repository").write_all(files).commit("v1")
    return {"name": "kernels", "git": REPOSITORY, "rev": "v1"}


def hip_repository(user):
    """Create the repository of a HIP extension at `REPOSITORY`, and return its owner."""
    names = iter(["submodule", "repository"])
    return hip_extension.create_repository(
        lambda: _author(user, next(names)), user.upstream, submodule="../../submodule/project"
    )


def _author(user, name):
    """Someone beside the user's project, whose commits have the same ids whenever they are made."""
    author = User(user.home / name, user.upstream)
    author.env |= dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "1700000000 +0000")
    return author
