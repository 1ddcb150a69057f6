"""What earlier releases wrote still works, and nothing that they offered is gone."""

import re
import shutil
import signal
import tarfile

import pytest
from uv import find_uv_bin

from tests.support import interface, releases
from tests.support.releases import FIRST, FIXTURES, IMPORTS, NEW_NIGHT, OLD_NIGHT, SECOND
from tests.support.user import finish

only_first = pytest.mark.parametrize("release", [FIRST])
only_second = pytest.mark.parametrize("release", [SECOND])


@pytest.fixture
def written(new_user, upstream, release):
    """A user with the project and the mirror of the scene `team`, left as they are."""
    releases.serve_team(upstream)
    return releases.inherit(new_user(), release, "team")


@pytest.fixture
def heir(written, user, release):
    """Another such user, for the test to work as."""
    return releases.inherit(user, release, "team")


def pylock(user):
    return (user.lock_folder() / "pylock.toml").read_text()


def test_its_lock_is_current_and_installs_from_its_mirror(heir, written, release):
    assert f"format = {releases.BOTH.index(release) + 1}\n" in pylock(heir)
    assert {"rocm", "triton", "legacy"} <= heir.pins().keys() and "setuptools" not in heir.pins()
    heir("lock", "--check")
    assert "building" not in heir("lock").stderr
    assert heir.lock_bytes() == written.lock_bytes()
    venv = heir.root / heir("sync").stdout.strip()
    assert f"got 2.14.0.dev{OLD_NIGHT}" in heir.sh(venv / "bin/python", "-c", IMPORTS).stdout
    assert written.upstream.downloaded() == []


def test_its_mirror_is_sound_and_keeps_the_locks_id(heir, written, release):
    [before] = releases.noted(release, "team")["mirror list"]["locks"]
    assert heir.json("mirror", "verify", "--offline")["faults"] == []
    assert "building" not in heir("lock", "--offline", "--upgrade").stderr
    assert heir.lock_bytes() == written.lock_bytes()
    [after] = heir.json("mirror", "list")["locks"]
    assert after["pinned"] and after["note"] == "released"
    for key in ("id", "target", "night", "projects", "size"):
        assert after[key] == before[key]

    shutil.rmtree(heir.root / "locks")
    assert "building" not in heir("lock", "--offline").stderr
    assert heir.packages() == written.packages()


def test_its_bundle_imports(heir, written, release):
    shutil.rmtree(heir.root / "locks")
    shutil.rmtree(heir.mirror)
    heir("bundle", "import", FIXTURES / release / "team/bundle.tar")
    assert heir.lock_bytes() == written.lock_bytes()
    [lock] = heir.json("mirror", "list")["locks"]
    assert [lock["id"]] == [path.name for path in written.mirror.glob("locks/*")]
    assert heir.python(IMPORTS, "--offline") == f"got 2.14.0.dev{OLD_NIGHT}+rocm7.14"
    assert written.upstream.log == []


@only_second
def test_its_small_bundle_imports_after_the_whole_one(user, upstream, release):
    small, whole = (FIXTURES / release / "team" / f"{n}.tar" for n in ("small-bundle", "bundle"))
    assert "leaves out files" in user.fails("bundle", "import", small)
    user("bundle", "import", whole)
    user("bundle", "import", small, "--overwrite")
    assert user.python(IMPORTS, "--offline") == f"got 2.14.0.dev{NEW_NIGHT}+rocm7.14"
    assert upstream.log == []


def test_what_it_compiled_is_not_compiled_again(user, nightly, release):
    releases.hip_repository(user)
    before = releases.inherit(user, release, "compiled").packages()
    user("lock", "--check")
    shutil.rmtree(user.root / "locks")
    assert "compiling" not in user("lock").stderr
    assert user.packages() == before


