"""`inspect`: the GPU code in any wheel."""

from pathlib import Path

from rocmlock.wheel.archive import open_zip
from rocmlock.wheel.evidence import Library
from rocmlock.wheel.scan import scan


def inspect(path: Path) -> list[Library]:
    with open_zip(path, path.name) as wheel:
        return scan(wheel)
