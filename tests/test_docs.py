"""The guides' `console` blocks are run, with buildah standing in for docker."""

import re
import shlex
import shutil
import tomllib

import click
import pytest

from rocmlock.cli import group
from rocmlock.project.matrix import BUILD_KEYS, TARGET_KEYS
from rocmlock.project.patches import PATCH_KEYS
from tests.support import builds, images, projects, pythons, tools
from tests.support.dockerfiles import BROKEN
from tests.support.hip_extension import configure
from tests.support.manual import follow, stop_the_clocks
from tests.support.tools import DOCS, blocks
from tests.support.wheels import wheel

MARKERS = "FROM localhost/base\n# rocmlock:begin\n# rocmlock:end\nRUN python3 -c 'import torch'\n"
BUILD = shlex.join(map(str, [*tools.BUILDAH, "bud", "--pull=never", "--isolation", "chroot"]))
BUILDAH_AS_DOCKER = f'docker() {{ shift; {BUILD} "$@"; }}'


@pytest.fixture
def reader(user, upstream):
    builds.slim(upstream, builds.days("2026-10-01", 5), "10.1")
    projects.publish(upstream, "einops 0.8.1")
    del user.env["ROCMLOCK_MIRROR"]
    user.write(".dockerignore", ".rocmlock\n")
    stop_the_clocks(user).commit()
    return user


@pytest.fixture
def locked(reader):
    reader.settings(["torch"], rocm="10.1", project="team/app")("lock", "--night", "2026-10-01")
    reader.commit()
    return reader


@pytest.fixture
def hub(reader, registry):
    """A registry that answers for Docker Hub and for the manual's own."""
    pip = {"usr/lib/python3/dist-packages/pip/__main__.py": b""}
    registry.put("library/python:3.11-slim", images.image(images.system() | pip))
    for host in ("registry-1.docker.io", "registry.example.com"):
        reader.env["ROCMLOCK_URL_MAP"] += f" https://{host}={registry.url}"
    return registry


def with_settings_of(user, page, file="rocmlock.toml"):
    """Add a page's first TOML block to the end of the settings."""
    user.write(
        file, f"{user.read(file)}\n{blocks(page, 'toml')[0]}".replace("[[tool.rocmlock.", "[[")
    )
    return user


def without_bytecode(user):
    """The stand-in base has a Python that cannot run. test_image.py uses a real one."""
    return f'rocmlock() {{ [ $1 != image ] || set -- "$@" --no-compile-bytecode; {user.program} "$@"; }}'


def test_readme(reader):
    reader.write_all(projects.project("app", requires=["torch"]))
    follow(reader, "../README.md")
    assert reader.python("import app; print('installed')") == "installed"


@pytest.mark.slow
def test_tutorial(reader, hub):
    reader.write_all(projects.project("app", requires=["torch"]))
    follow(reader, "tutorial.md", slice(-1))
    with_settings_of(reader, "tutorial.md", "pyproject.toml")
    follow(reader, "tutorial.md", slice(-1, None), without_bytecode(reader))
    assert hub.manifests["team/app"]["nightly"]


@pytest.mark.slow
@pytest.mark.parametrize("page", ["projects.md", "environments.md", "security.md"])
def test_pages_that_need_only_a_lock(locked, page):
    follow(locked, page)


def test_docker(locked, new_user, nightly, upstream, buildah):
    locked.write("Dockerfile", MARKERS)
    follow(locked, "docker.md", slice(1), BUILDAH_AS_DOCKER)
    follow(locked, "docker.md", slice(2, None), BUILDAH_AS_DOCKER)
    upstream.pypi.add(wheel("setuptools-scm", "8.1"))
    adopter = new_user()
    adopter.write("Dockerfile", BROKEN)
    follow(adopter, "docker.md", slice(1, 2))
    adopter("lock")
    adopter.build(after="RUN python3 -c 'import torch'")


@pytest.mark.slow
def test_images(locked, hub):
    follow(with_settings_of(locked, "images.md"), "images.md", prelude=without_bytecode(locked))
    assert hub.manifests["team/app"]["nightly"] and images.saved_image(locked.root / "app.tar")


def test_mirrors(locked, minio):
    minio.s3.create_bucket(Bucket="team-wheels")
    locked.env |= minio.env
    del locked.env["TEST_NOW"]  # leases go by the store's clock
    follow(locked, "mirrors.md")


@pytest.mark.slow
def test_air_gaps(locked):
    follow(locked, "air-gaps.md", slice(-2))


@pytest.mark.pypi
def test_bringing_rocmlock_inside(user, new_user, root, real_python):
    clone = new_user()
    for name in ("pyproject.toml", "README.md"):
        clone.write(name, (tools.ROOT / name).read_text())
    shutil.copytree(
        tools.ROOT / "rocmlock", clone.root / "rocmlock", ignore=lambda *_: ["__pycache__"]
    )
    clone.commit()
    pythons.list_as_standalone(user, real_python)
    user.env |= tools.real_index() | {"GIT_URL": clone.root.as_uri()}
    follow(user, "air-gaps.md", slice(1))
    follow(user, "air-gaps.md", slice(-2, -1))

    inside = new_user()
    for name in ("rocmlock.tar", "rocmlock.tar.sig", "allowed_signers"):
        shutil.copy(user.home / name, inside.root)
    inside.prefix, inside.env["PATH"] = ["unshare", "-n"], "/usr/bin:/bin"
    follow(inside, "air-gaps.md", slice(-1, None))
    inside.program = inside.home / ".local/bin/rocmlock"
    (inside.root / "allowed_signers").rename(inside.home / "allowed_signers")
    (inside.root / "rocmlock.tar.sig").unlink()
    inside("bundle", "import", "rocmlock.tar")
    inside("lock", "--check")


