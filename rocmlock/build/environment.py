"""The one place where a source's own code runs: a throwaway venv and its backend (PEP 517)."""

import os
import shutil
import subprocess
import sys
import warnings
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pyproject_hooks import (
    BackendUnavailable,
    BuildBackendHookCaller,
    BuildBackendWarning,
    HookMissing,
)

from rocmlock.build import repack
from rocmlock.build.host import BuildHost
from rocmlock.errors import Blocker
from rocmlock.index.candidate import Candidate
from rocmlock.lockfile.lock import BuildInputs
from rocmlock.project.pyproject import PyProject
from rocmlock.project.target import Target
from rocmlock.wheel.artifact import Artifact
from rocmlock.wheel.metadata import headers_of

_LOG_TAIL = 15
#: All that a source without a [[build]] entry sees of the environment.
_ALLOWED_VARIABLES = (
    "PATH",
    "CC",
    "CXX",
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "LDFLAGS",
    "LD_LIBRARY_PATH",
)
_NO_NETWORK = {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull, "UV_OFFLINE": "1"}
_REPEATABLE = {
    "SOURCE_DATE_EPOCH": "315532800",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
}

# The library repeats a backend's warnings in our process. They are for the source's author.
warnings.filterwarnings("ignore", category=BuildBackendWarning)


class BuildFailed(Blocker):
    """A backend failed. The facts are the end of its log."""


@dataclass(frozen=True, kw_only=True)
class SourceTree:
    """A project on disk, and how it is to be built."""

    name: str
    path: Path
    #: The variables that its lock records.
    variables: Mapping[str, str] = field(default_factory=dict)
    #: The GPUs that its lock records.
    archs: tuple[str, ...] = ()
    editable: bool = False
    #: Set when one of the user's folders is built to be installed, and not for a lock. As with pip,
    #: it then gets this Python, which is the environment's, and the user's variables.
    python: str | None = None

    @classmethod
    def of(cls, inputs: BuildInputs, path: Path) -> "SourceTree":
        return cls(name=inputs.source.name, path=path, variables=inputs.env, archs=inputs.archs)


class BuildEnvironment:
    """Runs one source's backend with exactly the tools that it was given, in an empty `folder`.

    Call `install` first. The other methods run the source's code, and raise BuildFailed.
    """

    def __init__(self, host: BuildHost, target: Target, source: SourceTree, folder: Path) -> None:
        self._host, self._target, self._source, self._folder = host, target, source, folder
        self._name, self._entry = source.name, target.builds.get(source.name)
        self._venv, self._home, self._output = folder / "venv", folder / "home", folder / "built"
        self._settings = _as_table(target.config_settings(source.name)) or None
        self._tail: deque[str] = deque(maxlen=_LOG_TAIL)

    def install(self, tools: Mapping[Artifact, Path]) -> None:
        """Create the venv afresh, with these wheels and nothing else."""
        wheels = self._folder / "tools"
        for old in (self._venv, wheels):
            shutil.rmtree(old, ignore_errors=True)
        for new in (wheels, self._home, self._output):
            new.mkdir(exist_ok=True)
        with self._host.slots:
            self._create_venv(tools)
            for tool, path in tools.items():
                shutil.copyfile(path, wheels / tool.filename)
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
            wheel = self._output / build(str(self._output), self._settings)
        if wheel.name.endswith("-any.whl") and not self._source.python:
            accelerator = self._target.accelerator
            archs = self._source.archs if accelerator.is_always_built(self._name) else ()
            repack.repack(wheel, lambda metadata: accelerator.narrowed(metadata, archs))
        return wheel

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
        if not entry and self._target.accelerator.is_always_built(self._name):
            return sys.executable
        if python := self._host.find_python(wanted):
            return python
        is_portable = all(runs_on_any_python(Candidate.locked(tool)) for tool in tools)
        if is_portable and not (entry and entry.is_native):
            return sys.executable
        return self._host.installer.require_python(wanted)

    @cached_property
    def _backend(self) -> BuildBackendHookCaller:
        project = PyProject.read(self._source.path, self._name)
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

    def _variables(self) -> dict[str, str]:
        """Return all the variables that the source's code gets."""
        shell, entry = self._host.environ, self._entry
        if entry or self._source.python:
            ours = ("PIP_", "UV_", "PYTHON", "SOURCE_DATE_EPOCH")
            passed = {name: value for name, value in shell.items() if not name.startswith(ours)}
        else:
            passed = {name: shell[name] for name in _ALLOWED_VARIABLES if name in shell}
            home = str(self._home)
            passed |= {"HOME": home, "TMPDIR": home, "LANG": "C.UTF-8", "TZ": "UTC"}
        variables = {**_NO_NETWORK, **_REPEATABLE, **passed, **self._source.variables}
        if entry and self._source.variables == entry.recorded_env:
            variables |= entry.env  # with its logins
        path = os.pathsep.join([str(self._venv / "bin"), variables.get("PATH", os.defpath)])
        return variables | {"PATH": path, "VIRTUAL_ENV": str(self._venv)}

    def _run(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        """Run one hook of the backend. A native build's log is shown as it comes."""
        host, is_shown = self._host, self._entry is not None and self._entry.is_native
        self._tail.clear()
        with (
            host.slots,
            subprocess.Popen(
                cmd,
                cwd=cwd,
                env={**self._variables(), **(extra_environ or {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                umask=0o022,
            ) as process,
        ):
            host.running.add(process)
            for line in process.stdout or ():
                self._tail.append(line.rstrip())
                if is_shown:
                    host.reporter.say(line.rstrip())
        host.running.discard(process)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, cmd)

    @contextmanager
    def _failures_explained(self) -> Iterator[None]:
        cause, hint = f"building {self._name} failed", "see the log above"
        try:
            yield
        except BackendUnavailable as failure:
            log = failure.traceback.splitlines()[-_LOG_TAIL:] or [str(failure)]
            raise BuildFailed(cause, *log, hint=hint) from None
        except (HookMissing, ValueError) as failure:
            raise BuildFailed(cause, f"its backend cannot be used: {failure}", hint=hint) from None
        except (subprocess.CalledProcessError, FileNotFoundError):
            raise BuildFailed(cause, *self._tail, hint=hint) from None


def _as_table(pairs: Sequence[str]) -> dict[str, str | list[str]]:
    """Return `KEY=VALUE` texts as a backend takes them. As in pip, a repeated key gives a list."""
    values = defaultdict(list)
    for pair in pairs:
        key, _, value = pair.partition("=")
        values[key].append(value)
    return {key: each if each[1:] else each[0] for key, each in values.items()}


def runs_on_any_python(tool: Candidate) -> bool:
    """Whether a build tool is free of any one Python's ABI. An sdist is taken to be."""
    return not tool.is_wheel or any(
        tag.abi == "abi3" or (tag.abi == "none" and tag.interpreter.startswith("py"))
        for tag in tool.tags
    )