@only_first
def test_its_lock_gets_lines_that_install_it_and_the_next(buildah, heir):
    update = "dockerfile", "--update", "Dockerfile"
    heir(*update)
    assert "PIP_BUILD_CONSTRAINT" not in heir.read("Dockerfile")
    assert "lines" not in heir(*update, "--check").stderr
    assert f"got 2.14.0.dev{OLD_NIGHT}" in heir.build_dockerfile()

    heir("lock", "--night", "latest")
    assert f"got 2.14.0.dev{NEW_NIGHT}" in heir.build_dockerfile()
    assert "is out of date" in heir.fails(*update, "--check")
    heir(*update)
    assert "layer-sdk.txt" in heir.read("Dockerfile")
    assert "lines" not in heir(*update, "--check").stderr


@pytest.mark.parametrize("night", [OLD_NIGHT, NEW_NIGHT], ids=["its lock", "a bumped lock"])
def test_its_dockerfile_lines_build(buildah, heir, night):
    if night == NEW_NIGHT:
        heir("lock", "--night", "latest")
        assert int(re.search(r"^format = (\d+)", pylock(heir), re.M)[1]) >= 3
    expected = f"got 2.14.0.dev{night}+rocm7.14"
    assert expected in heir.build_dockerfile()

    shutil.copy(find_uv_bin(), heir.root / "uv")
    assert expected in heir.build_dockerfile(["-f", "Dockerfile.uv", *heir.wheels_context()])

    # The first release's lines work out the lock's id themselves, to find its page in the mirror.
    with heir.start("mirror", "serve", "--port", "0") as server:
        url = server.stdout.readline().strip()
        options = ["-f", "Dockerfile.http", "--build-arg", f"ROCMLOCK_MIRROR_URL={url}"]
        assert expected in heir.build_dockerfile(options, network=True)
        server.send_signal(signal.SIGINT)
        assert finish(server) == 0


@pytest.fixture
def old(release):
    """The sets that `tests/support/interface.py` found with the release."""
    return {name: set(found) for name, found in releases.noted(release, "team")["offers"].items()}


def test_no_command_or_flag_is_gone(user, old):
    samples = {
        "--version",
        "lock -U",
        "mirror gc --delete",
        "sync --no-prune",
        "run --installer=uv",
    }
    assert samples <= old["commands"]
    assert old["commands"] - interface.command_lines(user) == set()


def test_no_settings_key_is_gone(user, old):
    assert {"mirror", "all-devices", "target.provided", "build.toolchain"} <= old["settings"]
    assert old["settings"] - interface.accepted_settings(user) == set()


@pytest.mark.slow
def test_no_json_key_is_gone(heir, old):
    lines = old["commands"]
    with_json = {line.removesuffix(" --json") for line in lines if line.endswith(" --json")}
    assert {path.partition(".")[0] for path in old["json"]} == with_json
    assert old["json"] >= {
        "lock.targets[].changes[].old.sha256",
        "diff.targets[].changes[].new.sha256",
        "status.targets[].successors",
        "nights.nights[].packages.torch",
        "inspect.libraries[].split",
        "mirror list.locks[].alone",
        "mirror gc.locks[].kept",
        "mirror verify.faults[].repaired",
    }
    heir.commit()
    assert old["json"] - interface.json_keys(heir, lines) == set()


def test_no_fixture_names_a_path_or_an_index_of_the_machine_that_made_it(release):
    def contents():
        for path in filter(lambda path: path.is_file(), (FIXTURES / release).rglob("*")):
            yield path.read_bytes()
            if path.name.endswith(".tar.gz"):
                with tarfile.open(path) as tar:
                    yield from (tar.extractfile(member).read() for member in tar if member.isfile())

    everything = b"\n".join(contents())
    paths = set(re.findall(rb"/(?:tmp|home|root|work)/[\w.-]*", everything))
    assert paths <= {b"/tmp/rocmlock.html"}  # within an image
    hosts = set(re.findall(rb"https?://([\w.-]+)", everything))
    assert hosts <= {b"127.0.0.1", b"download.pytorch.org", b"download-r2.pytorch.org"}