def test_python(reader, real_python):
    pythons.list_as_standalone(reader, real_python).settings(
        ["einops"], python="3.12", index="none"
    )
    *_, prefix = follow(with_settings_of(reader, "python.md"), "python.md")
    assert prefix.startswith("/home/you/.local/share/rocmlock/pythons/")


@pytest.mark.slow
def test_base_images(locked, hub):
    """Here `docker` only says what it was given. test_whole_closure.py builds with these flags."""
    with_settings_of(locked, "base-images.md").write(
        "Dockerfile", *blocks("base-images.md", "dockerfile")
    )
    *_, load, _, build = follow(locked, "base-images.md", prelude='docker() { echo "$@"; }')
    digest = images.digest(hub.manifests["library/python"]["3.11-slim"])
    assert f"ROCMLOCK_BASE=localhost/rocmlock-base:{digest[7:39]} " in build
    assert (locked.root / load.split()[-1]).is_file()


@pytest.mark.slow
def test_platforms(user, upstream, nightly):
    for twin in (builds.cuda, builds.macos, builds.cpu):
        twin(upstream, ["20241122"])
    stop_the_clocks(user).settings(**tomllib.loads(blocks("platforms.md", "toml")[0]))
    follow(user, "platforms.md")


@pytest.mark.slow
def test_nightlies(locked):
    locked.write("test_model.py", "import torch; exit(torch.__version__ > '2.14.0.dev20261004')")
    follow(locked, "nightlies.md")


@pytest.mark.slow
def test_patches(reader, upstream):
    files = {"torch/lib/libhsa-runtime64.so": "runtime"}
    upstream.pytorch("6.2").add(builds.torch("2.6.0.dev20241113+rocm6.2", more=files))
    reader.settings(["torch"])("lock")
    follow(reader, "patches.md", slice(1))
    follow(with_settings_of(reader, "patches.md"), "patches.md", slice(1, None))


def test_builds(user, repository):
    follow(configure(stop_the_clocks(user), repository), "builds.md")


@pytest.mark.tools
def test_the_workflow_passes_actionlint(user):
    actionlint = tools.TOOLS / "conda/bin/actionlint"
    tools.need(actionlint.exists(), "actionlint")
    user.sh(actionlint, user.write("bump.yml", *blocks("nightlies.md", "yaml")))


@pytest.mark.slow
def test_the_scheduled_job_bumps_only_when_the_tests_pass_and_gives_them_no_write_key(
    reader, upstream
):
    [workflow] = blocks("nightlies.md", "yaml")
    jobs = dict(re.findall(r"^  (\w+):\n((?:    .*\n)+)", workflow.partition("\njobs:")[2], re.M))
    assert [name for name, text in jobs.items() if re.search("WRITE|: write", text)] == [
        "lock",
        "propose",
    ]
    assert [name for name, text in jobs.items() if re.search("rocmlock run|--test", text)] == [
        "test"
    ]
    steps = re.findall(r"run: \|\n((?: {10}.*\n)+)|run: (rocmlock .*)", workflow)
    job = "\n".join(['gh() { echo "$@"; cat body.md; }', *map("".join, steps)])
    runner = "#!python\nimport torch; exit('20261005' in torch.__version__)"
    upstream.pypi.add(wheel("pytest", "9", files={"pytest-9.data/scripts/pytest": runner}))
    reader.settings(["torch", "pytest"], rocm="10.1")("lock", "--night", "2026-10-01")
    reader.commit()
    reader.sh("git", "init", "-q", "--bare", reader.home / "origin")
    reader.sh("git", "remote", "add", "origin", reader.home / "origin")
    reader.env["GITHUB_RUN_ID"] = "1"

    reader.sh("bash", "-ec", job, status=1)
    assert reader.sh("git", "ls-remote").stdout == ""
    reader.sh("git", "checkout", "locks")
    reader.settings(["torch", "pytest"], rocm="10.1", skip_nights="2026-10-05").commit()
    opened = reader.sh("bash", "-ec", job).stdout
    assert "pr create" in opened and "| `2.14.0.dev20261004+rocm10.1` |" in opened
    assert "refs/heads/bump-1" in reader.sh("git", "ls-remote").stdout
    assert "pr create" not in reader.sh("bash", "-ec", job).stdout


def test_the_reference_names_every_key_command_and_flag_and_no_other():
    def words(command):
        yield from (
            name
            for p in command.params
            for name in p.opts + p.secondary_opts
            if name.startswith("--")
        )
        if isinstance(command, click.Group):
            for name in command.list_commands(None):
                yield name
                yield from words(command.get_command(None, name))

    named = set(
        re.findall(r"[\w-]+", " ".join(re.findall("`(.*?)`", (DOCS / "reference.md").read_text())))
    )
    keys = {*TARGET_KEYS, "mirror", "project", "target"}
    assert {*words(group), *keys, *BUILD_KEYS, *PATCH_KEYS} - named == {"--version"}
    assert {word for word in named if word.startswith("--")} - {*words(group)} == {"--"}
    table = (DOCS / "reference.md").read_text().partition("| Key |")[2].partition("\n\n")[0]
    assert set(re.findall("`(.*?)`", " ".join(re.findall(r"^\| (.*?) \|", table, re.M)))) == keys


def test_links_lead_somewhere():
    for page in (*tools.ROOT.glob("*.md"), *DOCS.glob("*.md")):
        for file, anchor in re.findall(r"\]\(([\w/.-]+\.md)(?:#([\w-]+))?\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text().lower(), re.M)
            assert anchor in [
                "",
                *(re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings),
            ], (
                page,
                file,
            )
