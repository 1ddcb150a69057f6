"""pip's options in requirements files. Where pip can say what is right, it is asked."""

import json

import pytest

from tests.support import projects
from tests.support.projects import project, publish, serve_file
from tests.support.wheels import wheel


def listing(user, *lines, **keys):
    user.write("requirements.txt", "\n".join(lines))
    return user.settings(["-r requirements.txt"], **{"index": "none"} | keys)


def files_of_lock(user):
    """The name of each file that was downloaded for the lock."""
    return {
        user.facts(name).get("build", {}).get("source", {}).get("filename")
        or package["wheels"][0]["name"]
        for name, package in user.packages().items()
    }


def files_of_pip(user):
    command = "pip", "install", "--dry-run", "-qI", "--report", "-", "-r", "requirements.txt"
    report = json.loads(user.sh(*command).stdout)
    return {one["download_info"]["url"].rpartition("/")[2] for one in report["install"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--pre", "a-2a1-py3-none-any.whl b-2a1-py3-none-any.whl"),
        ("--all-releases A", "a-2a1-py3-none-any.whl b-1.5.tar.gz"),
        ("--only-final :all:\n--no-require-hashes", "a-1-py3-none-any.whl b-1.5.tar.gz"),
        ("--only-binary=:all: --no-binary a", "a-1.tar.gz b-1-py3-none-any.whl"),
        ("--no-binary a\n--no-binary :none:", "a-1-py3-none-any.whl b-1.5.tar.gz"),
        ("--prefer-binary", "a-1-py3-none-any.whl b-1-py3-none-any.whl"),
    ],
)
def test_options_choose_the_files_that_pip_chooses(user, upstream, options, expected):
    publish(upstream, "a 1", "a 2a1", "b 1", "b 2a1")
    upstream.pypi.add(projects.source("a", "1"), projects.source("b", "1.5"))
    listing(user, options, "a", "b")("lock")
    assert files_of_lock(user) == set(expected.split()) == files_of_pip(user)


def test_a_change_of_options_is_followed_both_ways(user, upstream):
    publish(upstream, "a 1", "b 1", "b 2a1")
    upstream.pypi.add(projects.source("a", "1"))
    listing(user, "a", "b")("lock")
    before = user.lock_bytes()
    assert "options" in listing(user, "--pre --no-binary a", "a", "b").fails("lock", "--check")
    user("lock", "--upgrade-package", "b")
    assert files_of_lock(user) == {"a-1.tar.gz", "b-2a1-py3-none-any.whl"}
    listing(user, "a", "b")("lock")
    assert user.lock_bytes() == before


def test_an_option_that_leaves_no_file_is_named(user, upstream, nightly):
    publish(upstream, "a 2a1")
    listing(user, "--only-final :all:", "torch", "a", index="pytorch-nightly")
    error = user.fails_cleanly("lock")
    assert "a 2a1 is ruled out by --only-final" in error and "take that option out" in error
    pins = listing(
        user, "--only-final :all: --all-releases a", "torch", "a", index="pytorch-nightly"
    ).lock()
    assert (pins["a"], pins["torch"]) == ("2a1", "2.6.0.dev20241122+rocm6.2")


@pytest.mark.parametrize(
    ("line", "cause", "mended"),
    [
        ("a --hash=sha512:00", "--hash gives no sha256", "a"),
        ("./lib --hash=sha256:00", "no file for --hash to check", "./lib"),
        ("a --config-settings=x", "needs KEY=VALUE", "a --config-settings=x=1"),
        ("a -C 'x=1", "a quote is not closed", "a -C 'x=1'"),
        ("--no-binary\na", "--no-binary needs a value", "--no-binary b\na"),
        ("--pre a", "cannot follow an option", "--pre\na"),
        ("--pre -e lib", "cannot follow an option", "--pre\n-e lib"),
        ("--only a\na", "unknown option --only", "--only-binary a\na"),
    ],
)
def test_a_malformed_option_is_refused(user, upstream, line, cause, mended):
    publish(upstream, "a 1")
    user.write_all(project("lib"), "lib")
    error = listing(user, line).fails_cleanly("lock", status=2)
    assert "requirements.txt, line 1" in error and cause in error
    listing(user, mended)("lock")


@pytest.mark.slow
@pytest.mark.parametrize("gives_hashes", [True, False])
def test_a_hash_chooses_among_a_versions_files(user, upstream, gives_hashes):
    upstream.pypi.hashes = gives_hashes
    publish(upstream, "einops 0.8.0", "einops 0.9")
    upstream.pypi.add(sdist := projects.source("einops", "0.8.0"))
    pin, other = "einops==0.8.0 \\\n    --hash=sha256:", "0" * 64

    listing(user, f"{pin}{other} --hash sha256:{upstream.pypi.file('0.8.0-py').sha256}")("lock")
    assert files_of_lock(user) == {"einops-0.8.0-py3-none-any.whl"}
    assert "the --hash of einops" in listing(user, pin + sdist.sha256).fails("lock", "--check")
    user("lock")
    assert files_of_lock(user) == {sdist.filename}
    user("lock", "--check")

    error = listing(user, pin + other).fails_cleanly("lock")
    assert "einops 0.8.0 has no file for this target with a --hash" in error
    assert "`overrides`" in error
    assert listing(user, pin + other, overrides=["einops==0.8.0"]).lock() == {"einops": "0.8.0"}


