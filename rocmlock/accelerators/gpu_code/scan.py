"""Reading through a wheel once, in constant memory: for its GPU code, and to check its CRCs."""

import re
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

from rocmlock import limits
from rocmlock.accelerators.gpu_code import offload
from rocmlock.accelerators.gpu_code.evidence import KERNEL_PACK, Library
from rocmlock.accelerators.gpus import arch_order
from rocmlock.errors import Error
from rocmlock.wheel import elf
from rocmlock.wheel.archive import check_member, member_chunks

_TORCH_LIBRARY = "torch/lib/libtorch_hip.so"
#: A library for macOS starts with one of these: for one processor, or for several.
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf")
_SHARED_OBJECT = re.compile(r".+\.so(\.\d+)*")


@dataclass
class GpuCode:
    """The device code in a wheel."""

    #: Its libraries and kernel packs for AMD GPUs.
    libraries: list[Library] = field(default_factory=list)
    has_cuda: bool = False


def scan(wheel: zipfile.ZipFile, scratch: Path | None = None) -> GpuCode:
    """Read the archs of every GPU library in a wheel. Raises BadZipFile if any member is damaged.

    Libraries are unpacked one at a time into `scratch`, because ELF needs random access.
    """
    # A fat torch bundles gigabytes of ROCm, whose archs say nothing about torch's own kernels.
    is_torch = _TORCH_LIBRARY in wheel.NameToInfo
    found = GpuCode()
    # In the order of their bytes, since the wheel may still be arriving.
    for member in sorted(wheel.filelist, key=lambda member: member.header_offset):
        path = member.filename
        if pack := KERNEL_PACK.fullmatch(path):
            check_member(wheel, member)
            found.libraries.append(
                Library(path=path, archs=(pack["arch"],) if member.file_size else ())
            )
        elif path == _TORCH_LIBRARY if is_torch else _SHARED_OBJECT.fullmatch(path):
            _read_library(wheel, member, scratch, found)
        else:
            check_member(wheel, member)
    found.libraries.sort(key=lambda library: library.path)
    return found


def _read_library(
    wheel: zipfile.ZipFile, member: zipfile.ZipInfo, scratch: Path | None, found: GpuCode
) -> None:
    """Unpack one member, and add its device code to `found`."""
    path = member.filename
    limits.UNPACKED.check(member.file_size, f"the library {path}")
    with tempfile.TemporaryFile(dir=scratch) as file:
        file.writelines(member_chunks(wheel, member))
        file.seek(0)
        magic = file.read(4)
        if magic != elf.MAGIC and path != _TORCH_LIBRARY and magic.isascii():
            return  # a linker script, or a symlink that zip turned into text
        if magic in _MACH_O:
            return
        try:
            archs = offload.library_archs(file)
        except offload.CudaOnly:
            found.has_cuda = True
        except offload.Split:
            found.libraries.append(Library(path=path, split=True))
        except (offload.Unreadable, Error, EOFError) as failure:
            found.libraries.append(Library(path=path, problem=str(failure) or "it is cut short"))
        else:
            if archs is not None:
                ordered = tuple(sorted(archs, key=arch_order))
                found.libraries.append(Library(path=path, archs=ordered))
