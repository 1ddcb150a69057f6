"""This user's unpacked Pythons. Each has a folder named by its archive's hash.

A folder is written once and then made read-only, and rocmlock never deletes a finished one. So
no environment can lose its Python, whichever project or machine runs it.
"""

import os
import shutil
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

import msgspec

from rocmlock import disk
from rocmlock.environment.installer import Installer
from rocmlock.errors import Error
from rocmlock.lockfile.interpreter import MARK, LockedPython
from rocmlock.progress import Reporter
from rocmlock.threads import gather

#: A link to the Python's prefix. It is made last, and so says that the folder is finished.
_PREFIX = "python"
#: Short enough to leave room in a script's first line.
_DIGITS = 32
_WRITABLE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


def program_of(python: LockedPython) -> Path:
    """Return where this user has the program of a locked Python, once that is unpacked."""
    return _folder_of(python) / _PREFIX / "bin/python3"


def is_unpacked(python: LockedPython) -> bool:
    return program_of(python).exists()


def archive_of(program: Path) -> str | None:
    """Return the hash of the locked Python that a program or link leads to, if it leads to one.

    That may be another user's copy, or the one that the Dockerfile lines put into an image.
    """
    with suppress(OSError):
        return (Path(os.path.realpath(program)).parent.parent / MARK).read_text().strip()
    return None


def unpack(python: LockedPython, archive: Path, installer: Installer, reporter: Reporter) -> None:
    """Unpack a verified archive, unless another command has done so meanwhile."""
    folder = _folder_of(python)
    if not disk.can_write(folder.parent):
        cause = f"cannot unpack Python {python} in {folder.parent}, which is read-only"
        raise Error(cause, hint="set XDG_DATA_HOME to a folder that you can write to")
    waiting = f"waiting for another rocmlock to unpack Python {python}"
    with disk.exclusive(folder.with_suffix(".lock"), lambda: reporter.say(waiting)) as file_lock:
        if is_unpacked(python):
            return
        reporter.say(f"unpacking Python {python}")
        _remove(folder)  # what a command that was killed has left
        try:
            with disk.writing_in(folder):
                _fill(folder, python, archive, installer.holding(file_lock))
        except BaseException:
            _remove(folder)
            raise


def _fill(folder: Path, python: LockedPython, archive: Path, installer: Installer) -> None:
    """Have uv unpack it, since uv also corrects the paths and compilers that its build recorded."""
    folder.mkdir()
    with disk.scratch_folder() as scratch:
        (named := scratch / "python.tar.gz").symlink_to(archive.absolute())
        (listing := scratch / "downloads.json").write_bytes(_listing(python, named))
        installer.install_python(python.python, listing, folder)
    [prefix] = (path for path in folder.glob("cpython-*") if not path.is_symlink())
    _compile_library(prefix, python)
    (prefix / MARK).write_text(f"{python.file.sha256}\n")
    for parent, _, names in os.walk(prefix):
        for path in (*(Path(parent, name) for name in names), Path(parent)):
            if not path.is_symlink():
                path.chmod(stat.S_IMODE(path.stat().st_mode) & ~_WRITABLE)
    _flush(prefix)
    (folder / _PREFIX).symlink_to(prefix.name)


def _listing(python: LockedPython, archive: Path) -> bytes:
    """Return uv's list of downloads, with just this one."""
    version, machine = python.version, python.platform.machine
    entry = {
        "name": "cpython",
        "arch": {"family": machine.replace("ppc64le", "powerpc64le"), "variant": None},
        "os": "linux",
        "libc": "gnu",
        "major": version.major,
        "minor": version.minor,
        "patch": version.micro,
        "prerelease": "".join(map(str, version.pre or ())),
        "variant": "freethreaded" if python.is_free_threaded else None,
        "url": archive.as_uri(),
        "sha256": python.file.sha256,
    }
    return msgspec.json.encode({f"cpython-{python.python}-linux-{machine}-gnu": entry})


def _compile_library(prefix: Path, python: LockedPython) -> None:
    """Write the standard library's bytecode, which no later run could. This also tries it out."""
    # Its result is ignored, as the tests in such a library hold wrong syntax on purpose.
    code = (
        "import compileall, os, re; compileall.compile_dir(os.path.dirname(os.__file__), quiet=2, "
        f"rx=re.compile(re.escape({str(prefix)!r}) + '/.*/(test|idlelib|site-packages)/'))"
    )
    try:
        command = [str(prefix / "bin/python3"), "-I", "-c", code]
        done = subprocess.run(command, env={}, capture_output=True, text=True, errors="replace")
        failure = (done.stderr or f"status {done.returncode}") if done.returncode else None
    except OSError as error:
        failure = error.strerror or str(error)
    if failure:
        raise Error(
            f"the locked Python {python} does not run on this machine",
            *failure.strip().splitlines()[-5:],
            hint=f"it needs {python.platform.kind} with {python.platform.system}, and a folder "
            "from which programs may run;\nXDG_DATA_HOME chooses that folder",
        )


def _flush(prefix: Path) -> None:
    """Make all the files durable, so that a crash leaves no empty one in a finished folder."""
    gather(disk.flush, [path for path in prefix.rglob("*") if not path.is_symlink()])


def _remove(folder: Path) -> None:
    for parent, _, _ in os.walk(folder):
        os.chmod(parent, 0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _folder_of(python: LockedPython) -> Path:
    import platformdirs  # an idle command does without

    return platformdirs.user_data_path("rocmlock") / "pythons" / python.file.sha256[:_DIGITS]
