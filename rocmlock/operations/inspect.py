"""`inspect`: the GPU code in any wheel."""

from pathlib import Path

from rocmlock.accelerators.gpu_code.evidence import Library
from rocmlock.accelerators.gpu_code.scan import scan
from rocmlock.wheel.archive import open_zip


def inspect(path: Path) -> list[Library]:
    """Return the GPU libraries in a wheel."""
    with open_zip(path, path.name) as wheel:
        return scan(wheel).libraries
