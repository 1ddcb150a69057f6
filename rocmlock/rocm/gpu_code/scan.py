"""Finding the GPU code in a wheel, in constant memory."""

import re
import shutil
import tempfile
import zipfile
from pathlib import Path

from rocmlock import limits
from rocmlock.errors import Error
from rocmlock.rocm.gpu_code.evidence import KERNEL_PACK, Library
from rocmlock.rocm.gpus import arch_order
from rocmlock.wheel.archive import DAMAGE

_TORCH_LIBRARY = "torch/lib/libtorch_hip.so"
_SHARED_OBJECT = re.compile(r".+\.so(\.\d+)*")


def scan(wheel: zipfile.ZipFile, scratch: Path | None = None) -> list[Library]:
    """Return the wheel's libraries and kernel packs that hold GPU code, with their archs.

    Libraries are unpacked one at a time into `scratch`, because ELF needs random access.
    """
    # A fat torch bundles gigabytes of ROCm, whose archs say nothing about torch's own kernels.
    is_torch = _TORCH_LIBRARY in wheel.NameToInfo
    libraries = []
    for member in sorted(wheel.filelist, key=lambda member: member.filename):
        path = member.filename
        if pack := KERNEL_PACK.fullmatch(path):
            libraries.append(Library(path=path, archs=(pack["arch"],) if member.file_size else ()))
            continue
        is_relevant = path == _TORCH_LIBRARY if is_torch else _SHARED_OBJECT.fullmatch(path)
        if is_relevant and (library := _read_library(wheel, member, scratch)):
            libraries.append(library)
    return libraries


def _read_library(
    wheel: zipfile.ZipFile, member: zipfile.ZipInfo, scratch: Path | None
) -> Library | None:
    """Unpack one member and read its archs. Return None if it has no GPU code."""
    from rocmlock.rocm.gpu_code import offload

    path = member.filename
    try:
        limits.UNPACKED.check(member.file_size, "the library")
        with wheel.open(member) as packed, tempfile.TemporaryFile(dir=scratch) as file:
            magic = packed.read(4)
            if magic != b"\x7fELF" and path != _TORCH_LIBRARY and magic.isascii():
                return None  # a linker script, or a symlink that zip turned into text
            file.write(magic)
            shutil.copyfileobj(packed, file, limits.MIB)
            archs = offload.library_archs(file)
    except offload.Split:
        return Library(path=path, split=True)
    except (offload.Unreadable, Error, *DAMAGE) as failure:
        return Library(path=path, problem=str(failure) or "it is cut short")
    return None if archs is None else Library(path=path, archs=tuple(sorted(archs, key=arch_order)))
