"""The settings that a bundle carries, and what an import does with them."""

import hashlib
import json
import shutil

import pytest

from tests.support.bundles import members, refused, rewritten
from tests.support.projects import project, publish, serve_file
from tests.support.wheels import wheel

SETTINGS = """\
[tool.rocmlock]
requirements = [".", "-r nodes/*/requirements.txt"]  # a comment
groups = ["dev"]
mirror = "../mirror"
index = "none"
rocm = "7.0"
arch = "gfx942"
python = "3.11"
"""


@pytest.fixture
def tar(user, upstream):
    publish(upstream, "six 1.16", "six 1.17", "idna 3.0", "attrs 25.1", "pytest 9.0")
    return user.home / "b.tar"


def send(user, tar):
    user("lock")
    return user("bundle", "create", tar).stderr


@pytest.mark.slow
def test_an_empty_folder_gets_all_that_sync_needs(user, new_user, upstream, tar):
    more = f'[dependency-groups]\ndev = ["pytest"]\n{SETTINGS}'
    user.write_all(project("app", ["idna"], more=more))
    user.write("nodes/a/requirements.txt", "six\r\n-c ../../pins.txt\r\n".encode("utf-16"))
    user.write("nodes/b/requirements.txt", "./wheels/attrs-1.0-py3-none-any.whl\n")
    user.write("nodes/b/wheels/attrs-1.0-py3-none-any.whl", wheel("attrs", "1.0").data)
    user.write("pins.txt", "six<1.17\n")
    assert "warning" not in send(user, tar)
    inside = new_user()
    del inside.env["ROCMLOCK_MIRROR"]
    shutil.copy(tar, inside.root)
    upstream.log.clear()
    assert "warning" not in inside("bundle", "import", "b.tar").stderr
    assert inside.installed("--offline") == {"six", "idna", "attrs", "pytest"}
    assert inside.read("pyproject.toml") == user.read("pyproject.toml").replace(
        'mirror = "../mirror"\n', ""
    )
    assert upstream.log == [] and not (inside.root / "src").exists()

    # The site's own mirror and line ends are no difference, and the mirror outlasts an overwrite.
    own = user.read("pyproject.toml").replace("../mirror", "../own").replace("\n", "\r\n")
    inside.write("pyproject.toml", b"\xef\xbb\xbf" + own.encode())
    assert "warning" not in inside("bundle", "import", tar).stderr
    user.write("pyproject.toml", user.read("pyproject.toml").replace('["idna"]', "[]"))
    shutil.rmtree(user.root / "nodes/b")
    send(user, tar)
    said = inside.fails("bundle", "import", tar, "--overwrite")
    assert "read nodes/b/requirements.txt, which is not in the bundle" in " ".join(said.split())
    shutil.rmtree(inside.root / "nodes/b")
    inside("bundle", "import", tar, "--overwrite")
    assert 'mirror = "../own"' in inside.read("pyproject.toml")
    assert inside.installed("--offline") == {"six", "pytest"}


@pytest.mark.slow
def test_what_cannot_be_carried_is_named_on_both_sides(user, new_user, tar):
    user.write_all(project("lib", ["six"], dynamic=True), "libs/a")
    user.write_all({"../shared.txt": "idna\n", "more.txt": "attrs==${ATTRS}\n"})
    user.settings(["-e libs/a", "-r ../shared.txt", "-r more.txt"], index="none")
    user.env["ATTRS"] = "25.1"
    inside = new_user()
    for said in (send(user, tar), inside("bundle", "import", tar).stderr):
        for thing in ("../shared.txt", "the value of ${ATTRS}", "the source code in `libs/a`"):
            assert f"does not carry {thing}" in " ".join(said.split())
    assert not (inside.home / "shared.txt").exists()
    inside.write("../shared.txt", "idna\n")
    inside.env["ATTRS"] = "25.1"
    inside("lock", "--check")
    shutil.copytree(user.root / "libs/a/src", inside.root / "libs/a/src")
    assert inside.installed("--offline") == {"lib", "six", "idna", "attrs"}


