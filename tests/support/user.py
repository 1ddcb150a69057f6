"""A person at a shell: their own home folder, a project folder, and the `rocmlock` command."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import tomlkit

from tests.support import forks
from tests.support.engines import Buildah
from tests.support.processes import ProcessTree

BIN = Path(sys.executable).parent
PROGRAM = str(BIN / "rocmlock")
TARGET = "rocm6.2-gfx942-py3.11"
TRIO = ["torch", "torchvision", "torchaudio"]
_PASSED_ON = ("PYENV_ROOT", "LANG", "TMPDIR")
_user_numbers = itertools.count()


class User:
    def __init__(self, home, upstream):
        self.home, self.upstream = home, upstream
        self.root, self.mirror = home / "project", home / "mirror"
        self.root.mkdir(parents=True)
        self.prefix = []
        self.engine = None
        self._started = []
        self.program = PROGRAM
        # A user's commands take the servers in turn, and the next user begins with the other one.
        self._turns = itertools.count(next(_user_numbers))
        self.env = {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | {
            "HOME": str(home),
            "PATH": f"{BIN}:/usr/local/bin:/usr/bin:/bin:/usr/sbin",
            "PYTHONPATH": str(forks.STARTUP),
            "ROCMLOCK_MIRROR": str(self.mirror),
            "ROCMLOCK_URL_MAP": upstream.url_map(),
            "PIP_INDEX_URL": upstream.pypi.url,
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_DEFAULT_INDEX": upstream.pypi.url,
            "UV_PYTHON_DOWNLOADS": "never",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
            "GIT_AUTHOR_NAME": "test",
            "GIT_AUTHOR_EMAIL": "test@example.invalid",
            "GIT_COMMITTER_NAME": "test",
            "GIT_COMMITTER_EMAIL": "test@example.invalid",
        }

    def settings(self, requirements=("torch", "torchvision"), **keys):
        keys = {key.replace("_", "-"): value for key, value in keys.items()}
        defaults = {
            "requirements": list(requirements),
            "rocm": "6.2",
            "arch": "gfx942",
            "python": "3.11",
        }
        self.write("rocmlock.toml", tomlkit.dumps(defaults | keys))
        return self

    def write_all(self, files, folder="."):
        for name, content in files.items():
            self.write(f"{folder}/{name}", content)
        return self

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def read(self, name):
        return (self.root / name).read_text()

    def sh(self, *command, status=0, env=None, input=None, **options):
        """Run any command in a new process."""
        stdin = subprocess.DEVNULL if input is None else subprocess.PIPE
        with ProcessTree(
            [*self.prefix, *map(str, command)],
            cwd=self.root,
            env=self.env | (env or {}),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        ) as process:
            stdout, stderr = process.communicate(input)
        done = subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
        return _with_status(done, status)

    def __call__(self, *arguments, status=0, env=None, input=None, **options):
        """Run `rocmlock`: as a fork of a preloaded process, wherever that does the same."""
        command, env = [self.program, *map(str, arguments)], self.env | (env or {})
        if self.program == PROGRAM and not self.prefix and forks.can_run(env, options):
            server = forks.SERVERS[next(self._turns) % len(forks.SERVERS)]
            done = _with_status(server.run(command, self.root, env, input, **options), status)
        else:
            done = self.sh(*command, status=status, env=env, input=input, **options)
        assert "Traceback" not in done.stderr, done.stderr
        done.wrapped, done.stderr = done.stderr, unwrapped(done.stderr)
        return done

    def start(self, *arguments, env=None):
        """Start `rocmlock` in a new process, for the test to signal or talk to."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*self.prefix, self.program, *map(str, arguments)]
        process = ProcessTree(
            command, cwd=self.root, env=self.env | (env or {}), text=True, **pipes
        )
        self._started.append(process)
        return process

    def close(self):
        """Kill whatever `start` began and nobody waited for."""
        for process in self._started:
            if process.returncode is None:
                with process:
                    process.kill_all()

    def fails(self, *arguments, status=1, **options):
        """The one error that the command ends with."""
        stderr = self(*arguments, status=status, **options).stderr
        error = stderr[stderr.index("error: ") :]
        assert "\nhint: " in error, stderr
        return error

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def lock_folder(self, target=""):
        [folder] = (self.root / "locks").glob(f"[!.]*{target[1:]}*" if target else "[!.]*")
        return folder

    def packages(self, target=""):
        lock = tomllib.loads((self.lock_folder(target) / "pylock.toml").read_text())
        return {package["name"]: package for package in lock["packages"]}

    def pins(self, target=""):
        """The version of each locked wheel. A folder has none."""
        packages = self.packages(target).items()
        return {name: package["version"] for name, package in packages if "wheels" in package}

    def facts(self, name, target=""):
        return self.packages(target)[name]["tool"]["rocmlock"]

    def lock(self, *arguments, **options):
        self("lock", *arguments, **options)
        return self.pins()

    def lock_bytes(self):
        files = (self.root / "locks").glob("[!.]*/*")
        return {str(path.relative_to(self.root)): path.read_bytes() for path in files}

    def fails_cleanly(self, *arguments, **options):
        """As `fails`, for a command that must leave the locks and the mirror's files as they were."""

        def state():
            folders = ("files", "builds", "locks")
            kept = (path for name in folders for path in (self.mirror / name).rglob("*"))
            return self.lock_bytes(), {path: path.read_bytes() for path in kept if path.is_file()}

        before = state()
        error = self.fails(*arguments, **options)
        assert error.count("\nhint: ") == 1 and "\nerror: " not in error, error
        assert state() == before
        return error

    def paste_entries(self, error, file="rocmlock.toml"):
        """Append each [[build]] entry that an error shows to a settings file, as it is shown."""
        entries = re.findall(r"^ +\[\[[\w.]*build\]\]\n(?: +\w+ = .*\n)+", error, re.M)
        assert entries, error
        self.write(file, "\n".join([self.read(file), *entries]))

    def installed(self, *arguments):
        """The names of the packages in the environment, after a sync with these arguments."""
        venv = self.root / self("sync", *arguments).stdout.strip()
        found = venv.glob("lib/*/site-packages/*.dist-info")
        return {path.name.partition("-")[0].replace("_", "-") for path in found}

    def python(self, code, *arguments):
        return self("run", *arguments, "--", "python", "-c", code).stdout.strip()

    def commit(self, tag=None):
        if not (self.root / ".git").exists():
            self.sh("git", "init", "-q", "-b", "main")
            self.write(".gitignore", ".rocmlock\n")
        self.sh("git", "add", "-A")
        self.sh("git", "commit", "-q", "--allow-empty", "-m", "locks")
        if tag:
            self.sh("git", "tag", tag)

    def merge(self, ours, theirs, style="merge"):
        """Make each change on a branch of its own, and merge them up to the conflict."""
        self.commit()
        self.sh("git", "branch", "other")
        for branch, change in (("other", theirs), ("main", ours)):
            self.sh("git", "switch", "-q", branch)
            change()
            self.commit()
        self.sh("git", "-c", f"merge.conflictStyle={style}", "merge", "other", status=1)

    def checks_out(self, other):
        """Take what the other user would have committed."""
        ignore = shutil.ignore_patterns(".rocmlock")
        shutil.copytree(other.root, self.root, ignore=ignore, dirs_exist_ok=True)
        return self

    def mirrored(self, pattern):
        [path] = self.mirror.glob(f"files/*/{pattern}")
        return path

    def fetched(self, pattern):
        """The bytes that the wheel folders hold under such a name, if they all agree."""
        [data] = {path.read_bytes() for path in self.root.glob(f".rocmlock/*/wheels/{pattern}")}
        return data

    def build(self, before="", after="", lines=None, options=None, network=False, status=0):
        """Build an image around the emitted lines, and return the log."""
        lines = self("dockerfile").stdout if lines is None else lines
        self.write("Dockerfile", f"FROM localhost/base\n{before}\n{lines}\n{after}\n")
        return self.build_dockerfile(options, network, status)

    def build_dockerfile(self, options=None, network=False, status=0):
        options = self.wheels_context() if options is None else options
        found, log = (self.engine or Buildah()).build(self, options, network)
        assert (found != 0) == (status != 0), log
        return log

    def wheels_context(self):
        """Fetch, and return the builder's flags for the wheel folder."""
        return ["--build-context", f"rocmlock-wheels={self('fetch').stdout.strip()}"]


