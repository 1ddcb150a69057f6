"""What the first release wrote still works, and nothing that it offered is gone.

Both programs are driven through the command line alone.
"""

import json
import re
import shutil
import signal
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import builds, first_release, hip_extension, tools
from tests.support.upstream import Upstream
from tests.support.user import User, finish, flip_byte

OLD_NIGHT, NEW_NIGHT = "20260901", "20260902"
IMPORTS = "import torch, torchvision, rocm_sdk, triton, legacy; print('got', torch.__version__)"
DOCKERFILES = {
    "Dockerfile": [],
    "Dockerfile.http": ["--mirror-url", "http://127.0.0.1:9"],
    "Dockerfile.uv": ["--installer", "uv", "--matrix", "--no-constraints"],
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A user whose lock, mirror, bundle and Dockerfiles the first release wrote. Read-only."""
    first_release.program()
    upstream = Upstream()
    builds.slim(upstream, [OLD_NIGHT, NEW_NIGHT])
    upstream.pypi.add(builds.pure_sdist("legacy", "1.0", ["numpy", "setuptools"]))
    user = User(tmp_path_factory.mktemp("first-release"), upstream).settings(
        ["torch", "torchvision", "legacy"],
        rocm="7.14",
        project="team",
        build=[{"name": "legacy"}],
        provided=["setuptools"],
    )
    with first_release.used_by(user):
        user("lock", "--night", OLD_NIGHT)
        user("mirror", "pin", "--note", "released")
        user("bundle", "create", user.home / "bundle.tar")
        for name, flags in DOCKERFILES.items():
            lines = user("dockerfile", *flags).stdout
            user.write(name, f'FROM localhost/base\n{lines}RUN python3 -c "{IMPORTS}"\n')
    user.commit()
    yield user
    upstream.stop()


@pytest.fixture
def inherit(written, new_user):
    """Each call gives someone with copies of the project and mirror that the first release wrote."""

    def heir():
        user = new_user().checks_out(written)
        user.env["ROCMLOCK_URL_MAP"] = written.env["ROCMLOCK_URL_MAP"]
        user.env["PIP_INDEX_URL"] = user.env["UV_DEFAULT_INDEX"] = written.upstream.pypi.url
        shutil.copytree(written.mirror, user.mirror)
        written.upstream.log.clear()
        return user

    return heir


def on_both(observe, old, new):
    """What `observe(user)` returns with the first release, and with the working tree."""
    with first_release.used_by(old):
        return observe(old), observe(new)


def test_the_old_program_runs_the_old_code(user):
    with first_release.used_by(user):
        imports = user("lock", "--help", env={"PYTHONVERBOSE": "1"}).stderr
    loaded = re.findall(
        r"^# (?:.* matches|code object from) (/\S+/rocmlock/\S+\.py)$", imports, re.M
    )
    assert loaded and all(
        Path(path).is_relative_to(first_release.VENV.resolve()) for path in loaded
    )

    archive = user.home / "source.tar"
    user.sh("git", "-C", tools.ROOT, "archive", "-o", archive, first_release.COMMIT, "rocmlock")
    [packages] = first_release.VENV.glob("lib/*/site-packages")
    with tarfile.open(archive) as tar:
        committed = {m.name: tar.extractfile(m).read() for m in tar if m.isfile()}
    assert {name: (packages / name).read_bytes() for name in committed} == committed


def test_its_lock_is_current_and_installs_from_its_mirror(inherit, written):
    user = inherit()
    assert {"rocm", "triton", "legacy"} <= user.pins().keys() and "setuptools" not in user.pins()
    user("lock", "--check")
    assert "building" not in user("lock").stderr
    assert user.lock_bytes() == written.lock_bytes()
    venv = user.root / user("sync").stdout.strip()
    assert f"got 2.14.0.dev{OLD_NIGHT}" in user.sh(venv / "bin/python", "-c", IMPORTS).stdout
    assert written.upstream.downloaded() == []


def test_its_mirror_is_sound_and_keeps_the_locks_id(inherit, written):
    user = inherit()
    with first_release.used_by(user):
        [before] = user.json("mirror", "list")["locks"]
    assert user.json("mirror", "verify", "--offline")["faults"] == []
    assert "building" not in user("lock", "--offline", "--upgrade").stderr
    assert user.lock_bytes() == written.lock_bytes()
    [after] = user.json("mirror", "list")["locks"]
    assert after["pinned"] and after["note"] == "released"
    for key in ("id", "target", "night", "projects", "size"):
        assert after[key] == before[key]

    shutil.rmtree(user.root / "locks")
    assert "building" not in user("lock", "--offline").stderr
    assert user.packages() == written.packages()


def test_its_bundle_imports(inherit, written):
    user = inherit()
    shutil.rmtree(user.root / "locks")
    shutil.rmtree(user.mirror)
    user("bundle", "import", written.home / "bundle.tar")
    assert user.lock_bytes() == written.lock_bytes()
    [lock] = user.json("mirror", "list")["locks"]
    assert [lock["id"]] == [path.name for path in written.mirror.glob("locks/*")]
    assert user.python(IMPORTS, "--offline") == f"got 2.14.0.dev{OLD_NIGHT}+rocm7.14"
    assert written.upstream.log == []


def test_what_it_compiled_is_not_compiled_again(user, repository):
    with first_release.used_by(hip_extension.configure(user, repository)):
        assert "compiling" in user("lock", "--build").stderr
    before = user.packages()
    user("lock", "--check")
    shutil.rmtree(user.root / "locks")
    assert "compiling" not in user("lock").stderr
    assert user.packages() == before


def test_its_lock_gets_lines_that_install_it_and_the_next(buildah, inherit):
    user = inherit()
    update = "dockerfile", "--update", "Dockerfile"
    user(*update)
    assert "PIP_BUILD_CONSTRAINT" not in user.read("Dockerfile")
    assert "lines" not in user(*update, "--check").stderr
    assert f"got 2.14.0.dev{OLD_NIGHT}" in user.build_dockerfile()

    user("lock", "--night", "latest")
    assert f"got 2.14.0.dev{NEW_NIGHT}" in user.build_dockerfile()
    assert "is out of date" in user.fails(*update, "--check")
    user(*update)
    assert "layer-sdk.txt" in user.read("Dockerfile")
    assert "lines" not in user(*update, "--check").stderr


def test_its_dockerfile_lines_build_a_bumped_lock(buildah, inherit):
    user = inherit()
    user("lock", "--night", "latest")
    bumped = f"got 2.14.0.dev{NEW_NIGHT}+rocm7.14"
    assert bumped in user.build_dockerfile()

    # These lines work out the lock's id themselves, to find its page in the mirror.
    with user.start("mirror", "serve", "--port", "0") as server:
        url = server.stdout.readline().strip()
        options = ["-f", "Dockerfile.http", "--build-arg", f"ROCMLOCK_MIRROR_URL={url}"]
        assert bumped in user.build_dockerfile(options, network=True)
        server.send_signal(signal.SIGINT)
        assert finish(server) == 0


def offered(user, command):
    """The subcommands, flags and flag choices in a command's help, each as its full command line."""
    text = user(*command.split(), "--help").stdout
    options, _, subcommands = text.partition("\nOptions:\n")[2].partition("\nCommands:\n")
    words = re.findall(r"^  (\S+)", subcommands, re.M)
    for spelling in re.findall(r"^  (-\S+(?: \S+)*)", options, re.M):
        flags = re.findall(r"(?<![\w-])--?[\w-]+", spelling)
        choices = re.findall(r"[\[|](\w+)(?=[\w|]*\])", spelling)
        words += flags + [f"{flags[-1]}={choice}" for choice in choices]
    return {f"{command} {word}".strip() for word in words}


def interface(user):
    """All that `offered` finds, from the top command down."""
    found, commands = set(), [""]
    with ThreadPoolExecutor(4) as pool:
        while commands:
            lines = set().union(*pool.map(lambda command: offered(user, command), commands))
            found |= lines
            commands = [line for line in lines if not line.split()[-1].startswith("-")]
    return found


@pytest.fixture(scope="module")
def old_interface(written):
    with first_release.used_by(written):
        return interface(written)


@pytest.mark.slow
def test_no_command_or_flag_is_gone(user, old_interface):
    samples = {
        "--version",
        "lock -U",
        "mirror gc --delete",
        "sync --no-prune",
        "run --installer=uv",
    }
    assert samples <= old_interface
    assert old_interface - interface(user) == set()


def accepted_settings(user):
    """The keys of each table, as the hint for an unknown key lists them."""
    unknown, keys = {"zzzz": "1"}, set()
    for table in ("", "target", "build"):
        error = user.settings(**{table: [unknown]} if table else unknown).fails("lock", status=2)
        listed = error.partition("choose from ")[2]
        keys |= {f"{table}.{key}".lstrip(".") for key in re.findall(r"[\w-]+", listed)}
    return keys


def test_no_settings_key_is_gone(new_user):
    old, new = on_both(accepted_settings, new_user(), new_user())
    assert {"mirror", "all-devices", "target.provided", "build.toolchain"} <= old
    assert old - new == set()


def key_paths(value, path):
    """Every key at any depth, as in `status.targets[].night`."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from key_paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from key_paths(item, f"{path}[]")


def json_keys(user):
    """The keys that each command prints, in a state that leaves no list of objects empty."""
    keys = set()

    def ask(command, *arguments):
        keys.update(key_paths(user.json(*command.split(), *arguments), command))

    ask("inspect", user.mirrored(f"torch-*{OLD_NIGHT}*"))
    ask("lock", "--night", "latest")
    for command in ("diff", "status", "nights", "mirror list"):
        ask(command)
    ask("mirror gc", "--keep-days", "0")
    judge = "--", "python", "-c", f"import torch; exit('{NEW_NIGHT}' in torch.__version__)"
    done = user("bisect", "--json", "--good", OLD_NIGHT, "--bad", NEW_NIGHT, *judge)
    keys.update(key_paths(json.loads(done.stdout), "bisect"))
    flip_byte(user.mirrored("numpy-*"))
    ask("mirror verify")
    return keys


@pytest.mark.slow
def test_no_json_key_is_gone(inherit, old_interface):
    old, new = on_both(json_keys, inherit(), inherit())
    with_json = {line.removesuffix(" --json") for line in old_interface if line.endswith(" --json")}
    assert {path.partition(".")[0] for path in old} == with_json
    assert old >= {
        "lock.targets[].changes[].old.sha256",
        "diff.targets[].changes[].new.sha256",
        "status.targets[].successors",
        "nights.nights[].packages.torch",
        "inspect.libraries[].split",
        "mirror list.locks[].alone",
        "mirror gc.locks[].kept",
        "mirror verify.faults[].repaired",
    }
    assert old - new == set()
