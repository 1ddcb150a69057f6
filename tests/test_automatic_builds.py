"""sdists that are built without a [[build]] entry, and those that turn out to need one."""

import os
import shutil

import pytest

from tests.support import projects, tools
from tests.support.builds import tag
from tests.support.projects import publish, source
from tests.support.wheels import sdist, wheel


def settings_in(user, file, requirements):
    user.settings(requirements)
    if file == "pyproject.toml":
        user.write(file, "[tool.rocmlock]\n" + user.read("rocmlock.toml"))
        (user.root / "rocmlock.toml").unlink()
    return user


def c_extension(name, code, *flags):
    tools.need(shutil.which("cc"), "a C compiler")
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", f"src/lib{name}.so", *flags]
    build = f"import subprocess\nsubprocess.run({command!r}, input={code.encode()!r}, check=True)\n"
    return source(name, build=f"{build}TAG = {tag(platform='linux_x86_64')!r}")


@pytest.mark.slow
def test_the_newest_version_is_built_rather_than_an_old_wheel_taken(user, upstream):
    setup_py = "import setuptools\nsetuptools.setup(name='trainer', version='0.18', py_modules=['trainer'], install_requires=['numpy'])"
    publish(upstream, "trainer 0.3.1.dev5", "config 0.11.3", "numpy 2.1", "grammar 4.13")
    upstream.pypi.add(
        projects.setuptools(),
        sdist("trainer", "0.18", {"setup.py": setup_py, "trainer.py": ""}),
        wheel("config", "1.3", ["grammar==4.9.*"]),
        source("grammar", "4.9.3", mark="built"),
    )
    stderr = user.settings(["trainer", "config"])("lock").stderr
    assert user.pins() == {"trainer": "0.18", "config": "1.3", "grammar": "4.9.3", "numpy": "2.1"}
    assert "building trainer from trainer-0.18.tar.gz" in stderr
    assert "building grammar from grammar-4.9.3.tar.gz" in stderr
    assert user.python("import trainer, grammar; print(grammar.MARK)", "--offline") == "built"


@pytest.mark.slow
def test_thirty_sdists_with_dynamic_dependencies(user, upstream):
    """Ten are named, and each of the others is known only once another is built."""
    names = [f"p{number}" for number in range(30)]
    publish(upstream)
    upstream.pypi.add(*(source(n, requires=names[i + 10 : i + 11]) for i, n in enumerate(names)))
    stderr = user.settings(names[:10])("lock").stderr
    assert user.pins() == dict.fromkeys(names, "1.0")
    assert stderr.count("building ") == 30


@pytest.mark.slow
def test_builds_run_side_by_side(user, upstream):
    """Opening a pipe waits for its other end, so neither build of a pair can finish alone."""
    publish(upstream)
    user.env["ROCMLOCK_SANDBOX"] = "off"
    requirements = []
    for kind in ("static", "dynamic", "address"):
        os.mkfifo(pipe := user.home / kind)
        for mode in "rw":
            build = f"import signal\nsignal.alarm(120)\nopen({str(pipe)!r}, {mode!r}).close()"
            file = source(f"{kind}-{mode}", build=build, static=kind == "static")
            if kind == "address":
                requirements.append(projects.serve_file(upstream, file.filename, file.data))
            else:
                upstream.pypi.add(file)
                requirements.append(file.project)
    assert len(user.settings(requirements).lock()) == 6


@pytest.mark.slow
def test_tools_that_a_backend_asks_for_are_pinned_and_mirrored(user, new_user, upstream):
    publish(upstream, "helper 1.0")
    asks = '[tool.tiny]\nasks-for = ["helper"]'
    upstream.pypi.add(source("needy", build="import helper", more=asks))
    assert user.settings(["needy"]).lock() == {"needy": "1.0"}
    build = user.facts("needy")["build"]
    assert {t["name"]: t["version"] for t in build["tools"]} == {"tiny": "1.0", "helper": "1.0"}

    colleague = new_user().settings(["needy"])
    assert "building" not in colleague("lock", "--mirror", user.mirror).stderr
    assert colleague.lock_bytes() == user.lock_bytes()

    publish(upstream, "helper 2.0", "other 1.0")
    assert "building" not in user.settings(["needy", "other"])("lock").stderr
    assert user.facts("needy")["build"] == build
    upstream.pypi.delete(".")
    user.mirrored("needy-*.whl").unlink()
    assert "building needy" in user("fetch", "--offline").stderr


