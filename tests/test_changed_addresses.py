"""Whatever chooses the file at an address makes the lock stale when it changes."""

import pytest

from tests.support import builds, projects
from tests.support.projects import commit, project, publish, serve_file
from tests.support.upstream import GENERAL
from tests.support.wheels import wheel

MARK = "import corp; print(corp.MARK)"
KINDS = {"wheel": lambda mark: wheel("corp", "1.0", mark=mark)}
KINDS["archive"] = lambda mark: projects.source("corp", mark=mark)


def listing(user, line):
    user.write("requirements.txt", line)
    return user.settings(["-r requirements.txt"], index="none")


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_query_chooses_the_file_and_a_token_in_it_does_not(user, new_user, upstream, kind):
    publish(upstream)
    for mark in ("v1.0", "v2.0"):
        file = KINDS[kind](mark)
        url = serve_file(upstream, file.filename, file.data)
        upstream.blobs[f"/{GENERAL}/private/{file.filename}"].etag = '"the same"'
        listing(user, f"corp @ {url}?sha={mark}&private_token=old")
        assert "out of date" in user.fails("lock", "--check")
        user("lock")
        assert user.python(MARK) == mark
    listing(user, f"corp @ {url}?private_token=new&sha=v2.0")("lock", "--check")

    user("bundle", "create", user.home / "bundle.tar")
    inside = new_user()
    inside("bundle", "import", user.home / "bundle.tar")
    assert inside.python(MARK, "--offline") == "v2.0"


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("command", ["add", "lock"])
def test_a_local_file_that_was_built_again_is_taken(user, upstream, kind, command):
    publish(upstream)
    path = user.write(KINDS[kind]("old").filename, KINDS[kind]("old").data)
    user.settings([f"corp @ {path.name}"], index="none")("lock")
    path.write_bytes(KINDS[kind]("new").data)
    assert "the file of corp" in user.fails("sync")
    user(*(["add", f"corp @ {path.name}"] if command == "add" else ["lock"]))
    path.unlink()
    assert user.python(MARK) == "new"


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_variable_that_leads_to_other_bytes_is_an_error(user, upstream, kind):
    publish(upstream)
    for folder, mark in ("nightly", "old"), ("rotated", "old"), ("stable", "new"):
        file = KINDS[kind](mark)
        url = serve_file(upstream, f"{folder}/{file.filename}", file.data)
    listing(user, f"corp @ {url.replace('stable', '${CHANNEL}')}")
    user("lock", env={"CHANNEL": "nightly"})
    before = user.lock_bytes()
    user("lock", env={"CHANNEL": "rotated"}), user("lock"), user("lock", "--check")
    assert user.lock_bytes() == before and user.python(MARK) == "old"
    error = user.fails_cleanly("lock", env={"CHANNEL": "stable"})
    assert "${CHANNEL}" in error and "`rocmlock lock --upgrade-package corp`" in error
    user("lock", "--upgrade-package", "corp", env={"CHANNEL": "stable"})
    assert user.python(MARK) == "new"


@pytest.mark.slow
def test_a_variable_that_names_the_revision_makes_the_lock_stale(user, new_user, upstream):
    publish(upstream)
    owner = new_user()
    for mark in ("v1", "v2"):
        commit(owner, project("corp", mark=mark), tag=mark)
    url = projects.serve_repository(owner, "corp")
    listing(user, f"corp @ git+{url}@${{REV}}")
    assert "line 1: the variable REV is not set" in user.fails("lock", status=2)
    for mark in ("v1", "v2"):
        user.env["REV"] = mark
        assert "out of date" in user.fails("lock", "--check")
        user("lock")
        assert user.python(MARK) == mark


@pytest.mark.slow
def test_the_mirrors_bytes_win_only_if_this_project_locked_them(user, new_user, nightly):
    name = "torch-2.6.0.dev20241113"
    genuine, other = nightly.file(name), new_user()
    other.env["ROCMLOCK_MIRROR"] = str(user.mirror)
    nightly.add(planted := builds.torch("2.6.0.dev20241113+rocm6.2", mark="other"))
    other.settings(["torch"], project="other")("lock", "--night", "2024-11-13")
    nightly.add(genuine)

    def locked(someone):
        someone("lock", "--night", "2024-11-14"), someone("lock", "--night", "2024-11-13")
        return someone.packages()["torch"]["wheels"][0]["hashes"]["sha256"]

    assert locked(user.settings(["torch"], project="new")) == genuine.sha256
    assert locked(other) == planted.sha256
    nightly.delete(name)
    assert (locked(user), locked(other)) == (genuine.sha256, planted.sha256)


def test_an_upgrade_leaves_a_yanked_file(user, upstream):
    publish(upstream, "a 1", "a 2")
    user.settings(["a"], index="none")("lock")
    upstream.pypi.add(wheel("a", "2"), attributes=' data-yanked="broken"')
    assert user.lock() == {"a": "2"}
    assert user.lock("--upgrade") == {"a": "1"}
