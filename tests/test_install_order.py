"""Wheels that hold the same path give one result, however their lock is installed."""

import itertools
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from uv import find_uv_bin

from rocmlock.environment.plan import batches
from tests.support import projects
from tests.support.user import TARGET
from tests.support.wheels import wheel

CONTRIB, PLAIN, HEADLESS = "opencv-contrib-python", "opencv-python", "opencv-python-headless"
SHOW = "import cv2, gui; print('got', cv2.OF, gui.OF)"


def opencv(name, version="1"):
    """All three hold `cv2`, and all but CONTRIB hold `gui`. The winner is the quickest to unpack."""
    modules = ["cv2"] if name == CONTRIB else ["cv2", "gui"]
    files = {f"{module}/__init__.py": f"OF = {name!r}\n" for module in modules}
    if name == HEADLESS:
        files = {f"a/{number}.py": "" for number in range(300)} | files
    return wheel(name, version, files=files)


@pytest.fixture(autouse=True)
def index(upstream):
    upstream.pypi.add(*map(opencv, (CONTRIB, PLAIN, HEADLESS)))


def lock(user, requirements, dev=()):
    user.write("pyproject.toml", f"[dependency-groups]\ndev = {list(dev)}\n")
    user.settings(requirements, index="none", groups=["dev"])("lock")


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_the_first_name_wins_in_whatever_steps_they_came(user, upstream, installer):
    def winners(*names):
        lock(user, names)
        return user.python(SHOW, "--installer", installer).split()[1:]

    assert winners(CONTRIB, PLAIN, HEADLESS) == [CONTRIB, PLAIN]
    assert winners(HEADLESS) == [HEADLESS, HEADLESS]
    assert winners(CONTRIB, HEADLESS) == [CONTRIB, HEADLESS]
    assert winners(CONTRIB, PLAIN, HEADLESS) == [CONTRIB, PLAIN]
    upstream.pypi.add(opencv(HEADLESS, "2"))
    assert winners(CONTRIB, PLAIN, f"{HEADLESS}==2") == [CONTRIB, PLAIN]
    assert user("sync").stderr == ""


@pytest.mark.slow
def test_a_group_wins_as_its_layer_does_until_it_is_merged(user):
    lock(user, [PLAIN], dev=[HEADLESS])
    assert user.python(SHOW) == f"got {HEADLESS} {HEADLESS}"
    assert user.python(SHOW, "--no-groups") == f"got {PLAIN} {PLAIN}"
    assert user.python(SHOW) == f"got {HEADLESS} {HEADLESS}"
    lock(user, [PLAIN, HEADLESS])
    assert user.python(SHOW) == f"got {PLAIN} {PLAIN}"


@pytest.mark.slow
def test_an_environment_whose_order_is_not_known_is_put_in_order(user, upstream):
    upstream.pypi.add(wheel("other", "1"))
    lock(user, [PLAIN, HEADLESS, "other"])
    user("sync")
    venv = user.root / ".rocmlock" / TARGET / "venv"
    (venv / "rocmlock-order.json").unlink(missing_ok=True)
    (venv / "lib/python3.11/site-packages/cv2/__init__.py").write_text(f"OF = {HEADLESS!r}\n")
    assert "installed 2 packages" in user("sync").stderr
    assert user.python(SHOW) == f"got {PLAIN} {PLAIN}"


@pytest.mark.slow
def test_a_folder_wins_over_a_wheel_that_comes_later(user, upstream):
    projects.publish(upstream)
    upstream.pypi.add(wheel("sloppy", "1", files={"lib.py": "MARK = 'theirs'\n"}))
    user.write_all(projects.project("lib", mark="mine"), "sub")
    for requirements in (["./sub"], ["./sub", "sloppy"]):
        user.settings(requirements, index="none")("lock")
        assert user.python("import lib; print(lib.MARK)") == "mine"


@pytest.mark.parametrize("installer", ["pip", pytest.param("uv", marks=pytest.mark.long)])
def test_an_image_agrees_with_sync(user, buildah, installer):
    lock(user, [CONTRIB, HEADLESS], dev=[PLAIN])
    shutil.copy(find_uv_bin(), user.root / "uv")
    for group, winners in (([], f"{CONTRIB} {HEADLESS}"), (["--group", "dev"], f"{PLAIN} {PLAIN}")):
        lines = user("dockerfile", "--installer", installer, *group).stdout
        log = user.build("COPY uv /usr/local/bin/", f'RUN python3 -c "{SHOW}"', lines)
        assert f"got {winners}\n" in log
        assert user.python(SHOW, *(group or ["--no-groups"])) == f"got {winners}"


def test_a_wheel_with_other_bytes_stops_an_image_built_with_uv(user, buildah):
    lock(user, [CONTRIB, HEADLESS])
    shutil.copy(find_uv_bin(), user.root / "uv")
    options = user.wheels_context()
    [first] = user.root.glob(".rocmlock/*/wheels/.layers/rest/*headless*")
    first.unlink()
    first.write_bytes(wheel(HEADLESS, "1").data)
    lines = user("dockerfile", "--installer", "uv").stdout
    assert "Hash mismatch" in user.build("COPY uv /bin/", "", lines, options, status=1)


@given(st.lists(st.sets(st.sampled_from("abcdef"), max_size=3), max_size=8))
def test_batches_keep_the_order_of_every_two_wheels_that_overlap(contents):
    found = batches(dict(enumerate(contents)))
    assert sorted(itertools.chain(*found)) == list(range(len(contents)))
    place = {wheel: number for number, batch in enumerate(found) for wheel in batch}
    for earlier, later in itertools.combinations(range(len(contents)), 2):
        assert place[earlier] < place[later] or not contents[earlier] & contents[later]
