"""Requirements that name a git repository or a source archive."""

import shutil

import pytest

from tests.support import projects
from tests.support.projects import commit, project, publish, source


@pytest.mark.slow
def test_a_subdirectory_installs_after_the_repository_is_gone(user, new_user, upstream):
    publish(upstream, "numpy 2.1", "kernels 9.0")
    owner = new_user().write_all(project("monorepo"))
    url = commit(owner, project("kernels", ["numpy"], mark="inner"), "python/kernels")
    user.settings([f"kernels @ {url}@main#subdirectory=python/kernels"])
    assert user.lock() == {"kernels": "1.0", "numpy": "2.1"}
    head = owner.sh("git", "rev-parse", "HEAD").stdout.strip()
    assert user.facts("kernels")["build"]["commit"] == head
    assert str(owner.root).encode() not in b"".join(user.lock_bytes().values())

    shutil.rmtree(owner.root)
    upstream.pypi.delete(".")
    other = new_user().checks_out(user)
    assert other.python("import kernels; print(kernels.MARK)", "--mirror", user.mirror) == "inner"
    user.mirrored("kernels-*.whl").unlink()
    assert "building kernels" in user("fetch").stderr


@pytest.mark.slow
def test_nameless_requirements_get_their_real_names(user, new_user, upstream):
    publish(upstream, "numpy 2.1", "from-git 9.0")
    upstream.pypi.add(projects.setuptools(), source("dependent", requires=["from-git"]))
    url = commit(new_user(), project("from-git", ["numpy"]))
    archive = projects.serve_file(upstream, "main.tar.gz", source("from-archive").data)
    setup_py = "import setuptools\nsetuptools.setup(name='From_Folder', version='3', install_requires=['numpy'])"
    user.write("vendor/lib/setup.py", setup_py)
    user.settings([url, archive, "./vendor/lib", "dependent"])
    names = {"from-git", "from-archive", "from-folder", "dependent", "numpy"}
    assert user.lock()["from-git"] == "1.0" and user.packages().keys() == names
    before = user.lock_bytes()
    user("lock", "--check")
    assert user.installed("--offline") == names
    assert "installed" not in user("sync").stderr
    user("lock", "--upgrade")
    assert user.lock_bytes() == before


@pytest.mark.slow
def test_nameless_requirements_that_differ_only_in_their_folder(user, new_user, upstream):
    publish(upstream)
    owner = new_user().write_all(project("first"), "a")
    url = commit(owner, project("second"), "b")
    requirements = [f"{url}#subdirectory=a", f"{url}#subdirectory=b"]
    for name in ("third", "fourth"):
        user.write(f"{name}/main.tar.gz", source(name).data)
        requirements.append(f"./{name}/main.tar.gz")
    assert user.settings(requirements).lock().keys() == {"first", "second", "third", "fourth"}


def test_a_repositorys_name_does_not_displace_a_package_of_that_name(user, new_user, upstream):
    owner = new_user()
    publish(upstream, f"{owner.root.name} 9.0")
    user.settings([commit(owner, project("lib")), owner.root.name])
    assert user.lock() == {"lib": "1.0", owner.root.name: "9.0"}


@pytest.mark.slow
def test_a_repository_that_a_repository_requires_is_followed(user, new_user, upstream):
    publish(upstream, "inner 9.0", "numpy 2.1")
    inner = new_user()
    commit(inner, project("inner", ["numpy"], mark="fork"), tag="v1")
    url = projects.serve_repository(inner, "inner")
    outer = commit(new_user(), project("outer", [f"inner @ git+{url}@v1"]))
    user.settings([f"-e {outer}#egg=outer"])
    assert user.lock() == {"outer": "1.0", "inner": "1.0", "numpy": "2.1"}
    user("lock", "--check")
    assert new_user().checks_out(user).python("import inner; print(inner.MARK)") == "fork"


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["lib @ ", ""], ids=["named", "nameless"])
def test_a_branch_moves_only_on_upgrade(user, new_user, upstream, prefix):
    publish(upstream, "numpy 2.1")
    owner = new_user()
    requirement = f"{prefix}{commit(owner, project('lib'))}@main"
    user.settings([requirement])("lock")
    commit(owner, project("lib", version="2.0"))
    assert user.settings([requirement, "numpy"]).lock("-P", "numpy")["lib"] == "1.0"
    assert user.lock("-P", "lib")["lib"] == "2.0"
    commit(owner, project("lib", version="3.0"))
    assert user.lock("--upgrade")["lib"] == "3.0"


