"""Running source code on this machine: checkouts, build environments and backends."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rocmlock import disk, urls
from rocmlock.build import host, repack
from rocmlock.build.checkout import Checkout, check_out
from rocmlock.build.frontend import Backend
from rocmlock.environment.installer import Installer
from rocmlock.errors import Blocker
from rocmlock.git import without_repository
from rocmlock.index.candidate import Candidate
from rocmlock.index.source import Source
from rocmlock.lockfile.lock import BuildInputs
from rocmlock.progress import Reporter
from rocmlock.project.pyproject import PyProject
from rocmlock.project.target import Target
from rocmlock.threads import Once
from rocmlock.wheel.archive import unpack_source
from rocmlock.wheel.artifact import Artifact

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
_LEAST_PARALLEL_BUILDS = 4

LocalCopy = Callable[[Artifact], Path]
#: Given the requirements that a backend adds, returns the complete set of tools.
MoreTools = Callable[[Sequence[str]], Sequence[Artifact]]


@dataclass(frozen=True)
class Prepared:
    """A backend that is ready to run, and all the tools in its environment."""

    backend: Backend
    tools: tuple[Artifact, ...]


class BuildRunner:
    """Checks out and builds sources. `root` is the project's folder."""

    def __init__(
        self,
        root: Path,
        scratch: Path,
        environ: Mapping[str, str],
        reporter: Reporter,
        *,
        offline: bool,
    ) -> None:
        self._root, self._scratch, self._environ = root, scratch, without_repository(environ)
        self._reporter, self._offline = reporter, offline
        self._installer = Installer(environ, reporter)
        self._checkouts: Once[Checkout] = Once()
        self._pythons: Once[str | None] = Once()
        self._slots = threading.Semaphore(max(os.cpu_count() or 1, _LEAST_PARALLEL_BUILDS))
        self._running: set[subprocess.Popen[str]] = set()

    def close(self) -> None:
        """End the builds that were started ahead of need."""
        for process in list(self._running):
            process.kill()

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Yield an empty folder for one build, and remove it afterwards."""
        with (
            tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder,
            disk.writing_in(Path(folder)),
        ):
            yield Path(folder)

    def checkout(self, source: Source, rev: str) -> Checkout:
        """Return a checkout of a repository, which the caller must not change."""
        repository = source.address or ""
        if self._offline and not (
            urls.local_path(repository) or (self._root / repository).exists()
        ):
            cause = f"{source.label} is not in the mirror, and --offline is set"
            raise Blocker(cause, hint="lock once without --offline")

        def clone() -> Checkout:
            self._reporter.say(f"checking out {source.label}")
            tree = Path(tempfile.mkdtemp(dir=self._scratch), "tree")
            checkout = check_out(repository, rev, self._root, tree, self._environ)
            if checkout.commit != rev:
                self._checkouts.get((repository, checkout.commit), lambda: checkout)
            return checkout

        return self._checkouts.get((repository, rev), clone)

    def unpack(
        self, inputs: BuildInputs, git: Source | None, local_copy: LocalCopy, folder: Path
    ) -> Path:
        """Return a source tree in `folder`: a fresh checkout if `git` is given, else the archive.

        A checkout has the history from which setuptools-scm takes the version and the file list.
        """
        if git and inputs.commit:
            tree = self.checkout(git, inputs.commit).tree
            return shutil.copytree(tree, folder / "source", symlinks=True)
        return unpack_source(local_copy(inputs.source), inputs.source.filename, folder / "source")

    def build(
        self,
        target: Target,
        inputs: BuildInputs,
        tree: Path,
        local_copy: LocalCopy,
        folder: Path,
        more_tools: MoreTools | None = None,
    ) -> tuple[Path, tuple[Artifact, ...]]:
        """Build a source tree, and return the wheel in `folder` and all the tools that it took."""
        name = inputs.source.name
        self._reporter.say(f"building {name} from {inputs.origin or inputs.source.filename}")
        prepared = self.prepare(
            target, name, tree, inputs.tools, local_copy, folder, more_tools, env=inputs.env
        )
        with self._slots:
            wheel = prepared.backend.build_wheel()
        if wheel.name.endswith("-any.whl"):
            archs = inputs.archs if target.accelerator.is_always_built(name) else ()
            repack.repack(wheel, lambda metadata: target.accelerator.narrowed(metadata, archs))
        return wheel, prepared.tools

    def prepare(
        self,
        target: Target,
        name: str,
        tree: Path,
        tools: Sequence[Artifact],
        local_copy: LocalCopy,
        folder: Path,
        more_tools: MoreTools | None,
        *,
        env: Mapping[str, str] | None = None,
        editable: bool = False,
    ) -> Prepared:
        """Create a build environment with these tools, and any that the backend asks for."""
        project, entry = PyProject.read(tree, name), target.builds.get(name)
        if not project.exists:
            cause = f"the source of {name} has no pyproject.toml or setup.py"
            raise Blocker(cause, hint="name the project's folder with #subdirectory=PATH")
        environ = {**self._build_environ(folder, trusted=entry is not None), **(env or {})}
        if entry and env == entry.recorded_env:
            environ |= entry.env  # with its logins
        log = self._reporter.say if entry and entry.is_native else lambda _: None
        backend = Backend(
            name,
            project,
            folder / "venv",
            environ,
            target.config_settings(name),
            log,
            self._running,
        )
        with self._slots:
            self._create_environment(target, name, tools, local_copy, folder)
            added = backend.requirements(editable=editable)
        if added and more_tools and set(complete := more_tools(added)) != set(tools):
            tools = complete
            with self._slots:
                self._create_environment(target, name, tools, local_copy, folder)
        return Prepared(backend, tuple(tools))

    def toolchain(self, inputs: BuildInputs) -> tuple[str | None, str | None]:
        """Return the compiler that a build is likely to have used, and this machine's glibc."""
        return host.toolchain({**self._environ, **inputs.env})

    def _build_environ(self, folder: Path, *, trusted: bool) -> dict[str, str]:
        if trusted:
            ours = ("PIP_", "UV_", "PYTHON", "SOURCE_DATE_EPOCH")
            return {
                name: value for name, value in self._environ.items() if not name.startswith(ours)
            }
        (home := folder / "home").mkdir()
        allowed = {
            name: self._environ[name] for name in _ALLOWED_VARIABLES if name in self._environ
        }
        return {**allowed, "HOME": str(home), "TMPDIR": str(home), "LANG": "C.UTF-8", "TZ": "UTC"}

    def _create_environment(
        self,
        target: Target,
        name: str,
        tools: Sequence[Artifact],
        local_copy: LocalCopy,
        folder: Path,
    ) -> None:
        venv, wheels, entry = folder / "venv", folder / "tools", target.builds.get(name)
        for old in (venv, wheels):
            shutil.rmtree(old, ignore_errors=True)
        if entry and any(root.name in target.provided for root in entry.requires):
            self._create_environment_over_image(target, venv)
        else:
            self._installer.create_venv(self._interpreter(target, name, tools), venv)
        wheels.mkdir()
        for tool in tools:
            shutil.copyfile(local_copy(tool), wheels / tool.filename)
        if tools:
            self._installer.install(venv, wheels, tools)

    def _interpreter(self, target: Target, name: str, tools: Sequence[Artifact]) -> str:
        """Return the target's Python or, if this machine lacks it and any will do, our own."""
        entry, wanted = target.builds.get(name), target.python
        if not entry and target.accelerator.is_always_built(name):
            return sys.executable
        if python := self._find_python(wanted):
            return python
        if (entry and entry.is_native) or not all(
            runs_on_any_python(Candidate.locked(t)) for t in tools
        ):
            return self._installer.require_python(wanted)
        return sys.executable

    def _find_python(self, wanted: str) -> str | None:
        return self._pythons.get(wanted, lambda: self._installer.find_python(wanted))

    def _create_environment_over_image(self, target: Target, venv: Path) -> None:
        """Create an environment that also sees the packages of the `python3` on PATH."""
        python = shutil.which("python3", path=self._environ.get("PATH", os.defpath))
        python = python or self._installer.require_python(target.python)
        self._installer.create_venv(python, venv)
        ask = [python, "-c", "import site; print(*site.getsitepackages(), sep='\\n')"]
        [site] = venv.glob("lib/python*/site-packages")
        (site / "provided.pth").write_bytes(subprocess.run(ask, capture_output=True).stdout)


def runs_on_any_python(tool: Candidate) -> bool:
    """Whether a build tool is free of any one Python's ABI. An sdist is taken to be."""
    return not tool.is_wheel or any(
        tag.abi == "abi3" or (tag.abi == "none" and tag.interpreter.startswith("py"))
        for tag in tool.tags
    )
