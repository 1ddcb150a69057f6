"""The guides' `console` blocks are run, with buildah standing in for docker."""

import re
import shlex
import shutil
import tomllib

import click
import pytest

from rocmlock.cli import group
from rocmlock.project.matrix import TARGET_KEYS
from tests.support import builds, images, projects, pythons, tools
from tests.support.dockerfiles import BROKEN
from tests.support.hip_extension import configure
from tests.support.tools import DOCS, blocks
from tests.support.wheels import wheel

MARKERS = "FROM localhost/base\n# rocmlock:begin\n# rocmlock:end\nRUN python3 -c 'import torch'\n"
BUILD = shlex.join(map(str, [*tools.BUILDAH, "bud", "--pull=never", "--isolation", "chroot"]))


def follow(user, found):
    commands = re.findall(r"^\$ (.*)", "".join(found), re.M)
    assert commands
    docker = f'docker() {{ shift; {BUILD} "$@"; }}'
    user.sh("bash", "-exc", "\n".join([docker, *commands]))


@pytest.fixture
def reader(user, upstream):
    index = builds.slim(upstream, builds.days("2026-10-01", 5), "10.1")
    for night in builds.days("2026-10-01", 5):
        index.add(wheel("torchaudio", f"2.11.0.dev{night}+rocm10.1", [f"torch==2.14.0.dev{night}"]))
    del user.env["ROCMLOCK_MIRROR"]
    user.commit()
    return user


@pytest.fixture
def locked(reader):
    reader.settings(rocm="10.1")("lock")
    reader.commit()
    return reader


def test_readme(reader, upstream):
    projects.publish(upstream)
    reader.write_all(projects.project("app", requires=["torch"]))
    follow(reader, blocks("../README.md"))
    assert "torch" in reader.pins() and "torchvision" not in reader.pins()
    assert reader.python("import app; print('installed')") == "installed"


def test_getting_started(reader, new_user, nightly, upstream, buildah):
    found = blocks("getting-started.md")
    follow(reader, found[:2])
    upstream.pypi.add(wheel("setuptools-scm", "8.1"))
    adopter = new_user()
    adopter.write("Dockerfile", BROKEN)
    follow(adopter, found[2:3])
    adopter.write("Dockerfile", MARKERS)
    follow(adopter, found[3:])


def test_docker(locked, buildah):
    locked.write("Dockerfile", MARKERS)
    follow(locked, blocks("docker.md"))


@pytest.mark.slow
def test_mirrors(locked, minio):
    minio.s3.create_bucket(Bucket="team-wheels")
    locked.env |= minio.env
    follow(locked, blocks("s3.md") + blocks("mirrors.md"))


@pytest.mark.slow
def test_air_gaps(locked):
    follow(locked, blocks("air-gaps.md")[:-2])


@pytest.mark.pypi
def test_bringing_rocmlock_inside(user, new_user, root, real_python):
    *_, keys, _, outside_steps, inside_steps = blocks("air-gaps.md")
    clone = new_user()
    for name in ("pyproject.toml", "README.md"):
        clone.write(name, (tools.ROOT / name).read_text())
    shutil.copytree(
        tools.ROOT / "rocmlock", clone.root / "rocmlock", ignore=lambda *_: ["__pycache__"]
    )
    clone.commit()
    pythons.list_as_standalone(user, real_python)
    user.env |= tools.real_index() | {"GIT_URL": clone.root.as_uri()}
    follow(user, [keys.partition("$ rocmlock")[0], outside_steps])

    inside = new_user()
    for name in ("rocmlock.tar", "rocmlock.tar.sig", "allowed_signers"):
        shutil.copy(user.home / name, inside.root)
    inside.prefix, inside.env["PATH"] = ["unshare", "-n"], "/usr/bin:/bin"
    follow(inside, [inside_steps])
    inside.program = inside.home / ".local/bin/rocmlock"
    (inside.root / "allowed_signers").rename(inside.home / "allowed_signers")
    (inside.root / "rocmlock.tar.sig").unlink()
    inside("bundle", "import", "rocmlock.tar")
    inside("lock", "--check")


def test_python(reader, upstream, real_python):
    upstream.pypi.add(wheel("six", "1.17"))
    pythons.list_as_standalone(reader, real_python).settings(["six"], python="3.12", index="none")
    [table] = blocks("python.md", "toml")
    reader.write("rocmlock.toml", reader.read("rocmlock.toml") + table.partition("\n")[2])
    follow(reader, blocks("python.md"))
    assert len(pythons.unpacked(reader)) == 1


