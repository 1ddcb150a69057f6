"""The packages in site-packages, and the files that they have there."""

import csv
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name


@dataclass(frozen=True)
class Distribution:
    """One .dist-info or .egg-info entry, which may be incomplete."""

    name: str
    info: Path

    @property
    def version(self) -> str:
        """The version in its name. An egg may have none."""
        return self.info.stem.partition("-")[2].partition("-")[0]

    @property
    def is_egg(self) -> bool:
        return self.info.suffix == ".egg-info"

    @property
    def is_hard_linked(self) -> bool:
        """Whether its files have other names too. uv and `cp -l` link METADATA like the rest."""
        try:
            return os.stat(f"{self.info}/METADATA").st_nlink > 1
        except (FileNotFoundError, NotADirectoryError):
            return False

    @cached_property
    def record(self) -> bytes:
        """Its RECORD, or nothing if it has none."""
        try:
            # pip ends lines with CRLF, and `rocm-sdk init` writes them back with LF.
            with open(f"{self.info}/RECORD", "rb", buffering=0) as file:
                return file.read().replace(b"\r\n", b"\n")
        except (FileNotFoundError, NotADirectoryError):
            return b""

    @cached_property
    def files(self) -> set[str]:
        """The paths in its RECORD, relative to site-packages."""
        rows = csv.reader(self.record.decode(errors="replace").splitlines())
        return {os.path.normpath(row[0]) for row in rows if row}


def distributions_in(site: Path) -> Iterator[Distribution]:
    for entry in sorted(os.listdir(site)):
        # pip renames what it is about to delete to `~…`.
        if entry.endswith((".dist-info", ".egg-info")) and not entry.startswith("~"):
            name = canonicalize_name(entry.rpartition(".")[0].partition("-")[0])
            yield Distribution(name, site / entry)
