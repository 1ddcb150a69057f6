"""What a compiled wheel takes from the machine that built it."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from platform import libc_ver

from rocmlock.project.platform import Platform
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
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSection
    from elftools.elf.elffile import ELFFile
    from elftools.elf.gnuversions import GNUVerNeedSection

    libraries: set[str] = set()
    versions: set[str] = set()
    with open_zip(wheel, wheel.name) as archive:
        bundled = set(map(os.path.basename, archive.namelist()))
        for member in archive.filelist:
            with archive.open(member) as packed, tempfile.TemporaryFile() as file:
                if packed.peek(4)[:4] != b"\x7fELF":  # type: ignore[attr-defined]
                    continue
                shutil.copyfileobj(packed, file)
                try:
                    for section in ELFFile(file).iter_sections():
                        if isinstance(section, DynamicSection):
                            libraries.update(
                                vars(t)["needed"] for t in section.iter_tags("DT_NEEDED")
                            )
                        elif isinstance(section, GNUVerNeedSection):
                            versions.update(v.name for _, vs in section.iter_versions() for v in vs)
                except ELFError:
                    return f"has a binary that cannot be read, {member.filename}"
    return platform.unmet_need(libraries - bundled, versions)
