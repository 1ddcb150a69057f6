"""Reading a file once, into the record that the mirror keeps of it."""

import os
from pathlib import Path

from packaging.version import Version

from rocmlock.accelerators.gpu_code.scan import GpuCode, scan
from rocmlock.errors import Error
from rocmlock.mirror.records import Record
from rocmlock.wheel import archive
from rocmlock.wheel.artifact import Artifact
from rocmlock.wheel.metadata import describes


def examine(
    path: Path,
    file: Artifact,
    validator: str | None = None,
    gpu_code: GpuCode | None = None,
) -> Record:
    """Return the record of a wheel or source archive, or raise Error if it is not sound.

    Every CRC is checked. `gpu_code` spares that scan, where that was done during the download.
    """
    if file.is_asset:  # whoever locks it looks inside; from then on its hash says all
        return Record(file=file, validator=validator, metadata="", checked=True)
    if not file.filename.endswith(".whl"):
        headers, tools = archive.source_facts(path, file.filename)
        return Record(
            file=file,
            validator=validator,
            metadata=headers,
            build_requires=tuple(tools),
            checked=True,
        )
    with archive.open_zip(path, file.filename) as wheel:
        headers = archive.wheel_headers(wheel, file.filename)
        if not describes(headers, file.name, Version(file.version)):
            cause = f"the METADATA of {file.filename} names another package or version"
            raise Error(cause, hint="pip would refuse it too; rule it out with `constraints`")
        # A library may not fit into /tmp, but the file may lie in a read-only mirror.
        gpu_code = gpu_code or scan(wheel, path.parent if os.access(path.parent, os.W_OK) else None)
        return Record(
            file=file,
            validator=validator,
            metadata=headers,
            members=archive.installed_files(wheel, file.filename),
            libraries=tuple(gpu_code.libraries),
            has_cuda=gpu_code.has_cuda,
            checked=True,
        )
