"""Finding the GPU code in a wheel, in constant memory."""

import re
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from rocmlock import limits
from rocmlock.errors import Error
from rocmlock.rocm.gpu_code import offload
from rocmlock.rocm.gpu_code.evidence import KERNEL_PACK, Library
from rocmlock.rocm.gpus import arch_order
from rocmlock.wheel.archive import DAMAGE
from rocmlock.wheel.inflate import member_chunks

_TORCH_LIBRARY = "torch/lib/libtorch_hip.so"
_SHARED_OBJECT = re.compile(r".+\.so(\.\d+)*")


@dataclass
class GpuCode:
    """The device code in a wheel."""

    #: Its libraries and kernel packs for AMD GPUs.
    libraries: list[Library] = field(default_factory=list)
    has_cuda: bool = False


def scan(wheel: zipfile.ZipFile, scratch: Path | None = None) -> GpuCode:
    """Read the archs of every GPU library in a wheel.

    Libraries are unpacked one at a time into `scratch`, because ELF needs random access.
    """
    # A fat torch bundles gigabytes of ROCm, whose archs say nothing about torch's own kernels.
    is_torch = _TORCH_LIBRARY in wheel.NameToInfo
    found = GpuCode()
    for member in sorted(wheel.filelist, key=lambda member: member.filename):
        path = member.filename
        if pack := KERNEL_PACK.fullmatch(path):
            found.libraries.append(
                Library(path=path, archs=(pack["arch"],) if member.file_size else ())
            )
            continue
        if path == _TORCH_LIBRARY if is_torch else _SHARED_OBJECT.fullmatch(path):
            _read_library(wheel, member, scratch, found)
    return found


def _read_library(
    wheel: zipfile.ZipFile, member: zipfile.ZipInfo, scratch: Path | None, found: GpuCode
) -> None:
    """Unpack one member, and add its device code to `found`."""
    path = member.filename
    try:
        limits.UNPACKED.check(member.file_size, "the library")
        with tempfile.TemporaryFile(dir=scratch) as file:
            file.writelines(member_chunks(wheel, member))
            file.seek(0)
            magic = file.read(4)
            if magic != b"\x7fELF" and path != _TORCH_LIBRARY and magic.isascii():
                return  # a linker script, or a symlink that zip turned into text
            archs = offload.library_archs(file)
    except offload.CudaOnly:
        found.has_cuda = True
    except offload.Split:
        found.libraries.append(Library(path=path, split=True))
    except (offload.Unreadable, Error, *DAMAGE) as failure:
        found.libraries.append(Library(path=path, problem=str(failure) or "it is cut short"))
    else:
        if archs is not None:
            found.libraries.append(Library(path=path, archs=tuple(sorted(archs, key=arch_order))))
