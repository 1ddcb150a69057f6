"""Writes the folders of tests/fixtures.

    python -m tests.make_fixtures format N          a sample of a new format, by the working tree
    python -m tests.make_fixtures release COMMIT    what that commit's program stores for its users

The sample of a released format is never written again. A release is installed from the git history,
and one of its scenes needs clang.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import builds, hip_extension, interface, releases, tools
from tests.support.projects import project, publish
from tests.support.releases import FIRST, FIXTURES
from tests.support.upstream import Upstream
from tests.support.user import TRIO, User
from tests.support.wheels import wheel

TRANSIENT = (".rocmlock", ".git", ".gitignore", "incoming", "leases")
DOCKERFILES = {
    "Dockerfile": [],
    "Dockerfile.http": ["--mirror-url", "http://127.0.0.1:9"],
    "Dockerfile.uv": ["--installer", "uv", "--matrix", "--no-constraints"],
}


def write_format(number):
    folder = FIXTURES / f"format-{number}"
    folder.mkdir()
    upstream = Upstream()
    builds.slim(upstream, ["20260901"])
    with tempfile.TemporaryDirectory() as home:
        user = User(Path(home), upstream).settings(rocm="7.14", project="fixture")
        user("lock")
        user("mirror", "pin", "--note", "a fixture")
        user("bundle", "create", folder / "bundle.tar")
        for source, name in ((user.root, "project"), (user.mirror, "mirror")):
            shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns(*TRANSIENT))
        user.commit()
        upstream.pypi.add(wheel("six", "1.17"))
        user.settings(["torch", "torchvision", "six"], rocm="7.14", project="fixture")("lock")
        user("bundle", "create", folder / "small-bundle.tar", "--since", "HEAD")


class Actor(User):
    """Plays one scene with a release's program, by a clock that gains a minute for each command."""

    def __init__(self, home, upstream, release, program, scene):
        super().__init__(home, upstream)
        self.release, self.program = release, program
        self.folder = FIXTURES / release / scene
        self.folder.mkdir(parents=True)
        self._now = releases.WRITTEN_AT

    def __call__(self, *arguments, **options):
        self._now += 60
        self.env["TEST_NOW"] = str(self._now)
        done = super().__call__(*arguments, **options)
        # The order of the first release's locks is in their files' times, so those follow the clock.
        written = [path for path in self.mirror.rglob("*") if path.stat().st_mtime > self._now]
        for number, path in enumerate(sorted(written, key=lambda path: path.stat().st_mtime)):
            os.utime(path, (self._now + number / 1000,) * 2)
        return done

    def settings(self, *requirements, **keys):
        """Name the project, which a mirror would otherwise know by this machine and folder."""
        return super().settings(*requirements, **{"project": releases.PROJECT} | keys)

    def keep(self):
        """Store the project and the mirror as they are now, for `releases.inherit`."""
        ignore = shutil.ignore_patterns(*TRANSIENT)
        shutil.copytree(self.root, self.folder / "project", ignore=ignore)
        with tarfile.open(self.folder / "mirror.tar.gz", "w:gz") as tar:
            tar.add(self.mirror, ".")

    def note(self, answers):
        """Store the release's answers, for `releases.noted`."""
        (self.folder / "noted.json").write_text(json.dumps(answers, indent=1) + "\n")

    def serve_nightly(self):
        """Publish what the fixture `nightly` does."""
        builds.fat(self.upstream, builds.days("2024-11-11", 12))


