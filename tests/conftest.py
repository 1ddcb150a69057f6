import itertools
import os
import re
import shutil
import signal
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.support import builds, engines, hip_extension, pythons, registries, releases, tools
from tests.support.s3_front import S3Front
from tests.support.upstream import Upstream
from tests.support.user import User

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    # A shell starts a background job with SIGINT ignored. Children inherit an ignored signal, so
    # no test could interrupt them, whereas a handled one goes back to its default in a child.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Children have sessions of their own, so a terminated run must unwind in order to end them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Send a test to the second tier if its fixtures, or the word s3 in its name, say what it needs."""
    for item in items:
        is_on_s3 = "s3" in re.split(r"[][_-]", item.name)
        if is_on_s3 or not {"minio", "root", "clang", "real_registry", "real_python"}.isdisjoint(
            item.fixturenames
        ):
            item.add_marker("tools")
        if not {"engine", "docker", "buildah"}.isdisjoint(item.fixturenames):
            item.add_marker("images")


@pytest.fixture
def upstream():
    server = Upstream()
    yield server
    server.stop()


@pytest.fixture
def new_user(tmp_path, upstream):
    """Each call gives someone on another machine."""
    numbers = itertools.count()
    with ExitStack() as users:
        yield lambda: users.enter_context(
            closing(User(tmp_path / f"home{next(numbers)}", upstream))
        )


@pytest.fixture
def user(new_user):
    return new_user()


@pytest.fixture
def nightly(upstream):
    """rocm6.2, with the nights of 11 to 22 November 2024."""
    return builds.fat(upstream, builds.days("2024-11-11", 12))


@pytest.fixture(params=releases.BOTH)
def release(request):
    """Each earlier release in turn, for `releases.inherit`."""
    return request.param


@pytest.fixture
def buildah():
    return engines.Buildah()


@pytest.fixture(scope="session")
def docker(tmp_path_factory):
    with engines.any_docker(tmp_path_factory.mktemp("docker")) as engine:
        yield engine


@pytest.fixture(params=engines.BOTH)
def engine(request, user):
    """Each image builder in turn. `user.build` uses it."""
    user.engine = request.getfixturevalue(request.param)
    return user.engine


@pytest.fixture
def root():
    tools.need(os.geteuid() == 0, "root, for namespaces and mounts")


@pytest.fixture
def clang():
    tools.need(shutil.which("clang++-19"), "clang 19")


@pytest.fixture
def repository(new_user, upstream, nightly, clang):
    """The git repository of a HIP extension."""
    return hip_extension.create_repository(new_user, upstream)


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with tools.running_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="session")
def real_python(tmp_path_factory):
    """An archive of a Python 3.12 that runs wherever it is unpacked."""
    return pythons.real_archive(tmp_path_factory.mktemp("python"))


@pytest.fixture
def registry():
    """A stand-in for a container registry, which wants no login until its `auth` is set."""
    with registries.StandIn() as server:
        yield server


@pytest.fixture
def real_registry(tmp_path):
    with registries.real_registry(tmp_path / "registry") as server:
        yield server


@pytest.fixture
def front(minio):
    """A new bucket behind a server that can answer as other S3 stores do."""
    with closing(S3Front(minio)) as server:
        yield server


@pytest.fixture
def snapshot(request):
    """Compares with tests/snapshots/NAME.txt. UPDATE_SNAPSHOTS=1 rewrites it first."""

    def compare(name, text):
        path = Path(__file__).with_name("snapshots") / f"{name}.txt"
        if os.environ.get("UPDATE_SNAPSHOTS"):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        assert text == path.read_text()

    return compare