@pytest.mark.slow
def test_a_login_from_a_variable_is_needed_only_to_lock(user, new_user, upstream):
    publish(upstream)
    owner, file = new_user(), source("packed")
    commit(owner, project("private"))
    repository = projects.serve_repository(owner, "private")
    archive = projects.serve_file(upstream, file.filename, file.data)
    projects.require_login(upstream, "me:s3cret")
    lines = f"private @ git+{repository}@main\npacked @ {archive}\n".replace("//", "//me:${TOKEN}@")
    user.settings(["-r requirements.txt"])

    for line, said in zip(lines.splitlines(), ("cannot clone", "401"), strict=True):
        user.write("requirements.txt", line)
        error = user.fails_cleanly("lock", env={"TOKEN": "mistyped"})
        assert said in error and "mistyped" not in error
    user.write("requirements.txt", lines)
    done = user("lock", env={"TOKEN": "s3cret"})
    assert user.pins() == {"private": "1.0", "packed": "1.0"}
    assert "s3cret" not in done.stdout + done.stderr
    written = [path for path in user.home.rglob("*") if path.is_file()]
    assert [path for path in written if b"s3cret" in path.read_bytes()] == []

    upstream.log.clear()
    other = new_user().checks_out(user)
    other("lock", "--check")
    assert other.installed("--mirror", user.mirror) == {"private", "packed"}
    assert upstream.log == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("requirement", "said"),
    [
        ("lib @ {}@v9", "has no revision v9"),
        ("lib @ {}-gone@main", "cannot clone"),
        ("lib @ {}@main#subdirectory=nowhere", "has no pyproject.toml or setup.py"),
        ("other @ {}@main", "building other made lib-1.0"),
    ],
)
def test_a_wrong_address_changes_nothing(user, new_user, upstream, requirement, said):
    publish(upstream, "numpy 2.1")
    upstream.pypi.add(projects.setuptools())
    url = commit(new_user(), project("lib"))
    user.settings(["numpy"])("lock")
    error = user.settings(["numpy", requirement.format(url)]).fails_cleanly("lock")
    assert said in error.splitlines()[0]


@pytest.mark.slow
def test_the_entry_shown_for_a_repository_builds_its_subdirectory(
    user, new_user, upstream, nightly
):
    publish(upstream, "helper 1.0")
    owner = new_user().write_all(project("monorepo"))
    url = commit(owner, project("kernels", build="import helper", mark="inner"), "python/kernels")
    user.settings(["torch", f"kernels @ {url}@main#subdirectory=python/kernels"])
    user.paste_entries(user.fails("lock"))
    user("lock", "--build")
    assert user.python("import kernels; print(kernels.MARK)") == "inner"


@pytest.mark.slow
def test_the_entry_shown_for_a_nameless_repository_works(user, new_user, upstream, nightly):
    publish(upstream, "helper 1.0")
    url = commit(new_user(), project("kernels", build="import helper"))
    error = user.settings(["torch", url]).fails("lock")
    assert 'name = "NAME"' in error and "write the requirement as `NAME @ ADDRESS`" in error
    user.settings(["torch", f"kernels @ {url}"]).paste_entries(error.replace("NAME", "kernels"))
    assert user.lock("--build")["kernels"] == "1.0"
    user("lock", "--check")