def team(user):
    """A pinned lock with built wheels, its bundles and Dockerfiles, and all that the program offers."""
    releases.serve_team(user.upstream)
    user.settings(
        ["torch", "torchvision", "legacy"],
        rocm="7.14",
        project="team",
        build=[{"name": "legacy"}],
        provided=["setuptools"],
    )
    user("lock", "--night", releases.OLD_NIGHT)
    user("mirror", "pin", "--note", "released")
    user("bundle", "create", user.folder / "bundle.tar")
    for name, flags in DOCKERFILES.items():
        start = "FROM localhost/base\n" + "COPY uv /usr/local/bin/\n" * ("uv" in flags)
        lines = user("dockerfile", *flags).stdout
        user.write(name, f'{start}{lines}RUN python3 -c "{releases.IMPORTS}"\n')
    listed = user.json("mirror", "list")
    user.keep()

    user.commit()
    if user.release != FIRST:
        user("lock", "--night", "latest")
        user("bundle", "create", user.folder / "small-bundle.tar", "--since", "HEAD")
        user("lock", "--night", releases.OLD_NIGHT)
    commands = interface.command_lines(user)
    offers = {
        "commands": sorted(commands),
        "json": sorted(interface.json_keys(user, commands)),
        "settings": sorted(interface.accepted_settings(user)),
    }
    user.note({"mirror list": {"locks": listed["locks"]}, "offers": offers})


def trio(user):
    """A lock whose settings list GPUs and sources out of order."""
    user.serve_nightly()
    user.settings(TRIO, arch="gfx950+gfx942", sources={"numpy": "pypi", "filelock": "pypi"})("lock")
    user.keep()


def shared(user):
    """A project with a pinned lock and a newer one, in a mirror that another project will join."""
    user.serve_nightly()
    user.settings(project="old")("lock", "--night", "20241111")
    user("mirror", "pin")
    user("lock", "--night", "20241112")
    user.keep()


def forwards(user):
    """One night, and then a later one."""
    user.serve_nightly()
    user.settings()("lock", "--night", "20241113")
    user.note({"first lock": {name: data.decode() for name, data in user.lock_bytes().items()}})
    user("lock", "--night", "20241115")
    user.keep()


def backwards(user):
    """Two nights, and then one before both."""
    user.serve_nightly()
    for night in ("20241115", "20241118", "20241113"):
        user.settings()("lock", "--night", night)
    user.keep()


def native(user):
    """GPU code that was built without torch."""
    user.settings(["kernels"], name="t", build=[releases.kernels_entry(user)])("lock", "--build")
    user.keep()


def compiled(user):
    """A HIP extension that clang compiled against the locked torch."""
    user.serve_nightly()
    hip_extension.configure(user, releases.hip_repository(user), git=releases.REPOSITORY)
    assert "compiling" in user("lock", "--build").stderr
    user.keep()


def editable(user):
    """An editable project, of which format 1 holds only the dependencies."""
    publish(user.upstream, "numpy 2.1", "six 1.17")
    user.write_all(project("app", ["numpy"], optional_dependencies={"old": ["six"]}))
    user.settings(["-e .[old]"])("lock")
    user.keep()


def damaged(user):
    """A wheel in which a bit flipped on the way, which the first release did not notice."""
    file = releases.damageable_torch()
    file.data = file.data.replace(b"git_version", b"fit_version", 1)
    user.upstream.pytorch("6.2").add(file)
    user.settings(["torch"])("lock")
    user.keep()


@contextmanager
def installed(commit):
    """Yield the `rocmlock` command of a commit, in an environment of its own."""
    with tempfile.TemporaryDirectory() as venv:
        source = f"{venv}/source.tar"
        for command in (
            [sys.executable, "-m", "venv", venv],
            ["git", "-C", tools.ROOT, "archive", "--prefix=rocmlock/", "-o", source, commit],
            [f"{venv}/bin/pip", "install", "--quiet", source],
        ):
            subprocess.run(command, check=True)
        yield f"{venv}/bin/rocmlock"


def write_release(commit):
    scenes = [team, trio, shared, forwards, backwards, native, compiled]
    scenes += [editable, damaged] if commit == FIRST else []
    with installed(commit) as program:
        shutil.rmtree(FIXTURES / commit, ignore_errors=True)
        for scene in scenes:
            upstream = Upstream()
            with tempfile.TemporaryDirectory() as home:
                scene(Actor(Path(home), upstream, commit, program, scene.__name__))
            upstream.stop()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["format", number]:
            write_format(number)
        case ["release", commit]:
            write_release(commit)
        case _:
            sys.exit(__doc__)
