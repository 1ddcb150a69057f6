"""What a compiled wheel takes from the machine that built it."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from platform import libc_ver

from rocmlock.project.platform import Platform
from rocmlock.wheel import elf
from rocmlock.wheel.archive import open_zip


def toolchain(environ: Mapping[str, str]) -> tuple[str | None, str | None]:
    """Return the compiler that a build is likely to have used, and this machine's glibc."""
    choices = [environ.get("HIPCXX"), environ.get("CXX"), "hipcc", "/opt/rocm/bin/hipcc", "c++"]
    found = (shutil.which(choice, path=environ.get("PATH")) for choice in choices if choice)
    lines = []
    if compiler := next(filter(None, found), None):
        done = subprocess.run([compiler, "--version"], capture_output=True, errors="replace")
        lines = done.stdout.splitlines()
    return lines[0] if lines else None, libc_ver()[1] or None


def host_dependence(wheel: Path, platform: Platform) -> str | None:
    """Say what a wheel needs that a platform may lack, if it needs anything."""
    libraries: set[str] = set()
    versions: set[str] = set()
    with open_zip(wheel, wheel.name) as archive:
        bundled = set(map(os.path.basename, archive.namelist()))
        for member in archive.filelist:
            with archive.open(member) as packed, tempfile.TemporaryFile() as file:
                if packed.peek(4)[:4] != elf.MAGIC:  # type: ignore[attr-defined]
                    continue
                shutil.copyfileobj(packed, file)
                try:
                    needs = elf.read_needs(file)
                except elf.DamagedElf:
                    return f"has a binary that cannot be read, {member.filename}"
                libraries |= needs.libraries
                versions |= needs.versions
    return platform.unmet_need(libraries - bundled, versions)