@pytest.mark.slow
def test_a_pure_wheel_is_built_once_and_anyone_can_build_it_again(user, new_user, upstream):
    publish(upstream)
    upstream.pypi.add(source("pure"))
    stderr = user.settings(["pure"], python=["3.11", "3.12", "3.13"])("lock").stderr
    assert stderr.count("building pure") == 1
    other = new_user().checks_out(user)
    assert "building pure" in other("fetch", "py3.13", umask=0o077).stderr
    assert other.fetched("pure-*.whl") == user.mirrored("pure-*.whl").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("file", ["rocmlock.toml", "pyproject.toml"])
def test_code_that_depends_on_the_host_shows_entries_that_work(user, upstream, file):
    new_call = "int gettid(void); int f(void) { return gettid(); }"
    publish(upstream)
    upstream.pypi.add(
        c_extension("recent", new_call),
        c_extension("linked", "int f(void) { return 0; }", "-Wl,--no-as-needed", "-lstdc++"),
    )
    error = settings_in(user, file, ["recent", "linked"]).fails_cleanly("lock")
    assert "recent compiles code that needs glibc 2.30" in error
    assert "linked compiles code that links to this machine's libstdc++" in error
    user.paste_entries(error, file)
    assert user.lock("--build") == {"recent": "1.0", "linked": "1.0"}


@pytest.mark.slow
def test_a_c_extension_that_needs_only_an_old_glibc_is_built(user, upstream):
    publish(upstream)
    upstream.pypi.add(
        c_extension("small", 'int atoi(const char *); int f(void) { return atoi("42"); }')
    )
    user.settings(["small"])("lock")
    assert user.facts("small")["build"]["glibc"].startswith("2.")
    code = "import ctypes, small; print(ctypes.CDLL(small.__file__.replace('small.py', 'libsmall.so')).f())"
    assert user.python(code) == "42"


@pytest.mark.slow
@pytest.mark.parametrize("static", [False, True])
def test_a_failing_build_shows_the_end_of_its_log_and_changes_nothing(user, upstream, static):
    build = "for n in range(100): print('step', n, flush=True)\nraise SystemExit('no luck')"
    publish(upstream, "numpy 2.1", "broken 0.9", "fresh 1.0")
    upstream.pypi.add(source("broken", build=build, static=static))
    user.settings(["numpy"])("lock")
    error = user.settings(["numpy", "fresh", "broken"]).fails_cleanly("lock")
    assert error.startswith("error: building broken failed")
    assert "step 99\n  no luck" in error and "step 1\n" not in error


@pytest.mark.slow
def test_the_entry_for_a_missing_build_tool_works(user, upstream):
    publish(upstream, "helper 1.0")
    upstream.pypi.add(source("sloppy", build="import helper"))
    user.paste_entries(user.settings(["sloppy"]).fails("lock"))
    assert user.lock()["sloppy"] == "1.0"


def test_setting_no_build_outdates_a_lock_and_runs_no_code(user, upstream):
    ran, user.env["ROCMLOCK_SANDBOX"] = user.home / "ran", "off"
    publish(upstream)
    upstream.pypi.add(source("legacy", build=f"open({str(ran)!r}, 'w').close()"))
    user.settings(["legacy"])("lock")
    ran.unlink()
    assert "no-build" in user.settings(["legacy"], no_build=True).fails("lock", "--check")
    assert "`no-build` is set" in user.fails_cleanly("lock")
    shutil.rmtree(user.root / "locks"), shutil.rmtree(user.mirror)
    assert "`no-build` is set" in user.fails("lock")
    assert not ran.exists()
