"""The one place where a source's own code runs: its backend (PEP 517), in a venv and a sandbox."""

import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
import warnings
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.version import Version
from pyproject_hooks import (
    BackendUnavailable,
    BuildBackendHookCaller,
    BuildBackendWarning,
    HookMissing,
)

from rocmlock import urls
from rocmlock.build import compilers, exposure, repack
from rocmlock.build.host import BuildHost
from rocmlock.build.sandbox import SWITCH, Access, Sandbox, has_sandboxes, is_switched_off
from rocmlock.build.tools import OLDEST_HOST_PYTHON
from rocmlock.errors import Blocker
from rocmlock.index.candidate import Candidate
from rocmlock.lockfile.lock import BuildInputs
from rocmlock.project.platform import kind_here
from rocmlock.project.pyproject import PyProject
from rocmlock.project.target import Target
from rocmlock.wheel.artifact import Artifact
from rocmlock.wheel.metadata import headers_of

_LOG_TAIL = 15
#: The line that tells why a build failed may stand well above the end.
_LOG_KEPT = 200
_SHORTEST_TOKEN = 8
_NO_NETWORK = {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1"}
_NO_SETTINGS = {"PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1", "GIT_CONFIG_NOSYSTEM": "1"}
_REPEATABLE = {
    "SOURCE_DATE_EPOCH": "315532800",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
}

# The library repeats a backend's warnings in our process. They are for the source's author.
warnings.filterwarnings("ignore", category=BuildBackendWarning)


class BuildFailed(Blocker):
    """A backend failed. The facts are the end of its log."""

    #: More of the log.
    log: str = ""
    was_confined: bool = False


class CalledCompiler(BuildFailed):
    """A build that may not compile was stopped when it tried to."""


@dataclass(frozen=True, kw_only=True)
class SourceTree:
    """A project on disk, and how it is to be built."""

    name: str
    root: Path
    subdirectory: str = ""
    #: The variables that its lock records.
    variables: Mapping[str, str] = field(default_factory=dict)
    #: The GPUs that its lock records.
    archs: tuple[str, ...] = ()
    may_compile: bool = True
    #: It is one of the user's folders. That is the user's own code, and is not confined.
    is_folder: bool = False
    editable: bool = False
    #: Set when a folder is built to be installed, and not for a lock. As with pip, it then gets
    #: this Python, which is the environment's, and the user's variables.
    python: str | None = None
    #: File locks that its processes keep, should they outlive rocmlock.
    file_locks: tuple[int, ...] = ()

    @classmethod
    def of(cls, inputs: BuildInputs, root: Path, subdirectory: str) -> "SourceTree":
        return cls(
            name=inputs.source.name,
            root=root,
            subdirectory=subdirectory,
            variables=inputs.env,
            archs=inputs.archs,
            may_compile=not inputs.borrows,
        )

    @property
    def path(self) -> Path:
        return self.root / self.subdirectory


class BuildEnvironment:
    """Runs one source's backend in a sandbox, with exactly the tools that it was given.

    `folder` is its scratch folder. The code may write in some of its subfolders and not in `folder`
    itself, so it cannot put a link where rocmlock reads or writes afterwards.

    `locked_python` is the program of the lock's own Python. Without it, the machine's is found.

    Call `install` first. The other methods run the source's code, and raise BuildFailed.
    """

    def __init__(
        self,
        host: BuildHost,
        target: Target,
        source: SourceTree,
        folder: Path,
        locked_python: Path | None = None,
    ) -> None:
        self._locked_python = locked_python
        self._host, self._target, self._source, self._folder = host, target, source, folder
        self._name, self._entry = source.name, target.builds.get(source.name)
        self._home, self._output = folder / "home", folder / "built"
        self._installs = 0
        self._settings = _as_table(target.config_settings(source.name)) or None
        self._log: deque[str] = deque(maxlen=_LOG_KEPT)

    def install(self, tools: Mapping[Artifact, Path]) -> None:
        """Create a new venv, with these wheels and nothing else."""
        self._refuse_other_system(tools)
        self._installs += 1  # uv is not confined, so it never enters a venv that code has run in
        wheels = self._folder / f"tools{self._installs}"
        for folder in (wheels, self._output, self._folder / "result"):
            folder.mkdir(exist_ok=True)
        with self._host.slots:
            self._create_venv(tools)
            for tool, path in tools.items():
                (wheels / tool.filename).symlink_to(path)
            if tools:
                self._host.installer.install(self._venv, wheels, list(tools))

    def requirements(self) -> Sequence[str]:
        """Return the build requirements that the backend adds to the declared ones."""
        with self._failures_explained():
            if self._source.editable:
                return self._backend.get_requires_for_build_editable(self._settings)
            return self._backend.get_requires_for_build_wheel(self._settings)

    def metadata(self) -> str:
        """Return the headers of the METADATA that a wheel would have."""
        with self._failures_explained():
            info = self._backend.prepare_metadata_for_build_wheel(str(self._output), self._settings)
            return headers_of((self._output / info / "METADATA").read_bytes())

    def build_wheel(self) -> Path:
        """Return the wheel, in `folder`. A pure one for a lock has the same bytes everywhere."""
        with self._failures_explained():
            backend = self._backend
            build = backend.build_editable if self._source.editable else backend.build_wheel
            filename = os.path.basename(build(str(self._output), self._settings))
            wheel = (self._output / filename).rename(self._folder / "result" / filename)
            if not stat.S_ISREG(wheel.lstat().st_mode):
                raise ValueError(f"{filename} is not a plain file")
        if wheel.name.endswith("-any.whl") and not self._source.python:
            accelerator = self._target.accelerator
            archs = self._source.archs if accelerator.is_always_built(self._name) else ()
            repack.repack(wheel, lambda metadata: accelerator.narrowed(metadata, archs))
        return wheel

    @property
    def _venv(self) -> Path:
        return self._folder / f"venv{self._installs}"

    def _refuse_other_system(self, tools: Iterable[Artifact]) -> None:
        """Raise Blocker if this machine's system cannot make what the target's would."""
        target, name, platform = self._target, self._name, self._target.platform
        if platform.is_system_here:
            return
        cause = f"{name} has to be built for {platform.kind}, and this machine is {kind_here()}"
        there = f"run `rocmlock lock {target.name}` on {platform.kind}, with the same mirror"
        if bound := [tool for tool in tools if not tool.is_pure]:
            raise Blocker(cause, f"its build tool {bound[0]} does not run here", hint=there)
        is_vouched = self._entry or target.accelerator.is_always_built(name)
        is_declared = self._source.is_folder and self._project.is_static
        if not (is_vouched or is_declared) and _asks_for_system(self._source.path / "setup.py"):
            raise Blocker(
                cause,
                "its setup.py asks which system it runs on",
                *target.entry_to_paste(name),
                hint=f"{there};\nor, if the result is the same on both, add the entry above",
            )

    def _create_venv(self, tools: Iterable[Artifact]) -> None:
        installer, target, entry = self._host.installer, self._target, self._entry
        if not (entry and any(root.name in target.provided for root in entry.requires)):
            installer.create_venv(self._interpreter(tools), self._venv)
            return
        # It also has to see the image's packages, which are those of the `python3` on PATH.
        python = shutil.which("python3", path=self._host.environ.get("PATH", os.defpath))
        python = python or installer.require_python(target.python)
        installer.create_venv(python, self._venv)
        ask = [python, "-c", "import site; print(*site.getsitepackages(), sep='\\n')"]
        [site] = self._venv.glob("lib/python*/site-packages")
        (site / "provided.pth").write_bytes(subprocess.run(ask, capture_output=True).stdout)

    def _interpreter(self, tools: Iterable[Artifact]) -> str:
        """Return the target's Python or, if this machine lacks it and any will do, our own."""
        entry, wanted = self._entry, self._target.python
        if self._source.python:
            return self._source.python
        is_for_host = not entry and self._target.accelerator.is_always_built(self._name)
        # The tools of such a package are chosen for a Python that can run rocmlock.
        is_too_old = is_for_host and self._target.python_version < Version(OLDEST_HOST_PYTHON)
        if self._locked_python and not is_too_old:
            return str(self._locked_python)
        if is_for_host:
            return sys.executable
        if python := self._host.find_python(wanted):
            return python
        is_portable = all(runs_on_any_python(Candidate.locked(tool)) for tool in tools)
        asks_version = _tells_apart(
            self._source.path / "setup.py", self._target.python_version.minor
        )
        if is_portable and not asks_version and not (entry and entry.is_native):
            return sys.executable
        return self._host.installer.require_python(wanted)

    @cached_property
    def _project(self) -> PyProject:
        return PyProject.read(self._source.path, self._name)

    @property
    def _backend(self) -> BuildBackendHookCaller:
        project = self._project
        if not project.exists:
            cause = f"the source of {self._name} has no pyproject.toml or setup.py"
            raise Blocker(cause, hint="name the project's folder with #subdirectory=PATH")
        return BuildBackendHookCaller(
            str(project.folder),
            project.build_system.build_backend,
            project.build_system.backend_path,
            runner=self._run,
            python_executable=str(self._venv / "bin/python"),
        )

    @cached_property
    def _variables(self) -> dict[str, str]:
        """All the variables that the source's code gets, but for those of its venv."""
        shell, has_network = self._host.environ, bool(self._entry and self._entry.network)
        variables = {**_REPEATABLE, **({} if has_network else _NO_NETWORK)}
        if self._source.python:
            ours = ("PIP_", "UV_", "PYTHON")
            variables |= {n: value for n, value in shell.items() if not n.startswith(ours)}
            return variables | self._out_of_tree() | self._entry_variables
        home = str(self._make_home())
        variables |= {**_NO_SETTINGS, "HOME": home, "TMPDIR": home, "LANG": "C.UTF-8", "TZ": "UTC"}
        variables |= self._target.platform.build_variables
        variables |= exposure.passed_variables(shell, network=has_network) | self._entry_variables
        # Binaries then do not name the scratch folder. CFLAGS would replace Python's own flags.
        mapping = shlex.quote(f"-ffile-prefix-map={self._folder}=/build")
        variables["CPPFLAGS"] = f"{variables.get('CPPFLAGS', '')} {mapping}".strip()
        if not self._source.may_compile:
            variables |= compilers.write_stand_ins(self._stand_ins, self._mark, variables)
        return variables

    def _out_of_tree(self) -> dict[str, str]:
        """Return the variable that keeps setuptools out of a folder's own `build/`.

        It would pack whatever an earlier build left there, even a module that is gone since.
        """
        if self._source.editable:
            return {}
        settings, place = self._folder / "setuptools.cfg", str(self._output).replace("%", "%%")
        settings.write_text(f"[build]\nbuild_base = {place}\n[egg_info]\negg_base = {place}\n")
        return {"DIST_EXTRA_CONFIG": str(settings)}

    @cached_property
    def _entry_variables(self) -> dict[str, str]:
        """The variables of the lock, with their logins, and with each `${NAME}` filled in."""
        written, entry = self._source.variables, self._entry
        if entry and (self._source.is_folder or written == entry.recorded_env):
            written = entry.env

        def value_of(variable: re.Match[str]) -> str:
            if (value := self._host.environ.get(variable[1])) is None:
                cause = f"the [[build]] entry of {self._name} needs the variable {variable[1]}"
                raise Blocker(cause, hint="set it, or write its value in `env`")
            return value

        return {name: urls.VARIABLE.sub(value_of, text) for name, text in written.items()}

    @property
    def _stand_ins(self) -> Path:
        return self._folder / "compilers"

    @property
    def _mark(self) -> Path:
        """The file that shows that a compiler's stand-in was called."""
        return self._home / "called-a-compiler"

    def _granted(self, *, writable: bool) -> list[Path]:
        """Return the entry's `writable` or `readable` folders."""
        texts = (self._entry.writable if writable else self._entry.readable) if self._entry else ()
        return [Path(re.sub(r"^~(?=/|$)", lambda _: str(self._host.home), text)) for text in texts]

    def _make_home(self) -> Path:
        """Create an empty home folder. What the entry grants in the real one appears there too."""
        self._home.mkdir()
        for folder in self._granted(writable=True):
            if not folder.exists():
                folder.mkdir(parents=True)
        granted = {*self._granted(writable=True), *self._granted(writable=False)}
        for path in granted:
            if self._host.home in path.parents and granted.isdisjoint(path.parents):
                link = self._home / path.relative_to(self._host.home)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
        return self._home

    @cached_property
    def _sandbox(self) -> Sandbox | None:
        """What confines this source, if anything. Raises Blocker if it needs what is not there."""
        host = self._host
        if self._source.is_folder or is_switched_off(host.environ):
            return None
        if host.sandbox is None:
            remedy = "install bubblewrap" if has_sandboxes() else "lock on Linux"
            if not (self._entry or self._target.accelerator.is_always_built(self._name)):
                raise Blocker(
                    f"{self._name} has to be built, and this machine cannot confine its code",
                    "that takes Landlock from Linux 6.2, or a bubblewrap that works",
                    hint=f"{remedy} or, if you trust that code, set {SWITCH}=off",
                )
            host.reporter.warn(f"{self._name} is built unconfined; {remedy}")
        elif not (host.sandbox.closes_network or (self._entry and self._entry.network)):
            host.reporter.warn("this kernel cannot keep builds off the network; install bubblewrap")
        return host.sandbox

    def _access(self, hook: Sequence[str]) -> Access:
        """Return what a hook may reach. Its command names a script and a folder for replies."""
        python, script, _, replies = map(Path, hook)
        host, toolchain = self._host, exposure.toolchain_files(self._variables, python)
        return Access(
            readable=[
                *host.system_files,
                *(path for path in toolchain if not host.is_private(path)),
                *self._granted(writable=False),
                script.parent,
            ],
            writable=[
                *(self._source.root, self._venv, self._home, self._output, replies),
                *self._granted(writable=True),
            ],
            network=bool(self._entry and self._entry.network),
        )

    def _run(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        """Run one hook of the backend. A native build's log is shown as it comes."""
        host, is_shown = self._host, self._entry is not None and self._entry.is_native
        search_path = [str(self._venv / "bin"), self._variables.get("PATH", os.defpath)]
        if not self._source.may_compile:
            search_path.insert(0, str(self._stand_ins))  # before a ninja among the tools
        of_venv = {"PATH": os.pathsep.join(search_path), "VIRTUAL_ENV": str(self._venv)}
        self._log.clear()
        with (
            host.slots,
            subprocess.Popen(
                self._sandbox.wrap(cmd, self._access(cmd)) if self._sandbox else cmd,
                cwd=cwd,
                env={**self._variables, **of_venv, **(extra_environ or {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                umask=0o022,
                start_new_session=True,  # away from the user's terminal
                pass_fds=self._source.file_locks,
            ) as process,
            host.watching(process),
        ):
            for line in process.stdout or ():
                self._log.append(self._without_values(line.rstrip()))
                host.reporter.relay(self._log[-1], is_detail=not is_shown)
        if process.returncode or os.path.lexists(self._mark):
            raise subprocess.CalledProcessError(process.returncode, cmd)

    def _without_values(self, line: str) -> str:
        """Show a token that `${NAME}` passed on as it was written. Short values are no tokens."""
        for text in self._entry.env.values() if self._entry else ():
            for variable in urls.VARIABLE.finditer(text):
                if len(value := self._host.environ.get(variable[1], "")) >= _SHORTEST_TOKEN:
                    line = line.replace(value, variable[0])
        return line

    @contextmanager
    def _failures_explained(self) -> Iterator[None]:
        try:
            yield
        except BackendUnavailable as failure:
            raise self._failed(failure.traceback.splitlines() or [str(failure)]) from None
        except (HookMissing, ValueError) as failure:
            raise self._failed([f"its backend cannot be used: {failure}"]) from None
        except (subprocess.CalledProcessError, FileNotFoundError):
            raise self._failed(list(self._log)) from None

    def _failed(self, log: Sequence[str]) -> BuildFailed:
        kind = CalledCompiler if os.path.lexists(self._mark) else BuildFailed
        failure = kind(f"building {self._name} failed", *log[-_LOG_TAIL:], hint="see the log above")
        failure.log, failure.was_confined = "\n".join(log), self._sandbox is not None
        return failure


def _tells_apart(setup_py: Path, minor: int) -> bool:
    """Whether a setup.py seems to treat a Python 3.`minor` differently from the one that runs."""
    lowest, highest = sorted((minor, sys.version_info.minor))
    text = setup_py.read_text("utf-8", "replace") if setup_py.is_file() else ""
    lines = re.findall(r".*(?:version_info|sys\.version|python_version\w*\().*", text)
    numbers = (int(number) for line in lines for number in re.findall(r"\d+", line))
    return any(lowest <= number <= highest for number in numbers)


def _asks_for_system(setup_py: Path) -> bool:
    """Whether a setup.py seems to tell Linux from macOS."""
    text = setup_py.read_text("utf-8", "replace") if setup_py.is_file() else ""
    asks = re.search(r"sys\.platform|platform\.(system|machine)|uname\(|import.*\bplatform\b", text)
    return bool(asks and re.search(r"""["'](linux\w*|darwin|arm64|x86_64)["']""", text, re.I))


def runs_on_any_python(tool: Candidate) -> bool:
    """Whether a build tool is free of any one Python's ABI. An sdist is taken to be."""
    return not tool.is_wheel or any(
        tag.abi == "abi3" or (tag.abi == "none" and tag.interpreter.startswith("py"))
        for tag in tool.tags
    )


def _as_table(pairs: Sequence[str]) -> dict[str, str | list[str]]:
    """Return `KEY=VALUE` texts as a backend takes them. As in pip, a repeated key gives a list."""
    values = defaultdict(list)
    for pair in pairs:
        key, _, value = pair.partition("=")
        values[key].append(value)
    return {key: each if each[1:] else each[0] for key, each in values.items()}