@pytest.mark.slow
def test_base_images(locked, registry):
    """Here `docker` only says what it was given. test_whole_closure.py builds with these flags."""
    registry.put("library/python:3.11-slim", made := images.image())
    locked.env["ROCMLOCK_URL_MAP"] += f" https://registry-1.docker.io={registry.url}"
    [table] = blocks("base-images.md", "toml")
    locked.write("rocmlock.toml", locked.read("rocmlock.toml") + table.partition("\n")[2])
    locked.write("Dockerfile", *blocks("base-images.md", "dockerfile"))
    commands = re.findall(r"^\$ (.*)", "".join(blocks("base-images.md")), re.M)
    done = locked.sh("bash", "-ec", "\n".join(['docker() { echo "$@"; }', *commands]))
    assert f"ROCMLOCK_BASE=localhost/rocmlock-base:{made.digest[7:39]} " in done.stdout
    assert (locked.root / re.search("^load -i (.*)", done.stdout, re.M)[1]).is_file()


@pytest.mark.slow
def test_platforms(user, upstream, nightly):
    for twin in (builds.cuda, builds.macos, builds.cpu):
        twin(upstream, ["20241122"])
    user.settings(**tomllib.loads(blocks("platforms.md", "toml")[0]))
    follow(user, blocks("platforms.md"))


def test_audit(locked):
    follow(locked, blocks("audit.md"))


@pytest.mark.slow
def test_nightlies(locked):
    locked.write("test_model.py", "import torch; exit(torch.__version__ > '2.14.0.dev20261003')")
    follow(locked, blocks("nightlies.md"))


def test_patches(locked, upstream):
    making, using = blocks("patches.md")
    follow(locked, [making])
    [table] = blocks("patches.md", "toml")
    table = re.sub(r"remove = .*\n|tool\.rocmlock\.", "", table)
    locked.write("rocmlock.toml", locked.read("rocmlock.toml") + "\n" + table)
    follow(locked, [using])


def test_builds(user, repository):
    follow(configure(user, repository), blocks("builds.md"))


@pytest.mark.tools
def test_the_workflows_pass_actionlint(user):
    actionlint = tools.TOOLS / "conda/bin/actionlint"
    tools.need(actionlint.exists(), "actionlint")
    workflows = [
        user.write(f"{n}.yml", text) for n, text in enumerate(blocks("nightlies.md", "yaml"))
    ]
    assert len(workflows) == 2
    user.sh(actionlint, *workflows)


@pytest.mark.slow
def test_the_scheduled_job_bumps_only_when_the_tests_pass(reader, upstream):
    steps = re.findall(
        r"run: \|\n((?: {10}.*\n)+)|run: (rocmlock lock.*)", blocks("nightlies.md", "yaml")[0]
    )
    job = "\n".join(['gh() { echo "$@"; cat "$RUNNER_TEMP/body.md"; }', *map("".join, steps)])
    runner = "#!python\nimport torch; exit('20261005' in torch.__version__)"
    upstream.pypi.add(wheel("pytest", "9", files={"pytest-9.data/scripts/pytest": runner}))
    reader.settings(["torch", "pytest"], rocm="10.1")("lock", "--night", "2026-10-01")
    reader.commit()
    reader.sh("git", "init", "-q", "--bare", reader.home / "origin")
    reader.sh("git", "remote", "add", "origin", reader.home / "origin")
    reader.env |= {"RUNNER_TEMP": str(reader.home), "GITHUB_RUN_ID": "1"}

    assert "the test exited with 1" in reader.sh("bash", "-ec", job, status=1).stderr
    assert (
        reader.sh("git", "status", "--short").stdout == reader.sh("git", "ls-remote").stdout == ""
    )
    reader.settings(["torch", "pytest"], rocm="10.1", skip_nights="2026-10-05").commit()
    opened = reader.sh("bash", "-ec", job).stdout
    assert "pr create" in opened and "| `2.14.0.dev20261004+rocm10.1` |" in opened
    assert "refs/heads/bump-1" in reader.sh("git", "ls-remote").stdout
    assert "pr create" not in reader.sh("bash", "-ec", job).stdout


def test_the_reference_names_every_key_command_and_flag():
    def words(command):
        yield from (name for p in command.params for name in p.opts if name.startswith("--"))
        if isinstance(command, click.Group):
            for name in command.list_commands(None):
                yield name
                yield from words(command.get_command(None, name))

    named = set(
        re.findall(r"[\w-]+", " ".join(re.findall("`(.*?)`", (DOCS / "reference.md").read_text())))
    )
    assert {*words(group), *TARGET_KEYS} - named == {"--version"}


def test_links_lead_somewhere():
    for page in (*tools.ROOT.glob("*.md"), *DOCS.glob("*.md")):
        for file, anchor in re.findall(r"\]\(([\w/.-]+\.md)(?:#([\w-]+))?\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text().lower(), re.M)
            assert anchor in ["", *(heading.replace(" ", "-") for heading in headings)], (
                page,
                file,
            )