def unwrapped(text):
    """Join again the lines of each message that was wrapped to 80 columns."""
    lines, last = [], ""
    for line in text.splitlines(keepends=True):
        start = re.match(r"(error|warning|hint|next): | *", lines[-1] if lines else "")
        indent = start.end() if start[1] or start.end() >= 6 else start.end() + 2
        word = re.match(rf" {{{indent}}}((?:`[^`]*`|\S)+)", line)
        if (
            lines
            and word
            and len(last) + len(word[1]) > 80
            and not re.match(r" +[\w.-]+ = |  \[\[", line)
        ):
            lines[-1] = f"{lines[-1][:-1]} {line[indent:]}"
        else:
            lines.append(line)
        last = line
    return "".join(lines)


def _with_status(done, status):
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


def days_ago(user, age):
    """Set the clock of the user's next commands, git's too."""
    now = time.time() - age * 86400
    user.env |= {"TEST_NOW": str(now), "GIT_COMMITTER_DATE": f"{int(now)} +0000"}
    return user


def flip_byte(path):
    """Damage a file in place, as a failing disk would: its size and time stay."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.chmod(0o644)
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def wait_for(process, text):
    while line := process.stderr.readline():
        if text in line:
            return
    raise AssertionError(f"the command ended without saying {text!r}")


def finish(process):
    _, stderr = process.communicate("\n")
    assert "Traceback" not in stderr, stderr
    return process.returncode
