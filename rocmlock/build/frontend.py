"""Calling a source tree's build backend (PEP 517), in an environment that is already filled."""

import os
import subprocess
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from pyproject_hooks import (
    BackendUnavailable,
    BuildBackendHookCaller,
    BuildBackendWarning,
    HookMissing,
)

from rocmlock.errors import Blocker
from rocmlock.project.pyproject import PyProject
from rocmlock.wheel.metadata import headers_of

_LOG_TAIL = 15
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


class Backend:
    """The backend of one source tree, run with the Python of `venv`.

    `running` holds each of its processes while that lives, so that another thread can end it.
    """

    def __init__(
        self,
        name: str,
        project: PyProject,
        venv: Path,
        environ: Mapping[str, str],
        config_settings: Sequence[str],
        log: Callable[[str], None],
        running: set["subprocess.Popen[str]"],
    ) -> None:
        self._name, self._log, self._running = name, log, running
        self._settings = _as_table(config_settings) or None
        self._output = venv.parent / "built"
        path = os.pathsep.join([str(venv / "bin"), environ.get("PATH", os.defpath)])
        self._environ = {**_NO_NETWORK, **_REPEATABLE, **environ}
        self._environ |= {"PATH": path, "VIRTUAL_ENV": str(venv)}
        self._tail: deque[str] = deque(maxlen=_LOG_TAIL)
        system = project.build_system
        with self._failures_explained():
            self._hooks = BuildBackendHookCaller(
                str(project.folder),
                system.build_backend,
                system.backend_path,
                runner=self._run,
                python_executable=str(venv / "bin/python"),
            )

    def requirements(self, *, editable: bool) -> Sequence[str]:
        """Return the build requirements that the backend adds to the declared ones."""
        with self._failures_explained():
            if editable:
                return self._hooks.get_requires_for_build_editable(self._settings)
            return self._hooks.get_requires_for_build_wheel(self._settings)

    def metadata(self) -> str:
        """Return the headers of the METADATA that a wheel would have."""
        with self._failures_explained():
            self._output.mkdir(exist_ok=True)
            info = self._hooks.prepare_metadata_for_build_wheel(str(self._output), self._settings)
            return headers_of((self._output / info / "METADATA").read_bytes())

    def build_wheel(self) -> Path:
        with self._failures_explained():
            self._output.mkdir(exist_ok=True)
            return self._output / self._hooks.build_wheel(str(self._output), self._settings)

    def _run(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        self._tail.clear()
        with subprocess.Popen(
            cmd,
            cwd=cwd,
            env={**self._environ, **(extra_environ or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            umask=0o022,
        ) as process:
            self._running.add(process)
            for line in process.stdout or ():
                self._tail.append(line.rstrip())
                self._log(line.rstrip())
        self._running.discard(process)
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