@pytest.mark.slow
def test_logins_stay_outside(user, new_user, upstream, tar):
    def address(name, login):
        file = wheel(name, "1.0")
        return serve_file(upstream, file.filename, file.data).replace("://", f"://{login}@")

    variable = f"{address('three', 'me:${TOKEN}')}\n"
    user.write("private.txt", f"{address('two', 'hunter2')}?token=hunter2\n{variable}")
    user.settings([address("one", "me:hunter2"), "-r private.txt"], index="none")
    user.env["TOKEN"] = "hunter2"
    said = send(user, tar)
    assert "rocmlock.toml is bundled without" in said and "private.txt is bundled without" in said
    assert b"hunter2" not in tar.read_bytes() and "TOKEN" not in said
    inside = new_user()
    inside("bundle", "import", tar)
    assert inside.installed("--offline") == {"one", "two", "three"}
    assert inside.read("private.txt").endswith(variable)
    assert "warning" not in user("bundle", "import", tar).stderr

    user.write_all(project("a", [f"one @ {address('one', 'me:hunter2')}"]), "a")
    user.write_all(project("b", [f"two @ {address('two', 'me:hunter2')}"], dynamic=True), "b")
    said = " ".join(send(user.settings(["./a", "./b"], index="none"), tar).split())
    assert "the original a/pyproject.toml" in said and "the original b/requirements.txt" in said
    assert b"hunter2" not in tar.read_bytes()


def test_a_folder_that_is_no_project_and_settings_that_differ(user, new_user, tar):
    send(user.settings(["six"], index="none"), tar)
    inside = new_user()
    inside.write("notes.txt", "")
    assert "only in the mirror" in inside("bundle", "import", tar).stderr
    assert [path.name for path in inside.root.iterdir()] == ["notes.txt"]
    inside("bundle", "import", tar, "--overwrite")
    inside("lock", "--check")

    own = inside.settings(["six"], index="none", project="ours").read("rocmlock.toml")
    assert "kept rocmlock.toml" in inside("bundle", "import", tar).stderr
    assert inside.read("rocmlock.toml") == own
    for unfit in ({"python": "3.12"}, {"constraints": ["six<1.17"]}):
        own = inside.settings(["six"], index="none", **unfit).read("rocmlock.toml")
        assert "--keep-settings" in refused(inside, tar)
    assert "with other settings" in inside("bundle", "import", tar, "--keep-settings").stderr
    assert inside.read("rocmlock.toml") == own

    (inside.root / "rocmlock.toml").unlink()
    inside.write("pyproject.toml", f"[tool.rocmlock]\n{own}")
    assert "take them out of pyproject.toml" in refused(inside, tar, "--overwrite")
    inside.write("pyproject.toml", "")
    inside("bundle", "import", tar, "--overwrite")
    inside("lock", "--check")


def test_nothing_is_written_through_a_symlink_or_outside_the_project(user, new_user, tar):
    user.write("lists/a.txt", "six\n")
    send(user.settings(["-r lists/a.txt"], index="none"), tar)
    inside = new_user()
    elsewhere = inside.home / "elsewhere"
    elsewhere.mkdir()
    for link, destination in (("lists", elsewhere), ("rocmlock.toml", elsewhere / "file")):
        (inside.root / link).symlink_to(destination)
        assert f"{link} is a symlink" in refused(inside, tar, "--overwrite")
        (inside.root / link).unlink()

    for name in ("../elsewhere/file", str(elsewhere / "file"), ".git/config", "a/.GIT/config"):
        files = members(tar) | {f"rocmlock-settings/{name}": b""}
        manifest = json.loads(files["rocmlock-bundle.json"])
        manifest["members"][f"rocmlock-settings/{name}"] = hashlib.sha256(b"").hexdigest()
        files["rocmlock-bundle.json"] = json.dumps(manifest).encode()
        odd = inside.home / "odd.tar"
        odd.write_bytes(rewritten(tar.read_bytes(), lambda _, files=files: files.items()))
        assert "outside the project's files" in refused(inside, odd, "--overwrite")
    inside("bundle", "import", odd, "--keep-settings")
    assert not list(elsewhere.iterdir()) and not list(inside.root.iterdir())
