"""This machine as a place to build: what all the builds of one command share."""

import os
import platform
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from rocmlock import urls
from rocmlock.build import exposure
from rocmlock.build.checkout import Checkout, check_out
from rocmlock.build.sandbox import Sandbox, find_sandbox
from rocmlock.disk import Scratch
from rocmlock.environment.installer import Installer
from rocmlock.errors import Blocker
from rocmlock.git import without_repository
from rocmlock.index.source import Source
from rocmlock.progress import Reporter
from rocmlock.threads import Once, shared_property

_LEAST_PARALLEL_BUILDS = 4


class BuildHost:
    """The checkouts, Pythons and processors that builds draw on. `root` is the project's folder."""

    def __init__(
        self,
        root: Path,
        scratch: Scratch,
        environ: Mapping[str, str],
        reporter: Reporter,
        *,
        offline: bool,
    ) -> None:
        self.scratch, self.environ, self.reporter = scratch, without_repository(environ), reporter
        self.installer = Installer(environ, reporter)
        #: A build holds one of these while it keeps a processor busy.
        self.slots = threading.Semaphore(max(os.cpu_count() or 1, _LEAST_PARALLEL_BUILDS))
        self._running: set[subprocess.Popen[str]] = set()
        self._root, self._offline = root, offline
        self._checkouts: Once[Checkout] = Once()
        self._pythons: Once[str | None] = Once()

    def close(self) -> None:
        """End the builds that were started ahead of need."""
        for process in list(self._running):
            _kill_group(process)

    @contextmanager
    def watching(self, process: "subprocess.Popen[str]") -> Iterator[None]:
        """End a build's process group on an interruption, which its own session does not get."""
        self._running.add(process)
        try:
            yield
        except BaseException:
            _kill_group(process)
            raise
        finally:
            self._running.discard(process)

    @shared_property
    def sandbox(self) -> Sandbox | None:
        """What confines build code here, if anything can."""
        return find_sandbox(self.environ)

    @property
    def home(self) -> Path:
        return Path(self.environ.get("HOME") or Path.home())

    @shared_property
    def system_files(self) -> list[Path]:
        """What every build may read. The home folder and the project may lie in /usr or /opt."""
        return exposure.system_files([self.home, self._root])

    def is_private(self, folder: Path) -> bool:
        """Whether a folder is, or holds, the home folder or the project."""
        return any(
            own.resolve().is_relative_to(folder.resolve()) for own in (self.home, self._root)
        )

    def checkout(self, source: Source, rev: str) -> Checkout:
        """Return a checkout of a repository, which the caller must not change."""
        repository = source.address or ""
        is_local = urls.local_path(repository) or (self._root / repository).exists()
        if self._offline and not is_local:
            cause = f"{source.label} is not in the mirror, and --offline is set"
            raise Blocker(cause, hint="lock once without --offline")

        def clone() -> Checkout:
            self.reporter.say(f"checking out {source.label}")
            tree = self.scratch.lasting_folder() / "tree"
            checkout = check_out(repository, rev, self._root, tree, self.environ)
            if checkout.commit != rev:
                self._checkouts.get((repository, checkout.commit), lambda: checkout)
            return checkout

        return self._checkouts.get((repository, rev), clone)

    def find_python(self, wanted: str) -> str | None:
        """Return an interpreter of this version, if the machine has one."""
        return self._pythons.get(wanted, lambda: self.installer.find_python(wanted))

    def toolchain(self, variables: Mapping[str, str]) -> tuple[str | None, str | None]:
        """Return the compiler that a build is likely to have used, and the C library's version."""
        environ = {**self.environ, **variables}
        choices = [environ.get("HIPCXX"), environ.get("CXX"), "hipcc", "/opt/rocm/bin/hipcc", "c++"]
        found = (shutil.which(choice, path=environ.get("PATH")) for choice in choices if choice)
        lines = []
        if compiler := next(filter(None, found), None):
            done = subprocess.run([compiler, "--version"], capture_output=True, errors="replace")
            lines = done.stdout.splitlines()
        return lines[0] if lines else None, platform.libc_ver()[1] or None


def _kill_group(process: "subprocess.Popen[str]") -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
        os.killpg(process.pid, signal.SIGKILL)
