"""Where a package's files are listed."""

from dataclasses import dataclass
from typing import Literal

#: The label of the general index, whatever its address.
PYPI = "pypi"


@dataclass(frozen=True, kw_only=True)
class Source:
    """A simple index, a flat page or folder of files, or one file."""

    #: Its name in locks and mirrors; free of credentials and absolute paths.
    label: str
    #: None stands for the index that pip would use.
    url: str | None
    layout: Literal["simple", "flat", "file"] = "simple"
    #: The one ROCm version that it serves, where its address says so.
    rocm: str | None = None
    #: The one GPU family that it serves, where its address says so.
    family: str | None = None
