"""Locks of format 2 beside inputs that this format never recorded."""

import pytest
from msgspec.structs import replace

from rocmlock.lockfile import folder
from tests.support.projects import project, publish, serve_file
from tests.support.upstream import GENERAL
from tests.support.wheels import wheel


@pytest.fixture
def locked(user, upstream):
    """Returns a user with a format-2 lock of some lines, once those are replaced by others."""
    publish(upstream, "a 1", "b 2b1")

    def lock_then_edit(before, after):
        user.write("r.txt", before)
        user.settings(["-r r.txt"], index="none")("lock")
        lock = folder.read_lock(user.lock_folder())
        user.write_all(folder.contents(replace(lock, format=2)), user.lock_folder())
        return user.write_all({"r.txt": after})

    return lock_then_edit


@pytest.fixture
def private(upstream):
    index = upstream.index(f"/{GENERAL}/private/", "bare")
    index.add(wheel("unrelated", "1"))
    return index


def test_options_that_it_obeys_leave_it_as_it_is(locked, upstream, private):
    sha256 = upstream.pypi.file("^a-").sha256
    options = f"--pre --only-binary :all: --extra-index-url {private.url}"
    user = locked("a==1", f"{options}\na==1 --hash=sha256:{sha256}")
    before = user.lock_bytes()
    user("lock", "--check"), user("sync"), user("lock", "--offline"), user("lock")
    assert user.lock_bytes() == before


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        (f"b\na --hash=sha256:{'0' * 64}", "the --hash of a"),
        ("--no-binary a\na\nb", "--no-binary for a"),
        ("--only-final :all:\na\nb", "--only-final for b"),
    ],
)
def test_an_option_that_it_violates_makes_it_stale(locked, lines, named):
    assert named in locked("a\nb", lines).fails("lock", "--check")


@pytest.mark.parametrize(("option", "status"), [("--index-url", 1), ("--extra-index-url", 0)])
def test_lock_replaces_a_namesake_that_it_holds(locked, private, option, status):
    private.add(wheel("a", "1", mark="ours"))
    user = locked("a", f"{option} {private.url}\na")
    user("lock", "--check", status=status)
    user("sync", "--offline")
    user("lock")
    assert user.python("import a; print(a.MARK)") == "ours"


def test_lock_takes_a_variables_value_out_of_it(locked, upstream):
    url = serve_file(upstream, "hunter2/c-1-py3-none-any.whl", wheel("c", "1").data)
    user = locked(url, url.replace("hunter2", "${TOKEN}"))
    user.env["TOKEN"] = "hunter2"
    packages = user.packages()
    assert user.installed() == {"c"}
    assert "holds the value of a variable" in user.fails("lock", "--check")
    user("lock", "--offline"), user("lock", "--check")
    assert b"hunter2" not in b"".join(user.lock_bytes().values())
    assert user.packages()["c"]["wheels"][0]["hashes"] == packages["c"]["wheels"][0]["hashes"]


def test_lock_follows_a_query_that_it_never_recorded(locked, upstream):
    url = serve_file(upstream, "c-1-py3-none-any.whl", wheel("c", "1").data)
    user = locked(url, f"{url}?sha=v2")
    serve_file(upstream, "c-1-py3-none-any.whl", wheel("c", "1", mark="v2").data)
    user("lock", "--check"), user("sync"), user("lock")
    assert user.python("import c; print(c.MARK)") == "v2"


def test_uvs_settings_do_not_keep_it_from_being_installed(locked):
    user = locked("a", "")
    uv = '[tool.uv]\nresolution = "lowest"\nexclude-newer = "2030-01-01"'
    user.write_all(project("app", ["a"], more=uv)).settings(["."], index="none")
    assert user.installed() == {"a"}
    assert "cannot honour tool.uv.resolution" in user.fails_cleanly("lock", status=2)
