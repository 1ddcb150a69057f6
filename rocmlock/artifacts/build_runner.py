"""Running one build whose inputs are fixed."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from rocmlock import disk
from rocmlock.artifacts import checkout, frontend, repack
from rocmlock.environment.installer import Installer
from rocmlock.errors import Error
from rocmlock.lockfile.lock import BuildInputs
from rocmlock.progress import Reporter
from rocmlock.project.target import BuildEntry, Target
from rocmlock.rocm import packages, selector
from rocmlock.wheel.archive import unpack_source
from rocmlock.wheel.artifact import Artifact


class BuildRunner:
    """Checks out and builds sources on this machine. `root` is the project's folder."""

    def __init__(
        self, root: Path, environ: Mapping[str, str], reporter: Reporter, *, offline: bool
    ) -> None:
        self._root, self._environ, self._reporter = root, environ, reporter
        self._offline = offline
        self._installer = Installer(environ, reporter)

    def archive_git(self, entry: BuildEntry, rev: str, scratch: Path) -> Path:
        """Check out a revision of an entry's repository, and return it as a source archive."""
        repository = entry.git or ""
        if self._offline and not (self._root / repository).exists():
            cause = f"the source of {entry.name} is not in the mirror, and --offline is set"
            raise Error(cause, hint="lock once without --offline")
        self._reporter.say(f"checking out {entry.name} at {rev}")
        return checkout.archive_revision(
            repository, rev, entry.name, self._root, scratch, self._environ
        )

    def build(
        self,
        target: Target,
        inputs: BuildInputs,
        local_copy: Callable[[Artifact], Path],
        scratch: Path,
    ) -> Path:
        """Build a source with exactly its locked tools, and return the wheel in `scratch`."""
        source = inputs.source
        entry = target.builds.get(source.name)
        self._reporter.say(f"building {source.name} from {source.filename}")
        tree = unpack_source(local_copy(source), source.filename, scratch / "source")
        venv, tools = scratch / "venv", scratch / "tools"
        self._create_environment(target, inputs, venv)
        tools.mkdir()
        for tool in inputs.tools:
            disk.link_or_copy(local_copy(tool), tools / tool.filename)
        if inputs.tools:
            self._installer.install(venv, tools, inputs.tools)
        log = self._reporter.say if entry and entry.is_native else lambda _: None
        wheel = frontend.build_wheel(source.name, tree, venv, self._environ, inputs.env, log)
        if wheel.name.endswith("-any.whl"):
            archs = inputs.archs if source.name == packages.SDK_SELECTOR else ()
            repack.repack(wheel, lambda metadata: selector.narrow(metadata, archs))
        return wheel

    def toolchain(self, inputs: BuildInputs) -> tuple[str | None, str | None]:
        """Return the compiler that a build is likely to have used, and this machine's glibc."""
        return frontend.toolchain({**self._environ, **inputs.env})

    def _create_environment(self, target: Target, inputs: BuildInputs, venv: Path) -> None:
        installer, entry = self._installer, target.builds.get(inputs.source.name)
        if not entry:
            installer.create_venv(sys.executable, venv)
        elif any(root.name in target.provided for root in entry.requires):
            self._create_environment_over_image(target, venv)
        elif entry.is_native or not all(tool.is_pure for tool in inputs.tools):
            installer.create_venv(installer.require_python(target.python_version), venv)
        else:
            python = installer.find_python(target.python_version) or sys.executable
            installer.create_venv(python, venv)

    def _create_environment_over_image(self, target: Target, venv: Path) -> None:
        """Create an environment that also sees the packages of the `python3` on PATH."""
        python = shutil.which("python3", path=self._environ.get("PATH", os.defpath))
        python = python or self._installer.require_python(target.python_version)
        self._installer.create_venv(python, venv)
        ask = [python, "-c", "import site; print(*site.getsitepackages(), sep='\\n')"]
        [site] = venv.glob("lib/python*/site-packages")
        (site / "provided.pth").write_bytes(subprocess.run(ask, capture_output=True).stdout)