@pytest.mark.parametrize("file", [wheel("corp", "1.0"), projects.source("corp")])
def test_a_hash_binds_an_address(user, upstream, file):
    publish(upstream)
    line = f"corp @ {serve_file(upstream, file.filename, file.data)} --hash=sha256:"
    assert "`overrides`" in listing(user, line + "0" * 64).fails_cleanly("lock")
    assert listing(user, line + file.sha256).lock() == {"corp": "1.0"}


def test_the_hashes_of_cuda_builds_do_not_bind_the_stack(user, upstream, nightly):
    lines = [
        f"torch==2.6.0.dev20241113 --hash=sha256:{'0' * 64}",
        f"filelock==3.16.1 --hash=sha256:{upstream.pypi.file('filelock').sha256}",
    ]
    stderr = listing(user, *lines, index="pytorch-nightly")("lock").stderr
    assert "--hash does not bind the ROCm builds of torch" in stderr
    assert user.pins()["torch"] == "2.6.0.dev20241113+rocm6.2"
    user("lock", "--check")


@pytest.mark.slow
def test_a_constraints_file_on_the_web_is_read_by_each_lock(user, new_user, upstream):
    publish(upstream, "a 1", "a 2", "a 3", "b 1", "b 2")
    url = serve_file(upstream, "constraints.txt", b"a<3\n-c more.txt\n")
    serve_file(upstream, "more.txt", b"b==1\nunused==1\n-c constraints.txt")
    assert listing(user, f"-c {url}", "a", "b").lock() == {"a": "2", "b": "1"}
    assert files_of_lock(user) == files_of_pip(user.write_all({"requirements.txt": "a<3\nb==1"}))
    serve_file(upstream, "constraints.txt", b"a<2")
    assert listing(user, f"-c {url}", "a", "b").lock() == {"a": "1", "b": "1"}

    upstream.log.clear()
    user("lock", "--check"), user("lock", "--offline"), user("sync")
    assert upstream.log == []
    error = user.fails_cleanly("lock", "--offline", "--upgrade")
    assert "copy that file into the project" in error
    user.write("constraints.txt", "a<2")
    assert listing(user, "-c constraints.txt", "a").lock("--offline") == {"a": "1"}


def test_a_requirements_file_on_the_web_cannot_reach_this_machine(user, upstream):
    publish(upstream, "a 1")
    user.write_all(project("lib"), "lib")
    user.settings([f"-r {serve_file(upstream, 'r.txt', b'a')}"], index="none")
    assert user.lock() == {"a": "1"}
    for line in ("./lib", "-f lib", f"-r {user.root.as_uri()}/rocmlock.toml"):
        serve_file(upstream, "r.txt", line.encode())
        assert "names a path on this machine" in user.fails_cleanly("lock", status=2)
    serve_file(upstream, "r.txt", f"--index-url {upstream.url}/a.test/${{HOME}}\na".encode())
    assert "the variable HOME is not set" in user.fails_cleanly("lock", status=2)
    assert listing(user, "./lib", "a").lock() == {"a": "1"}


SHOWS_SETTINGS = "open('src/settings.py', 'w').write(f'GIVEN = {SETTINGS!r}')"


@pytest.mark.slow
def test_config_settings_reach_the_backend_and_its_build_key(user, new_user, upstream):
    publish(upstream)
    upstream.pypi.add(projects.source("a", build=SHOWS_SETTINGS))
    given = "import settings; print(settings.GIVEN)"
    listing(user, "a --config-settings=mode=fast -C 'flag=-O2 -g' -Cflag=hunter2")("lock")
    expected = "{'mode': 'fast', 'flag': ['-O2 -g', 'hunter2']}"
    assert user.python(given) == new_user().checks_out(user).python(given) == expected
    assert b"hunter2" not in b"".join(user.lock_bytes().values())
    assert "options" in listing(user, "a --config-settings mode=slow").fails("lock", "--check")
    user("lock")
    assert user.python(given) == "{'mode': 'slow'}"


@pytest.mark.parametrize("installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)])
def test_config_settings_reach_the_backend_of_a_folder(user, upstream, installer):
    publish(upstream)
    user.write_all(project("lib", build=SHOWS_SETTINGS), "lib")
    for mode in ("strict", "compat"):
        listing(user, f"-e lib --config-settings mode={mode}")("lock")
        given = user.python("import settings; print(settings.GIVEN)", "--installer", installer)
        assert given == str({"mode": mode})


def test_a_hash_in_an_address_that_cannot_be_checked_is_refused(user, upstream):
    file = wheel("a", "1")
    url = serve_file(upstream, file.filename, file.data)
    error = listing(user, f"{url}#md5=00").fails_cleanly("lock", status=2)
    assert "for #md5=, use #sha256=" in error
    assert listing(user, f"{url}#sha256={file.sha256}").lock() == {"a": "1"}
